//! The interface between a search and its strategy. The `scheduler` and the rewriting
//! strategies in `baselines` each implement [`Planner`].

use std::sync::Arc;

use super::journal::Journal;
use super::{Attempt, Method, Prompts};
use crate::error::Result;
use crate::generation::{Completion, Generator};
use crate::problem::Problem;

/// The problem and the settings that a planner works with.
#[derive(Clone)]
pub(super) struct SearchContext<'a> {
    pub task: String,
    pub problem: Arc<dyn Problem + 'a>,
    pub method: &'a Method,
    pub prompts: &'a Prompts,
}

/// A strategy, which decides what to generate and what to test. It uses `tokenizer` only to count
/// tokens and to ask what the model supports.
pub(super) trait Planner {
    /// Starts the next batch of work, which may generate `budget` tokens. Returns false if there is
    /// nothing left to do.
    fn plan(
        &mut self,
        journal: &mut Journal,
        budget: usize,
        tokenizer: &dyn Generator,
    ) -> Result<bool>;
    /// Adds a reply to the journal, and starts any work that follows directly from it. Returns the
    /// index of the reply's attempt.
    fn replied(
        &mut self,
        journal: &mut Journal,
        path: &[u32],
        reply: Completion,
        tokenizer: &dyn Generator,
    ) -> Result<usize>;
    /// Whether the search may stop at this attempt, which has been confirmed.
    fn is_final(&self, _: &Attempt) -> bool {
        true
    }
    /// Returns the smallest budget that would have allowed one more reply.
    fn least_budget(&self) -> Option<usize>;
}
