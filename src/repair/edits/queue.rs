//! The proposals that wait for a test, and the sieve that keeps known and broken ones from it.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::proposer::{Change, LineEdit, Proposal};
use crate::problem::{Candidate, Problem};
use crate::repair::Path;

/// A proposal, and the reply that it came from.
pub struct Queued {
    pub proposal: Proposal,
    pub source: Path,
}

#[derive(Default)]
pub struct Queue {
    /// Likeliest last, once sorted.
    waiting: Vec<Queued>,
    /// The fingerprints of what has been tested, and of what the present wave is testing. Replies
    /// come in any order, so they are not sifted against one another.
    seen: HashSet<u64>,
    fresh: Vec<u64>,
}

impl Queue {
    pub fn push(&mut self, proposal: Proposal, source: &Path) {
        self.waiting.push(Queued { proposal, source: source.clone() });
    }

    /// Ends a wave. What is popped afterwards does not depend on when its replies came.
    pub fn settle(&mut self) {
        self.seen.extend(self.fresh.drain(..));
        self.waiting.sort_by(|a, b| {
            a.proposal.promise.total_cmp(&b.proposal.promise).then(b.source.cmp(&a.source))
        });
    }

    /// The likeliest proposal that is worth testing, if its promise is above `floor`.
    pub fn pop(&mut self, floor: f64, problem: &dyn Problem) -> Option<(Queued, Candidate)> {
        loop {
            let queued = self.waiting.pop_if(|it| it.proposal.promise > floor)?;
            let candidate = self.sift(&queued.proposal, problem);
            self.seen.extend(self.fresh.drain(..));
            if let Some(candidate) = candidate {
                return Some((queued, candidate));
            }
        }
    }

    /// Its program, unless that does not parse, or differs from a known one only in layout.
    pub fn sift(&mut self, proposal: &Proposal, problem: &dyn Problem) -> Option<Candidate> {
        let LineEdit { subject, replaced, lines } = match &proposal.change {
            Change::Lines(edit) => edit,
            Change::Program(candidate) => return Some(candidate.clone()),
        };
        let (code, site) = (subject.passage.with(replaced.clone(), lines), &subject.site);
        let fingerprint =
            subject.syntax.fingerprint(&code).filter(|it| Some(*it) != subject.fingerprint)?;
        let mut hasher = DefaultHasher::new();
        (&subject.parent, &site.path, &site.range, fingerprint).hash(&mut hasher);
        let key = Some(hasher.finish()).filter(|key| !self.seen.contains(key))?;
        self.fresh.push(key);
        problem.edited(&subject.program, site, &code)
    }
}
