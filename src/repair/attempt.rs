//! One node of a problem's tree of attempts.

use serde::{Deserialize, Serialize};

use crate::generation::{Completion, Transcript};
use crate::problem::{Candidate, Verdict};

/// An attempt's place in its tree. `[2, 0, 1]` might be the second repair after the first feedback
/// on the third program. Paths sort depth first.
pub type BranchId = Vec<u32>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// A first program.
    Program,
    /// Words on what a program does or gets wrong.
    Feedback,
    /// The model's own yes or no on a program that has no tests.
    Review,
    Repair,
    /// The model's odds for each token of some code.
    Reading,
    /// A few lines, written from where a reading found another token likely.
    Fork,
    /// A few lines, written to take the place of one.
    Hunk,
}

/// Where an edit search got a repair from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProposerKind {
    /// One token that a reading found likely, with the rest left as it was.
    Swap,
    /// A line left out.
    Deletion,
    /// One token that a ranker would put in place of another.
    Ranker,
    Fork,
    Hunk,
    Rewrite,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    Model,
    SecondModel,
    Person,
    /// It came with the problem.
    Given,
}

#[derive(Debug, Clone)]
pub struct Attempt {
    pub path: BranchId,
    pub stage: Stage,
    pub author: Author,
    pub proposer: Option<ProposerKind>,
    /// The name of the site that it is about.
    pub site: String,
    /// `None` unless it is a model's reply. An edit that was cut from a reply is not.
    pub written: Option<Written>,
    /// A feedback's words, or those that a repair followed.
    pub explanation: String,
    pub candidate: Option<Candidate>,
    /// By the visible tests. `None` for feedback, and while a program is being tested.
    pub verdict: Option<Verdict>,
    /// Its pass has stood up to the problem's last word.
    pub is_confirmed: bool,
}

#[derive(Debug, Clone)]
pub struct Written {
    /// The attempt whose conversation it continues.
    pub parent: Option<BranchId>,
    pub completion: Completion,
    /// What is added to the reply before the conversation goes on: the fence that it stopped at.
    pub closing: String,
}

impl Written {
    /// The conversation up to its end.
    pub fn transcript(&self) -> Transcript {
        let mut transcript = self.completion.transcript.clone();
        transcript.append(&self.closing);
        transcript
    }
}

impl Attempt {
    pub(super) fn new(path: BranchId, stage: Stage, author: Author) -> Self {
        Self {
            path,
            stage,
            author,
            proposer: None,
            site: String::new(),
            written: None,
            explanation: String::new(),
            candidate: None,
            verdict: None,
            is_confirmed: false,
        }
    }

    pub fn holds_program(&self) -> bool {
        matches!(self.stage, Stage::Program | Stage::Repair)
    }

    pub fn passed(&self) -> bool {
        self.verdict.as_ref().is_some_and(Verdict::passed)
    }
}
