//! Has the model score the plausible patches, which are those that have passed the tests once. A
//! wide search finds wrong edits that pass, so the first one is not simply returned.

use crate::generation::{Completion, Request};
use crate::search::proposers::{LineEdit, Proposal, ProposedChange};
use crate::search::{EditEvidence, ranking};
use crate::source::indentation;

/// The weight of every token but the least likely one in a patch's log-probability. It is below 1
/// because the ranking already penalises length.
const OTHER_TOKENS_WEIGHT: f64 = 0.5;

/// An attempt that has passed its tests, and has not been confirmed yet.
pub struct PlausiblePatch {
    pub attempt: usize,
    pub prior: f64,
    is_guess: bool,
    pub changed_words: usize,
    /// The edit, or `None` for a whole patch.
    pub edit: Option<LineEdit>,
    /// The patch's weighted log-probability, once the model has scored it.
    pub logprob: Option<f64>,
}

impl PlausiblePatch {
    pub fn new(attempt: usize, proposal: Proposal) -> Self {
        let changed_words = proposal.changed_words();
        let edit = match proposal.change {
            ProposedChange::Lines(edit) => Some(edit),
            ProposedChange::Whole(_) => None,
        };
        let is_guess = proposal.proposer.is_guess();
        Self { attempt, prior: proposal.prior, is_guess, changed_words, edit, logprob: None }
    }

    /// The prior above which another proposal is worth waiting for. Only a guess has rivals.
    pub fn floor(&self) -> f64 {
        if self.is_guess { self.prior } else { f64::INFINITY }
    }

    /// Returns the edit's byte offset in the passage, and its new lines. They include the following
    /// line, whose probability shows whether the edit fits its surroundings.
    fn new_text(&self) -> Option<(usize, String)> {
        let LineEdit { window, replaced, lines } = self.edit.as_ref()?;
        let old = window.passage.lines();
        let offset = old[..replaced.start].iter().map(|line| line.len() + 1).sum();
        let next = old.get(replaced.end).copied().unwrap_or(window.fence.trim_start());
        let new = Vec::from_iter(lines.iter().map(String::as_str).chain([next]));
        Some((offset, new.join("\n")))
    }

    /// Builds a request that scores the new lines, with the passage's earlier lines as the reply
    /// prefix.
    pub fn request(&self) -> Option<Request> {
        let window = &self.edit.as_ref()?.window;
        let (offset, new) = self.new_text()?;
        // Tokenizers join the last space of the indentation to the next word, so the split comes
        // before that space.
        let (margin, code) =
            new.split_at(new.floor_char_boundary(indentation(&new).saturating_sub(1)));
        let mut request = Request { read: Some(code.into()), ..window.request() };
        request.reply_prefix += &(window.passage.lines().join("\n") + "\n")[..offset];
        request.reply_prefix += margin;
        Some(request)
    }

    pub fn read(&mut self, reply: &Completion) {
        let logprobs = reply.reading.iter().map(|choice| f64::from(choice.given.logprob));
        // The least likely token counts in full, because it shows whether the model would have made
        // this change at all.
        let worst = logprobs.clone().fold(0.0, f64::min);
        self.logprob = Some(worst + OTHER_TOKENS_WEIGHT * (logprobs.sum::<f64>() - worst));
    }

    pub fn evidence(&self) -> Option<EditEvidence> {
        let window_weight = self.edit.as_ref()?.window.weight;
        Some(EditEvidence { prior: self.prior, window_weight, logprob: self.logprob })
    }

    /// Returns the patch's score. The model's log-probability takes the place of the prior, if the
    /// model has given one.
    pub fn score(&self) -> f64 {
        let place = self.edit.as_ref().map_or(0.0, |edit| edit.window.weight.ln());
        ranking::score(self.logprob.unwrap_or(self.prior.ln()) + place, self.changed_words)
    }
}
