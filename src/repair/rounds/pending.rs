//! One reply of a lead, from when it is planned until it has been written.

use crate::generation::{Completion, Finish};
use crate::repair::{Author, BranchId, Stage};

#[derive(Debug, Clone)]
pub struct PendingReply {
    pub path: BranchId,
    pub stage: Stage,
    pub author: Author,
    /// The words of the feedback before it.
    pub feedback: Option<String>,
    /// The path that it continues, once it has been worded.
    pub parent: Option<BranchId>,
    pub arm: usize,
    /// The last attempt of the conversation to go on with.
    pub after: Option<usize>,
    /// That conversation holds the feedback.
    pub explained: bool,
    /// The rewrites that it leads to.
    pub branches: usize,
    /// For it and all that follows it.
    pub tokens: usize,
    /// The fence that its prefix opened.
    pub fence: Option<String>,
}

impl PendingReply {
    pub fn writes_code(&self) -> bool {
        matches!(self.stage, Stage::Program | Stage::Repair)
    }

    /// The fence that a reply with code stopped short of.
    pub fn closing(&self, reply: &Completion) -> String {
        match (&self.fence, reply.finish) {
            (Some(fence), _) if reply.text.matches(fence).count() % 2 == 1 => format!("\n{fence}"),
            (None, Finish::Stop) if self.writes_code() => "```".into(),
            _ => String::new(),
        }
    }
}
