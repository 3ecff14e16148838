//! The result of testing one program.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Frame, LineErrors, Outcome};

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
    /// How many errors a compiler, a type checker or a linter reported.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub diagnostics: usize,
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

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// How a program's test results compare with those of the original code, as sets of test ids.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub fixed: BTreeSet<String>,
    pub still_failing: BTreeSet<String>,
    /// The tests that passed before, and now fail or do not run.
    pub broken: BTreeSet<String>,
    /// Whether some tests did not run, now or before, so that `broken` may be incomplete.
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
    /// The errors that point at a line.
    pub lines: LineErrors,
}

impl Verdict {
    /// The `share` of a program that passes the tests and fails some further check.
    pub const ALL_BUT_A_CHECK: f64 = 0.999_999;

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
            diagnostics: 0,
            trace: FailureTrace::default(),
            is_provisional: false,
            doubts: Vec::new(),
        }
    }

    /// The verdict on a program that passes the tests, and that is not trusted for these reasons.
    pub fn doubtful(doubts: Vec<String>) -> Self {
        let message =
            format!("The tests pass, but the patch cannot be trusted. {}", doubts.join(" "));
        Self { share: Self::ALL_BUT_A_CHECK, doubts, ..Self::fail(Outcome::Error, message) }
    }

    pub fn passed(&self) -> bool {
        self.outcome == Outcome::Passed
    }

    /// The number of diagnostics or, if there are none, of failing tests.
    pub fn failures(&self) -> usize {
        match self.diagnostics {
            _ if self.passed() => 0,
            0 => self.trace.failed.len().max(1),
            count => count,
        }
    }

    /// Whether this verdict is better than `before`. No test may be known to be broken. Either more
    /// tests pass, or as many do and [an error has been mended](LineErrors::improves_on).
    pub fn improves_on(&self, before: &Self) -> bool {
        let by_tests = match (&self.progress, &before.progress) {
            _ if self.passed() => return !before.passed(),
            (Some(now), Some(before)) if now.broken.is_empty() => {
                now.fixed.len().cmp(&before.fixed.len())
            }
            (_, Some(_)) => Ordering::Less,
            (_, None) => self.share.total_cmp(&before.share),
        };
        by_tests.is_gt() || by_tests.is_eq() && self.mends_errors_of(before)
    }

    pub fn mends_errors_of(&self, before: &Self) -> bool {
        // After any other outcome, the errors of `before` may only be hidden.
        let shows_errors = match self.outcome {
            Outcome::SyntaxError => before.outcome == Outcome::SyntaxError,
            outcome => {
                outcome.is_static() || matches!(outcome, Outcome::WrongAnswer | Outcome::Error)
            }
        };
        shows_errors && self.trace.lines.improves_on(&before.trace.lines)
    }
}
