//! Keeps track of the failing program that has come furthest, and joins it with other programs that
//! have mended something else.

use crate::patch::Patch;
use crate::problem::Verdict;
use crate::search::journal::Journal;
use crate::search::{Attempt, best_attempt};

/// When an edit makes progress, the search continues from the edited program. These factors scale
/// that program's weight: the first if a named test or an error was mended, and the second if the run
/// only got further.
const MENDED_FACTOR: f64 = 3.0;
const PROGRESS_FACTOR: f64 = 0.4;
/// The most joined programs that are tested in one batch.
const MOST_JOINS: usize = 4;

/// Attempts are named by their indices in the journal.
#[derive(Default)]
pub struct SearchProgress {
    /// The attempt of the code as given.
    first: Option<usize>,
    pub best: Option<usize>,
    /// The other attempts that improve on the code as given.
    gains: Vec<usize>,
    /// The last attempt for which small edits were sought, and its weight.
    opened: Option<(usize, f64)>,
}

fn verdict(attempt: &Attempt) -> &Verdict {
    attempt.verdict.as_ref().expect("only tested attempts make progress")
}

impl SearchProgress {
    /// Takes note of the failing programs of a batch.
    pub fn add(&mut self, journal: &Journal, failing: &[usize]) {
        let Some(first) = self.first.or(failing.first().copied()) else { return };
        let best = *self.best.get_or_insert(first);
        self.first = Some(first);
        let improves = |index: usize, on: usize| {
            verdict(&journal.attempts[index]).improves_on(verdict(&journal.attempts[on]))
        };
        let is_trusted = |index: usize| verdict(&journal.attempts[index]).doubts.is_empty();
        self.gains.extend(failing.iter().filter(|&&it| improves(it, first) && is_trusted(it)));
        let better = failing.iter().filter(|&&it| improves(it, best) && is_trusted(it));
        if let Some(winner) = best_attempt(better.map(|&it| &journal.attempts[it])) {
            self.best =
                failing.iter().copied().find(|&it| journal.attempts[it].path == winner.path);
        }
    }

    /// Returns the best attempt and its weight, unless it has been returned before.
    pub fn take_unopened(&mut self, journal: &Journal) -> Option<(usize, f64)> {
        let best = self.best?;
        let now = verdict(&journal.attempts[best]);
        let weight = match self.opened {
            None => 1.0,
            Some((index, _)) if index == best => return None,
            Some((index, weight)) => {
                let has_mended =
                    now.progress.is_some() || verdict(&journal.attempts[index]).diagnostics > 0;
                weight * if has_mended { MENDED_FACTOR } else { PROGRESS_FACTOR }
            }
        };
        self.opened = Some((best, weight));
        self.opened
    }

    /// Returns untested programs that add to the best one what others have mended: all that fit
    /// together, or if that has been tried, each alone.
    pub fn joins(&self, journal: &Journal) -> Vec<Patch> {
        let Some(best) = self.best.map(|it| &journal.attempts[it]) else { return Vec::new() };
        let Some(program) = &best.candidate else { return Vec::new() };
        let others = self.gains.iter().rev().map(|&it| &journal.attempts[it]);
        let others = Vec::from_iter(others.filter(|it| mends_more(verdict(it), &[verdict(best)])));
        let mut all = program.clone();
        let mut parts = vec![verdict(best)];
        for other in &others {
            let joined = other.candidate.as_ref().and_then(|it| all.joined(it));
            if let Some(joined) = joined.filter(|_| mends_more(verdict(other), &parts)) {
                all = joined;
                parts.push(verdict(other));
            }
        }
        if !journal.has_tried(&all) {
            return vec![all];
        }
        let pairs = others.iter().filter_map(|it| program.joined(it.candidate.as_ref()?));
        pairs.filter(|it| !journal.has_tried(it)).take(MOST_JOINS).collect()
    }
}

/// Whether `other` has mended a test or an error that each of the `parts` still has.
fn mends_more(other: &Verdict, parts: &[&Verdict]) -> bool {
    let is_open = |id: &String| parts.iter().all(|it| it.trace.failed.contains(id));
    let lines = &other.trace.lines;
    let mut errors = parts[0].trace.lines.without(lines).into_iter();
    other.progress.as_ref().is_some_and(|it| it.fixed.iter().any(is_open))
        || errors.any(|error| {
            error.is_certain()
                && lines.is_changed(error)
                && !parts[1..].iter().any(|it| it.trace.lines.is_changed(error))
        })
}
