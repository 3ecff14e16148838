//! The proposals that wait for a test, and the sieve that keeps known and broken ones from it.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::proposer::{LineEdit, Proposal, ProposedChange};
use crate::problem::{Candidate, Problem};
use crate::repair::BranchId;

/// A proposal, and the reply that it came from.
pub struct Queued {
    pub proposal: Proposal,
    pub source: BranchId,
}

#[derive(Default)]
pub struct ProposalQueue {
    /// Likeliest last, once sorted.
    waiting: Vec<Queued>,
    /// The fingerprints of what has been tested, and of what the present wave is testing. Replies
    /// come in any order, so they are not sifted against one another.
    seen: HashSet<u64>,
    fresh: Vec<u64>,
}

impl ProposalQueue {
    pub fn push(&mut self, proposal: Proposal, source: &BranchId) {
        self.waiting.push(Queued { proposal, source: source.clone() });
    }

    /// Ends a wave. What is popped afterwards does not depend on when its replies came.
    pub fn end_batch(&mut self) {
        self.seen.extend(self.fresh.drain(..));
        self.waiting.sort_by(|a, b| {
            a.proposal.prior.total_cmp(&b.proposal.prior).then(b.source.cmp(&a.source))
        });
    }

    /// The likeliest proposal that is worth testing, if its promise is above `floor`.
    pub fn pop(&mut self, floor: f64, problem: &dyn Problem) -> Option<(Queued, Candidate)> {
        loop {
            let queued = self.waiting.pop_if(|it| it.proposal.prior > floor)?;
            let candidate = self.admit(&queued.proposal, problem);
            self.seen.extend(self.fresh.drain(..));
            if let Some(candidate) = candidate {
                return Some((queued, candidate));
            }
        }
    }

    /// Its program, unless that does not parse, or differs from a known one only in layout.
    pub fn admit(&mut self, proposal: &Proposal, problem: &dyn Problem) -> Option<Candidate> {
        let LineEdit { window, replaced, lines } = match &proposal.change {
            ProposedChange::Lines(edit) => edit,
            ProposedChange::Program(candidate) => return Some(candidate.clone()),
        };
        let code = window.passage.with(replaced.clone(), lines);
        let site = &window.site;
        let fingerprint =
            window.syntax.fingerprint(&code).filter(|it| Some(*it) != window.fingerprint)?;
        let mut hasher = DefaultHasher::new();
        (&window.parent, &site.path, &site.range, fingerprint).hash(&mut hasher);
        let key = Some(hasher.finish()).filter(|key| !self.seen.contains(key))?;
        self.fresh.push(key);
        problem.edited(&window.program, site, &code)
    }
}
