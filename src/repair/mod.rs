//! The search for a repair of one problem. It proposes candidates, has them tested, and continues
//! from the results.
//!
//! Nothing here waits, starts a process or stores anything. A [`Search`] says which replies and
//! tests it needs, and is given the results. The `run` module does that work, or replays it from a
//! run file. The default strategy is in `edits`, and those that rewrite whole functions are in
//! `rounds`.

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
