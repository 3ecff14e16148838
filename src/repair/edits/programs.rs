//! Programs written from the statement alone, where there is one.

use std::collections::BTreeMap;

use super::proposer::{Change, Offer, Order, Proposal, Propose};
use crate::error::Result;
use crate::generation::{Completion, Finish, Prompt, Request};
use crate::problem::{Candidate, Rewrite, Site};
use crate::repair::prompts::Scene;
use crate::repair::search::Case;
use crate::repair::{Path, Proposer, Stage};

/// The chance that the first passes, beside that of mending a program which is known to fail.
const PROMISE: f64 = 0.2;
/// The tokens of a program: the fewest worth starting with, the usual number, and the most.
const LEAST_TOKENS: usize = 128;
const USUAL_TOKENS: f64 = 100.0;
const MOST_TOKENS: usize = 512;

pub struct Programs<'a> {
    case: Case<'a>,
    site: Site,
    request: Request,
    closing: String,
    taken: usize,
    /// By key. Drawing one of these again would waste its tokens.
    replies: BTreeMap<usize, String>,
}

impl<'a> Programs<'a> {
    pub fn new(case: Case<'a>, site: Site) -> Result<Self> {
        let script = case
            .prompts
            .write(Stage::Program, &Scene::opening(case.problem.brief(), case.method, &site))?;
        let closing = script.fence.map(|fence| format!("\n{fence}")).unwrap_or_default();
        let demos = site
            .stops
            .iter()
            .filter(|_| !site.head.is_empty() && script.reply_prefix.ends_with(&site.head));
        let request = Request {
            stops: demos.chain([&closing]).filter(|stop| !stop.is_empty()).cloned().collect(),
            reply_prefix: script.reply_prefix,
            sampling: case.method.sampling.clone(),
            ..Request::new(Prompt::Chat(script.turns))
        };
        Ok(Self { case, site, request, closing, taken: 0, replies: BTreeMap::new() })
    }
}

impl Propose for Programs<'_> {
    fn site(&self) -> &str {
        &self.site.name
    }

    /// One program is written before any is mended, so that there is a first to speak of.
    fn offer(&self) -> Option<Offer> {
        let goes_alone = self.taken == 0 && self.case.problem.brief().given.is_empty();
        let most = self.case.method.max_tokens.unwrap_or(MOST_TOKENS);
        Some(Offer {
            promise: PROMISE / (self.taken + 1) as f64,
            price: USUAL_TOKENS,
            least: LEAST_TOKENS.min(most),
            most,
            goes_alone,
        })
    }

    fn thinks(&self) -> bool {
        true
    }

    fn order(&mut self) -> Vec<Order> {
        let request = Request {
            avoid: Some(self.replies.values().cloned().collect()),
            ..self.request.clone()
        };
        self.taken += 1;
        let (below, key) = (Path::new(), self.taken);
        vec![Order { request, stage: Stage::Program, below, continues: false, key }]
    }

    fn proposals(&mut self, key: usize, _: &Path, reply: &Completion) -> Vec<Proposal> {
        self.replies.insert(key, reply.text.clone());
        let rewrite = Rewrite {
            site: &self.site,
            reply: &format!("{}{}", reply.text, self.closing),
            cut_off: reply.finish == Finish::Length,
        };
        let program =
            self.case.problem.candidate(&Candidate::default(), rewrite).map(Change::Program);
        Vec::from_iter(program.map(|change| Proposal {
            change,
            proposer: Proposer::Rewrite,
            promise: PROMISE,
        }))
    }
}
