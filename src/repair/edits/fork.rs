//! One fork: its request, which stops where it rejoins the old lines, and the edits cut from its reply.

use std::ops::Range;
use std::rc::Rc;

use super::proposer::{Offer, Proposal};
use super::reading::Reading;
use super::subject::Subject;
use crate::generation::{Completion, Finish, Request, Sampling};
use crate::repair::Proposer;
use crate::source::indentation;

/// The tokens of a fork: the fewest worth starting with, the usual number, and the most.
const LEAST_TOKENS: usize = 16;
pub const USUAL_TOKENS: f64 = 16.0;
const MOST_TOKENS: usize = 48;
/// A line is taken to be an old one when this many characters after its margin are the same.
const REJOINING: usize = 14;
/// The most lines of a fork that are tried by themselves.
const MOST_LINES: usize = 4;

#[derive(Clone)]
pub struct Fork {
    pub subject: Rc<Subject>,
    /// The reading's token that it turns off at, and that token's line.
    pub at: usize,
    pub line: usize,
    /// What it has in that token's place.
    pub token: u32,
    pub promise: f64,
}

/// The offer of a fork with this promise.
pub fn offer(promise: f64) -> Offer {
    Offer {
        promise,
        price: USUAL_TOKENS,
        least: LEAST_TOKENS,
        most: MOST_TOKENS,
        goes_alone: false,
    }
}

impl Fork {
    fn reading(&self) -> &Reading {
        self.subject.reading.get().expect("a fork starts from a reading")
    }

    /// A model likes to mark its change with a comment, which would cost as much as the change. So
    /// it is kept from comments, unless it has an old one to copy on its way.
    pub fn request(&self) -> Request {
        let (reading, syntax) = (self.reading(), &self.subject.syntax);
        let mut ahead = self.subject.passage.lines().into_iter().skip(self.line).take(MOST_LINES);
        let has_comment = syntax.comment().is_some_and(|mark| ahead.any(|it| it.contains(mark)));
        let marks = syntax.comment().filter(|_| !has_comment).map(|mark| reading.ids_of(mark));
        let biases = marks.into_iter().flatten().map(|id| (id, -100.0)).collect();
        Request {
            stops: self.stops(),
            sampling: Sampling { temperature: 0.0, biases, ..Sampling::default() },
            ..Request::new(reading.fork(self.at, self.token))
        }
    }

    /// What its text starts with where it has rejoined each old line, and then the closing fence.
    fn stops(&self) -> Vec<String> {
        let start = |line: &&str| match line.char_indices().nth(indentation(line) + REJOINING) {
            Some((end, _)) => format!("\n{}", &line[..end]),
            None => format!("\n{line}\n"),
        };
        let old = self.subject.passage.lines();
        old[self.line..].iter().map(start).chain([self.subject.fence.clone()]).collect()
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
    pub fn cuts(&self, reply: &Completion) -> Vec<Proposal> {
        let (old, text, stops) = (self.subject.passage.lines(), self.text(reply), self.stops());
        let new = self.subject.passage.lines_of(self.line, &text);
        let kept = new.iter().zip(&old[self.line..]).take_while(|(new, old)| new == old).count();
        let (from, new) = (self.line + kept, &new[kept..]);

        let rejoined = (self.line..)
            .zip(&stops)
            .filter(|(at, stop)| *at >= from && reply.stop.as_ref() == Some(stop));
        let mut cuts: Vec<_> =
            rejoined.zip([1.0, 0.3]).map(|((at, _), share)| (share, from..at, new)).collect();
        for count in 1..=new.len().min(MOST_LINES) {
            let share = if count == 1 { 0.5 } else { 0.25 };
            let spans = [(share, 1), (share / 3.0, count), (0.15, 0)];
            cuts.extend(
                spans.map(|(share, span)| (share, from..old.len().min(from + span), &new[..count])),
            );
        }
        let proposal = |(share, replaced, lines): (f64, Range<usize>, &[&str])| {
            // A fork that ends the reply early has more often lost its way than found dead code.
            let caution = if replaced.len() > lines.len() + 3 { 0.2 } else { 1.0 };
            let source = (Proposer::Fork, share * caution * self.promise);
            Proposal::of_lines(&self.subject, source, replaced, lines)
        };
        let mut proposals: Vec<_> = cuts.into_iter().map(proposal).collect();
        proposals.sort_by(|a, b| b.promise.total_cmp(&a.promise));
        proposals
    }
}
