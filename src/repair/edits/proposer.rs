//! What the scheduler of an edit search asks of anything that proposes changes.

use std::ops::Range;
use std::rc::Rc;

use super::subject::Subject;
use crate::generation::{Completion, Request};
use crate::problem::Candidate;
use crate::repair::{Path, Proposer, Stage};

/// The next reply that a proposer would have written.
#[derive(Debug, Clone, Copy)]
pub struct Offer {
    /// Its chance of leading to a pass, roughly.
    pub promise: f64,
    /// What it is likely to cost, in generated tokens or their equal in prompt.
    pub price: f64,
    /// The fewest generated tokens with which it is worth starting, and the most that it could use.
    pub least: usize,
    pub most: usize,
    /// What it finds changes the other offers, so they wait for it.
    pub goes_alone: bool,
}

/// A request that an offer has become.
pub struct Order {
    pub request: Request,
    pub stage: Stage,
    /// The attempt that it goes below.
    pub below: Path,
    /// Whether it continues that attempt's conversation.
    pub continues: bool,
    /// Comes back with the reply.
    pub key: usize,
}

/// A change that is worth a test.
#[derive(Clone)]
pub struct Proposal {
    pub change: Change,
    pub proposer: Proposer,
    pub promise: f64,
}

impl Proposal {
    /// `lines` in place of some of a subject's.
    pub fn of_lines(
        subject: &Rc<Subject>,
        (proposer, promise): (Proposer, f64),
        replaced: Range<usize>,
        lines: &[&str],
    ) -> Self {
        let lines = lines.iter().map(|&line| line.into()).collect();
        let change = Change::Lines(LineEdit { subject: subject.clone(), replaced, lines });
        Self { change, proposer, promise }
    }
}

#[derive(Clone)]
pub enum Change {
    Lines(LineEdit),
    /// A first program.
    Program(Candidate),
}

/// Lines to put in place of some of a subject's.
#[derive(Clone)]
pub struct LineEdit {
    pub subject: Rc<Subject>,
    pub replaced: Range<usize>,
    pub lines: Vec<String>,
}

pub trait Propose {
    /// What the user knows its code as.
    fn site(&self) -> &str;
    fn offer(&self) -> Option<Offer>;
    /// Whether the present offer is one order, which a thought may come before.
    fn thinks(&self) -> bool {
        false
    }
    /// Takes up the present offer. At most one of its orders generates tokens.
    fn order(&mut self) -> Vec<Order>;
    /// The changes that a reply at `path` suggests, likeliest first.
    fn proposals(&mut self, key: usize, path: &Path, reply: &Completion) -> Vec<Proposal>;
}
