//! An attempt is one node of a search's tree: a program, a piece of feedback, or another reply of
//! the model. This module defines it, with the labels that say what kind it is and where it came
//! from.

use serde::{Deserialize, Serialize};

use super::Confidence;
use crate::generation::{Completion, Transcript};
use crate::patch::Patch;
use crate::problem::{SourceLine, Verdict};

/// An attempt's position in its tree, as the child index at each level. `[2, 0, 1]` might be the
/// second repair after the first feedback on the third program. Ids sort in depth-first order.
pub type BranchId = Vec<u32>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// A program that is not a repair of another one.
    Program,
    /// An explanation of what a program does or gets wrong.
    Feedback,
    /// The model's yes or no on whether a program that has no tests is correct.
    Review,
    Repair,
    /// A pass that scores given code, and yields the log-probability of each of its tokens.
    Reading,
    /// A few lines that are generated after replacing one token with a likely alternative.
    Fork,
    /// A few lines that are generated to replace one suspect line.
    Hunk,
}

/// The kind of proposer that suggested a repair in an edit search.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProposerKind {
    /// One token is replaced with an alternative that the model found likely.
    Swap,
    /// A line is removed.
    Deletion,
    /// One token is replaced with the choice of a trained ranker.
    Ranker,
    /// A name is replaced with another that is in scope, and the model may go on from there.
    Name,
    Fork,
    Hunk,
    /// The model filled a hole in the code.
    Infill,
    Rewrite,
    /// The model wrote a whole patch, after reading the failure and the code.
    Conversation,
    /// The edits are those that a tool suggested with its errors, or a rename in the project's history.
    Suggestion,
    /// An edit that mended one error is repeated at like errors.
    Repetition,
    /// The model was asked for the line that mends each of some errors.
    Answer,
    /// Patches that mend different failures are applied together.
    Join,
}

impl ProposerKind {
    /// Whether it is one of the many guesses at a small edit of a suspect.
    pub fn is_guess(self) -> bool {
        use ProposerKind::*;
        matches!(self, Swap | Deletion | Ranker | Name | Fork | Hunk | Infill | Rewrite)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    Model,
    SecondModel,
    Person,
    /// The program came with the problem.
    Given,
}

#[derive(Debug, Clone)]
pub struct Attempt {
    pub path: BranchId,
    pub stage: Stage,
    pub author: Author,
    pub proposer: Option<ProposerKind>,
    /// The name of the location that the attempt is about.
    pub location: String,
    /// Where that location starts, if the attempt is a reply about a single one.
    pub start: Option<SourceLine>,
    /// The model's reply, if the attempt is one. An edit that was extracted from a reply has none.
    pub written: Option<Written>,
    /// The text of this feedback, or of the feedback that this repair followed.
    pub explanation: String,
    pub candidate: Option<Patch>,
    /// Ranks the candidate among those that do equally well on the tests. Higher is better.
    pub score: f64,
    /// The confidence in a small edit that has passed the tests.
    pub confidence: Option<Confidence>,
    /// Whether it was set aside because that confidence is too low.
    pub is_unlikely: bool,
    /// The verdict of the visible tests. It is `None` for feedback, and while a program is being
    /// tested.
    pub verdict: Option<Verdict>,
    /// Whether the program has also passed the problem's final checks.
    pub is_confirmed: bool,
}

#[derive(Debug, Clone)]
pub struct Written {
    /// The attempt whose conversation this reply continues.
    pub parent: Option<BranchId>,
    pub completion: Completion,
    /// The closing code fence at which the reply stopped. It is appended before the conversation
    /// continues.
    pub closing: String,
}

impl Written {
    /// Returns the conversation up to the end of this reply.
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
            location: String::new(),
            start: None,
            written: None,
            explanation: String::new(),
            candidate: None,
            score: 0.0,
            confidence: None,
            is_unlikely: false,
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
