//! The state machine of one problem's search, which advances as replies and verdicts arrive.
//!
//! Work is done in batches. Within a batch, a reply is tested as soon as it ends. The next batch is
//! planned only when all verdicts have arrived, and from the attempts in order of branch id. So the
//! tree of attempts depends on what the replies say, and never on when they arrived.

use std::sync::Arc;

use super::baselines::Rounds;
use super::journal::{Journal, TestMode, Want};
use super::planner::{Planner, SearchContext};
use super::retests::Retests;
use super::scheduler::Scheduler;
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

    /// Returns the attempts in the order in which they were added.
    pub fn attempts(&self) -> &[Attempt] {
        &self.journal.attempts
    }

    pub fn attempt_at(&self, path: &[u32]) -> Option<&Attempt> {
        self.journal.at(path)
    }

    /// Whether enough different programs have passed for the search to stop.
    pub fn is_satisfied(&self) -> bool {
        self.method.stop_at_pass.is_some_and(|wanted| self.passes >= wanted)
    }

    /// Returns the smallest budget that would have allowed one more reply.
    pub fn least_budget(&self) -> Option<usize> {
        self.planner.least_budget()
    }

    /// Whether the search has left requests out because they were too unlikely.
    pub fn has_stopped_early(&self) -> bool {
        self.journal.has_stopped_early
    }

    /// Returns the work that the search needs, after starting a batch if none is under way. Returns
    /// `None` when the search is over. Nothing is generated with `tokenizer`.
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

    /// Takes a reply to one of the search's requests, and returns the new attempt's index.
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
            location = tested.location,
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
