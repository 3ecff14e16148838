//! A whole passage, written again. It costs many forks, and can make changes that lie far apart.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::proposer::{Offer, Order, Proposal, Propose};
use super::subject::Subject;
use crate::generation::{Completion, Finish, Request, Sampling};
use crate::repair::{Path, Proposer, Stage};

/// The chance that the first rewrite of the faulty passage passes.
const PROMISE: f64 = 0.1;

pub struct Rewrites {
    subject: Rc<Subject>,
    sampling: Sampling,
    /// The lines that the reply is given, and the tokens that the rest is likely to take.
    head: usize,
    tokens: usize,
    taken: usize,
    /// By key. Drawing one of these again would waste its tokens.
    replies: BTreeMap<usize, String>,
}

impl Rewrites {
    pub fn new(subject: Rc<Subject>, sampling: Sampling) -> Self {
        let (site, lines) = (&subject.site, subject.passage.lines());
        let known =
            if site.listing.code.starts_with(&site.head) { site.head.lines().count() } else { 0 };
        let head = subject
            .passage
            .origins()
            .iter()
            .take_while(|&&at| at < known)
            .count()
            .min(lines.len() - 1);
        let bytes = |lines: &[&str]| lines.iter().map(|line| line.trim().len() + 4).sum::<usize>();
        let tokens = subject.tokens * bytes(&lines[head..]) / bytes(&lines) + 4;
        Self { subject, sampling, head, tokens, taken: 0, replies: BTreeMap::new() }
    }
}

impl Propose for Rewrites {
    fn site(&self) -> &str {
        &self.subject.site.name
    }

    fn offer(&self) -> Option<Offer> {
        let (promise, tokens) =
            (PROMISE * self.subject.weight / (self.taken + 1) as f64, self.tokens);
        let price = self.subject.reading_price(0) + (tokens + 40) as f64;
        Some(Offer {
            promise,
            price,
            least: tokens + tokens / 4 + 16,
            most: 2 * tokens + 48,
            goes_alone: false,
        })
    }

    fn thinks(&self) -> bool {
        true
    }

    fn order(&mut self) -> Vec<Order> {
        let (subject, key) = (&self.subject, self.taken);
        let (mut request, lines) = (subject.request(), subject.passage.lines());
        let present = request.reply_prefix.clone() + &lines.join("\n");
        request.reply_prefix += &lines[..self.head].join("\n");
        let demos = subject.site.stops.iter().filter(|_| self.head > 0).cloned();
        let request = Request {
            stops: [subject.fence.clone()].into_iter().chain(demos).collect(),
            avoid: Some(self.replies.values().cloned().chain([present]).collect()),
            sampling: self.sampling.clone(),
            ..request
        };
        self.taken += 1;
        subject.is_cached.set(true);
        let below = subject.parent.clone();
        vec![Order { request, stage: Stage::Repair, below, continues: false, key }]
    }

    fn proposals(&mut self, key: usize, _: &Path, reply: &Completion) -> Vec<Proposal> {
        let subject = self.subject.clone();
        let code = reply
            .text
            .strip_prefix(&subject.request().reply_prefix)
            .filter(|_| reply.finish != Finish::Length);
        let Some(code) = code else { return Vec::new() };
        self.replies.insert(key, reply.text.clone());
        let (source, all) = ((Proposer::Rewrite, PROMISE * subject.weight), 0..subject.lines.len());
        vec![Proposal::of_lines(&subject, source, all, &subject.passage.lines_of(0, code))]
    }
}
