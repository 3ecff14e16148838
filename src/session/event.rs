//! What a session tells its caller while it works, and the JSON form of that.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::Serialize;

use super::baseline::BaselineSummary;
use super::model::ModelInfo;
use super::report::FixReport;
use crate::error::Result;
use crate::generation::{Cost, Finish};
use crate::patch::Patch;
use crate::problem::{Outcome, Problem, SourceLine};
use crate::project::{FirstFailure, Project, RunProgress};
use crate::record::AttemptRecord;
use crate::run::Event;
use crate::search::{Attempt, Author, ProposerKind, Stage, TestMode};

/// The stages of one `fix`, in the order that they happen. An early search is the exception: its
/// events may come before [`Baseline`](Self::Baseline), and a second search may follow it.
#[derive(Clone, Copy)]
pub enum FixEvent<'a> {
    /// The whole command is running on the code as given. This is sent several times a second.
    BaselineProgress(&'a RunProgress),
    /// A test has failed in that run, which is still going on. This is sent at most once.
    FirstFailure(&'a FirstFailure),
    /// The tests have run on the code as given.
    Baseline(&'a BaselineSummary),
    /// The model is needed, and is ready.
    ModelReady(&'a ModelInfo),
    /// The next search starts while the baseline is still running.
    EarlySearch,
    /// The run files are open, and the search is about to make its first request.
    SearchStarted(&'a Project),
    /// The search has taken a step.
    Search(&'a Project, &'a Event<'a>),
    /// The work is over. The patches have not been saved or applied yet.
    Finished(&'a FixReport),
}

pub(super) type Observe<'a> = dyn FnMut(FixEvent<'_>) -> Result<()> + 'a;

/// A line of `fix --events`. docs/events.md is the contract for these keys.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum EventRecord<'a> {
    FirstFailure {
        test: &'a str,
        message: &'a str,
    },
    Baseline {
        root: Cow<'a, str>,
        outcome: Outcome,
        message: &'a str,
        passing: usize,
        failing: usize,
        diagnostics: usize,
        failed: &'a BTreeSet<String>,
    },
    Model(&'a ModelInfo),
    Request {
        path: &'a [u32],
        stage: Stage,
        #[serde(rename = "site")]
        location: &'a str,
        #[serde(flatten)]
        place: EventPlace,
        max_tokens: usize,
    },
    Reply {
        path: &'a [u32],
        stage: Stage,
        #[serde(rename = "site")]
        location: &'a str,
        #[serde(flatten)]
        place: EventPlace,
        text: &'a str,
        finish: Finish,
        cost: Cost,
    },
    Test {
        path: &'a [u32],
        #[serde(rename = "site")]
        location: &'a str,
        #[serde(flatten)]
        place: EventPlace,
        diff: Option<String>,
        #[serde(rename = "final")]
        is_final: bool,
    },
    Verdict {
        path: &'a [u32],
        #[serde(rename = "site")]
        location: &'a str,
        #[serde(flatten)]
        place: EventPlace,
        proposer: Option<ProposerKind>,
        diff: Option<&'a str>,
        outcome: Outcome,
        message: &'a str,
        share: f64,
        diagnostics: usize,
        repeat: bool,
        seconds: f64,
    },
    Note {
        text: &'a str,
    },
    Result(&'a FixReport),
    Error {
        message: String,
    },
}

/// The line of the original code that an event is about. Both fields are `None` if there is none.
#[derive(Serialize)]
pub struct EventPlace {
    file: Option<String>,
    line: Option<usize>,
}

impl EventPlace {
    fn new(start: Option<&SourceLine>) -> Self {
        let (file, line) = start.map(|(path, line)| (path.to_string_lossy().into(), *line)).unzip();
        Self { file, line }
    }

    fn of_first_edit(attempt: &Attempt) -> Self {
        Self::new(attempt.candidate.as_ref().map(Patch::changed_lines).unwrap_or_default().first())
    }
}

impl<'a> FixEvent<'a> {
    /// Returns the event's JSON form, or `None` for an event that is not published.
    pub fn record(self) -> Option<EventRecord<'a>> {
        match self {
            Self::FirstFailure(FirstFailure { test, message }) => {
                Some(EventRecord::FirstFailure { test, message })
            }
            Self::Baseline(baseline) => Some(EventRecord::Baseline {
                root: baseline.root.to_string_lossy(),
                outcome: baseline.verdict.outcome,
                message: &baseline.verdict.message,
                passing: baseline.passing,
                failing: baseline.failing,
                diagnostics: baseline.verdict.diagnostics,
                failed: &baseline.verdict.trace.failed,
            }),
            Self::ModelReady(info) => Some(EventRecord::Model(info)),
            Self::BaselineProgress(_) | Self::EarlySearch | Self::SearchStarted(_) => None,
            Self::Search(project, event) => search_record(project, event),
            Self::Finished(report) => Some(EventRecord::Result(report)),
        }
    }
}

fn search_record<'a>(project: &Project, event: &'a Event<'a>) -> Option<EventRecord<'a>> {
    match event {
        Event::Asked { request, stage, location, start } => Some(EventRecord::Request {
            path: &request.path,
            stage: *stage,
            location,
            place: EventPlace::new(*start),
            max_tokens: request.max_tokens,
        }),
        Event::Replied(AttemptRecord { attempt, .. }) => {
            let reply = &attempt.written.as_ref()?.completion;
            Some(EventRecord::Reply {
                path: &attempt.path,
                stage: attempt.stage,
                location: &attempt.location,
                place: EventPlace::new(attempt.start.as_ref()),
                text: &reply.text,
                finish: reply.finish,
                cost: reply.cost,
            })
        }
        Event::Testing { attempt, mode } => Some(EventRecord::Test {
            path: &attempt.path,
            location: &attempt.location,
            place: EventPlace::of_first_edit(attempt),
            diff: attempt.candidate.as_ref().map(|it| project.show(it)),
            is_final: *mode == TestMode::Confirm,
        }),
        Event::Settled {
            entry: AttemptRecord { attempt, program, .. },
            grades: Some(grades),
            repeat,
        } if attempt.author != Author::Given => Some(EventRecord::Verdict {
            path: &attempt.path,
            location: &attempt.location,
            place: EventPlace::of_first_edit(attempt),
            proposer: attempt.proposer,
            diff: program.as_deref(),
            outcome: grades.visible.outcome,
            message: &grades.visible.message,
            share: grades.visible.share,
            diagnostics: grades.visible.diagnostics,
            repeat: *repeat,
            seconds: grades.seconds,
        }),
        Event::Note { text, .. } => Some(EventRecord::Note { text }),
        Event::Settled { .. } | Event::Flawed { .. } | Event::Ended { .. } | Event::Tick { .. } => {
            None
        }
    }
}
