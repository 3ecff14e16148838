//! The proposer that samples a whole window again. A rewrite costs as much as many forks, but it
//! can make several changes that are far apart.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::window::Window;
use super::{Estimate, Proposal, Proposer, ProposerRequest};
use crate::generation::{Completion, Finish, Request, Sampling};
use crate::search::{BranchId, ProposerKind, Stage};

/// The chance that the first rewrite passes, if the bug is in this window.
const PRIOR: f64 = 0.1;

pub struct RewriteProposer {
    window: Rc<Window>,
    sampling: Sampling,
    /// `head` is the number of lines that are supplied as the start of the reply, and `tokens` is
    /// the expected length of the rest.
    head: usize,
    tokens: usize,
    taken: usize,
    /// The earlier replies, by key. The sampler avoids them, since a repeat would waste tokens.
    replies: BTreeMap<usize, String>,
}

impl RewriteProposer {
    pub fn new(window: Rc<Window>, sampling: Sampling) -> Self {
        let location = &window.location;
        let lines = window.passage.lines();
        let known = if location.listing.code.starts_with(&location.head) {
            location.head.lines().count()
        } else {
            0
        };
        let head = window
            .passage
            .origins()
            .iter()
            .take_while(|&&at| at < known)
            .count()
            .min(lines.len() - 1);
        let bytes = |lines: &[&str]| lines.iter().map(|line| line.trim().len() + 4).sum::<usize>();
        let tokens = window.tokens * bytes(&lines[head..]) / bytes(&lines) + 4;
        Self { window, sampling, head, tokens, taken: 0, replies: BTreeMap::new() }
    }
}

impl Proposer for RewriteProposer {
    fn location(&self) -> &str {
        &self.window.location.name
    }

    fn window(&self) -> Option<&Window> {
        Some(&self.window)
    }

    fn estimate(&self) -> Option<Estimate> {
        let prior = PRIOR * self.window.weight / (self.taken + 1) as f64;
        let tokens = self.tokens;
        let cost = self.window.reading_cost(0) + (tokens + 40) as f64;
        Some(Estimate {
            prior,
            cost,
            min_tokens: tokens + tokens / 4 + 16,
            max_tokens: 2 * tokens + 48,
            is_exclusive: false,
        })
    }

    fn thinks(&self) -> bool {
        true
    }

    fn requests(&mut self) -> Vec<ProposerRequest> {
        let window = &self.window;
        let key = self.taken;
        let mut request = window.request();
        let lines = window.passage.lines();
        let present = request.reply_prefix.clone() + &lines.join("\n");
        request.reply_prefix += &lines[..self.head].join("\n");
        let location_stops = if self.head > 0 { window.location.stops.clone() } else { Vec::new() };
        let request = Request {
            stops: [window.fence.clone()].into_iter().chain(location_stops).collect(),
            avoid: Some(self.replies.values().cloned().chain([present]).collect()),
            sampling: self.sampling.clone(),
            ..request
        };
        self.taken += 1;
        window.is_cached.set(true);
        let below = window.parent.clone();
        vec![ProposerRequest { request, stage: Stage::Repair, below, continues: false, key }]
    }

    fn proposals(&mut self, key: usize, _: &BranchId, reply: &Completion) -> Vec<Proposal> {
        let window = self.window.clone();
        if reply.finish == Finish::Length {
            return Vec::new();
        }
        let code = reply.text.strip_prefix(&window.request().reply_prefix);
        let Some(code) = code else { return Vec::new() };
        self.replies.insert(key, reply.text.clone());
        let source = (ProposerKind::Rewrite, PRIOR * window.weight);
        let all = 0..window.lines.len();
        vec![Proposal::of_lines(&window, source, all, &window.passage.lines_of(0, code))]
    }
}
