//! Chooses the requests of a batch, and divides the token budget among them.

use super::{Recipient, Scheduler};
use crate::error::Result;
use crate::generation::{Generator, Request};
use crate::search::journal::{Journal, Want};
use crate::search::prompts::too_long;
use crate::search::proposers::{Estimate, Proposer, ProposerRequest};
use crate::search::{Attempt, Author, BranchId};

/// The estimated tokens in the first batch of requests and in the largest, at the reference pace.
pub const FIRST_BATCH_TOKENS: f64 = 140.0;
const MAX_BATCH_TOKENS: f64 = 440.0;
const MIN_THINKING_TOKENS: usize = 64;
/// A search that stops early makes no request for a small edit whose prior per token is below this.
const LEAST_PRIOR_PER_TOKEN: f64 = 3e-4;

impl Scheduler<'_> {
    /// Returns a request's prior per second, including the time of the tests that its reply will
    /// lead to.
    pub(super) fn rate(&self, estimate: Estimate) -> f64 {
        let tests = if estimate.is_exclusive { 8.0 } else { 1.0 };
        estimate.prior / (estimate.cost * self.pace.token_seconds() + tests * self.test_seconds())
    }

    /// Returns how many tokens the model may think for before a proposer's next reply. Half of the
    /// spare budget is kept for edits, and the result is 0 if too few tokens remain for useful
    /// thinking.
    fn thinking(&self, proposer: usize, estimate: Estimate, budget: usize) -> usize {
        let thinks = self.proposers[proposer].as_ref().is_some_and(|it| it.thinks());
        if !thinks {
            return 0;
        }
        let Some(wanted) = self.context.method.think else { return 0 };
        let room = budget.saturating_sub(estimate.min_tokens) / 2;
        if room < wanted.min(MIN_THINKING_TOKENS) { 0 } else { wanted.min(room) }
    }

    fn is_too_unlikely(&self, proposer: &dyn Proposer, estimate: Estimate) -> bool {
        let is_unlikely = |window| {
            self.is_out_of_guesses(window) || estimate.prior < LEAST_PRIOR_PER_TOKEN * estimate.cost
        };
        // With many suspects every prior is low, and the search must still try something.
        self.context.method.stop_early
            && !self.guesses.is_empty()
            && proposer.window().is_some_and(is_unlikely)
    }

    pub(super) fn has_unlikely_requests(&self, budget: usize) -> bool {
        self.proposers.iter().flatten().any(|proposer| {
            let estimate = proposer.estimate().filter(|it| it.min_tokens <= budget);
            estimate.is_some_and(|it| self.is_too_unlikely(&**proposer, it))
        })
    }

    /// Returns the affordable request with the highest prior per second, and its proposer's index.
    /// Once a patch has passed, `floor` is its prior, and only cheap requests with a higher prior
    /// count.
    pub(super) fn best_estimate(&self, budget: usize, floor: f64) -> Option<(usize, Estimate)> {
        let estimates = self.proposers.iter().enumerate().filter_map(|(index, proposer)| {
            let proposer = proposer.as_deref()?;
            let estimate = proposer.estimate().filter(|&it| !self.is_too_unlikely(proposer, it))?;
            let cost = estimate.cost + self.thinking(index, estimate, budget) as f64;
            Some((index, Estimate { cost, ..estimate }))
        });
        let is_rival = |estimate: &Estimate| {
            estimate.prior > floor && estimate.cost < FIRST_BATCH_TOKENS / 4.0
        };
        let open = estimates.filter(|(_, estimate)| {
            estimate.min_tokens <= budget && (floor == 0.0 || is_rival(estimate))
        });
        let mut open = Vec::from_iter(open);
        let window = |index: usize| self.proposers[index].as_ref().and_then(|it| it.window());
        let waiting = self.counts.waiting(open.iter().filter_map(|it| window(it.0)));
        open.retain(|it| {
            window(it.0).is_none_or(|window| self.counts.is_turn_of(window, &waiting))
        });
        open.into_iter().rev().max_by(|a, b| {
            let by_claim = self.goes_first(a.0).cmp(&self.goes_first(b.0));
            by_claim.then(self.rate(a.1).total_cmp(&self.rate(b.1)))
        })
    }

    /// Starts a batch of requests. Each one's tokens are reserved first, so `budget` is never
    /// exceeded. Returns whether any proposer's request was taken.
    pub(super) fn write(
        &mut self,
        journal: &mut Journal,
        mut budget: usize,
        floor: f64,
        tokenizer: &dyn Generator,
    ) -> Result<bool> {
        let mut room =
            if floor > 0.0 { FIRST_BATCH_TOKENS } else { self.batch_tokens * self.pace.width() };
        let mut is_started = false;
        while room > 0.0
            && let Some((index, estimate)) =
                self.best_estimate(budget, floor).filter(|(_, it)| !(is_started && it.is_exclusive))
        {
            let thinking = self.thinking(index, estimate, budget);
            let proposer = self.proposers[index].as_mut().expect("it has given an estimate");
            let mut requests = proposer.requests();
            proposer.window().into_iter().for_each(|window| self.counts.add(window));
            let location = proposer.location().to_owned();
            let replies = requests.iter().filter(|it| it.request.read.is_none()).count().max(1);
            let max_tokens = estimate
                .max_tokens
                .min((budget - thinking) / replies)
                .min(self.context.method.max_tokens.unwrap_or(usize::MAX));
            let mut needed = 0;
            for ProposerRequest { request, .. } in &mut requests {
                request.max_tokens = max_tokens;
                request.thinking = thinking;
                request.sampling.seed = self.context.method.sampling.seed;
                needed = needed.max(tokenizer.prompt_tokens(request)? + estimate.min_tokens);
            }
            is_started = true;
            if needed > tokenizer.context() {
                journal.wants.push(Want::Note(too_long(&location, needed, tokenizer.context())));
                self.proposers[index] = None;
                continue;
            }
            budget -= replies * max_tokens + thinking;
            room -= estimate.cost;
            for ProposerRequest { request, stage, below, continues, key } in requests {
                let attempt = Attempt::new(journal.below(&below), stage, Author::Model);
                let recipient = Recipient::Proposer { index, key };
                let start = self.proposers[index].as_ref().and_then(|it| it.start(key));
                let parent = continues.then_some(below);
                self.send(
                    journal,
                    request,
                    recipient,
                    Attempt { location: location.clone(), start, ..attempt },
                    parent,
                );
            }
            if estimate.is_exclusive {
                return Ok(true);
            }
        }
        self.batch_tokens = MAX_BATCH_TOKENS.min(1.5 * self.batch_tokens);
        Ok(is_started)
    }

    pub(super) fn send(
        &mut self,
        journal: &mut Journal,
        request: Request,
        recipient: Recipient,
        attempt: Attempt,
        parent: Option<BranchId>,
    ) {
        let task = self.context.task.clone();
        let path = attempt.path.clone();
        journal.write(
            Author::Model,
            Request { task, path, ..request },
            attempt.stage,
            (&attempt.location, attempt.start.clone()),
        );
        self.writing.insert(attempt.path.clone(), (recipient, attempt, parent));
    }
}
