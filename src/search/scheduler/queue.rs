//! The queue of proposals that wait for a test, ordered by prior. It drops edits that do not parse
//! or that repeat an earlier edit, so that no test is spent on them.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::patch::Patch;
use crate::problem::Problem;
use crate::search::BranchId;
use crate::search::proposers::{LineEdit, Proposal, ProposedChange};

/// A proposal, and the branch id of the reply that it came from.
pub struct Queued {
    pub proposal: Proposal,
    pub source: BranchId,
}

#[derive(Default)]
pub struct ProposalQueue {
    /// After `end_batch`, the likeliest proposal is last.
    waiting: Vec<Queued>,
    /// `seen` holds the fingerprints of edits from earlier batches, and `fresh` those from the
    /// current one. Replies within a batch arrive in any order, so their edits are not compared
    /// with each other.
    seen: HashSet<u64>,
    fresh: Vec<u64>,
}

impl ProposalQueue {
    pub fn push(&mut self, proposal: Proposal, source: &BranchId) {
        self.waiting.push(Queued { proposal, source: source.clone() });
    }

    /// Ends a batch and sorts the queue, so that its order does not depend on when the replies
    /// arrived.
    pub fn end_batch(&mut self) {
        self.seen.extend(self.fresh.drain(..));
        self.waiting.sort_by(|a, b| {
            a.proposal.prior.total_cmp(&b.proposal.prior).then(b.source.cmp(&a.source))
        });
    }

    /// Removes and returns the likeliest proposal that is worth testing, if its prior is above
    /// `floor`.
    pub fn pop(&mut self, floor: f64, problem: &dyn Problem) -> Option<(Queued, Patch)> {
        loop {
            let queued = self.waiting.pop_if(|it| it.proposal.prior > floor)?;
            let candidate = self.admit(&queued.proposal, problem);
            self.seen.extend(self.fresh.drain(..));
            if let Some(candidate) = candidate {
                return Some((queued, candidate));
            }
        }
    }

    /// Returns the proposal's candidate, unless it does not parse or differs from a known one only
    /// in layout.
    pub fn admit(&mut self, proposal: &Proposal, problem: &dyn Problem) -> Option<Patch> {
        let LineEdit { window, replaced, lines } = match &proposal.change {
            ProposedChange::Lines(edit) => edit,
            ProposedChange::Whole(candidate) => return Some(candidate.clone()),
        };
        let code = window.passage.with(replaced.clone(), lines);
        let location = &window.location;
        let fingerprint =
            window.syntax.fingerprint(&code).filter(|it| Some(*it) != window.fingerprint)?;
        let mut hasher = DefaultHasher::new();
        (&window.parent, &location.path, &location.range, fingerprint).hash(&mut hasher);
        let key = Some(hasher.finish()).filter(|key| !self.seen.contains(key))?;
        self.fresh.push(key);
        problem.edited(&window.program, location, &code)
    }
}
