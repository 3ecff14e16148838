//! A sentence on what must change, and then forks and rewrites that follow it.
//!
//! A model that is handed code copies it, so a plain reading finds only faint doubts. One that has
//! just said what to change turns off sharply at that place.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::forks::Forks;
use super::proposer::{Offer, Order, Proposal, Propose};
use super::rewrites::Rewrites;
use super::subject::Subject;
use super::knob;
use crate::generation::{Completion, Request, Sampling};
use crate::repair::{Path, Stage};
use crate::source::extract::without_thinking;

/// The usual tokens of a diagnosis, and the most.
const USUAL_TOKENS: f64 = 30.0;
const MOST_TOKENS: usize = 56;

pub struct Diagnoses {
    subject: Rc<Subject>,
    sampling: Sampling,
    taken: usize,
    /// By key. The first `followed` of them have proposers.
    replies: BTreeMap<usize, String>,
    followed: usize,
}

impl Diagnoses {
    pub fn new(subject: Rc<Subject>, sampling: Sampling) -> Self {
        Self { subject, sampling, taken: 0, replies: BTreeMap::new(), followed: 0 }
    }
}

impl Propose for Diagnoses {
    fn site(&self) -> &str {
        &self.subject.site.name
    }

    /// It waits for the plain reading, which pays for the prompt, and for the diagnosis before it.
    fn offer(&self) -> Option<Offer> {
        self.subject.reading.get().filter(|_| self.taken == self.followed)?;
        Some(Offer {
            promise: knob("DIAG", 0.3) * self.subject.weight / (self.taken + 1) as f64,
            price: USUAL_TOKENS + Forks::reading_price(self.subject.tokens),
            least: 2 * MOST_TOKENS,
            most: MOST_TOKENS,
            goes_alone: false,
        })
    }

    fn order(&mut self) -> Order {
        let (key, mut sampling) = (self.taken, self.sampling.clone());
        if key == 0 {
            sampling.temperature = 0.0;
        }
        let request = Request {
            stops: ["\n", "```", ". "].map(Into::into).into(),
            avoid: (key > 0).then(|| self.replies.values().cloned().collect()),
            sampling,
            ..self.subject.question()
        };
        self.taken += 1;
        let below = self.subject.parent.clone();
        Order { request, stage: Stage::Diagnosis, below, continues: false, key }
    }

    fn proposals(&mut self, key: usize, _: &Path, reply: &Completion) -> Vec<Proposal> {
        self.replies.insert(key, reply.text.clone());
        Vec::new()
    }

    fn offspring(&mut self) -> Vec<Box<dyn Propose>> {
        let Some(reply) = self.replies.get(&self.followed) else { return Vec::new() };
        self.followed += 1;
        let sentence = format!("{}.", without_thinking(reply).trim().trim_end_matches(['.', ':']));
        let subject = self.subject.after(&sentence, 1.0 / (self.followed as f64).sqrt());
        vec![
            Box::new(Forks::new(subject.clone())),
            Box::new(Rewrites::new(subject, self.sampling.clone())),
        ]
    }
}
