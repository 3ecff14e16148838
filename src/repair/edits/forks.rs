//! Edits from where the model would have written something else.
//!
//! One pass reads the passage as it stands. Each turning then gives a swap, which changes one token
//! and generates none, and a fork, which decodes from there until it rejoins the old lines.

use std::ops::Range;
use std::rc::Rc;

use super::proposer::{Change, LineEdit, Offer, Order, Proposal, Propose};
use super::reading::{Reading, Turning};
use super::subject::Subject;
use super::knob;
use crate::generation::{Completion, Finish, Request, Sampling};
use crate::repair::{Path, Proposer, Stage};
use crate::source::indentation;

/// The tokens of a fork: the fewest worth starting with, the usual number, and the most.
const LEAST_TOKENS: usize = 16;
const USUAL_TOKENS: f64 = 18.0;
const MOST_TOKENS: usize = 48;
/// A line is taken to be an old one when this many characters after its margin are the same.
const REJOINING: usize = 14;
/// The most lines of a fork that are tried by themselves.
const MOST_LINES: usize = 4;
const MOST_SWAPS: usize = 160;
/// The least weight of a line that is tried without, and the chance that this mends the passage.
const DELETED: f64 = 0.5;
const DELETION: f64 = 0.002;
/// How many tokens of prompt cost as much as one that is generated.
const PROMPT_TOKENS: f64 = 4.0;
/// The key of the order to read.
const READ: usize = usize::MAX;

pub struct Forks {
    subject: Rc<Subject>,
    is_ordered: bool,
    /// Likeliest first.
    turnings: Vec<Turning>,
    taken: usize,
}

impl Forks {
    pub fn new(subject: Rc<Subject>) -> Self {
        Self { subject, is_ordered: false, turnings: Vec::new(), taken: 0 }
    }

    /// What it costs to read this many tokens and to take the first forks from them.
    pub fn reading_price(tokens: usize) -> f64 {
        tokens as f64 / PROMPT_TOKENS + 8.0 * USUAL_TOKENS
    }

    /// The fix is often among the first few turnings, and has a long tail after them. The odds
    /// themselves say little, since a model that copies is sure of every token.
    fn promise(&self, rank: usize, turning: &Turning) -> f64 {
        self.subject.weight * 0.25 / (rank + 3) as f64
            * (knob("SHARP", 0.1) * (turning.score + 4.0)).exp().clamp(knob("LOW", 0.4), knob("HIGH", 1.5))
    }

    fn proposal(
        &self,
        proposer: Proposer,
        promise: f64,
        replaced: Range<usize>,
        lines: &[&str],
    ) -> Proposal {
        let lines = lines.iter().map(|&line| line.into()).collect();
        let change = Change::Lines(LineEdit { subject: self.subject.clone(), replaced, lines });
        Proposal { change, proposer, promise }
    }

    /// Each turning's token in place of the given one, and before it. If it is the token that comes
    /// next anyway, the given one is dropped.
    fn swaps(&self, reading: &Reading, turnings: &[Turning]) -> Vec<Proposal> {
        let (mut swaps, count) = (Vec::new(), self.subject.lines.len());
        for (rank, turning) in turnings.iter().enumerate().take(MOST_SWAPS) {
            let (Turning { at, token, line, .. }, given) = (turning, reading.given(turning.at));
            let end = line + 1 + given.matches('\n').count();
            let rest = reading.text[reading.start(*at) + given.len()..]
                .split('\n')
                .next()
                .unwrap_or_default();
            let is_skip = token.text.trim() == reading.given(at + 1).trim();
            let ways = [
                (if is_skip { "" } else { &token.text }.to_owned(), 0.4),
                (format!("{}{given}", token.text), 0.08),
            ];
            for (text, share) in ways.into_iter().filter(|_| end <= count) {
                let text = format!("{}{text}{rest}", reading.line_before(*at));
                let promise = share * self.promise(rank, turning);
                swaps.push(self.proposal(Proposer::Swap, promise, *line..end, &code_lines(&text)));
            }
        }
        swaps
    }

    /// Each suspect line left out, with the block that it opens.
    fn deletions(&self) -> impl Iterator<Item = Proposal> {
        let (old, weights) = (self.subject.passage.lines(), &self.subject.lines);
        (0..old.len()).filter(|&at| weights[at] >= DELETED).map(move |at| {
            let is_inside = |line: &&&str| indentation(line) > indentation(old[at]);
            let mut end = at + 1 + old[at + 1..].iter().take_while(is_inside).count();
            let is_closing = |line: &&str| line.trim_start().starts_with([')', ']', '}']);
            end += usize::from(end > at + 1 && old.get(end).is_some_and(is_closing));
            let promise = DELETION * self.subject.weight * weights[at] / (end - at) as f64;
            self.proposal(Proposer::Deletion, promise, at..end, &[])
        })
    }

    /// What a fork's text starts with where it has rejoined each old line, and then the closing fence.
    fn stops(&self, from: usize) -> Vec<String> {
        let start = |line: &&str| match line.char_indices().nth(indentation(line) + REJOINING) {
            Some((end, _)) => format!("\n{}", &line[..end]),
            None => format!("\n{line}\n"),
        };
        self.subject.passage.lines()[from..]
            .iter()
            .map(start)
            .chain([self.subject.fence.clone()])
            .collect()
    }

    /// A fork's lines in place of those up to where it rejoined. Then its first few, in place of
    /// the line that it left, in place of as many, and before that line.
    fn cuts(&self, reading: &Reading, rank: usize, reply: &Completion) -> Vec<Proposal> {
        let (turning, old) = (&self.turnings[rank], self.subject.passage.lines());
        let mut text = format!("{}{}", reading.line_before(turning.at), reply.text);
        if reply.finish == Finish::Length {
            text.truncate(text.rfind('\n').unwrap_or(0));
        }
        let (new, stops) = (code_lines(&text), self.stops(turning.line));
        let kept = new.iter().zip(&old[turning.line..]).take_while(|(new, old)| new == old).count();
        let (from, new) = (turning.line + kept, &new[kept..]);

        let rejoined = (turning.line..)
            .zip(&stops)
            .filter(|(at, stop)| *at >= from && reply.stop.as_ref() == Some(stop));
        let mut cuts: Vec<_> = rejoined
            .take(2)
            .zip([1.0, 0.3])
            .map(|((at, _), share)| (share, from..at, new))
            .collect();
        for count in 1..=new.len().min(MOST_LINES) {
            let share = if count == 1 { 0.6 } else { 0.3 };
            let spans = [(share, 1), (share / 2.0, count), (0.2, 0)];
            cuts.extend(
                spans.map(|(share, span)| (share, from..old.len().min(from + span), &new[..count])),
            );
        }
        // A fork that ends the reply early has more often lost its way than found dead code.
        let caution = |replaced: &Range<usize>, lines: &[&str]| {
            if replaced.len() > lines.len() + 3 { 0.2 } else { 1.0 }
        };
        let proposal = |(share, replaced, lines): (f64, Range<usize>, &[&str])| {
            let promise = share * caution(&replaced, lines) * self.promise(rank, turning);
            self.proposal(Proposer::Fork, promise, replaced, lines)
        };
        let mut proposals: Vec<_> = cuts.into_iter().map(proposal).collect();
        proposals.sort_by(|a, b| b.promise.total_cmp(&a.promise));
        proposals
    }
}

pub fn code_lines(text: &str) -> Vec<&str> {
    text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect()
}

impl Propose for Forks {
    fn site(&self) -> &str {
        &self.subject.site.name
    }

    fn offer(&self) -> Option<Offer> {
        let fork = Offer {
            promise: 0.0,
            price: USUAL_TOKENS,
            least: LEAST_TOKENS,
            most: MOST_TOKENS,
            goes_alone: false,
        };
        if !self.is_ordered {
            // The passage is in the prompt too, unless that has been read.
            let copies = if self.subject.is_diagnosed { 1 } else { 2 };
            let price = Self::reading_price(copies * self.subject.tokens);
            return Some(Offer {
                promise: if self.subject.is_diagnosed { 0.8 } else { knob("READ", 0.5) } * self.subject.weight,
                price,
                most: LEAST_TOKENS,
                goes_alone: true,
                ..fork
            });
        }
        Some(Offer { promise: self.promise(self.taken, self.turnings.get(self.taken)?), ..fork })
    }

    fn order(&mut self) -> Order {
        let subject = &self.subject;
        let Some(reading) = subject.reading.get() else {
            self.is_ordered = true;
            let read = Some(subject.passage.lines().join("\n") + &subject.fence);
            let request = Request { read, ..subject.request() };
            return Order {
                request,
                stage: Stage::Reading,
                below: subject.parent.clone(),
                continues: false,
                key: READ,
            };
        };
        let (key, Turning { at, token, line, .. }) = (self.taken, &self.turnings[self.taken]);
        self.taken += 1;
        let request = Request {
            stops: self.stops(*line),
            sampling: Sampling { temperature: 0.0, ..Sampling::default() },
            ..Request::new(reading.fork(*at, vec![token.id]))
        };
        Order { request, stage: Stage::Fork, below: reading.path.clone(), continues: true, key }
    }

    fn proposals(&mut self, key: usize, path: &Path, reply: &Completion) -> Vec<Proposal> {
        if let Some(reading) = self.subject.reading.get() {
            return self.cuts(reading, key, reply);
        }
        let is_faithful = |it: &Reading| it.text.lines().count() == self.subject.lines.len() + 1;
        let Some(reading) = Reading::new(path, reply).filter(is_faithful) else {
            return Vec::new();
        };
        self.turnings = reading.turnings(&self.subject);
        let mut swaps = self.swaps(&reading, &self.turnings);
        swaps.extend(self.deletions());
        // The start of the word that comes anyway only spells that word another way.
        self.turnings.retain(|Turning { at, token, .. }| {
            !(reading.text[reading.start(*at)..].starts_with(&token.text)
                && token.text.ends_with(char::is_alphabetic))
        });
        self.subject.reading.get_or_init(|| reading);
        swaps
    }
}
