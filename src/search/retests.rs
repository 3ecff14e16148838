//! Retests candidates that may have failed only because of a shortcut in testing or a time limit.
//!
//! A test that runs without the others may fail on correct code, and a test that used to fail at
//! once may need far more time when it is fixed. Testing every candidate in full would be too slow,
//! so retests happen only when a search is not succeeding. A few candidates are retested once part
//! of the budget is spent, and more before the search gives up.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::journal::{Journal, TestMode};
use super::{Attempt, ProposerKind};
use crate::patch::Patch;
use crate::problem::Outcome;

/// The first retests start when the tokens spent reach the budget divided by this number.
const FIRST_RETEST_DIVISOR: usize = 4;
/// The search waits for them, so they are left out if one takes more seconds than this.
const LONGEST_FIRST_RETEST: f64 = 8.0;

/// The limits on one batch of retests.
struct RetestLimits {
    seconds: f64,
    /// The smallest and largest number of candidates, however long each one takes.
    counts: (usize, usize),
    /// Candidates that timed out have their own limit, because most of them will hang again.
    timeouts: usize,
}

const FIRST: RetestLimits = RetestLimits { seconds: 2.0, counts: (1, 4), timeouts: 1 };
const LAST: RetestLimits = RetestLimits { seconds: 6.0, counts: (2, 32), timeouts: 2 };

pub struct Retests {
    /// The estimated seconds for one retest.
    cost: f64,
    first_started: bool,
    last_started: bool,
}

impl Retests {
    pub fn new(cost: f64) -> Self {
        Self { cost, first_started: false, last_started: false }
    }

    /// Starts the first batch of retests if it is due. Returns whether anything is being tested.
    pub fn start_first(&mut self, journal: &mut Journal, budget: Option<usize>) -> bool {
        budget.is_some_and(|all| journal.spent >= all / FIRST_RETEST_DIVISOR)
            && self.cost <= LONGEST_FIRST_RETEST
            && journal.attempts.iter().all(|it| !it.passed())
            && !std::mem::replace(&mut self.first_started, true)
            && self.start(journal, &FIRST, false)
    }

    /// Starts the last batch of retests, which gives slow tests more time. Returns whether anything
    /// is being tested.
    pub fn start_last(&mut self, journal: &mut Journal) -> bool {
        self.first_started = true;
        !std::mem::replace(&mut self.last_started, true) && self.start(journal, &LAST, true)
    }

    fn start(&self, journal: &mut Journal, limits: &RetestLimits, is_patient: bool) -> bool {
        let (fewest, most) = limits.counts;
        let count = ((limits.seconds / self.cost) as usize).clamp(fewest, most);
        let timed_out = |attempt: &Attempt| {
            attempt.verdict.as_ref().is_some_and(|it| it.outcome == Outcome::Timeout)
        };
        let (timeouts, others): (Vec<_>, Vec<_>) =
            likeliest_first(journal).into_iter().partition(|&it| timed_out(&journal.attempts[it]));
        for &attempt in others.iter().take(count).chain(timeouts.iter().take(limits.timeouts)) {
            journal.judge_again(attempt, TestMode::Retest { is_patient });
        }
        journal.awaited > 0
    }
}

/// Returns the index of one attempt for each program whose failure is provisional. Those that fix
/// more tests come first, and then rewrites and hunks before smaller edits. A new failure message comes
/// before a repeated one.
fn likeliest_first(journal: &Journal) -> Vec<usize> {
    let is_open = |it: &(usize, &Attempt)| {
        it.1.candidate
            .as_ref()
            .and_then(|it| journal.verdict_on(it))
            .is_some_and(|it| it.is_provisional)
    };
    let mut open = Vec::from_iter(journal.attempts.iter().enumerate().filter(is_open));
    let rank = |attempt: &Attempt| match attempt.proposer {
        Some(ProposerKind::Fork | ProposerKind::Swap | ProposerKind::Ranker) => 1,
        Some(ProposerKind::Deletion) => 2,
        _ => 0,
    };
    let fixed = |attempt: &Attempt| Some(attempt.verdict.as_ref()?.progress.as_ref()?.fixed.len());
    open.sort_by_key(|(_, attempt)| (Reverse(fixed(attempt)), rank(attempt), &attempt.path));
    let mut programs = HashSet::<&Patch>::new();
    let mut messages = HashSet::new();
    open.retain(|(_, attempt)| attempt.candidate.as_ref().is_some_and(|it| programs.insert(it)));
    let (new, repeated): (Vec<_>, Vec<_>) = open
        .into_iter()
        .partition(|(_, it)| messages.insert(it.verdict.as_ref().map(|it| &it.message)));
    new.into_iter().chain(repeated).map(|(index, _)| index).collect()
}
