//! The state of one reply in a rollout, which is kept from when the reply is planned until it
//! arrives. It says which conversation the reply continues and how many tokens remain for the
//! rollout.

use crate::generation::{Completion, Finish};
use crate::search::{Author, BranchId, Stage};

#[derive(Debug, Clone)]
pub struct PendingReply {
    pub path: BranchId,
    pub stage: Stage,
    pub author: Author,
    /// The text of the feedback that precedes this reply.
    pub feedback: Option<String>,
    /// The attempt whose conversation the request actually continues. It is set when the request is
    /// built.
    pub parent: Option<BranchId>,
    pub arm: usize,
    /// The index of the attempt whose conversation should be continued, if possible.
    pub after: Option<usize>,
    /// Whether that conversation already holds the feedback.
    pub explained: bool,
    /// The number of rewrites in the rollout.
    pub branches: usize,
    /// The tokens reserved for this reply and all that follow from it.
    pub tokens: usize,
    /// The code fence that the reply prefix opened.
    pub fence: Option<String>,
}

impl PendingReply {
    pub fn writes_code(&self) -> bool {
        matches!(self.stage, Stage::Program | Stage::Repair)
    }

    /// Returns the closing fence that a reply with code lacks because it stopped there, or else an
    /// empty string.
    pub fn closing(&self, reply: &Completion) -> String {
        match (&self.fence, reply.finish) {
            (Some(fence), _) if reply.text.matches(fence).count() % 2 == 1 => format!("\n{fence}"),
            (None, Finish::Stop) if self.writes_code() => "```".into(),
            _ => String::new(),
        }
    }
}
