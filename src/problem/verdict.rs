//! What the tests made of one program.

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
        Self { outcome, message: message.into(), share: 0.0, tests: String::new(), result: None }
    }

    pub fn passed(&self) -> bool {
        self.outcome == Outcome::Passed
    }
}
