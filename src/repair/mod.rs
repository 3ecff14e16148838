//! The repair loop of one problem: propose, test, and go on from what the tests say.
//!
//! Nothing here waits, spawns or stores. A [`Search`] says what it wants written and tested, and is
//! told the results; `run` does the work, or finds it done already in a run file.

mod attempt;
mod choice;
mod edits;
mod journal;
mod method;
mod planner;
mod prompts;
mod retests;
mod rounds;
mod search;

pub use attempt::{Attempt, Author, BranchId, ProposerKind, Stage, Written};
pub use choice::choose;
pub use edits::{Question, mutate};
pub use journal::{TestMode, Want};
pub use method::{Feedback, Method, Strategy};
pub use prompts::Prompts;
pub use search::Search;
