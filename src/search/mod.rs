//! The search for a repair of one problem. It proposes candidates, has them tested, and continues
//! from the results.
//!
//! Nothing here waits, starts a process or stores anything. A [`Search`] says which replies and
//! tests it needs, and is given the results. The `run` module does that work, or replays it from a
//! run file. In the default strategy, `scheduler` divides the work among the `proposers`. The
//! published strategies, which rewrite whole functions, are in `baselines`.

mod attempt;
mod baselines;
mod choice;
mod confidence;
mod journal;
mod method;
mod pace;
mod planner;
mod prompts;
mod proposers;
mod ranking;
mod retests;
mod scheduler;
mod state;

pub use attempt::{Attempt, Author, BranchId, ProposerKind, Stage, Written};
pub use choice::choose;
pub use confidence::Confidence;
pub use journal::{TestMode, Want};
pub use method::{ConversationMode, Feedback, Method, Strategy};
pub use pace::Pace;
pub use prompts::Prompts;
#[cfg(feature = "internals")]
pub use proposers::survey::survey;
pub use proposers::{Question, mutate};
pub use ranking::best_attempt;
pub use state::Search;
