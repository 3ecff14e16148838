//! The edit search. Proposers offer replies, each with a promise and a price, and turn them into
//! changes. The scheduler buys whatever gives the most promise for a second: a reply, or the test
//! of a change that is waiting.

mod contest;
mod fork;
mod forks;
mod hunks;
mod programs;
mod proposer;
mod question;
mod queue;
mod reading;
mod rewrites;
mod spoil;
mod subject;
mod swaps;

use std::collections::{HashMap, HashSet};

use self::contest::Entrant;
use self::forks::Forks;
use self::hunks::Hunks;
use self::programs::Programs;
use self::proposer::{Change, Offer, Order, Proposal, Propose};
pub use self::question::Question;
use self::queue::Queue;
use self::rewrites::Rewrites;
pub use self::spoil::spoil;
use self::subject::Subject;
use super::journal::{Journal, Trial, Want};
use super::prompts::too_long;
use super::search::{Case, Planner};
use super::{Attempt, Author, Path, Stage, Written};
use crate::error::Result;
use crate::generation::{Completion, Finish, Generator, Request};
use crate::problem::{Candidate, Verdict};

/// The seconds that a token is taken to cost. It is fixed, so that a search is the same on any machine.
const TOKEN_SECONDS: f64 = 0.02;
/// The seconds of tests in one wave, and in all once the tokens are spent.
const WAVE_SECONDS: f64 = 4.0;
const LAST_SECONDS: f64 = 8.0;
/// The tokens of the first wave of replies, and of the widest.
const FIRST_WAVE: f64 = 140.0;
const WIDEST_WAVE: f64 = 440.0;
/// How much likelier the rest of a fix is to be on top of a program that has mended a named test,
/// or that has only got further, than on the program before it.
const MENDED: f64 = 3.0;
const FURTHER: f64 = 0.4;
const MOST_ENTRANTS: usize = 8;
const LEAST_THOUGHT: usize = 64;

/// Whom a reply is for.
enum Recipient {
    Proposer { index: usize, key: usize },
    Entrant(usize),
}

pub struct Scheduler<'a> {
    case: Case<'a>,
    /// One that cannot be served is taken away.
    proposers: Vec<Option<Box<dyn Propose + 'a>>>,
    queue: Queue,
    writing: HashMap<Path, (Recipient, Attempt, Option<Path>)>,
    /// What was proposed for each attempt whose verdict has yet to be looked at.
    testing: HashMap<usize, Proposal>,
    looked_at: usize,
    /// The verdict that a program must improve on to be mended further, and that program's weight.
    best: Option<(Verdict, f64)>,
    entrants: Vec<Entrant>,
    entered: HashSet<Candidate>,
    /// Whether what was likelier than the entrants has had its wave.
    is_contested: bool,
    wave_tokens: f64,
    last_seconds: f64,
}

impl Planner for Scheduler<'_> {
    fn plan(
        &mut self,
        journal: &mut Journal,
        budget: usize,
        ruler: &dyn Generator,
    ) -> Result<bool> {
        if let Some(site) =
            self.case.problem.brief().blank.clone().filter(|_| self.proposers.is_empty())
        {
            self.proposers.push(Some(Box::new(Programs::new(self.case.clone(), site)?)));
        }
        self.look_at_verdicts(journal, ruler)?;
        self.queue.settle();
        if let Some(floor) = self.entrants.iter().map(|it| it.promise).reduce(f64::max) {
            let is_open = !std::mem::replace(&mut self.is_contested, true);
            let is_writing = is_open && self.write(journal, budget, floor, ruler)?;
            if !is_writing && !self.test(journal, floor) {
                self.decide(journal, ruler)?;
            }
            return Ok(true);
        }
        self.is_contested = false;
        let price = self.case.problem.test_price();
        Ok(match self.best_offer(budget, 0.0) {
            Some((_, offer)) => {
                self.test(journal, self.rate(offer) * price)
                    || self.write(journal, budget, 0.0, ruler)?
            }
            None => {
                self.last_seconds -= WAVE_SECONDS;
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
            Recipient::Entrant(index) => self.entrants[index].read(&reply),
            Recipient::Proposer { index, key } => {
                proposals.extend(
                    self.proposers[index]
                        .iter_mut()
                        .flat_map(|it| it.proposals(key, &attempt.path, &reply)),
                );
            }
        }
        attempt.written = Some(Written { parent, completion: reply, closing: String::new() });
        let (problem, source) = (self.case.problem.clone(), attempt.path.clone());
        if attempt.holds_program() {
            let sifted =
                proposals.pop().and_then(|it| Some((self.queue.sift(&it, &*problem)?, it)));
            return Ok(match sifted {
                Some((candidate, proposal)) => self.add(journal, attempt, proposal, candidate),
                None => journal.add(attempt, Trial::Test),
            });
        }
        // Where tests are cheap, a reply's best cut is tested while the others decode.
        let mut is_urgent = attempt.stage != Stage::Reading && problem.test_price() < 1.0;
        let index = journal.add(attempt, Trial::Test);
        for proposal in proposals {
            if !is_urgent {
                self.queue.push(proposal, &source);
            } else if let Some(candidate) = self.queue.sift(&proposal, &*problem) {
                self.add_edit(journal, &source, proposal, candidate);
                is_urgent = false;
            }
        }
        Ok(index)
    }

    fn least_budget(&self) -> Option<usize> {
        self.proposers.iter().flatten().filter_map(|it| it.offer()).map(|offer| offer.least).min()
    }
}

impl<'a> Scheduler<'a> {
    pub fn new(case: Case<'a>) -> Self {
        let (proposers, queue, writing, testing, looked_at, best, entrants, entered, is_contested) =
            Default::default();
        Self {
            case,
            proposers,
            queue,
            writing,
            testing,
            looked_at,
            best,
            entrants,
            entered,
            is_contested,
            wave_tokens: FIRST_WAVE,
            last_seconds: LAST_SECONDS,
        }
    }

    /// Enters the programs that have passed, and opens the one that has made most progress.
    fn look_at_verdicts(&mut self, journal: &Journal, ruler: &dyn Generator) -> Result<()> {
        let mut new = Vec::from_iter(self.looked_at..journal.attempts.len());
        new.sort_by_key(|&index| &journal.attempts[index].path);
        self.looked_at = journal.attempts.len();
        let mut leader: Option<(&Attempt, &Verdict, f64)> = None;
        for index in new {
            let (attempt, proposal) = (&journal.attempts[index], self.testing.remove(&index));
            let (Some(candidate), Some(verdict)) = (&attempt.candidate, &attempt.verdict) else {
                continue;
            };
            match proposal {
                Some(Proposal { change, promise, .. }) if verdict.passed() => {
                    let edit = if let Change::Lines(edit) = change { Some(edit) } else { None };
                    let entrant = Entrant { attempt: index, promise, edit, odds: None };
                    self.entrants.extend(self.entered.insert(candidate.clone()).then_some(entrant));
                }
                Some(Proposal { promise, .. })
                    if self.best.as_ref().is_none_or(|(best, _)| verdict.improves_on(best)) =>
                {
                    let leads = |(_, other, likelier): (_, &Verdict, f64)| {
                        verdict.improves_on(other)
                            || !other.improves_on(verdict) && promise > likelier
                    };
                    leader = if leader.is_none_or(leads) {
                        Some((attempt, verdict, promise))
                    } else {
                        leader
                    };
                }
                None if attempt.author == Author::Given && !verdict.passed() => {
                    self.open(attempt, verdict, 1.0, ruler)?
                }
                _ => {}
            }
        }
        let Some((attempt, verdict, _)) = leader else { return Ok(()) };
        let factor = if verdict.progress.is_some() { MENDED } else { FURTHER };
        self.open(
            attempt,
            verdict,
            self.best.as_ref().map_or(1.0, |(_, weight)| factor * weight),
            ruler,
        )
    }

    /// Sets proposers to work on each site of a failing program.
    fn open(
        &mut self,
        attempt: &Attempt,
        verdict: &Verdict,
        weight: f64,
        ruler: &dyn Generator,
    ) -> Result<()> {
        let program = attempt.candidate.as_ref().expect("only programs have verdicts");
        let (mut sites, mut known) = (self.case.problem.sites(program, verdict), HashSet::new());
        sites.retain(|site| known.insert((site.path.clone(), site.range.clone())));
        let all: f64 = sites.iter().map(|site| site.weight).sum();
        for site in &sites {
            for subject in Subject::all(
                &self.case,
                (&attempt.path, program, verdict),
                site,
                weight * site.weight / all,
                ruler,
            )? {
                swaps::guesses(&subject).for_each(|it| self.queue.push(it, &attempt.path));
                if ruler.can_read() {
                    self.proposers.push(Some(Box::new(Forks::new(subject.clone()))));
                } else {
                    swaps::deletions(&subject).for_each(|it| self.queue.push(it, &attempt.path));
                }
                let sampling = self.case.method.sampling.clone();
                let hunks = Hunks::new(subject.clone(), sampling.clone(), ruler.can_read());
                self.proposers.push(Some(Box::new(hunks)));
                self.proposers.push(Some(Box::new(Rewrites::new(subject, sampling))));
            }
        }
        self.best = Some((verdict.clone(), weight));
        Ok(())
    }

    /// Promise for a second, counting the tests that the reply will lead to.
    fn rate(&self, offer: Offer) -> f64 {
        let tests = if offer.goes_alone { 8.0 } else { 1.0 };
        offer.promise / (offer.price * TOKEN_SECONDS + tests * self.case.problem.test_price())
    }

    /// The tokens of the thought before a proposer's offer. Half of what is left stays for the edits
    /// that it leads to, and a thought too short to say anything is not begun.
    fn thinking(&self, proposer: usize, offer: Offer, budget: usize) -> usize {
        let thinks = self.proposers[proposer].as_ref().is_some_and(|it| it.thinks());
        let Some(wanted) = self.case.method.think.filter(|_| thinks) else { return 0 };
        let room = budget.saturating_sub(offer.least) / 2;
        if room < wanted.min(LEAST_THOUGHT) { 0 } else { wanted.min(room) }
    }

    /// Once something has passed, only a reply that is like it in price and likelier is wanted.
    fn best_offer(&self, budget: usize, floor: f64) -> Option<(usize, Offer)> {
        let offers = self.proposers.iter().enumerate().filter_map(|(index, proposer)| {
            let offer = proposer.as_ref()?.offer()?;
            let price = offer.price + self.thinking(index, offer, budget) as f64;
            Some((index, Offer { price, ..offer }))
        });
        let is_rival = |offer: &Offer| offer.promise > floor && offer.price < FIRST_WAVE / 4.0;
        let open =
            offers.filter(|(_, offer)| offer.least <= budget && (floor == 0.0 || is_rival(offer)));
        open.rev().max_by(|a, b| self.rate(a.1).total_cmp(&self.rate(b.1)))
    }

    /// Starts a wave of replies. Each is given its tokens first, so `budget` is never overrun.
    /// Returns whether any offer was taken up.
    fn write(
        &mut self,
        journal: &mut Journal,
        mut budget: usize,
        floor: f64,
        ruler: &dyn Generator,
    ) -> Result<bool> {
        let mut room = if floor > 0.0 { FIRST_WAVE } else { self.wave_tokens };
        let mut is_started = false;
        while room > 0.0
            && let Some((index, offer)) =
                self.best_offer(budget, floor).filter(|(_, it)| !(is_started && it.goes_alone))
        {
            let thinking = self.thinking(index, offer, budget);
            let proposer = self.proposers[index].as_mut().expect("it has made an offer");
            let (mut orders, site) = (proposer.order(), proposer.site().to_owned());
            let most = offer
                .most
                .min(budget - thinking)
                .min(self.case.method.max_tokens.unwrap_or(usize::MAX));
            let mut needed = 0;
            for Order { request, .. } in &mut orders {
                (request.max_tokens, request.thinking) = (most, thinking);
                request.sampling.seed = self.case.method.sampling.seed;
                needed = needed.max(ruler.prompt_tokens(request)? + offer.least);
            }
            is_started = true;
            if needed > ruler.context() {
                journal.wants.push(Want::Note(too_long(&site, needed, ruler.context())));
                self.proposers[index] = None;
                continue;
            }
            (budget, room) = (budget - most - thinking, room - offer.price);
            for Order { request, stage, below, continues, key } in orders {
                let attempt = Attempt::new(journal.below(&below), stage, Author::Model);
                let (recipient, parent) =
                    (Recipient::Proposer { index, key }, continues.then_some(below));
                self.send(
                    journal,
                    request,
                    recipient,
                    Attempt { site: site.clone(), ..attempt },
                    parent,
                );
            }
            if offer.goes_alone {
                return Ok(true);
            }
        }
        self.wave_tokens = WIDEST_WAVE.min(1.5 * self.wave_tokens);
        Ok(is_started)
    }

    fn send(
        &mut self,
        journal: &mut Journal,
        request: Request,
        recipient: Recipient,
        attempt: Attempt,
        parent: Option<Path>,
    ) {
        let (task, path) = (self.case.task.clone(), attempt.path.clone());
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
        let (problem, before) = (self.case.problem.clone(), journal.attempts.len());
        let count = ((WAVE_SECONDS / problem.test_price()) as usize).clamp(2, 32);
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
        source: &Path,
        proposal: Proposal,
        candidate: Candidate,
    ) {
        let site = match &proposal.change {
            Change::Lines(edit) => edit.subject.site.name.clone(),
            Change::Program(_) => journal.at(source).map(|it| it.site.clone()).unwrap_or_default(),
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
        let index =
            journal.add(Attempt { proposer, candidate: Some(candidate), ..attempt }, Trial::Test);
        self.testing.insert(index, proposal);
        index
    }

    /// Has the entrants read, if there are several, and then the best of them confirmed.
    fn decide(&mut self, journal: &mut Journal, ruler: &dyn Generator) -> Result<()> {
        self.entrants.sort_by(|a, b| b.promise.total_cmp(&a.promise));
        // The others wait, since all of these may yet be refused.
        let count = self.entrants.len().min(MOST_ENTRANTS);
        for index in
            (0..count).filter(|_| self.entrants.len() > 1 && ruler.can_read()).collect::<Vec<_>>()
        {
            let entrant = &self.entrants[index];
            let Some(request) = entrant.request().filter(|_| entrant.odds.is_none()) else {
                continue;
            };
            if ruler.prompt_tokens(&request)? < ruler.context() {
                let Attempt { site, path, .. } = journal.attempts[entrant.attempt].clone();
                let attempt = Attempt::new(journal.below(&path), Stage::Reading, Author::Model);
                self.send(
                    journal,
                    request,
                    Recipient::Entrant(index),
                    Attempt { site, ..attempt },
                    None,
                );
            }
        }
        let merits = self.entrants[..count].iter().map(Entrant::merit).enumerate().rev();
        if let Some((best, _)) =
            merits.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|_| journal.awaited == 0)
        {
            journal.judge_again(self.entrants.remove(best).attempt, Trial::Confirm);
        }
        Ok(())
    }
}
