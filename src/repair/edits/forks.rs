//! Edits from where the model would have written something else.
//!
//! One pass reads the passage as it stands. Each turning then gives a swap, which changes one token
//! and generates none, and a fork, which decodes from there until it rejoins the old lines.

use std::rc::Rc;

use super::fork::{self, Fork, USUAL_TOKENS};
use super::proposer::{Offer, Order, Proposal, Propose};
use super::reading::{Reading, Turning};
use super::subject::Subject;
use super::swaps::{deletions, swaps};
use crate::generation::{Completion, Request};
use crate::repair::{Path, Stage};

/// The chance that a reading of the faulty passage leads to a pass, by its swaps and first forks.
const PROMISE: f64 = 0.5;

pub struct Forks {
    subject: Rc<Subject>,
    is_ordered: bool,
    /// Likeliest first.
    forks: Vec<Fork>,
    taken: usize,
}

impl Forks {
    pub fn new(subject: Rc<Subject>) -> Self {
        Self { subject, is_ordered: false, forks: Vec::new(), taken: 0 }
    }

    fn read(&mut self, path: &Path, reply: &Completion) -> Option<Vec<Proposal>> {
        let subject = &self.subject;
        let is_faithful = |it: &Reading| it.text.lines().count() == subject.lines.len() + 1;
        let reading = Reading::new(path, reply).filter(is_faithful)?;
        let reading = subject.reading.get_or_init(|| reading);
        let turnings = reading.turnings(subject);
        // The start of the word that comes anyway only spells that word another way.
        let is_new = |Turning { at, token, .. }: &&Turning| {
            !(reading.text[reading.start(*at)..].starts_with(&token.text)
                && token.text.ends_with(char::is_alphabetic))
        };
        let fork = |&Turning { at, ref token, line, promise, .. }: &Turning| Fork {
            subject: subject.clone(),
            at,
            line,
            token: token.id,
            promise,
        };
        self.forks = turnings.iter().filter(is_new).map(fork).collect();
        Some(swaps(subject, reading, &turnings).into_iter().chain(deletions(subject)).collect())
    }
}

impl Propose for Forks {
    fn site(&self) -> &str {
        &self.subject.site.name
    }

    fn offer(&self) -> Option<Offer> {
        if self.is_ordered {
            return Some(fork::offer(self.forks.get(self.taken)?.promise));
        }
        let price = self.subject.reading_price(self.subject.tokens) + 8.0 * USUAL_TOKENS;
        Some(Offer { price, goes_alone: true, ..fork::offer(PROMISE * self.subject.weight) })
    }

    fn thinks(&self) -> bool {
        !self.is_ordered
    }

    fn order(&mut self) -> Vec<Order> {
        let (subject, key) = (&self.subject, self.taken);
        let Some(reading) = subject.reading.get() else {
            self.is_ordered = true;
            subject.is_cached.set(true);
            let read = Some(subject.passage.lines().join("\n") + &subject.fence);
            let (request, below) = (Request { read, ..subject.request() }, subject.parent.clone());
            return vec![Order { request, stage: Stage::Reading, below, continues: false, key }];
        };
        self.taken += 1;
        let (request, below) = (self.forks[key].request(), reading.path.clone());
        vec![Order { request, stage: Stage::Fork, below, continues: true, key }]
    }

    fn proposals(&mut self, key: usize, path: &Path, reply: &Completion) -> Vec<Proposal> {
        match self.forks.get(key) {
            Some(fork) => fork.cuts(reply),
            None => self.read(path, reply).unwrap_or_default(),
        }
    }
}
