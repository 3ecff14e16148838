//! The interface between the scheduler and the proposers. A proposer estimates the cost of its next
//! request and its chance of a fix, builds that request when asked, and turns the reply into
//! proposals. To add a way of suggesting edits, implement [`Proposer`] and create it in the
//! scheduler.

use std::ops::Range;
use std::rc::Rc;

use super::window::Window;
use crate::generation::{Completion, Request};
use crate::problem::Candidate;
use crate::repair::{BranchId, ProposerKind, Stage};

/// A proposer's estimate for its next request.
#[derive(Debug, Clone, Copy)]
pub struct Estimate {
    /// The approximate chance that the request leads to a passing patch.
    pub prior: f64,
    /// The expected cost in generated tokens. Prompt tokens are converted to that unit.
    pub cost: f64,
    /// The smallest budget for which the request is worth starting, and the most tokens that it
    /// could generate.
    pub min_tokens: usize,
    pub max_tokens: usize,
    /// Whether the request needs a batch of its own, because its reply changes the other estimates.
    pub is_exclusive: bool,
}

/// A model request, with its place in the tree of attempts.
pub struct ProposerRequest {
    pub request: Request,
    pub stage: Stage,
    /// The attempt that becomes the reply's parent.
    pub below: BranchId,
    /// Whether the request continues that attempt's conversation.
    pub continues: bool,
    /// The proposer's own id for the request, which is passed back with the reply.
    pub key: usize,
}

/// A change that a proposer suggests testing.
#[derive(Clone)]
pub struct Proposal {
    pub change: ProposedChange,
    pub proposer: ProposerKind,
    pub prior: f64,
}

impl Proposal {
    /// Proposes to replace a range of a window's lines with `lines`.
    pub fn of_lines(
        window: &Rc<Window>,
        (proposer, prior): (ProposerKind, f64),
        replaced: Range<usize>,
        lines: &[&str],
    ) -> Self {
        let lines = lines.iter().map(|&line| line.into()).collect();
        let change = ProposedChange::Lines(LineEdit { window: window.clone(), replaced, lines });
        Self { change, proposer, prior }
    }
}

#[derive(Clone)]
pub enum ProposedChange {
    Lines(LineEdit),
    /// A whole new program.
    Program(Candidate),
}

/// A replacement for a range of a window's lines.
#[derive(Clone)]
pub struct LineEdit {
    pub window: Rc<Window>,
    pub replaced: Range<usize>,
    pub lines: Vec<String>,
}

pub trait Proposer {
    /// Returns the name of the site, as it is shown to the user.
    fn site(&self) -> &str;
    fn estimate(&self) -> Option<Estimate>;
    /// Whether the model may think before the next reply. If so, `requests` must return only one
    /// request.
    fn thinks(&self) -> bool {
        false
    }
    /// Builds the requests that the current estimate describes. At most one of them generates
    /// tokens.
    fn requests(&mut self) -> Vec<ProposerRequest>;
    /// Returns the changes that the reply at `path` suggests, likeliest first.
    fn proposals(&mut self, key: usize, path: &BranchId, reply: &Completion) -> Vec<Proposal>;
}
