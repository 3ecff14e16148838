//! Edits from where the model would have written something else.
//!
//! One pass reads the passage as it stands. Each turning then gives a swap, which changes one token
//! and generates none, and a fork, which decodes from there until it rejoins the old lines.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::cuts::{self, Fork, PROMPT_TOKENS, USUAL_TOKENS};
use super::detours::Detours;
use super::proposer::{Offer, Order, Proposal, Propose};
use super::reading::{Reading, Turning};
use super::subject::Subject;
use super::swaps::{deletions, swaps};
use crate::generation::{Completion, Request};
use crate::repair::{Path, Stage};

/// Forks that share a reading, which are taken likeliest first.
#[derive(Default)]
pub struct Fan {
    forks: Vec<Fork>,
    /// That of the reading.
    path: Path,
    taken: usize,
    /// By key, since replies come in any order.
    detours: BTreeMap<usize, Detours>,
}

impl Fan {
    pub fn new(forks: Vec<Fork>, path: &Path) -> Self {
        Self { forks, path: path.clone(), ..Self::default() }
    }

    pub fn offer(&self) -> Option<Offer> {
        Some(cuts::offer(self.forks.get(self.taken)?.promise))
    }

    pub fn order(&mut self) -> Order {
        let (key, below) = (self.taken, self.path.clone());
        self.taken += 1;
        let request = self.forks[key].request();
        Order { request, stage: Stage::Fork, below, continues: true, key }
    }

    pub fn proposals(&mut self, key: usize, path: &Path, reply: &Completion) -> Vec<Proposal> {
        let fork = &self.forks[key];
        self.detours.extend(Detours::new(fork, path, reply).map(|detours| (key, detours)));
        fork.cuts(reply)
    }

    pub fn offspring(&mut self) -> Vec<Box<dyn Propose>> {
        std::mem::take(&mut self.detours).into_values().map(|it| Box::new(it) as _).collect()
    }
}

pub struct Forks {
    subject: Rc<Subject>,
    /// `None` until the reading has been ordered.
    fan: Option<Fan>,
}

impl Forks {
    pub fn new(subject: Rc<Subject>) -> Self {
        Self { subject, fan: None }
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
        let fork = |&Turning { at, ref token, line, promise }: &Turning| Fork {
            subject: subject.clone(),
            at,
            line,
            opening: vec![token.id],
            opening_text: token.text.clone(),
            promise,
        };
        self.fan = Some(Fan::new(turnings.iter().filter(is_new).map(fork).collect(), path));
        Some(swaps(subject, reading, &turnings).into_iter().chain(deletions(subject)).collect())
    }
}

impl Propose for Forks {
    fn site(&self) -> &str {
        &self.subject.site.name
    }

    fn offer(&self) -> Option<Offer> {
        // A reading is worth its swaps and its first eight forks. The passage is in the prompt too.
        let price = 2.0 * self.subject.tokens as f64 / PROMPT_TOKENS + 8.0 * USUAL_TOKENS;
        let fork = cuts::offer(super::knob("READ", 0.5) * self.subject.weight);
        let reading = Offer { price, most: fork.least, goes_alone: true, ..fork };
        self.fan.as_ref().map_or(Some(reading), Fan::offer)
    }

    fn order(&mut self) -> Order {
        if let Some(fan) = &mut self.fan {
            return fan.order();
        }
        self.fan = Some(Fan::default());
        let subject = &self.subject;
        let read = Some(subject.passage.lines().join("\n") + &subject.fence);
        let (request, below) = (Request { read, ..subject.request() }, subject.parent.clone());
        Order { request, stage: Stage::Reading, below, continues: false, key: Order::READING }
    }

    fn proposals(&mut self, key: usize, path: &Path, reply: &Completion) -> Vec<Proposal> {
        match self.fan.as_mut().filter(|_| key != Order::READING) {
            Some(fan) => fan.proposals(key, path, reply),
            None => self.read(path, reply).unwrap_or_default(),
        }
    }

    fn offspring(&mut self) -> Vec<Box<dyn Propose>> {
        self.fan.iter_mut().flat_map(Fan::offspring).collect()
    }
}
