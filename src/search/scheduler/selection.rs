//! Chooses among the plausible patches, which are those that have passed the tests once. A wide search
//! finds wrong edits that pass, so the first one is not simply returned. The confidence decides whether
//! a small edit may be handed in, and the model chooses among those that may.

use super::{Recipient, Scheduler};
use crate::error::Result;
use crate::generation::{Completion, Generator};
use crate::search::journal::{Journal, TestMode};
use crate::search::proposers::{LineEdit, Proposal, ProposedChange, Window};
use crate::search::{Attempt, Author, Confidence, Stage, best_attempt, ranking};

/// The weight of every token but the least likely one in a patch's log-probability. It is below 1
/// because the ranking already penalises length.
const OTHER_TOKENS_WEIGHT: f64 = 0.5;
/// The most plausible patches that the model scores at a time.
const MOST_SCORED: usize = 8;

/// An attempt that has passed its tests, and has not been confirmed yet.
pub struct PlausiblePatch {
    pub attempt: usize,
    /// The prior above which another proposal is worth waiting for. Only a guess has rivals.
    pub floor: f64,
    /// The edit, if it is a guess that the model has not scored yet.
    unscored: Option<LineEdit>,
    /// The part of its score that does not depend on its log-probability.
    base_score: f64,
}

/// Returns the edit of a proposal that is one of the many guesses at a small edit.
fn guess(proposal: &Proposal) -> Option<&LineEdit> {
    match &proposal.change {
        ProposedChange::Lines(edit) if proposal.proposer.is_guess() => Some(edit),
        _ => None,
    }
}

impl PlausiblePatch {
    pub fn new(attempt: usize, proposal: &Proposal) -> Self {
        let place = guess(proposal).map_or(0.0, |it| it.window.weight.ln());
        let base_score = ranking::score(place, proposal.changed_words());
        let floor = guess(proposal).map_or(f64::INFINITY, |_| proposal.prior);
        Self { attempt, floor, unscored: guess(proposal).cloned(), base_score }
    }

    /// Returns its score, given the model's reading of it. The least likely token counts in full,
    /// because it shows whether the model would have made this change at all.
    pub fn score(&self, reply: &Completion) -> f64 {
        let logprobs = reply.reading.iter().map(|choice| f64::from(choice.given.logprob));
        let worst = logprobs.clone().fold(0.0, f64::min);
        self.base_score + worst + OTHER_TOKENS_WEIGHT * (logprobs.sum::<f64>() - worst)
    }
}

impl Scheduler<'_> {
    /// Gives a confidence to each guess among a batch's attempts that has passed. The attempts are
    /// counted in order of prior, so that the count does not depend on when their replies arrived.
    pub(super) fn weigh_guesses(&mut self, journal: &mut Journal, batch: &[usize]) {
        let mut tested =
            Vec::from_iter(batch.iter().filter_map(|it| self.testing.get_key_value(it)));
        tested.sort_by(|a, b| b.1.prior.total_cmp(&a.1.prior));
        for (&index, proposal) in tested {
            let attempt = &mut journal.attempts[index];
            if let Some(tested) = self.guesses.add(guess(proposal)).filter(|_| attempt.passed()) {
                attempt.confidence = Some(Confidence { tested });
            }
        }
    }

    /// Whether a further guess in `window` would have too low a confidence to be handed in. A
    /// threshold that no guess can reach asks only for leads, so it ends nothing.
    pub(super) fn is_out_of_guesses(&self, window: &Window) -> bool {
        let is_enough =
            |tested| Confidence { tested }.chance() >= self.context.method.min_confidence;
        is_enough(1) && !is_enough(self.guesses.next_number(window))
    }

    /// Sets aside the guesses whose confidence is too low. Returns whether there were any.
    pub(super) fn set_aside_unlikely(&mut self, journal: &mut Journal) -> bool {
        let least = self.context.method.min_confidence;
        self.plausible.retain(|it| {
            let low = journal.attempts[it.attempt].confidence.filter(|it| it.chance() < least);
            low.inspect(|low| journal.doubt(it.attempt, *low)).is_none()
        });
        journal.awaited > 0
    }

    /// If several patches are plausible, asks the model to score them. Once no reply is outstanding,
    /// sends the best patch to be confirmed.
    pub(super) fn select_patch(
        &mut self,
        journal: &mut Journal,
        tokenizer: &dyn Generator,
    ) -> Result<()> {
        if self.plausible.len() > 1 && tokenizer.can_read() {
            self.score_guesses(journal, tokenizer)?;
        }
        if journal.awaited > 0 {
            return Ok(());
        }
        // A guess is considered only if there is nothing else.
        let plausible = || self.plausible.iter().map(|it| &journal.attempts[it.attempt]);
        let best = best_attempt(plausible().filter(|it| it.confidence.is_none()))
            .or_else(|| best_attempt(plausible()));
        let at = best.and_then(|best| plausible().position(|it| it.path == best.path));
        let best = self.plausible.remove(at.expect("a plausible patch has a verdict"));
        journal.judge_again(best.attempt, TestMode::Confirm);
        Ok(())
    }

    fn score_guesses(&mut self, journal: &mut Journal, tokenizer: &dyn Generator) -> Result<()> {
        for index in 0..self.plausible.len().min(MOST_SCORED) {
            let Some(edit) = self.plausible[index].unscored.take() else { continue };
            let request = edit.reading();
            if tokenizer.prompt_tokens(&request)? < tokenizer.context() {
                let scored = &journal.attempts[self.plausible[index].attempt];
                let (location, path) = (scored.location.clone(), scored.path.clone());
                let attempt = Attempt {
                    location,
                    start: Some(edit.window.location.start()),
                    ..Attempt::new(journal.below(&path), Stage::Reading, Author::Model)
                };
                self.send(journal, request, Recipient::PlausiblePatch(index), attempt, None);
            }
        }
        Ok(())
    }
}
