//! One problem's repair, moved on by replies and verdicts as they come.
//!
//! Within a wave nothing waits: a reply is tested as it ends. The next wave is planned only when
//! all verdicts are in, and from the attempts in path order. So the tree that grows depends on what
//! the replies say, and never on when they came.

use std::sync::Arc;

use super::edits::Scheduler;
use super::journal::{Journal, Trial, Want};
use super::retests::Retests;
use super::rounds::Rounds;
use super::{Attempt, Author, Method, Prompts, Stage, Strategy};
use crate::error::Result;
use crate::generation::{Completion, Generator};
use crate::problem::{Problem, Verdict};

/// What a planner works on, and by what rules.
#[derive(Clone)]
pub(super) struct Case<'a> {
    pub task: String,
    pub problem: Arc<dyn Problem + 'a>,
    pub method: &'a Method,
    pub prompts: &'a Prompts,
}

/// Decides what is written and tested. A `ruler` only counts tokens.
pub(super) trait Planner {
    /// Starts the next wave, which may generate `budget` tokens. Returns whether there was one.
    fn plan(&mut self, journal: &mut Journal, budget: usize, ruler: &dyn Generator)
    -> Result<bool>;
    /// Adds a reply to the journal, and whatever follows from it at once. Returns the reply's index.
    fn replied(
        &mut self,
        journal: &mut Journal,
        path: &[u32],
        reply: Completion,
        ruler: &dyn Generator,
    ) -> Result<usize>;
    /// Whether a confirmed pass is one that the search may stop at.
    fn is_final(&self, _: &Attempt) -> bool {
        true
    }
    /// The least budget that could have paid for one more reply.
    fn least_budget(&self) -> Option<usize>;
}

pub struct Search<'a> {
    method: &'a Method,
    planner: Box<dyn Planner + 'a>,
    journal: Journal,
    retests: Retests,
    passes: usize,
}

impl<'a> Search<'a> {
    pub fn new(
        task: &str,
        problem: Arc<dyn Problem + 'a>,
        method: &'a Method,
        prompts: &'a Prompts,
    ) -> Self {
        let mut journal = Journal::default();
        for given in &problem.brief().given {
            if let Some(verdict) = &given.verdict {
                journal.know(given.candidate.clone(), verdict.clone());
            }
            let attempt = Attempt::new(journal.below(&[]), Stage::Program, Author::Given);
            journal
                .add(Attempt { candidate: Some(given.candidate.clone()), ..attempt }, Trial::Check);
        }
        let retests = Retests::new(problem.retest_price());
        let case = Case { task: task.into(), problem, method, prompts };
        let planner: Box<dyn Planner> = match method.strategy {
            Strategy::Forks => Box::new(Scheduler::new(case)),
            _ => Box::new(Rounds::new(case)),
        };
        Self { method, planner, journal, retests, passes: 0 }
    }

    /// In the order that they came.
    pub fn attempts(&self) -> &[Attempt] {
        &self.journal.attempts
    }

    pub fn attempt_at(&self, path: &[u32]) -> Option<&Attempt> {
        self.journal.at(path)
    }

    /// Whether as many different programs have passed as the method stops at.
    pub fn is_satisfied(&self) -> bool {
        self.method.stop_at_pass.is_some_and(|wanted| self.passes >= wanted)
    }

    /// The least budget that could have paid for one more reply.
    pub fn least_budget(&self) -> Option<usize> {
        self.planner.least_budget()
    }

    /// Starts a wave if none is under way, and hands over what is wanted. `None` when the search
    /// is over. `ruler` only counts tokens.
    pub fn wants(&mut self, ruler: &dyn Generator) -> Result<Option<Vec<Want>>> {
        while self.journal.wants.is_empty() && self.journal.awaited == 0 {
            let left =
                self.method.budget.map_or(usize::MAX, |all| all.saturating_sub(self.journal.spent));
            let goes_on = !self.is_satisfied()
                && (self.retests.start_first(&mut self.journal, self.method.budget)
                    || self.planner.plan(&mut self.journal, left, ruler)?
                    || self.passes == 0 && self.retests.start_last(&mut self.journal));
            if !goes_on && self.journal.wants.is_empty() {
                return Ok(None);
            }
        }
        Ok(Some(std::mem::take(&mut self.journal.wants)))
    }

    /// Returns the new attempt's index.
    pub fn replied(
        &mut self,
        path: &[u32],
        reply: Completion,
        ruler: &dyn Generator,
    ) -> Result<usize> {
        let tokens = reply.cost.generated_tokens as usize;
        self.journal.awaited -= 1;
        let index = self.planner.replied(&mut self.journal, path, reply, ruler)?;
        if self.journal.attempts[index].author == Author::Model {
            self.journal.spent += tokens;
        }
        Ok(index)
    }

    pub fn judged(&mut self, attempt: usize, trial: Trial, verdict: Verdict) {
        self.journal.judged(attempt, trial, verdict);
        let attempt = &self.journal.attempts[attempt];
        self.passes += usize::from(attempt.is_confirmed && self.planner.is_final(attempt));
    }
}
