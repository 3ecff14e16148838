//! A fork replaces one token of the existing code, and lets the model continue from there until its
//! output matches the existing lines again, which is called rejoining. This module builds the
//! request for one fork, and extracts edits from the reply.

use std::ops::Range;
use std::rc::Rc;

use super::reading::Reading;
use super::window::Window;
use super::{Estimate, Proposal};
use crate::generation::{Completion, Finish, Request, Sampling};
use crate::search::ProposerKind;
use crate::source::indentation;

/// The smallest budget for which a fork is started, its usual length, and its greatest length, in
/// tokens.
const MIN_TOKENS: usize = 16;
pub const USUAL_TOKENS: f64 = 16.0;
const MAX_TOKENS: usize = 48;
/// A generated line counts as an existing one if this many characters after the indentation match.
const REJOIN_CHARS: usize = 14;
/// Edits are also made from a fork's first lines alone, up to this many.
const MAX_LINES: usize = 4;

#[derive(Clone)]
pub struct ForkPoint {
    pub window: Rc<Window>,
    /// The line of the passage on which it departs from the existing code.
    pub line: usize,
    /// The new text of that line, up to the end of the replacement.
    pub head: String,
    /// The index of the token that is replaced, and the id of its replacement. It is `None` if the
    /// replacement is a name.
    pub token: Option<(usize, u32)>,
    pub prior: f64,
}

/// Returns the estimate for a fork with this prior.
pub fn estimate(prior: f64) -> Estimate {
    Estimate {
        prior,
        cost: USUAL_TOKENS,
        min_tokens: MIN_TOKENS,
        max_tokens: MAX_TOKENS,
        is_exclusive: false,
    }
}

impl ForkPoint {
    fn reading(&self) -> &Reading {
        self.window.reading.get().expect("a fork starts from a reading")
    }

    /// Builds the request. Models like to add a comment to a change, which would double its cost,
    /// so comment tokens are suppressed unless the next lines already have a comment to copy.
    pub fn request(&self) -> Request {
        let window = &self.window;
        let mut ahead = window.passage.lines().into_iter().skip(self.line).take(MAX_LINES);
        let has_comment =
            window.syntax.comment().is_some_and(|mark| ahead.any(|it| it.contains(mark)));
        let biases = if has_comment { Vec::new() } else { window.without_comments() };
        let request = match self.token {
            Some((at, id)) => Request::new(self.reading().fork(at, id)),
            None => window.request_from(self.line, &self.head),
        };
        let sampling = Sampling { temperature: 0.0, biases, ..Sampling::default() };
        Request { stops: self.stops(), sampling, ..request }
    }

    /// Returns the stop strings: the start of each existing line that the fork could rejoin, and
    /// then the closing fence.
    fn stops(&self) -> Vec<String> {
        let start = |line: &&str| match line.char_indices().nth(indentation(line) + REJOIN_CHARS) {
            Some((end, _)) => format!("\n{}", &line[..end]),
            None => format!("\n{line}\n"),
        };
        let old = self.window.passage.lines();
        old[self.line..].iter().map(start).chain([self.window.fence.clone()]).collect()
    }

    /// Returns the reply's complete lines, starting with the one in which it departs from the
    /// existing code.
    fn text(&self, reply: &Completion) -> String {
        let mut text = match self.token {
            Some((at, _)) => format!("{}{}", self.reading().line_before(at), reply.text),
            None => {
                let above = self.window.request_from(self.line, "").reply_prefix;
                reply.text.strip_prefix(&above).unwrap_or_default().into()
            }
        };
        if reply.finish == Finish::Length {
            text.truncate(text.rfind('\n').unwrap_or(0));
        }
        text
    }

    /// Returns the edits that the reply suggests, likeliest first. The main edit replaces all lines
    /// up to the one that was rejoined. The others take only the first few new lines, and either
    /// replace one line, replace as many lines, or insert them.
    pub fn edits(&self, reply: &Completion) -> Vec<Proposal> {
        let old = self.window.passage.lines();
        let text = self.text(reply);
        let stops = self.stops();
        let new = self.window.passage.lines_of(self.line, &text);
        let kept = new.iter().zip(&old[self.line..]).take_while(|(new, old)| new == old).count();
        let from = self.line + kept;
        let new = &new[kept..];

        let rejoined = (self.line..)
            .zip(&stops)
            .filter(|(at, stop)| *at >= from && reply.stop.as_ref() == Some(stop));
        let mut edits: Vec<_> =
            rejoined.zip([1.0, 0.3]).map(|((at, _), share)| (share, from..at, new)).collect();
        for count in 1..=new.len().min(MAX_LINES) {
            let share = if count == 1 { 0.5 } else { 0.25 };
            let spans = [(share, 1), (share / 3.0, count), (0.15, 0)];
            edits.extend(
                spans.map(|(share, span)| (share, from..old.len().min(from + span), &new[..count])),
            );
        }
        let proposal = |(share, replaced, lines): (f64, Range<usize>, &[&str])| {
            // An edit that removes many lines is more often a copying mistake than a removal of
            // dead code.
            let caution = if replaced.len() > lines.len() + 3 { 0.2 } else { 1.0 };
            let kind = if self.token.is_some() { ProposerKind::Fork } else { ProposerKind::Name };
            let source = (kind, share * caution * self.prior);
            Proposal::of_lines(&self.window, source, replaced, lines)
        };
        let mut proposals: Vec<_> = edits.into_iter().map(proposal).collect();
        proposals.sort_by(|a, b| b.prior.total_cmp(&a.prior));
        proposals
    }
}
