//! The edit search, which looks for a fix among many small edits.
//!
//! Each proposer estimates the cost of its next model request and its *prior*, the chance that it
//! leads to a fix, and turns the reply into proposed edits. The scheduler works in batches. Each
//! batch runs either requests or tests of waiting edits, whichever has the higher prior per second.
//! A location never gets more requests than a likelier one, and the conversation may claim the next
//! batch whatever it costs. Patches that pass are reranked, and the best one is sent to be confirmed.

mod fairness;
mod queue;
mod reranking;

use std::collections::{HashMap, HashSet};

use self::fairness::RequestCounts;
use self::queue::ProposalQueue;
use self::reranking::PlausiblePatch;
use super::journal::{Journal, TestMode, Want};
use super::planner::{Planner, SearchContext};
use super::prompts::too_long;
use super::proposers::{
    BatchReview, ConversationProposer, Estimate, ForkProposer, HunkProposer, ProgramProposer,
    Proposal, ProposedChange, Proposer, ProposerRequest, RewriteProposer, Window, mode_for, swaps,
};
use super::ranking::{self, best_attempt};
use super::{Attempt, Author, BranchId, ConversationMode, Stage, Written};
use crate::error::Result;
use crate::generation::{Completion, Finish, Generator, Request};
use crate::patch::Patch;
use crate::problem::Verdict;

/// The assumed time to generate a token. It is a constant, so that a search is the same on any
/// machine.
const TOKEN_SECONDS: f64 = 0.02;
/// The seconds of testing in one batch, and in total after the token budget is spent.
const BATCH_SECONDS: f64 = 4.0;
const LAST_SECONDS: f64 = 8.0;
/// The estimated tokens in the first batch of requests, and in the largest.
const FIRST_BATCH_TOKENS: f64 = 140.0;
const MAX_BATCH_TOKENS: f64 = 440.0;
/// When an edit makes progress, the search continues from the edited program. These factors scale
/// that program's weight: the first if a named test was fixed, and the second if the run only got
/// further.
const FIXED_TEST_FACTOR: f64 = 3.0;
const PROGRESS_FACTOR: f64 = 0.4;
const MAX_RERANKED: usize = 8;
const MIN_THINKING_TOKENS: usize = 64;

/// The proposer or plausible patch that a reply is delivered to.
enum Recipient {
    Proposer { index: usize, key: usize },
    PlausiblePatch(usize),
}

pub struct Scheduler<'a> {
    context: SearchContext<'a>,
    /// A proposer becomes `None` if its request does not fit the model's context.
    proposers: Vec<Option<Box<dyn Proposer + 'a>>>,
    queue: ProposalQueue,
    counts: RequestCounts,
    writing: HashMap<BranchId, (Recipient, Attempt, Option<BranchId>)>,
    /// The proposal behind each attempt whose verdict has not been processed yet, by attempt index.
    testing: HashMap<usize, Proposal>,
    looked_at: usize,
    /// The best verdict so far, and its program's weight. The search continues from another program
    /// only if that improves on this verdict.
    best: Option<(Verdict, f64)>,
    plausible: Vec<PlausiblePatch>,
    seen_plausible: HashSet<Patch>,
    /// Set once the requests that rank above the plausible patches have had their one batch, so
    /// that a patch can be selected.
    rivals_requested: bool,
    batch_tokens: f64,
    last_seconds: f64,
}

impl Planner for Scheduler<'_> {
    fn plan(
        &mut self,
        journal: &mut Journal,
        budget: usize,
        tokenizer: &dyn Generator,
    ) -> Result<bool> {
        if self.proposers.is_empty() {
            self.add_first_proposers(tokenizer)?;
        }
        self.look_at_verdicts(journal, tokenizer)?;
        self.queue.end_batch();
        if let Some(floor) = self.plausible.iter().map(|it| it.prior).reduce(f64::max) {
            let is_open = !std::mem::replace(&mut self.rivals_requested, true);
            let is_writing = is_open && self.write(journal, budget, floor, tokenizer)?;
            if !is_writing && !self.test(journal, floor) {
                self.select_patch(journal, tokenizer)?;
            }
            return Ok(true);
        }
        self.rivals_requested = false;
        let has_requests = self.best_estimate(budget, 0.0).is_some();
        let mut review = BatchReview { journal, budget, has_requests, tokenizer };
        self.proposers.iter_mut().flatten().try_for_each(|it| it.review(&mut review))?;
        let cost = self.context.problem.test_price();
        Ok(match self.best_estimate(budget, 0.0) {
            Some((index, _)) if self.goes_first(index) => {
                self.write(journal, budget, 0.0, tokenizer)?
            }
            Some((_, estimate)) => {
                self.test(journal, self.rate(estimate) * cost)
                    || self.write(journal, budget, 0.0, tokenizer)?
            }
            None => {
                self.last_seconds -= BATCH_SECONDS;
                self.last_seconds >= 0.0 && self.test(journal, 0.0)
            }
        })
    }

    fn replied(
        &mut self,
        journal: &mut Journal,
        path: &[u32],
        reply: Completion,
        _: &dyn Generator,
    ) -> Result<usize> {
        let (recipient, mut attempt, parent) =
            self.writing.remove(path).expect("only wanted replies are written");
        let mut proposals = Vec::new();
        match recipient {
            _ if reply.finish == Finish::Cancelled => {}
            Recipient::PlausiblePatch(index) => self.plausible[index].read(&reply),
            Recipient::Proposer { index, key } => {
                if let Some(proposer) = &mut self.proposers[index] {
                    proposals = proposer.proposals(key, &attempt.path, &reply);
                    proposer.annotate(key, &mut attempt);
                }
            }
        }
        attempt.written = Some(Written { parent, completion: reply, closing: String::new() });
        let problem = self.context.problem.clone();
        let source = attempt.path.clone();
        if attempt.holds_program() {
            let admitted =
                proposals.pop().and_then(|it| Some((self.queue.admit(&it, &*problem)?, it)));
            return Ok(match admitted {
                Some((candidate, proposal)) => self.add(journal, attempt, proposal, candidate),
                None => journal.add(attempt, TestMode::Test),
            });
        }
        // If tests are cheap, the reply's best edit is tested at once, while other replies are
        // still being generated.
        let mut is_urgent = attempt.stage != Stage::Reading && problem.test_price() < 1.0;
        let index = journal.add(attempt, TestMode::Test);
        for proposal in proposals {
            if !is_urgent {
                self.queue.push(proposal, &source);
            } else if let Some(candidate) = self.queue.admit(&proposal, &*problem) {
                self.add_edit(journal, &source, proposal, candidate);
                is_urgent = false;
            }
        }
        Ok(index)
    }

    fn least_budget(&self) -> Option<usize> {
        self.proposers
            .iter()
            .flatten()
            .filter_map(|it| it.estimate())
            .map(|estimate| estimate.min_tokens)
            .min()
    }
}

impl<'a> Scheduler<'a> {
    pub fn new(context: SearchContext<'a>) -> Self {
        Self {
            context,
            proposers: Vec::new(),
            queue: ProposalQueue::default(),
            counts: RequestCounts::default(),
            writing: HashMap::new(),
            testing: HashMap::new(),
            looked_at: 0,
            best: None,
            plausible: Vec::new(),
            seen_plausible: HashSet::new(),
            rivals_requested: false,
            batch_tokens: FIRST_BATCH_TOKENS,
            last_seconds: LAST_SECONDS,
        }
    }

    /// Creates the proposers that need no location.
    fn add_first_proposers(&mut self, tokenizer: &dyn Generator) -> Result<()> {
        let context = &self.context;
        let mode = mode_for(context.method, tokenizer);
        if mode != ConversationMode::Off {
            self.proposers
                .push(Some(Box::new(ConversationProposer::new(context.clone(), tokenizer))));
        }
        // The conversation needs a program to repair, or a project to write one in.
        let brief = context.problem.brief();
        let can_converse = !brief.given.is_empty() || brief.stub_verdict.is_some();
        if let Some(location) = brief.blank.clone()
            && !(mode == ConversationMode::Only && can_converse)
        {
            self.proposers.push(Some(Box::new(ProgramProposer::new(context.clone(), location)?)));
        }
        Ok(())
    }

    fn goes_first(&self, proposer: usize) -> bool {
        self.proposers[proposer].as_ref().is_some_and(|it| it.goes_first())
    }

    /// Processes the new verdicts. Programs that passed become plausible patches, and the failing
    /// program that made the most progress gets proposers of its own.
    fn look_at_verdicts(&mut self, journal: &Journal, tokenizer: &dyn Generator) -> Result<()> {
        let mut new = Vec::from_iter(self.looked_at..journal.attempts.len());
        new.sort_by_key(|&index| &journal.attempts[index].path);
        self.looked_at = journal.attempts.len();
        let mut improved = Vec::new();
        for index in new {
            let attempt = &journal.attempts[index];
            let proposal = self.testing.remove(&index);
            let (Some(candidate), Some(verdict)) = (&attempt.candidate, &attempt.verdict) else {
                continue;
            };
            match proposal {
                Some(proposal) if verdict.passed() => {
                    let is_new = self.seen_plausible.insert(candidate.clone());
                    self.plausible.extend(is_new.then(|| PlausiblePatch::new(index, proposal)));
                }
                Some(_) if self.best.as_ref().is_none_or(|(best, _)| verdict.improves_on(best)) => {
                    improved.push(attempt);
                }
                None if attempt.author == Author::Given && !verdict.passed() => {
                    self.open(attempt, verdict, 1.0, tokenizer)?
                }
                _ => {}
            }
        }
        let Some(attempt @ Attempt { verdict: Some(verdict), .. }) = best_attempt(improved) else {
            return Ok(());
        };
        let factor = if verdict.progress.is_some() { FIXED_TEST_FACTOR } else { PROGRESS_FACTOR };
        let weight = self.best.as_ref().map_or(1.0, |(_, weight)| factor * weight);
        self.open(attempt, verdict, weight, tokenizer)
    }

    /// Creates the proposers for each window of each location of a failing program.
    fn open(
        &mut self,
        attempt: &Attempt,
        verdict: &Verdict,
        weight: f64,
        tokenizer: &dyn Generator,
    ) -> Result<()> {
        self.best = Some((verdict.clone(), weight));
        if self.context.method.conversation == ConversationMode::Only {
            return Ok(());
        }
        let program = attempt.candidate.as_ref().expect("only programs have verdicts");
        let mut locations = self.context.problem.locations(program, verdict);
        let mut known = HashSet::new();
        locations.retain(|location| known.insert((location.path.clone(), location.range.clone())));
        let all: f64 = locations.iter().map(|location| location.weight).sum();
        for location in &locations {
            for window in Window::all(
                &self.context,
                (&attempt.path, program, verdict),
                location,
                weight * location.weight / all,
                tokenizer,
            )? {
                swaps::guesses(&window).for_each(|it| self.queue.push(it, &attempt.path));
                if tokenizer.can_read() {
                    self.proposers.push(Some(Box::new(ForkProposer::new(window.clone()))));
                } else {
                    swaps::deletions(&window).for_each(|it| self.queue.push(it, &attempt.path));
                }
                let sampling = self.context.method.sampling.clone();
                let hunks =
                    HunkProposer::new(window.clone(), sampling.clone(), tokenizer.can_read());
                self.proposers.push(Some(Box::new(hunks)));
                self.proposers.push(Some(Box::new(RewriteProposer::new(window, sampling))));
            }
        }
        Ok(())
    }

    /// Returns a request's prior per second, including the time of the tests that its reply will
    /// lead to.
    fn rate(&self, estimate: Estimate) -> f64 {
        let tests = if estimate.is_exclusive { 8.0 } else { 1.0 };
        estimate.prior / (estimate.cost * TOKEN_SECONDS + tests * self.context.problem.test_price())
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

    /// Returns the affordable request with the highest prior per second, and its proposer's index.
    /// Once a patch has passed, `floor` is its prior, and only cheap requests with a higher prior
    /// count.
    fn best_estimate(&self, budget: usize, floor: f64) -> Option<(usize, Estimate)> {
        let estimates = self.proposers.iter().enumerate().filter_map(|(index, proposer)| {
            let estimate = proposer.as_ref()?.estimate()?;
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
    fn write(
        &mut self,
        journal: &mut Journal,
        mut budget: usize,
        floor: f64,
        tokenizer: &dyn Generator,
    ) -> Result<bool> {
        let mut room = if floor > 0.0 { FIRST_BATCH_TOKENS } else { self.batch_tokens };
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
                let parent = continues.then_some(below);
                self.send(
                    journal,
                    request,
                    recipient,
                    Attempt { location: location.clone(), ..attempt },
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

    fn send(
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
            &attempt.location,
        );
        self.writing.insert(attempt.path.clone(), (recipient, attempt, parent));
    }

    /// Starts a batch of tests of the waiting edits whose prior is above `floor`. Returns whether
    /// there were any.
    fn test(&mut self, journal: &mut Journal, floor: f64) -> bool {
        let problem = self.context.problem.clone();
        let before = journal.attempts.len();
        let count = ((BATCH_SECONDS / problem.test_price()) as usize).clamp(2, 32);
        while journal.attempts.len() < before + count
            && let Some((queued, candidate)) = self.queue.pop(floor, &*problem)
        {
            if !journal.has_tried(&candidate) {
                self.add_edit(journal, &queued.source, queued.proposal, candidate);
            }
        }
        journal.attempts.len() > before
    }

    /// Adds an attempt for an edit that was extracted from the reply at `source`.
    fn add_edit(
        &mut self,
        journal: &mut Journal,
        source: &BranchId,
        proposal: Proposal,
        candidate: Patch,
    ) {
        let location = match &proposal.change {
            ProposedChange::Lines(edit) => edit.window.location.name.clone(),
            ProposedChange::Whole(_) => {
                journal.at(source).map(|it| it.location.clone()).unwrap_or_default()
            }
        };
        let attempt = Attempt {
            location,
            ..Attempt::new(journal.below(source), Stage::Repair, Author::Model)
        };
        self.add(journal, attempt, proposal, candidate);
    }

    fn add(
        &mut self,
        journal: &mut Journal,
        attempt: Attempt,
        proposal: Proposal,
        candidate: Patch,
    ) -> usize {
        let proposer = (attempt.stage == Stage::Repair).then_some(proposal.proposer);
        let score = ranking::score(proposal.prior.ln(), proposal.changed_words());
        let attempt = Attempt { proposer, candidate: Some(candidate), score, ..attempt };
        let index = journal.add(attempt, TestMode::Test);
        self.testing.insert(index, proposal);
        index
    }

    /// If several patches are plausible, asks the model to score them. Once no reply is
    /// outstanding, sends the best patch to be confirmed.
    fn select_patch(&mut self, journal: &mut Journal, tokenizer: &dyn Generator) -> Result<()> {
        self.plausible.sort_by(|a, b| b.prior.total_cmp(&a.prior));
        // Patches beyond the limit are kept, because all of the first ones may fail confirmation.
        let count = self.plausible.len().min(MAX_RERANKED);
        let to_read = if self.plausible.len() > 1 && tokenizer.can_read() { count } else { 0 };
        for index in 0..to_read {
            let patch = &self.plausible[index];
            if patch.logprob.is_some() {
                continue;
            }
            let Some(request) = patch.request() else {
                continue;
            };
            if tokenizer.prompt_tokens(&request)? < tokenizer.context() {
                let Attempt { location, path, .. } = journal.attempts[patch.attempt].clone();
                let attempt = Attempt::new(journal.below(&path), Stage::Reading, Author::Model);
                self.send(
                    journal,
                    request,
                    Recipient::PlausiblePatch(index),
                    Attempt { location, ..attempt },
                    None,
                );
            }
        }
        if journal.awaited > 0 {
            return Ok(());
        }
        let finalists = &self.plausible[..count];
        finalists.iter().for_each(|it| journal.attempts[it.attempt].score = it.score());
        let best = best_attempt(finalists.iter().map(|it| &journal.attempts[it.attempt]));
        let is_best = |it: &PlausiblePatch| {
            best.is_some_and(|best| best.path == journal.attempts[it.attempt].path)
        };
        let at = finalists.iter().position(is_best).expect("a plausible patch has a verdict");
        journal.judge_again(self.plausible.remove(at).attempt, TestMode::Confirm);
        Ok(())
    }
}
