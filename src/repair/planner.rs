//! The interface between a search and its strategy. The edit search in `edits` and the rewriting
//! strategies in `rounds` each implement [`Planner`].

use std::sync::Arc;

use super::journal::Journal;
use super::{Attempt, Method, Prompts};
use crate::error::Result;
use crate::generation::{Completion, Generator};
use crate::problem::Problem;

/// What a planner works on, and by what rules.
#[derive(Clone)]
pub(super) struct SearchContext<'a> {
    pub task: String,
    pub problem: Arc<dyn Problem + 'a>,
    pub method: &'a Method,
    pub prompts: &'a Prompts,
}

/// Decides what is written and tested. A `ruler` only counts tokens.
pub(super) trait Planner {
    /// Starts the next wave, which may generate `budget` tokens. Returns whether there was one.
    fn plan(
        &mut self,
        journal: &mut Journal,
        budget: usize,
        tokenizer: &dyn Generator,
    ) -> Result<bool>;
    /// Adds a reply to the journal, and whatever follows from it at once. Returns the reply's index.
    fn replied(
        &mut self,
        journal: &mut Journal,
        path: &[u32],
        reply: Completion,
        tokenizer: &dyn Generator,
    ) -> Result<usize>;
    /// Whether a confirmed pass is one that the search may stop at.
    fn is_final(&self, _: &Attempt) -> bool {
        true
    }
    /// The least budget that could have paid for one more reply.
    fn least_budget(&self) -> Option<usize>;
}
