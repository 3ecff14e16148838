//! One conversation about a failure: what has been said, and the text of the next turn.

use std::path::PathBuf;

use serde::Serialize;

use super::show::requested_spans;
use super::view::{CodeView, Room};
use crate::error::Result;
use crate::generation::{Generator, Prompt, Request, Transcript};
use crate::patch::Patch;
use crate::problem::{Brief, CodeSpan, Listing, RepairContext, Verdict};
use crate::search::BranchId;
use crate::search::planner::SearchContext;
use crate::source::clip;

/// The share of the model's context that the first prompt may fill, and that a later one may.
const FIRST_SHARE: f64 = 0.55;
const LATER_SHARE: f64 = 0.85;
/// A turn is not worth sending with less room for code than this, in bytes.
const LEAST_ROOM: usize = 400;
/// The bytes of code that answer a request to see more, and that follow a failed patch.
const SHOW_ROOM: usize = 48_000;
const FOLLOW_UP_ROOM: usize = 5_000;
/// After a failed patch, code that the model has not seen is added only if it is this relevant.
const FOLLOW_UP_RELEVANCE: f64 = 0.6;
/// The errors after the first may take up the room for code divided by this number.
const ERRORS_DIVISOR: usize = 5;
const CLUE_CHARS: usize = 800;

/// The variables of `conversation.jinja` and `edits.jinja`. Users' templates depend on these names.
#[derive(Serialize)]
struct TurnVariables<'a> {
    #[serde(flatten)]
    brief: &'a Brief,
    is_first: bool,
    is_project: bool,
    /// Whether the reply is to hold the edits as well as the diagnosis.
    writes_edits: bool,
    /// Whether the form of an edit has yet to be described.
    explains_blocks: bool,
    /// What came of the model's last reply.
    remark: &'a str,
    errors: &'a [String],
    listings: &'a [Listing],
    missing_files: &'a [PathBuf],
    recent_changes: &'a str,
}

/// What the next turn tells the model.
#[derive(Default)]
pub struct News {
    remark: String,
    context: RepairContext,
    room: Room,
    /// The spans that are shown even if the model has seen them. They come before the context's.
    repeated: Vec<CodeSpan>,
}

impl News {
    pub fn remark(text: impl Into<String>) -> Self {
        Self { remark: text.into(), ..Self::default() }
    }

    /// Shows a patch that passes the tests and is not trusted, because it may point at the fault.
    pub fn add_clue(&mut self, diff: &str) {
        self.remark += &format!(
            "This edit makes the tests pass, but probably by accident. It has not been made. Take it as a clue to where the fault is, and write a proper fix:\n```diff\n{}\n```",
            clip(diff.trim_end(), CLUE_CHARS)
        );
    }
}

#[derive(Clone)]
pub struct Dialogue {
    pub view: CodeView,
    /// The verdict on the code in the view.
    pub verdict: Verdict,
    /// The attempt below which the next reply goes.
    pub parent: BranchId,
    /// All that has been said. It is `None` before the first reply.
    pub transcript: Option<Transcript>,
    /// The model's latest account of what is wrong.
    pub diagnosis: String,
    pub missing_files: Vec<PathBuf>,
    /// Whether the diagnosis is a reply of its own, after which several replies write the edits.
    pub has_branches: bool,
    explains_blocks: bool,
}

impl Dialogue {
    /// Starts a conversation about `program`, and returns it with its first news.
    pub fn start(
        context: &SearchContext<'_>,
        (parent, program, verdict): (&BranchId, &Patch, &Verdict),
        room: Room,
        has_branches: bool,
    ) -> (Self, News) {
        let evidence = context.problem.context(program, verdict);
        let dialogue = Self {
            view: CodeView::new(context.problem.snapshot().with(program)),
            verdict: verdict.clone(),
            parent: parent.clone(),
            transcript: None,
            diagnosis: String::new(),
            missing_files: evidence.missing_files.clone(),
            has_branches,
            explains_blocks: has_branches,
        };
        (dialogue, News { context: evidence, room, ..News::default() })
    }

    /// Moves the conversation onto a patch that has failed, and returns what to say about that.
    pub fn build_on(
        &mut self,
        context: &SearchContext<'_>,
        patch: &Patch,
        verdict: &Verdict,
    ) -> News {
        let (view, changes) = self.view.after(patch);
        let before = std::mem::replace(&mut self.verdict, verdict.clone());
        self.view = view;
        self.missing_files.retain(|path| patch.change(path).is_none());
        let mut evidence = context.problem.context(patch, verdict);
        evidence
            .spans
            .retain(|span| span.relevance >= FOLLOW_UP_RELEVANCE && verdict.doubts.is_empty());
        let broken = verdict.progress.as_ref().map_or(0, |it| it.broken.len());
        let result = if verdict.message == before.message {
            evidence.errors.clear();
            "The failure is exactly the same, so they miss its cause."
        } else if broken > before.progress.as_ref().map_or(0, |it| it.broken.len()) {
            "They break tests that passed before."
        } else if verdict.improves_on(&before) {
            "They help, but more is needed."
        } else {
            "They are not enough."
        };
        News {
            remark: format!("Your edits have been made. {result}"),
            context: RepairContext {
                errors: evidence.errors,
                spans: evidence.spans,
                ..RepairContext::default()
            },
            room: Room::of(FOLLOW_UP_ROOM),
            repeated: changes,
        }
    }

    /// Returns the code that the model has asked to see.
    pub fn answer(&self, context: &SearchContext<'_>, requests: &[String]) -> News {
        let snapshot = &self.view.snapshot;
        let relevant = context.problem.context(snapshot.patch(), &self.verdict).spans;
        let found =
            Vec::from_iter(requests.iter().map(|it| requested_spans(it, snapshot, &relevant)));
        let unknown = requests.iter().zip(&found).filter(|it| it.1.is_empty());
        let remark =
            Vec::from_iter(unknown.map(|(name, _)| format!("There is no `{name}` to show.")))
                .join("\n");
        // The requests take turns, so that one long file does not use up all the room.
        let longest = found.iter().map(Vec::len).max().unwrap_or(0);
        let spans =
            (0..longest).flat_map(|at| found.iter().filter_map(move |it| it.get(at))).cloned();
        News { remark, repeated: spans.collect(), room: Room::of(SHOW_ROOM), ..News::default() }
    }

    /// Builds the request that tells the `news`, with as much code as the model's context allows.
    /// If even the least does not fit, returns the number of tokens that it would need.
    pub fn tell(
        &mut self,
        context: &SearchContext<'_>,
        news: &News,
        tokenizer: &dyn Generator,
    ) -> Result<Result<Request, usize>> {
        let is_first = self.transcript.is_none();
        let mut room = news.room;
        loop {
            let mut view = self.view.clone();
            let mut listings = view.show(&news.repeated, room, true);
            let used = listings.iter().map(|it| it.code.len()).sum::<usize>();
            let left = Room { usual: room.usual.saturating_sub(used), ..room };
            listings.extend(view.show(&news.context.spans, left, false));
            let variables = TurnVariables {
                remark: &news.remark,
                errors: first_errors(&news.context.errors, room.usual / ERRORS_DIVISOR),
                listings: &listings,
                missing_files: &news.context.missing_files,
                recent_changes: &news.context.recent_changes,
                ..self.variables(context)
            };
            let request = self.request(context, "conversation.jinja", &variables)?;
            let tokens = tokenizer.prompt_tokens(&request)?;
            let is_least = room.usual <= LEAST_ROOM;
            let share = if is_first && !is_least { FIRST_SHARE } else { LATER_SHARE };
            if tokens as f64 <= share * tokenizer.context() as f64
                && !(is_first && is_least && listings.is_empty())
            {
                self.view = view;
                return Ok(Ok(request));
            } else if is_least {
                return Ok(Err((tokens as f64 / LATER_SHARE) as usize + LEAST_ROOM));
            }
            room = Room { usual: room.usual * 3 / 4, extra: room.extra / 2 };
        }
    }

    /// Builds the request for the edits that follow from the diagnosis.
    pub fn ask_for_edits(&mut self, context: &SearchContext<'_>) -> Result<Request> {
        let request = self.request(context, "edits.jinja", &self.variables(context))?;
        self.explains_blocks = false;
        Ok(Request {
            editable: self.view.editable(&self.missing_files, &self.diagnosis),
            ..request
        })
    }

    fn variables<'a>(&self, context: &'a SearchContext<'_>) -> TurnVariables<'a> {
        let brief = context.problem.brief();
        let is_project = brief.language.is_empty();
        TurnVariables {
            brief,
            is_first: self.transcript.is_none(),
            is_project,
            writes_edits: !self.has_branches,
            explains_blocks: self.explains_blocks,
            remark: "",
            errors: &[],
            listings: &[],
            missing_files: &[],
            recent_changes: "",
        }
    }

    fn request(
        &self,
        context: &SearchContext<'_>,
        template: &str,
        variables: &TurnVariables<'_>,
    ) -> Result<Request> {
        let turns = context.prompts.render(template, variables, &Listing::default())?.turns;
        Ok(Request::new(match &self.transcript {
            Some(transcript) => Prompt::After(transcript.clone(), turns),
            None => Prompt::Chat(turns),
        }))
    }
}

/// The first error, and as many more as fit in `room` bytes.
fn first_errors(errors: &[String], room: usize) -> &[String] {
    let ends = errors.iter().skip(1).scan(0, |end, error| {
        *end += error.len();
        Some(*end)
    });
    &errors[..errors.len().min(1 + ends.take_while(|&end| end <= room).count())]
}
