//! One problem's repair, moved on by replies and verdicts as they come.
//!
//! Within a wave nothing waits: a reply is tested as it ends. The next wave is planned only when
//! all verdicts are in, and from the attempts in path order. So the tree that grows depends on what
//! the replies say, and never on when they came.

use std::sync::Arc;

use super::edits::Scheduler;
use super::journal::{Journal, TestMode, Want};
use super::planner::{Planner, SearchContext};
use super::retests::Retests;
use super::rounds::Rounds;
use super::{Attempt, Author, Method, Prompts, Stage, Strategy};
use crate::error::Result;
use crate::generation::{Completion, Generator};
use crate::problem::{Problem, Verdict};

pub struct Search<'a> {
    /// The task's id, for the debug log.
    task: String,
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
                journal.set_verdict(given.candidate.clone(), verdict.clone());
            }
            let attempt = Attempt::new(journal.below(&[]), Stage::Program, Author::Given);
            journal.add(
                Attempt { candidate: Some(given.candidate.clone()), ..attempt },
                TestMode::Check,
            );
        }
        let retests = Retests::new(problem.retest_price());
        let context = SearchContext { task: task.into(), problem, method, prompts };
        let planner: Box<dyn Planner> = match method.strategy {
            Strategy::Forks => Box::new(Scheduler::new(context)),
            _ => Box::new(Rounds::new(context)),
        };
        Self { task: task.into(), method, planner, journal, retests, passes: 0 }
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
    pub fn wants(&mut self, tokenizer: &dyn Generator) -> Result<Option<Vec<Want>>> {
        while self.journal.wants.is_empty() && self.journal.awaited == 0 {
            let left =
                self.method.budget.map_or(usize::MAX, |all| all.saturating_sub(self.journal.spent));
            let goes_on = !self.is_satisfied()
                && (self.retests.start_first(&mut self.journal, self.method.budget)
                    || self.planner.plan(&mut self.journal, left, tokenizer)?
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
        tokenizer: &dyn Generator,
    ) -> Result<usize> {
        tracing::debug!(
            task = self.task,
            branch = ?path,
            finish = ?reply.finish,
            prompt_tokens = reply.cost.prompt_tokens,
            cached_tokens = reply.cost.cached_tokens,
            generated_tokens = reply.cost.generated_tokens,
            "reply"
        );
        let tokens = reply.cost.generated_tokens as usize;
        self.journal.awaited -= 1;
        let index = self.planner.replied(&mut self.journal, path, reply, tokenizer)?;
        if self.journal.attempts[index].author == Author::Model {
            self.journal.spent += tokens;
        }
        Ok(index)
    }

    pub fn judged(&mut self, attempt: usize, mode: TestMode, verdict: Verdict) {
        let tested = &self.journal.attempts[attempt];
        // The verdict's message is not logged, because a test may print a secret.
        tracing::debug!(
            task = self.task,
            branch = ?tested.path,
            site = tested.site,
            proposer = ?tested.proposer,
            ?mode,
            outcome = ?verdict.outcome,
            share_passed = verdict.share,
            "verdict"
        );
        self.journal.judged(attempt, mode, verdict);
        let attempt = &self.journal.attempts[attempt];
        self.passes += usize::from(attempt.is_confirmed && self.planner.is_final(attempt));
    }
}
