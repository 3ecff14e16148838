//! One fork: its request, which stops where it rejoins the old lines, and the edits cut from its reply.

use std::ops::Range;
use std::rc::Rc;

use super::proposer::{Estimate, Proposal};
use super::reading::Reading;
use super::window::Window;
use crate::generation::{Completion, Finish, Request, Sampling};
use crate::repair::ProposerKind;
use crate::source::indentation;

/// The tokens of a fork: the fewest worth starting with, the usual number, and the most.
const MIN_TOKENS: usize = 16;
pub const USUAL_TOKENS: f64 = 16.0;
const MAX_TOKENS: usize = 48;
/// A line is taken to be an old one when this many characters after its margin are the same.
const REJOIN_CHARS: usize = 14;
/// The most lines of a fork that are tried by themselves.
const MAX_LINES: usize = 4;

#[derive(Clone)]
pub struct ForkPoint {
    pub window: Rc<Window>,
    /// The reading's token that it turns off at, and that token's line.
    pub at: usize,
    pub line: usize,
    /// What it has in that token's place.
    pub token: u32,
    pub prior: f64,
}

/// The offer of a fork with this promise.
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

    /// A model likes to mark its change with a comment, which would cost as much as the change. So
    /// it is kept from comments, unless it has an old one to copy on its way.
    pub fn request(&self) -> Request {
        let reading = self.reading();
        let syntax = &self.window.syntax;
        let mut ahead = self.window.passage.lines().into_iter().skip(self.line).take(MAX_LINES);
        let has_comment = syntax.comment().is_some_and(|mark| ahead.any(|it| it.contains(mark)));
        let marks =
            if has_comment { None } else { syntax.comment().map(|mark| reading.ids_of(mark)) };
        let biases = marks.into_iter().flatten().map(|id| (id, -100.0)).collect();
        Request {
            stops: self.stops(),
            sampling: Sampling { temperature: 0.0, biases, ..Sampling::default() },
            ..Request::new(reading.fork(self.at, self.token))
        }
    }

    /// What its text starts with where it has rejoined each old line, and then the closing fence.
    fn stops(&self) -> Vec<String> {
        let start = |line: &&str| match line.char_indices().nth(indentation(line) + REJOIN_CHARS) {
            Some((end, _)) => format!("\n{}", &line[..end]),
            None => format!("\n{line}\n"),
        };
        let old = self.window.passage.lines();
        old[self.line..].iter().map(start).chain([self.window.fence.clone()]).collect()
    }

    /// The whole lines of its reply, from the start of the line that it turned off in.
    fn text(&self, reply: &Completion) -> String {
        let mut text = format!("{}{}", self.reading().line_before(self.at), reply.text);
        if reply.finish == Finish::Length {
            text.truncate(text.rfind('\n').unwrap_or(0));
        }
        text
    }

    /// Its lines in place of those up to where it rejoined. Then its first few, in place of the
    /// line that it left, in place of as many, and before that line. Likeliest first.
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
            // A fork that ends the reply early has more often lost its way than found dead code.
            let caution = if replaced.len() > lines.len() + 3 { 0.2 } else { 1.0 };
            let source = (ProposerKind::Fork, share * caution * self.prior);
            Proposal::of_lines(&self.window, source, replaced, lines)
        };
        let mut proposals: Vec<_> = edits.into_iter().map(proposal).collect();
        proposals.sort_by(|a, b| b.prior.total_cmp(&a.prior));
        proposals
    }
}
