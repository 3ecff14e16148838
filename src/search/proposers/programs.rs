//! The proposer of new programs, which are written from the problem statement alone. It is used
//! only for problems that have a statement.

use std::collections::BTreeMap;

use super::{Estimate, Proposal, ProposedChange, Proposer, ProposerRequest};
use crate::error::Result;
use crate::generation::{Completion, Finish, Prompt, Request};
use crate::patch::Patch;
use crate::problem::{Location, Rewrite};
use crate::search::planner::SearchContext;
use crate::search::prompts::TemplateVariables;
use crate::search::{BranchId, ProposerKind, Stage};

/// The chance that the first new program passes, relative to that of repairing a failing program.
const PRIOR: f64 = 0.2;
/// The smallest budget for which a program is started, its usual length, and its greatest length,
/// in tokens.
const MIN_TOKENS: usize = 128;
const USUAL_TOKENS: f64 = 100.0;
const MAX_TOKENS: usize = 512;

pub struct ProgramProposer<'a> {
    context: SearchContext<'a>,
    location: Location,
    request: Request,
    closing: String,
    taken: usize,
    /// The earlier replies, by key. The sampler avoids them, since a repeat would waste tokens.
    replies: BTreeMap<usize, String>,
}

impl<'a> ProgramProposer<'a> {
    pub fn new(context: SearchContext<'a>, location: Location) -> Result<Self> {
        let rendered = context.prompts.write(
            Stage::Program,
            &TemplateVariables::opening(context.problem.brief(), context.method, &location),
        )?;
        let closing = rendered.fence.map(|fence| format!("\n{fence}")).unwrap_or_default();
        let after_head =
            !location.head.is_empty() && rendered.reply_prefix.ends_with(&location.head);
        let location_stops = if after_head { &location.stops[..] } else { &[] };
        let request = Request {
            stops: location_stops
                .iter()
                .chain([&closing])
                .filter(|stop| !stop.is_empty())
                .cloned()
                .collect(),
            reply_prefix: rendered.reply_prefix,
            sampling: context.method.sampling.clone(),
            ..Request::new(Prompt::Chat(rendered.turns))
        };
        Ok(Self { context, location, request, closing, taken: 0, replies: BTreeMap::new() })
    }
}

impl Proposer for ProgramProposer<'_> {
    fn location(&self) -> &str {
        &self.location.name
    }

    /// If the problem gives no program, the first one is generated alone, so that there is one to
    /// repair.
    fn estimate(&self) -> Option<Estimate> {
        let is_exclusive = self.taken == 0 && self.context.problem.brief().given.is_empty();
        let max_tokens = self.context.method.max_tokens.unwrap_or(MAX_TOKENS);
        Some(Estimate {
            prior: PRIOR / (self.taken + 1) as f64,
            cost: USUAL_TOKENS,
            min_tokens: MIN_TOKENS.min(max_tokens),
            max_tokens,
            is_exclusive,
        })
    }

    fn thinks(&self) -> bool {
        true
    }

    fn requests(&mut self) -> Vec<ProposerRequest> {
        let request = Request {
            avoid: Some(self.replies.values().cloned().collect()),
            ..self.request.clone()
        };
        self.taken += 1;
        let below = BranchId::new();
        let key = self.taken;
        vec![ProposerRequest { request, stage: Stage::Program, below, continues: false, key }]
    }

    fn proposals(&mut self, key: usize, _: &BranchId, reply: &Completion) -> Vec<Proposal> {
        self.replies.insert(key, reply.text.clone());
        let rewrite = Rewrite {
            location: &self.location,
            reply: &format!("{}{}", reply.text, self.closing),
            cut_off: reply.finish == Finish::Length,
        };
        let program =
            self.context.problem.candidate(&Patch::default(), rewrite).map(ProposedChange::Whole);
        Vec::from_iter(program.map(|change| Proposal {
            change,
            proposer: ProposerKind::Rewrite,
            prior: PRIOR,
        }))
    }
}
