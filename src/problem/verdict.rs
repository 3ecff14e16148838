//! What the tests made of one program.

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

/// A wrong answer, a crash and a timeout are all verdicts. Only a fault of ours is an `Err`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub outcome: Outcome,
    /// What went wrong, written for a model to repair from.
    pub message: String,
    /// The share of the tests that passed, from 0 to 1. Strategies steer by it.
    pub share: f64,
    /// A `.` or an `F` for each test that is known to have run, in order.
    #[serde(default)]
    pub tests: String,
    /// Where there are no tests, a digest of what the program gave: equal results have equal ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    /// Where the runner names its tests, and all of them were run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// A project's failures are never replayed, so this is not stored.
    #[serde(skip)]
    pub trail: Trail,
    /// Only a shortcut or a time limit turned the program down, so a [retest](super::Problem::retest) may pass it.
    #[serde(skip)]
    pub is_provisional: bool,
    /// The tests pass, and each of these sentences says why the program cannot be trusted even so.
    #[serde(skip)]
    pub doubts: Vec<String>,
}

/// How a program's tests went beside those of the code as given, by their ids.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub fixed: BTreeSet<String>,
    pub still_failing: BTreeSet<String>,
    /// They passed before, and now fail or do not run.
    pub broken: BTreeSet<String>,
    /// A failure kept some tests from running, now or before, so more may be broken.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_hide_breaks: bool,
}

impl Progress {
    /// Whether every test that the code as given passes is known to pass still.
    pub fn breaks_nothing(&self) -> bool {
        self.broken.is_empty() && !self.may_hide_breaks
    }
}

/// What a failure shows of where it arose.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Trail {
    /// The ids of the failing tests that count.
    pub failed: BTreeSet<String>,
    /// The frames of each failure, innermost first.
    pub stacks: Vec<Vec<Frame>>,
}

/// A line that a traceback or a compiler names.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Frame {
    /// As printed, which may be only its last part.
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
            trail: Trail::default(),
            is_provisional: false,
            doubts: Vec::new(),
        }
    }

    pub fn passed(&self) -> bool {
        self.outcome == Outcome::Passed
    }

    /// Whether it mends something that `before` failed at, and is not known to break anything.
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
