//! The interface between the scheduler and the proposers. A proposer estimates the cost of its next
//! request and its chance of a fix, builds that request when asked, and turns the reply into
//! proposals. To add a way of suggesting edits, implement [`Proposer`] and create it in the
//! scheduler.

mod alternatives;
mod conversation;
mod errors;
mod fork;
mod forks;
mod hunks;
mod infills;
mod known_names;
mod mutate;
mod names;
mod programs;
mod question;
mod reading;
mod rewrites;
#[cfg(feature = "internals")]
pub mod survey;
pub mod swaps;
mod window;

use std::ops::Range;
use std::rc::Rc;

pub use self::conversation::{ConversationProposer, mode_for};
pub use self::errors::ErrorProposer;
pub use self::forks::ForkProposer;
pub use self::hunks::HunkProposer;
pub use self::infills::InfillProposer;
pub use self::mutate::mutate;
pub use self::programs::ProgramProposer;
pub use self::question::Question;
pub use self::rewrites::RewriteProposer;
pub use self::window::Window;
use crate::error::Result;
use crate::generation::{Completion, Generator, Request};
use crate::patch::Patch;
use crate::problem::SourceLine;
use crate::search::journal::Journal;
use crate::search::{Attempt, BranchId, ProposerKind, Stage};
use crate::source::extract::words;
use crate::source::{changed_words, indentation};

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

/// The state of a search between two batches, when every reply and verdict has arrived.
pub struct BatchReview<'a> {
    pub journal: &'a mut Journal,
    /// The index of the failing attempt that has come furthest.
    pub best: Option<usize>,
    /// The tokens that may still be generated.
    pub budget: usize,
    /// Whether any proposer has a request that the budget allows.
    pub has_requests: bool,
    /// Whether some proposer has a request that is held back only because it is too unlikely.
    pub has_unlikely_requests: bool,
    pub tokenizer: &'a dyn Generator,
}

impl<'a> BatchReview<'a> {
    /// The state before the proposers have been asked what requests they have.
    pub fn new(
        journal: &'a mut Journal,
        best: Option<usize>,
        budget: usize,
        tokenizer: &'a dyn Generator,
    ) -> Self {
        Self { journal, best, budget, has_requests: false, has_unlikely_requests: false, tokenizer }
    }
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

    /// The number of words that the change removes or adds.
    pub fn changed_words(&self) -> usize {
        match &self.change {
            ProposedChange::Lines(LineEdit { window, replaced, lines }) => {
                let old = window.passage.lines()[replaced.clone()].join("\n");
                changed_words(&old, &lines.join("\n"))
            }
            ProposedChange::Whole(patch) => patch.changed_words(),
        }
    }
}

#[derive(Clone)]
pub enum ProposedChange {
    Lines(LineEdit),
    /// A patch of any shape, or a whole new program.
    Whole(Patch),
}

/// A replacement for a range of a window's lines.
#[derive(Clone)]
pub struct LineEdit {
    pub window: Rc<Window>,
    pub replaced: Range<usize>,
    pub lines: Vec<String>,
}

impl LineEdit {
    /// Whether the new lines have a name that the file defines or imports, and that nothing used.
    pub fn has_unused_name(&self) -> bool {
        let mut names = self.lines.iter().flat_map(|line| words(line));
        names.any(|name| self.window.names.scope.unused.contains_key(name))
    }

    /// Builds a request that scores the new lines, with the passage's earlier lines as the reply prefix.
    /// It scores the following line too, which shows whether the edit fits its surroundings.
    pub fn reading(&self) -> Request {
        let old = self.window.passage.lines();
        let next = old.get(self.replaced.end).copied().unwrap_or(self.window.fence.trim_start());
        let new = Vec::from_iter(self.lines.iter().map(String::as_str).chain([next])).join("\n");
        // Tokenizers join the last space of the indentation to the next word, so the split comes
        // before that space.
        let (margin, code) =
            new.split_at(new.floor_char_boundary(indentation(&new).saturating_sub(1)));
        Request { read: Some(code.into()), ..self.window.request_from(self.replaced.start, margin) }
    }
}

pub trait Proposer {
    /// Returns the name of the location, as it is shown to the user.
    fn location(&self) -> &str;
    /// The window that it edits, if it keeps to one.
    fn window(&self) -> Option<&Window> {
        None
    }
    /// Where the code starts that the request with this key is about, if that is a single piece.
    fn start(&self, _key: usize) -> Option<SourceLine> {
        self.window().map(|it| it.location.start())
    }
    /// Returns the patches that it wants tested before anything more is generated, each with the
    /// attempt that it builds on.
    fn free_proposals(&mut self, _: &BatchReview<'_>) -> Vec<(BranchId, Proposal)> {
        Vec::new()
    }
    /// Lets the proposer see the verdicts on its patches, before it is asked for an estimate.
    fn review(&mut self, _: &mut BatchReview<'_>) -> Result<()> {
        Ok(())
    }
    fn estimate(&self) -> Option<Estimate>;
    /// Whether its next request goes before any other request or test, whatever they cost.
    fn goes_first(&self) -> bool {
        false
    }
    /// Whether the model may think before the next reply. If so, `requests` must return only one
    /// request.
    fn thinks(&self) -> bool {
        false
    }
    /// Builds the requests that the current estimate describes. Those that generate tokens share
    /// the budget equally.
    fn requests(&mut self) -> Vec<ProposerRequest>;
    /// Returns the changes that the reply at `path` suggests, likeliest first.
    fn proposals(&mut self, key: usize, path: &BranchId, reply: &Completion) -> Vec<Proposal>;
    /// Adds to a reply's attempt what `proposals` learned from the reply, such as an explanation.
    fn annotate(&self, _key: usize, _attempt: &mut Attempt) {}
}
