//! The repair loop of one problem: write, test, explain the failure, rewrite.
//!
//! Nothing here waits, spawns or stores. A [`Search`] says what it wants written and tested, and is
//! told the results; `run` does the work, or finds it done already in a run file.

mod attempt;
mod choice;
mod method;
mod prompts;
mod round;
mod search;
mod strategy;
mod wording;

pub use attempt::{Attempt, Author, Path, Stage, Written};
pub use choice::choose;
pub use method::{Feedback, Method, Strategy};
pub use prompts::Prompts;
pub use search::{Search, Want};
