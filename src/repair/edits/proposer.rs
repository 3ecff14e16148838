//! What the scheduler of an edit search asks of anything that proposes changes.

use std::ops::Range;
use std::rc::Rc;

use super::window::Window;
use crate::generation::{Completion, Request};
use crate::problem::Candidate;
use crate::repair::{BranchId, ProposerKind, Stage};

/// The next reply that a proposer would have written.
#[derive(Debug, Clone, Copy)]
pub struct Estimate {
    /// Its chance of leading to a pass, roughly.
    pub prior: f64,
    /// What it is likely to cost, in generated tokens or their equal in prompt.
    pub cost: f64,
    /// The fewest generated tokens with which it is worth starting, and the most that it could use.
    pub min_tokens: usize,
    pub max_tokens: usize,
    /// What it finds changes the other offers, so they wait for it.
    pub is_exclusive: bool,
}

/// A request that an offer has become.
pub struct ProposerRequest {
    pub request: Request,
    pub stage: Stage,
    /// The attempt that it goes below.
    pub below: BranchId,
    /// Whether it continues that attempt's conversation.
    pub continues: bool,
    /// Comes back with the reply.
    pub key: usize,
}

/// A change that is worth a test.
#[derive(Clone)]
pub struct Proposal {
    pub change: ProposedChange,
    pub proposer: ProposerKind,
    pub prior: f64,
}

impl Proposal {
    /// `lines` in place of some of a subject's.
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
    /// A first program.
    Program(Candidate),
}

/// Lines to put in place of some of a subject's.
#[derive(Clone)]
pub struct LineEdit {
    pub window: Rc<Window>,
    pub replaced: Range<usize>,
    pub lines: Vec<String>,
}

pub trait Proposer {
    /// What the user knows its code as.
    fn site(&self) -> &str;
    fn estimate(&self) -> Option<Estimate>;
    /// Whether the present offer is one order, which a thought may come before.
    fn thinks(&self) -> bool {
        false
    }
    /// Takes up the present offer. At most one of its orders generates tokens.
    fn requests(&mut self) -> Vec<ProposerRequest>;
    /// The changes that a reply at `path` suggests, likeliest first.
    fn proposals(&mut self, key: usize, path: &BranchId, reply: &Completion) -> Vec<Proposal>;
}
