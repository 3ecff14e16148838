//! Builds the model request for a pending reply. It chooses the code and history that the templates
//! see, sets the stop strings and the token limit, and checks that the request fits the context.

use super::pending::PendingReply;
use super::{REVIEW_TOKENS, Rounds};
use crate::error::Result;
use crate::generation::{Generator, Prompt, Request};
use crate::problem::{Listing, Location, Rewrite};
use crate::search::journal::Journal;
use crate::search::prompts::{TemplateVariables, too_long};
use crate::search::{Attempt, Author, Stage, Written};

/// The limit on the tokens of surrounding code in a prompt. More than this costs more than it
/// helps.
const MAX_LISTING_TOKENS: usize = 3000;
/// If the user set no limit, a reply with code may take at least this many tokens, as far as the
/// budget allows.
const REPLY_TOKENS: usize = 512;

/// The program and location that an arm's rollouts work on.
pub struct ArmTarget {
    /// The index of the attempt to repair, or `None` for a new program.
    pub program: Option<usize>,
    pub location: Location,
    /// The stage with which the arm's rollouts start.
    pub first: Stage,
    /// Whether the model first decides if a rewrite is needed.
    pub reviewed: bool,
    /// The surrounding code to show, which is chosen on first use.
    pub listings: Option<Vec<Listing>>,
}

impl ArmTarget {
    pub fn new(program: Option<usize>, location: Location, first: Stage) -> Self {
        Self { program, location, first, reviewed: false, listings: None }
    }
}

impl Rounds<'_> {
    /// Builds the request. If the prompt and the reply would not fit the context, disables the arm
    /// and returns `None`.
    pub(super) fn request(
        &mut self,
        pending: &mut PendingReply,
        journal: &mut Journal,
        tokenizer: &dyn Generator,
    ) -> Result<Option<Request>> {
        if self.targets[pending.arm].listings.is_none() {
            self.targets[pending.arm].listings = Some(self.listings(pending, journal, tokenizer)?);
        }
        let after = if pending.author == Author::Model {
            pending.after.map(|index| &journal.attempts[index])
        } else {
            None
        };
        let mut request = self.build_request(pending, journal, after)?;
        let likely = request.max_tokens.min(self.arms[pending.arm].rewrite - request.thinking);
        let needed =
            |request: &Request| tokenizer.prompt_tokens(request).map(|tokens| tokens + likely);
        if self.plan.is_adaptive() && after.is_some() && needed(&request)? > tokenizer.context() {
            request = self.build_request(pending, journal, None)?;
        }
        let needed = needed(&request)?;
        let context = tokenizer.context();
        let location = &self.targets[pending.arm].location;
        if needed <= context {
            return Ok(Some(request));
        }
        let why = too_long(&location.name, needed, context);
        self.abandon(journal, pending, why);
        Ok(None)
    }

    /// Returns as many of the problem's listings as fit in the prompt.
    fn listings(
        &self,
        pending: &PendingReply,
        journal: &Journal,
        tokenizer: &dyn Generator,
    ) -> Result<Vec<Listing>> {
        let Some(index) = self.targets[pending.arm].program else { return Ok(vec![]) };
        let verdict =
            journal.attempts[index].verdict.as_ref().expect("only tested programs are mended");
        let mut room = MAX_LISTING_TOKENS.min(tokenizer.context() / 4);
        let mut kept = Vec::new();
        for listing in self.context.problem.listings(&journal.code_of(index), verdict) {
            if let Some(left) = room.checked_sub(tokenizer.count_tokens(&listing.code)?) {
                room = left;
                kept.push(listing);
            }
        }
        Ok(kept)
    }

    fn build_request(
        &self,
        pending: &mut PendingReply,
        journal: &Journal,
        after: Option<&Attempt>,
    ) -> Result<Request> {
        let method = self.context.method;
        let ArmTarget { program, location, listings, .. } = &self.targets[pending.arm];
        let listings = listings.as_deref().unwrap_or_default();
        let history = after.and_then(|attempt| attempt.written.as_ref()).map(Written::transcript);
        let squeeze = |text: &str| text.split_whitespace().collect::<String>();
        let code = squeeze(&location.listing.code);
        let seen = match &history {
            Some(history) => history.turns.iter().any(|turn| squeeze(turn.text()).contains(&code)),
            None => listings.iter().any(|listing| squeeze(&listing.code).contains(&code)),
        };
        let in_rollout = history.is_some() && pending.explained;
        let variables = TemplateVariables {
            listing: &location.in_full(),
            listings,
            verdict: program.and_then(|index| journal.attempts[index].verdict.as_ref()),
            feedback: pending.feedback.as_deref(),
            continuing: history.is_some(),
            // The model has seen a program that it wrote itself, even if the judge has since
            // altered its text.
            seen: seen || history.is_some() && location.listing.file.is_empty(),
            told: in_rollout,
            explained: in_rollout,
            ..TemplateVariables::opening(self.context.problem.brief(), method, location)
        };
        let rendered = self.context.prompts.write(pending.stage, &variables)?;
        let history = if rendered.restarts { None } else { history };
        pending.parent =
            if history.is_some() { after.map(|attempt| attempt.path.clone()) } else { None };
        pending.fence = rendered.fence;

        let own = |stops: &[&str]| stops.iter().map(|&stop| stop.to_owned()).collect();
        let longest =
            method.max_tokens.unwrap_or(REPLY_TOKENS.max(2 * self.arms[pending.arm].rewrite));
        let (limit, stops): (_, Vec<_>) = match (pending.stage, &pending.fence) {
            (Stage::Review, _) => (REVIEW_TOKENS, own(&["\n"])),
            (Stage::Feedback, _) if method.walks_through() => {
                (method.feedback_tokens(), own(&["\n```"]))
            }
            (Stage::Feedback, _) => (method.feedback_tokens(), own(&["\n\n", "```"])),
            // A fence followed by a blank line almost always closes a block, so it ends the reply.
            (_, None) => (longest, own(&["```\n\n"])),
            (_, Some(fence)) => {
                let after_head =
                    !location.head.is_empty() && rendered.reply_prefix.ends_with(&location.head);
                let location_stops = if after_head { location.stops.clone() } else { Vec::new() };
                (longest, [format!("\n{fence}")].into_iter().chain(location_stops).collect())
            }
        };
        let steers = self.plan.is_adaptive() && pending.fence.is_some();
        let thinking = if pending.writes_code() { method.think.unwrap_or(0) } else { 0 };
        let thinking = thinking.min(pending.tokens.saturating_sub(1));
        Ok(Request {
            editable: Vec::new(),
            prompt: history.map_or(Prompt::Chat(rendered.turns.clone()), |it| {
                Prompt::After(it, rendered.turns)
            }),
            avoid: steers.then(|| self.known_replies(journal, pending)),
            reply_prefix: rendered.reply_prefix,
            read: None,
            stops,
            max_tokens: if pending.author == Author::Model {
                limit.min(pending.tokens - thinking)
            } else {
                limit
            },
            thinking,
            sampling: method.sampling.clone(),
            task: self.context.task.clone(),
            path: pending.path.clone(),
        })
    }

    /// Returns the replies to avoid: the location's current code, and each earlier rewrite that would
    /// give an already tested program. The same rewrite may give a new program when it is applied
    /// to different code.
    fn known_replies(&self, journal: &Journal, pending: &PendingReply) -> Vec<String> {
        let ArmTarget { program, location, .. } = &self.targets[pending.arm];
        let fence = pending.fence.as_deref().unwrap_or_default();
        let program = program.map(|index| journal.code_of(index)).unwrap_or_default();
        let is_tried = |written: &&Written| {
            let reply = &format!("{}{}", written.completion.text, written.closing);
            let candidate = self
                .context
                .problem
                .candidate(&program, Rewrite { location, reply, cut_off: false });
            candidate.is_some_and(|it| journal.has_tried(&it))
        };
        let tested = journal
            .attempts
            .iter()
            .filter(|it| it.location == location.name && it.candidate.is_some());
        let texts = tested
            .filter_map(|it| it.written.as_ref())
            .filter(is_tried)
            .map(|it| it.completion.text.clone());
        texts
            .chain([format!("{fence}{}\n{}", location.listing.tag, location.listing.code)])
            .collect()
    }
}
