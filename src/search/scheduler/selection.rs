//! Chooses among the plausible patches, which are those that have passed the tests once. A wide search
//! finds wrong edits that pass, so the first one is not simply returned.

use super::Scheduler;
use crate::search::journal::{Journal, TestMode};
use crate::search::proposers::ProposedChange;
use crate::search::{Confidence, best_attempt};

impl Scheduler<'_> {
    /// Gives a confidence to each small edit among a batch's attempts that has passed. The attempts
    /// are counted in order of prior, so that the count does not depend on when their replies arrived.
    pub(super) fn weigh_guesses(&mut self, journal: &mut Journal, batch: &[usize]) {
        let mut tested =
            Vec::from_iter(batch.iter().filter_map(|it| self.testing.get_key_value(it)));
        tested.sort_by(|a, b| b.1.prior.total_cmp(&a.1.prior));
        for (&index, proposal) in tested {
            self.tested += 1;
            let attempt = &mut journal.attempts[index];
            if matches!(proposal.change, ProposedChange::Lines(_))
                && proposal.proposer.is_guess()
                && attempt.passed()
            {
                let confidence = Confidence { tested: self.tested };
                (attempt.score, attempt.confidence) = (confidence.chance().ln(), Some(confidence));
            }
        }
    }

    /// Sends the best plausible patch to be confirmed, or sets it aside if its confidence is too low.
    /// A guess is considered only if there is nothing else. Returns whether there was a patch.
    pub(super) fn select_patch(&mut self, journal: &mut Journal) -> bool {
        let plausible = || self.plausible.iter().map(|&it| &journal.attempts[it]);
        let best = best_attempt(plausible().filter(|it| it.confidence.is_none()))
            .or_else(|| best_attempt(plausible()));
        let Some(at) = best.and_then(|best| plausible().position(|it| it.path == best.path)) else {
            return false;
        };
        let index = self.plausible.remove(at);
        match journal.attempts[index].confidence {
            Some(it) if it.chance() < self.context.method.min_confidence => {
                journal.doubt(index, it.reason())
            }
            _ => journal.judge_again(index, TestMode::Confirm),
        }
        true
    }
}
