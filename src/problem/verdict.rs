//! The result of testing one program.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// How a program's test run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    WrongAnswer,
    Error,
    SyntaxError,
    Timeout,
    Memory,
    OutputLimit,
    NoCode,
}

/// The result of testing a program. A wrong answer, a crash and a timeout are all verdicts. An
/// `Err` is returned only when the testing itself could not be done.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub outcome: Outcome,
    /// What went wrong, written for a model to repair from.
    pub message: String,
    /// The fraction of the tests that passed, from 0 to 1. Search strategies use it as a score.
    pub share: f64,
    /// A `.` or an `F` for each test that is known to have run, in order.
    #[serde(default)]
    pub tests: String,
    /// When there are no tests, a digest of the program's output, for finding programs that agree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    /// The results of individual tests. Set if the runner names its tests and all of them were run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// The evidence for fault localization. It is not stored in the run file, because a project's
    /// search starts again on resuming and never replays its failures.
    #[serde(skip)]
    pub trace: FailureTrace,
    /// Whether the failure may be due only to a shortcut in testing or to a time limit, so that a
    /// [retest](super::Problem::retest) could pass.
    #[serde(skip)]
    pub is_provisional: bool,
    /// The reasons, each a sentence, why the program cannot be trusted although its tests pass.
    #[serde(skip)]
    pub doubts: Vec<String>,
}

/// How a program's test results compare with those of the original code, as sets of test ids.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub fixed: BTreeSet<String>,
    pub still_failing: BTreeSet<String>,
    /// The tests that passed before, and now fail or do not run.
    pub broken: BTreeSet<String>,
    /// Whether a failure kept some tests from running, now or before, so that `broken` may be
    /// incomplete.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_hide_breaks: bool,
}

impl Progress {
    /// Whether every test that the code as given passes is known to pass still.
    pub fn breaks_nothing(&self) -> bool {
        self.broken.is_empty() && !self.may_hide_breaks
    }
}

/// The evidence from a failed test run that fault localization uses.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FailureTrace {
    /// The ids of the failing tests, apart from any that already failed and need not be fixed.
    pub failed: BTreeSet<String>,
    /// The stack trace of each failure, innermost frame first.
    pub stacks: Vec<Vec<Frame>>,
    /// An excerpt of each distinct error, up to a few.
    pub errors: Vec<String>,
}

/// A line that a traceback or a compiler names.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The path as it was printed, which may be only the end of the full path.
    pub file: String,
    pub line: usize,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.pad(match self {
            Self::Passed => "passed",
            Self::WrongAnswer => "wrong answer",
            Self::Error => "error",
            Self::SyntaxError => "syntax error",
            Self::Timeout => "timeout",
            Self::Memory => "out of memory",
            Self::OutputLimit => "too much output",
            Self::NoCode => "no code",
        })
    }
}

impl Verdict {
    pub fn pass() -> Self {
        Self { share: 1.0, ..Self::fail(Outcome::Passed, "") }
    }

    /// A failure in which no test is known to have passed.
    pub fn fail(outcome: Outcome, message: impl Into<String>) -> Self {
        Self {
            outcome,
            message: message.into(),
            share: 0.0,
            tests: String::new(),
            result: None,
            progress: None,
            trace: FailureTrace::default(),
            is_provisional: false,
            doubts: Vec::new(),
        }
    }

    pub fn passed(&self) -> bool {
        self.outcome == Outcome::Passed
    }

    /// Whether this verdict is better than `before`: more tests pass, and none is known to be
    /// broken.
    pub fn improves_on(&self, before: &Self) -> bool {
        match (&self.progress, &before.progress) {
            _ if self.passed() => !before.passed(),
            (Some(now), Some(before)) => {
                now.broken.is_empty() && now.fixed.len() > before.fixed.len()
            }
            (None, Some(_)) => false,
            (_, None) => self.share > before.share,
        }
    }
}
