//! The edit search. Proposers offer replies, each with a promise and a price, and turn them into
//! changes. The scheduler buys whatever gives the most promise for a second: a reply, or the test
//! of a change that is waiting.

mod alternatives;
mod fork;
mod forks;
mod hunks;
mod mutate;
mod programs;
mod proposer;
mod question;
mod queue;
mod reading;
mod reranking;
mod rewrites;
mod swaps;
mod window;

use std::collections::{HashMap, HashSet};

use self::forks::ForkProposer;
use self::hunks::HunkProposer;
pub use self::mutate::mutate;
use self::programs::ProgramProposer;
use self::proposer::{Estimate, Proposal, ProposedChange, Proposer, ProposerRequest};
pub use self::question::Question;
use self::queue::ProposalQueue;
use self::reranking::PlausiblePatch;
use self::rewrites::RewriteProposer;
use self::window::Window;
use super::journal::{Journal, TestMode, Want};
use super::planner::{Planner, SearchContext};
use super::prompts::too_long;
use super::{Attempt, Author, BranchId, Stage, Written};
use crate::error::Result;
use crate::generation::{Completion, Finish, Generator, Request};
use crate::problem::{Candidate, Verdict};

/// The seconds that a token is taken to cost. It is fixed, so that a search is the same on any machine.
const TOKEN_SECONDS: f64 = 0.02;
/// The seconds of tests in one wave, and in all once the tokens are spent.
const BATCH_SECONDS: f64 = 4.0;
const LAST_SECONDS: f64 = 8.0;
/// The tokens of the first wave of replies, and of the widest.
const FIRST_BATCH_TOKENS: f64 = 140.0;
const MAX_BATCH_TOKENS: f64 = 440.0;
/// How much likelier the rest of a fix is to be on top of a program that has mended a named test,
/// or that has only got further, than on the program before it.
const FIXED_TEST_FACTOR: f64 = 3.0;
const PROGRESS_FACTOR: f64 = 0.4;
const MAX_RERANKED: usize = 8;
const MIN_THINKING_TOKENS: usize = 64;

/// Whom a reply is for.
enum Recipient {
    Proposer { index: usize, key: usize },
    PlausiblePatch(usize),
}

pub struct Scheduler<'a> {
    context: SearchContext<'a>,
    /// One that cannot be served is taken away.
    proposers: Vec<Option<Box<dyn Proposer + 'a>>>,
    queue: ProposalQueue,
    writing: HashMap<BranchId, (Recipient, Attempt, Option<BranchId>)>,
    /// What was proposed for each attempt whose verdict has yet to be looked at.
    testing: HashMap<usize, Proposal>,
    looked_at: usize,
    /// The verdict that a program must improve on to be mended further, and that program's weight.
    best: Option<(Verdict, f64)>,
    plausible: Vec<PlausiblePatch>,
    seen_plausible: HashSet<Candidate>,
    /// Whether what was likelier than the entrants has had its wave.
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
        if self.proposers.is_empty()
            && let Some(site) = self.context.problem.brief().blank.clone()
        {
            self.proposers.push(Some(Box::new(ProgramProposer::new(self.context.clone(), site)?)));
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
        let cost = self.context.problem.test_price();
        Ok(match self.best_estimate(budget, 0.0) {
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
                proposals.extend(
                    self.proposers[index]
                        .iter_mut()
                        .flat_map(|it| it.proposals(key, &attempt.path, &reply)),
                );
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
        // Where tests are cheap, a reply's best cut is tested while the others decode.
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

    /// Enters the programs that have passed, and opens the one that has made most progress.
    fn look_at_verdicts(&mut self, journal: &Journal, tokenizer: &dyn Generator) -> Result<()> {
        let mut new = Vec::from_iter(self.looked_at..journal.attempts.len());
        new.sort_by_key(|&index| &journal.attempts[index].path);
        self.looked_at = journal.attempts.len();
        let mut most_improved: Option<(&Attempt, &Verdict, f64)> = None;
        for index in new {
            let attempt = &journal.attempts[index];
            let proposal = self.testing.remove(&index);
            let (Some(candidate), Some(verdict)) = (&attempt.candidate, &attempt.verdict) else {
                continue;
            };
            match proposal {
                Some(Proposal { change, prior, .. }) if verdict.passed() => {
                    let edit =
                        if let ProposedChange::Lines(edit) = change { Some(edit) } else { None };
                    let patch = PlausiblePatch { attempt: index, prior, edit, logprob: None };
                    self.plausible
                        .extend(self.seen_plausible.insert(candidate.clone()).then_some(patch));
                }
                Some(Proposal { prior, .. })
                    if self.best.as_ref().is_none_or(|(best, _)| verdict.improves_on(best)) =>
                {
                    let is_better = |(_, other, likelier): (_, &Verdict, f64)| {
                        verdict.improves_on(other)
                            || !other.improves_on(verdict) && prior > likelier
                    };
                    most_improved = if most_improved.is_none_or(is_better) {
                        Some((attempt, verdict, prior))
                    } else {
                        most_improved
                    };
                }
                None if attempt.author == Author::Given && !verdict.passed() => {
                    self.open(attempt, verdict, 1.0, tokenizer)?
                }
                _ => {}
            }
        }
        let Some((attempt, verdict, _)) = most_improved else { return Ok(()) };
        let factor = if verdict.progress.is_some() { FIXED_TEST_FACTOR } else { PROGRESS_FACTOR };
        self.open(
            attempt,
            verdict,
            self.best.as_ref().map_or(1.0, |(_, weight)| factor * weight),
            tokenizer,
        )
    }

    /// Sets proposers to work on each site of a failing program.
    fn open(
        &mut self,
        attempt: &Attempt,
        verdict: &Verdict,
        weight: f64,
        tokenizer: &dyn Generator,
    ) -> Result<()> {
        let program = attempt.candidate.as_ref().expect("only programs have verdicts");
        let mut sites = self.context.problem.sites(program, verdict);
        let mut known = HashSet::new();
        sites.retain(|site| known.insert((site.path.clone(), site.range.clone())));
        let all: f64 = sites.iter().map(|site| site.weight).sum();
        for site in &sites {
            for window in Window::all(
                &self.context,
                (&attempt.path, program, verdict),
                site,
                weight * site.weight / all,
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
        self.best = Some((verdict.clone(), weight));
        Ok(())
    }

    /// Promise for a second, counting the tests that the reply will lead to.
    fn rate(&self, estimate: Estimate) -> f64 {
        let tests = if estimate.is_exclusive { 8.0 } else { 1.0 };
        estimate.prior / (estimate.cost * TOKEN_SECONDS + tests * self.context.problem.test_price())
    }

    /// The tokens of the thought before a proposer's offer. Half of what is left stays for the edits
    /// that it leads to, and a thought too short to say anything is not begun.
    fn thinking(&self, proposer: usize, estimate: Estimate, budget: usize) -> usize {
        let thinks = self.proposers[proposer].as_ref().is_some_and(|it| it.thinks());
        if !thinks {
            return 0;
        }
        let Some(wanted) = self.context.method.think else { return 0 };
        let room = budget.saturating_sub(estimate.min_tokens) / 2;
        if room < wanted.min(MIN_THINKING_TOKENS) { 0 } else { wanted.min(room) }
    }

    /// Once something has passed, only a reply that is like it in price and likelier is wanted.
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
        open.rev().max_by(|a, b| self.rate(a.1).total_cmp(&self.rate(b.1)))
    }

    /// Starts a wave of replies. Each is given its tokens first, so `budget` is never overrun.
    /// Returns whether any offer was taken up.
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
            let proposer = self.proposers[index].as_mut().expect("it has made an offer");
            let mut requests = proposer.requests();
            let site = proposer.site().to_owned();
            let max_tokens = estimate
                .max_tokens
                .min(budget - thinking)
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
                journal.wants.push(Want::Note(too_long(&site, needed, tokenizer.context())));
                self.proposers[index] = None;
                continue;
            }
            budget -= max_tokens + thinking;
            room -= estimate.cost;
            for ProposerRequest { request, stage, below, continues, key } in requests {
                let attempt = Attempt::new(journal.below(&below), stage, Author::Model);
                let recipient = Recipient::Proposer { index, key };
                let parent = continues.then_some(below);
                self.send(
                    journal,
                    request,
                    recipient,
                    Attempt { site: site.clone(), ..attempt },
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
            &attempt.site,
        );
        self.writing.insert(attempt.path.clone(), (recipient, attempt, parent));
    }

    /// Starts a wave of tests, of waiting changes whose promise is above `floor`. Returns whether
    /// there was any.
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

    /// Adds a change that was cut from the reply at `source`.
    fn add_edit(
        &mut self,
        journal: &mut Journal,
        source: &BranchId,
        proposal: Proposal,
        candidate: Candidate,
    ) {
        let site = match &proposal.change {
            ProposedChange::Lines(edit) => edit.window.site.name.clone(),
            ProposedChange::Program(_) => {
                journal.at(source).map(|it| it.site.clone()).unwrap_or_default()
            }
        };
        let attempt =
            Attempt { site, ..Attempt::new(journal.below(source), Stage::Repair, Author::Model) };
        self.add(journal, attempt, proposal, candidate);
    }

    fn add(
        &mut self,
        journal: &mut Journal,
        attempt: Attempt,
        proposal: Proposal,
        candidate: Candidate,
    ) -> usize {
        let proposer = (attempt.stage == Stage::Repair).then_some(proposal.proposer);
        let index = journal
            .add(Attempt { proposer, candidate: Some(candidate), ..attempt }, TestMode::Test);
        self.testing.insert(index, proposal);
        index
    }

    /// Has the entrants read, if there are several, and then the best of them confirmed.
    fn select_patch(&mut self, journal: &mut Journal, tokenizer: &dyn Generator) -> Result<()> {
        self.plausible.sort_by(|a, b| b.prior.total_cmp(&a.prior));
        // The others wait, since all of these may yet be refused.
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
                let Attempt { site, path, .. } = journal.attempts[patch.attempt].clone();
                let attempt = Attempt::new(journal.below(&path), Stage::Reading, Author::Model);
                self.send(
                    journal,
                    request,
                    Recipient::PlausiblePatch(index),
                    Attempt { site, ..attempt },
                    None,
                );
            }
        }
        let scores = self.plausible[..count].iter().map(PlausiblePatch::score).enumerate().rev();
        if journal.awaited == 0
            && let Some((best, _)) = scores.max_by(|a, b| a.1.total_cmp(&b.1))
        {
            journal.judge_again(self.plausible.remove(best).attempt, TestMode::Confirm);
        }
        Ok(())
    }
}
