//! The proposer of edits at the places where the model would have written something else.
//!
//! It first requests a reading of the window. Each alternative token then gives a swap, which
//! changes that token and generates nothing, and a fork, which generates from that token until the
//! output matches the existing lines again. So do the likeliest names in scope.

use std::collections::HashSet;
use std::rc::Rc;

use super::alternatives::{Alternative, alternatives};
use super::fork::{self, ForkPoint, USUAL_TOKENS};
use super::names::{NameAlternative, name_alternatives};
use super::reading::Reading;
use super::swaps::{deletions, swaps};
use super::window::Window;
use super::{Estimate, Proposal, Proposer, ProposerRequest};
use crate::generation::{Completion, Request};
use crate::search::{BranchId, Stage};

/// The chance that the swaps and first forks fix the bug, if the bug is in this window.
const PRIOR: f64 = 0.5;
/// The prior of a fork from a name, relative to that of replacing the name alone.
const NAME_FORK_SHARE: f64 = 0.5;

pub struct ForkProposer {
    window: Rc<Window>,
    reading_requested: bool,
    /// The forks to request, likeliest first.
    pub forks: Vec<ForkPoint>,
    taken: usize,
}

impl ForkProposer {
    pub fn new(window: Rc<Window>) -> Self {
        Self { window, reading_requested: false, forks: Vec::new(), taken: 0 }
    }

    fn read(&mut self, path: &BranchId, reply: &Completion) -> Option<Vec<Proposal>> {
        let window = &self.window;
        let is_faithful = |it: &Reading| it.text.lines().count() == window.lines.len() + 1;
        let reading = Reading::new(path, reply).filter(is_faithful)?;
        let reading = window.reading.get_or_init(|| reading);
        let alternatives = alternatives(reading, window);
        // An alternative that is a prefix of the existing word would only tokenize that word
        // differently.
        let is_new = |Alternative { at, token, .. }: &&Alternative| {
            !(reading.text[reading.start(*at)..].starts_with(&token.text)
                && token.text.ends_with(char::is_alphabetic))
        };
        let fork = |&Alternative { at, ref token, line, prior, .. }: &Alternative| ForkPoint {
            window: window.clone(),
            line,
            head: format!("{}{}", reading.line_before(at), token.text),
            token: Some((at, token.id)),
            prior,
        };
        let names = name_alternatives(reading, window);
        let name_fork = |it: &NameAlternative| ForkPoint {
            window: window.clone(),
            line: it.line,
            head: it.head(window),
            token: None,
            prior: it.prior * if it.needs_fork { 1.0 } else { NAME_FORK_SHARE },
        };
        self.forks = alternatives.iter().filter(is_new).map(fork).collect();
        let heads = HashSet::<_>::from_iter(self.forks.iter().map(|it| (it.line, it.head.clone())));
        let is_other = |it: &ForkPoint| !heads.contains(&(it.line, it.head.clone()));
        self.forks.extend(names.iter().map(name_fork).filter(is_other));
        self.forks.sort_by(|a, b| b.prior.total_cmp(&a.prior));
        let edits = swaps(window, reading, &alternatives).into_iter().chain(deletions(window));
        Some(
            edits
                .chain(names.iter().filter(|it| !it.needs_fork).map(|it| it.proposal(window)))
                .collect(),
        )
    }
}

impl Proposer for ForkProposer {
    fn location(&self) -> &str {
        &self.window.location.name
    }

    fn window(&self) -> Option<&Window> {
        Some(&self.window)
    }

    fn estimate(&self) -> Option<Estimate> {
        if self.reading_requested {
            return Some(fork::estimate(self.forks.get(self.taken)?.prior));
        }
        let cost = self.window.reading_cost(self.window.tokens) + 8.0 * USUAL_TOKENS;
        Some(Estimate { cost, is_exclusive: true, ..fork::estimate(PRIOR * self.window.weight) })
    }

    fn thinks(&self) -> bool {
        !self.reading_requested
    }

    fn requests(&mut self) -> Vec<ProposerRequest> {
        let window = &self.window;
        let key = self.taken;
        let Some(reading) = window.reading.get() else {
            self.reading_requested = true;
            window.is_cached.set(true);
            let read = Some(window.passage.lines().join("\n") + &window.fence);
            let request = Request { read, ..window.request() };
            let below = window.parent.clone();
            return vec![ProposerRequest {
                request,
                stage: Stage::Reading,
                below,
                continues: false,
                key,
            }];
        };
        self.taken += 1;
        let request = self.forks[key].request();
        let below = reading.path.clone();
        let continues = self.forks[key].token.is_some();
        vec![ProposerRequest { request, stage: Stage::Fork, below, continues, key }]
    }

    fn proposals(&mut self, key: usize, path: &BranchId, reply: &Completion) -> Vec<Proposal> {
        match self.forks.get(key) {
            Some(fork) => fork.edits(reply),
            None => self.read(path, reply).unwrap_or_default(),
        }
    }
}
