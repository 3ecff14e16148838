//! Choosing among patches that pass. A wide search finds ways to please tests, so the first pass is
//! not handed in: the model reads each, and the likeliest that changes least wins.

use similar::{ChangeTag, TextDiff};

use super::proposer::LineEdit;
use crate::generation::{Completion, Request};
use crate::source::indentation;

/// What a patch loses in log-probability for each word that it removes or adds.
const WORD_PENALTY: f64 = 0.15;
/// How much of a patch's log-probability is set against its length. A longer patch is less
/// likely only for having more tokens, and that is counted by the word.
const OTHER_TOKENS_WEIGHT: f64 = 0.5;

/// An attempt that has passed its tests, and has yet to be confirmed.
pub struct PlausiblePatch {
    pub attempt: usize,
    pub prior: f64,
    /// `None` for a first program.
    pub edit: Option<LineEdit>,
    /// How likely the model finds it, once it has been read.
    pub logprob: Option<f64>,
}

impl PlausiblePatch {
    /// The old lines and the new, with the line after them, which shows whether they fit in.
    fn texts(&self) -> Option<(usize, String, String)> {
        let LineEdit { window, replaced, lines } = self.edit.as_ref()?;
        let old = window.passage.lines();
        let offset = old[..replaced.start].iter().map(|line| line.len() + 1).sum();
        let next = old.get(replaced.end).copied().unwrap_or(window.fence.trim_start());
        let text = |lines: Vec<&str>| [lines, vec![next]].concat().join("\n");
        Some((
            offset,
            text(old[replaced.clone()].into()),
            text(lines.iter().map(String::as_str).collect()),
        ))
    }

    /// Reads its lines, after the passage's that come before them.
    pub fn request(&self) -> Option<Request> {
        let window = &self.edit.as_ref()?.window;
        let (offset, _, new) = self.texts()?;
        // Tokenizers keep the last blank of a margin with the word after it.
        let (margin, code) =
            new.split_at(new.floor_char_boundary(indentation(&new).saturating_sub(1)));
        let mut request = Request { read: Some(code.into()), ..window.request() };
        request.reply_prefix += &(window.passage.lines().join("\n") + "\n")[..offset];
        request.reply_prefix += margin;
        Some(request)
    }

    pub fn read(&mut self, reply: &Completion) {
        let logprobs = reply.reading.iter().map(|choice| f64::from(choice.given.logprob));
        // The worst token says whether the model would have made this change at all.
        let worst = logprobs.clone().fold(0.0, f64::min);
        self.logprob = Some(worst + OTHER_TOKENS_WEIGHT * (logprobs.sum::<f64>() - worst));
    }

    pub fn score(&self) -> f64 {
        let (Some((_, old, new)), Some(edit)) = (self.texts(), &self.edit) else { return f64::MIN };
        let diff = TextDiff::from_words(old.as_str(), new.as_str());
        let changed = diff
            .iter_all_changes()
            .filter(|it| it.tag() != ChangeTag::Equal && !it.value().trim().is_empty());
        self.logprob.unwrap_or(self.prior.ln()) + edit.window.weight.ln()
            - WORD_PENALTY * changed.count() as f64
    }
}
