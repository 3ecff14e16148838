//! The ways in which a run of the tests can end.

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
    /// The last three occur only for a project, whose command may run such tools.
    CompileError,
    TypeError,
    LintError,
}

impl Outcome {
    /// Whether a tool rejected the code without running it.
    pub fn is_static(self) -> bool {
        matches!(self, Self::SyntaxError | Self::CompileError | Self::TypeError | Self::LintError)
    }

    /// The nearest of the outcomes that a benchmark's scores may have.
    pub fn for_scoring(self) -> Self {
        match self {
            Self::CompileError | Self::TypeError => Self::SyntaxError,
            Self::LintError => Self::Error,
            other => other,
        }
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.pad(match self {
            Self::Passed => "passed",
            Self::WrongAnswer => "wrong answer",
            Self::Error => "error",
            Self::SyntaxError => "syntax error",
            Self::CompileError => "compile error",
            Self::TypeError => "type error",
            Self::LintError => "lint error",
            Self::Timeout => "timeout",
            Self::Memory => "out of memory",
            Self::OutputLimit => "too much output",
            Self::NoCode => "no code",
        })
    }
}
