//! What the tests made of one program.

use serde::{Deserialize, Serialize};

/// How a program's test run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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
}

impl Verdict {
    pub fn pass() -> Self {
        Self { outcome: Outcome::Passed, message: String::new(), share: 1.0 }
    }

    /// A failure in which no test is known to have passed.
    pub fn fail(outcome: Outcome, message: impl Into<String>) -> Self {
        Self { outcome, message: message.into(), share: 0.0 }
    }

    pub fn passed(&self) -> bool {
        self.outcome == Outcome::Passed
    }
}
