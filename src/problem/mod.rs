//! What the repair loop knows about the thing that it repairs.

mod verdict;

pub use verdict::{Outcome, Verdict};
