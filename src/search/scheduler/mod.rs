//! The edit search, which looks for a fix among many small edits.
//!
//! Each proposer estimates the cost of its next model request and its *prior*, the chance that it
//! leads to a fix, and turns the reply into proposed edits. The scheduler works in batches. Each
//! batch runs either requests or tests of waiting edits, whichever has the higher prior per second.
//! A location never gets more requests than a likelier one, and the conversation may claim the next
//! batch whatever it costs. The best patch that passes is sent to be confirmed, unless its
//! confidence is too low.

mod fairness;
mod guesses;
mod progress;
mod queue;
mod requests;
mod selection;

use std::collections::{HashMap, HashSet};

use self::fairness::RequestCounts;
use self::guesses::GuessCounts;
use self::progress::SearchProgress;
use self::queue::ProposalQueue;
use self::requests::FIRST_BATCH_TOKENS;
use self::selection::PlausiblePatch;
use super::journal::{Journal, TestMode};
use super::planner::{Planner, SearchContext};
use super::proposers::{
    BatchReview, ConversationProposer, ErrorProposer, ForkProposer, HunkProposer, InfillProposer,
    ProgramProposer, Proposal, ProposedChange, Proposer, RewriteProposer, Window, mode_for, swaps,
};
use super::ranking;
use super::{Attempt, Author, BranchId, ConversationMode, Pace, ProposerKind, Stage, Written};
use crate::error::Result;
use crate::generation::{Completion, Finish, Generator};
use crate::patch::Patch;

/// The seconds of testing in one batch, and in total after the token budget is spent.
const BATCH_SECONDS: f64 = 4.0;
const LAST_SECONDS: f64 = 8.0;

/// The proposer or plausible patch that a reply is delivered to.
enum Recipient {
    Proposer { index: usize, key: usize },
    PlausiblePatch(usize),
}

pub struct Scheduler<'a> {
    context: SearchContext<'a>,
    pace: Pace,
    /// A proposer becomes `None` if its request does not fit the model's context.
    proposers: Vec<Option<Box<dyn Proposer + 'a>>>,
    queue: ProposalQueue,
    counts: RequestCounts,
    writing: HashMap<BranchId, (Recipient, Attempt, Option<BranchId>)>,
    /// The proposal behind each attempt whose verdict has not been processed yet, by attempt index.
    testing: HashMap<usize, Proposal>,
    looked_at: usize,
    progress: SearchProgress,
    plausible: Vec<PlausiblePatch>,
    seen_plausible: HashSet<Patch>,
    guesses: GuessCounts,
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
        if self.set_aside_unlikely(journal) {
            return Ok(true);
        }
        if let Some(floor) = self.plausible.iter().map(|it| it.floor).reduce(f64::max) {
            let is_open = !std::mem::replace(&mut self.rivals_requested, true);
            let is_writing = is_open && self.write(journal, budget, floor, tokenizer)?;
            if !is_writing && !self.test(journal, floor) {
                self.select_patch(journal, tokenizer)?;
            }
            return Ok(true);
        }
        self.rivals_requested = false;
        if self.test_free_proposals(journal, budget, tokenizer) {
            return Ok(true);
        }
        self.review(journal, budget, tokenizer)?;
        // Opening a program adds edits to the queue, so it is sorted again.
        self.queue.end_batch();
        Ok(match self.best_estimate(budget, 0.0) {
            Some((index, _)) if self.goes_first(index) => {
                self.write(journal, budget, 0.0, tokenizer)?
            }
            Some((_, estimate)) => {
                self.test(journal, self.rate(estimate) * self.test_seconds())
                    || self.write(journal, budget, 0.0, tokenizer)?
            }
            None => {
                journal.has_stopped_early = self.has_unlikely_requests(budget);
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
            Recipient::PlausiblePatch(index) => {
                let patch = &self.plausible[index];
                journal.attempts[patch.attempt].score = patch.score(&reply);
            }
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
            pace: context.method.pace.unwrap_or_default(),
            context,
            proposers: Vec::new(),
            queue: ProposalQueue::default(),
            counts: RequestCounts::default(),
            writing: HashMap::new(),
            testing: HashMap::new(),
            looked_at: 0,
            progress: SearchProgress::default(),
            plausible: Vec::new(),
            seen_plausible: HashSet::new(),
            guesses: GuessCounts::default(),
            rivals_requested: false,
            batch_tokens: FIRST_BATCH_TOKENS,
            last_seconds: LAST_SECONDS,
        }
    }

    /// Creates the proposers that need no location.
    fn add_first_proposers(&mut self, tokenizer: &dyn Generator) -> Result<()> {
        let context = &self.context;
        let mode = mode_for(context.method, tokenizer);
        if mode != ConversationMode::Only {
            let errors = ErrorProposer::new(context.clone(), mode == ConversationMode::First);
            self.proposers.push(Some(Box::new(errors)));
        }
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

    /// Processes the new verdicts. Programs that passed become plausible patches, and those that
    /// failed may be progress.
    fn look_at_verdicts(&mut self, journal: &mut Journal, tokenizer: &dyn Generator) -> Result<()> {
        let mut new = Vec::from_iter(self.looked_at..journal.attempts.len());
        new.sort_by_key(|&index| &journal.attempts[index].path);
        self.looked_at = journal.attempts.len();
        self.weigh_guesses(journal, &new);
        let mut failing = Vec::new();
        for index in new {
            let attempt = &journal.attempts[index];
            let proposal = self.testing.remove(&index);
            let (Some(candidate), Some(verdict)) = (&attempt.candidate, &attempt.verdict) else {
                continue;
            };
            match proposal {
                Some(proposal) if verdict.passed() => {
                    let is_new = self.seen_plausible.insert(candidate.clone());
                    self.plausible.extend(is_new.then(|| PlausiblePatch::new(index, &proposal)));
                }
                _ if verdict.passed() => {}
                // A benchmark may give several unrelated programs, each of which is searched.
                None if attempt.author == Author::Given
                    && !failing.is_empty()
                    && verdict.trace.errors.is_empty() =>
                {
                    self.open(attempt, 1.0, tokenizer)?
                }
                Some(_) => failing.push(index),
                None => failing.extend((attempt.author == Author::Given).then_some(index)),
            }
        }
        self.progress.add(journal, &failing);
        Ok(())
    }

    /// Starts the tests of the patches that need no request: joined patches, and then a proposer's.
    /// Returns whether there were any.
    fn test_free_proposals(
        &mut self,
        journal: &mut Journal,
        budget: usize,
        tokenizer: &dyn Generator,
    ) -> bool {
        let best = self.progress.best;
        let join = |patch| {
            let proposal = Proposal {
                change: ProposedChange::Whole(patch),
                proposer: ProposerKind::Join,
                prior: 1.0,
            };
            Some((journal.attempts[best?].path.clone(), proposal))
        };
        let mut proposals =
            Vec::from_iter(self.progress.joins(journal).into_iter().filter_map(join));
        if proposals.is_empty() {
            let review = BatchReview::new(journal, best, budget, tokenizer);
            proposals.extend(
                self.proposers.iter_mut().flatten().flat_map(|it| it.free_proposals(&review)),
            );
        }
        let has_proposals = !proposals.is_empty();
        for (source, proposal) in proposals {
            if let Some(candidate) = self.queue.admit(&proposal, &*self.context.problem) {
                self.add_edit(journal, &source, proposal, candidate);
            }
        }
        has_proposals
    }

    /// Lets the proposers plan their next requests. While errors are being mended at their own lines
    /// the best program keeps changing, so nothing else is prepared for it.
    fn review(
        &mut self,
        journal: &mut Journal,
        budget: usize,
        tokenizer: &dyn Generator,
    ) -> Result<()> {
        let best = self.progress.best;
        let leading = usize::from(self.context.method.conversation != ConversationMode::Only);
        let mut review = BatchReview::new(journal, best, budget, tokenizer);
        for proposer in self.proposers.iter_mut().take(leading).flatten() {
            proposer.review(&mut review)?;
            if proposer.goes_first()
                && proposer.estimate().is_some_and(|it| it.min_tokens <= budget)
            {
                return Ok(());
            }
        }
        if let Some((attempt, weight)) = self.progress.take_unopened(review.journal) {
            self.guesses = GuessCounts::default();
            self.open(&review.journal.attempts[attempt], weight, tokenizer)?;
        }
        review.has_requests = self.best_estimate(budget, 0.0).is_some();
        review.has_unlikely_requests = self.has_unlikely_requests(budget);
        self.proposers.iter_mut().skip(leading).flatten().try_for_each(|it| it.review(&mut review))
    }

    /// Creates the proposers for each window of each location of a failing program.
    fn open(&mut self, attempt: &Attempt, weight: f64, tokenizer: &dyn Generator) -> Result<()> {
        if self.context.method.conversation == ConversationMode::Only {
            return Ok(());
        }
        let verdict = attempt.verdict.as_ref().expect("it has been tested");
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
                if tokenizer.can_infill() {
                    let infills = InfillProposer::new(window.clone(), sampling.clone());
                    self.proposers.push(Some(Box::new(infills)));
                }
                let hunks =
                    HunkProposer::new(window.clone(), sampling.clone(), tokenizer.can_read());
                self.proposers.push(Some(Box::new(hunks)));
                self.proposers.push(Some(Box::new(RewriteProposer::new(window, sampling))));
            }
        }
        Ok(())
    }

    /// The tests of one batch, if a single tester runs them.
    fn tests_per_batch(&self) -> usize {
        ((BATCH_SECONDS / self.context.problem.test_price()) as usize).clamp(2, 32)
    }

    /// The time that one test adds to a batch. Slow tests seldom come in batches that would keep many
    /// testers busy, so further testers do not make them cheaper.
    fn test_seconds(&self) -> f64 {
        self.context.problem.test_price() / self.pace.testers().min(self.tests_per_batch()) as f64
    }

    /// Starts a batch of tests of the waiting edits whose prior is above `floor`. Returns whether
    /// there were any.
    fn test(&mut self, journal: &mut Journal, floor: f64) -> bool {
        let problem = self.context.problem.clone();
        let before = journal.attempts.len();
        let count = self.tests_per_batch().next_multiple_of(self.pace.testers());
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
            ProposedChange::Whole(patch) => patch.file_names(),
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
}
