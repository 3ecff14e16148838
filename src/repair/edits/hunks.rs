//! A few lines in place of one that the model has called faulty.
//!
//! A model that is handed code copies it, and most of its doubts are slips of copying. One that has
//! just named a line as the bug is bound to change it, and changes it with the failure in mind. So
//! each suspect line is read as that answer, and replacements are drawn for the likeliest.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::proposer::{Offer, Order, Proposal, Propose};
use super::subject::Subject;
use crate::generation::{Completion, Finish, Request, Sampling};
use crate::repair::{Path, Proposer, Stage};

/// The least weight of a line that is read.
const SUSPECT: f64 = 0.05;
/// The chance that the first few hunks for the faulty passage lead to a pass, and that the first
/// for the faulty line does.
const READING: f64 = 0.15;
const PROMISE: f64 = 0.3;
/// The model is surer of its choice of line than it should be, so its odds are flattened.
const TRUST: f64 = 0.4;
/// The tokens of a hunk beyond those of its line: the usual number, and the most.
const USUAL_TOKENS: usize = 14;
const MOST_TOKENS: usize = 56;

/// The passage's lines that have one text.
struct Line {
    text: String,
    places: Vec<usize>,
    /// What the tests make of it, and once it has been read, the model too.
    weight: f64,
    tokens: usize,
    taken: usize,
}

pub struct Hunks {
    subject: Rc<Subject>,
    sampling: Sampling,
    lines: Vec<Line>,
    is_read: bool,
    /// For each hunk that was ordered, its line and its promise. Their keys follow the readings'.
    orders: Vec<(usize, f64)>,
    /// By key. Drawing one of these again would waste its tokens.
    replies: BTreeMap<usize, String>,
}

impl Hunks {
    /// Unless the generator `can_read`, lines are taken in the order that the tests suggest.
    pub fn new(subject: Rc<Subject>, sampling: Sampling, can_read: bool) -> Self {
        let mut lines = Vec::<Line>::new();
        for (at, (text, &weight)) in subject.passage.lines().iter().zip(&subject.lines).enumerate()
        {
            let text = text.trim();
            if weight < SUSPECT || !text.contains(char::is_alphanumeric) {
                continue;
            }
            match lines.iter_mut().find(|it| it.text == text) {
                Some(line) => {
                    line.places.push(at);
                    line.weight = line.weight.max(weight);
                }
                None => lines.push(Line {
                    text: text.into(),
                    places: vec![at],
                    weight,
                    tokens: text.len() / 3,
                    taken: 0,
                }),
            }
        }
        Self {
            subject,
            sampling,
            lines,
            is_read: !can_read,
            orders: Vec::new(),
            replies: BTreeMap::new(),
        }
    }

    /// The line whose next hunk has the most promise, and that promise.
    fn best(&self) -> Option<(usize, f64)> {
        let all: f64 = self.lines.iter().map(|line| line.weight).sum();
        let promise = |line: &Line| {
            PROMISE * self.subject.weight * line.weight / all / (line.taken + 1) as f64
        };
        self.lines.iter().map(promise).enumerate().rev().max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// A hunk in place of the lines from `at` that it may be meant for, likeliest first. It is
    /// written from the left margin, and often goes on to copy old lines.
    fn cuts(&self, at: usize, hunk: &[&str], promise: f64) -> Vec<Proposal> {
        let old = self.subject.passage.lines();
        // A hunk may start with lines above its own, to show where it goes.
        let above = (at.saturating_sub(3)..at).find(|&it| old[it].trim() == hunk[0].trim());
        let from = above.unwrap_or(at);
        let new = self.subject.passage.indented(from, hunk);
        let new = Vec::from_iter(new.iter().map(String::as_str));

        let block = self.subject.passage.block(at).end;
        let last = new[new.len() - 1].trim();
        let rejoined = (at + 1..old.len()).find(|&it| old[it].trim() == last).map(|it| it + 1);
        let mut cuts: Vec<(f64, Range<usize>, &[&str])> = vec![
            (if rejoined.is_some() { 0.3 } else { 1.0 }, from..at + 1, &new),
            (0.4, from..block, &new),
            (0.2, from..old.len().min((from + new.len()).max(at + 1)), &new),
            (0.2, from..at + 1, &new[..(at - from + 1).min(new.len())]),
            (0.1, from..from, &new),
        ];
        cuts.extend(rejoined.map(|end| (1.0, from..end, &new[..])));
        cuts.sort_by(|a, b| b.0.total_cmp(&a.0));
        let proposal = |(share, replaced, lines): (f64, Range<usize>, &[&str])| {
            Proposal::of_lines(&self.subject, (Proposer::Hunk, share * promise), replaced, lines)
        };
        cuts.into_iter().map(proposal).collect()
    }
}

impl Propose for Hunks {
    fn site(&self) -> &str {
        &self.subject.site.name
    }

    fn offer(&self) -> Option<Offer> {
        let (index, promise) = self.best()?;
        let (tokens, subject) = (self.lines[index].tokens, &self.subject);
        let hunk = Offer {
            promise,
            price: (tokens + USUAL_TOKENS) as f64,
            least: tokens + 2 * USUAL_TOKENS,
            most: tokens + MOST_TOKENS,
            goes_alone: false,
        };
        // The reading is worth the first few hunks.
        let price = subject.reading_price(subject.tokens / 2) + 8.0 * USUAL_TOKENS as f64;
        let promise = READING * subject.weight;
        Some(if self.is_read { hunk } else { Offer { promise, price, goes_alone: true, ..hunk } })
    }

    fn order(&mut self) -> Vec<Order> {
        let order = |request, stage, key| Order {
            request,
            stage,
            below: self.subject.parent.clone(),
            continues: false,
            key,
        };
        if !std::mem::replace(&mut self.is_read, true) {
            self.subject.is_cached.set(true);
            let read = |(key, line): (usize, &Line)| {
                order(self.subject.line_request(&line.text), Stage::Reading, key)
            };
            return self.lines.iter().enumerate().map(read).collect();
        }
        let (index, promise) = self.best().expect("it has made an offer");
        let (key, line) = (self.lines.len() + self.orders.len(), &self.lines[index]);
        let request = self.subject.hunk_request(&line.text);
        let is_same_line = |(key, _): &(&usize, _)| self.orders[*key - self.lines.len()].0 == index;
        let earlier = self.replies.iter().filter(is_same_line).map(|(_, text)| text.clone());
        // The first is the model's best guess, and later ones roam.
        let temperature = self.sampling.temperature * if line.taken == 0 { 0.4 } else { 1.0 };
        let request = Request {
            stops: vec![self.subject.fence.clone()],
            avoid: Some(earlier.chain([request.reply_prefix.clone() + &line.text]).collect()),
            sampling: Sampling { temperature, ..self.sampling.clone() },
            ..request
        };
        let order = order(request, Stage::Hunk, key);
        self.lines[index].taken += 1;
        self.orders.push((index, promise));
        vec![order]
    }

    fn proposals(&mut self, key: usize, _: &Path, reply: &Completion) -> Vec<Proposal> {
        if let Some(line) = self.lines.get_mut(key) {
            let logprob: f32 = reply.reading.iter().map(|it| it.given.logprob).sum();
            line.weight *= (TRUST * f64::from(logprob.max(-30.0))).exp();
            line.tokens = reply.reading.len();
            return Vec::new();
        }
        self.replies.insert(key, reply.text.clone());
        let (index, promise) = self.orders[key - self.lines.len()];
        let (line, prefix) =
            (&self.lines[index], self.subject.hunk_request(&self.lines[index].text).reply_prefix);
        let text = reply.text.strip_prefix(&prefix).unwrap_or_default();
        let cuts = |&at: &usize| {
            let mut hunk = self.subject.passage.lines_of(at, text);
            hunk.truncate(hunk.len().saturating_sub(usize::from(reply.finish == Finish::Length)));
            if hunk.is_empty() { Vec::new() } else { self.cuts(at, &hunk, promise) }
        };
        line.places.iter().take(3).flat_map(cuts).collect()
    }
}
