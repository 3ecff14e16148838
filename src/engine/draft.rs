//! Proposes draft tokens for speculative decoding, by looking up text that the engine has already
//! seen. No draft model is needed.
//!
//! The corpus is the KV tree, which holds the program under repair, earlier attempts, and whatever
//! sibling branches have written so far. Every node whose preceding tokens match the end of the
//! branch votes for the token that followed it. The drafter keeps count of how often each kind of
//! vote is right, whether or not the draft token was given a row.

use super::tree::{KvTree, Slot};

/// The most occurrences of the branch's last token that are considered, newest first.
const MAX_MATCHES: usize = 256;
/// Matches are compared up to this length, because a longer match is no better evidence.
const LONGEST_MATCH: usize = 24;
/// Matches are grouped into classes by length. These are the shortest lengths of the classes.
const LENGTHS: [usize; 7] = [1, 2, 3, 4, 6, 10, 20];

#[derive(Debug, Clone, Copy)]
pub struct DraftToken {
    pub token: u32,
    /// The estimated probability that this token and all the draft tokens before it are accepted.
    pub probability: f64,
    evidence: DraftEvidence,
}

/// The evidence for a draft token, in classes that are coarse enough to keep statistics for.
#[derive(Debug, Clone, Copy)]
struct DraftEvidence {
    /// An index into [`LENGTHS`].
    length: usize,
    /// How clearly the token won the vote: 0 if other tokens got many votes, 1 if they got some, 2
    /// if they got almost none, and 3 if in addition several matches agree.
    agreement: usize,
}

/// A node at which the last `matched` tokens equal the last tokens of the branch.
#[derive(Clone, Copy)]
struct SuffixMatch {
    slot: Slot,
    matched: usize,
}

#[derive(Default)]
pub struct Drafter {
    /// For each class of evidence, decayed counts of the draft tokens that were right and of all
    /// that were checked.
    counts: [[(f64, f64); 4]; LENGTHS.len()],
}

impl Drafter {
    /// Proposes up to `most` tokens to follow the node `tip`.
    pub fn propose(&self, tree: &KvTree, tip: Slot, most: usize) -> Vec<DraftToken> {
        let found = |slot| {
            let pairs = tree.ancestry(slot).zip(tree.ancestry(tip)).take(LONGEST_MATCH);
            SuffixMatch {
                slot,
                matched: pairs.take_while(|&(a, b)| tree.token(a) == tree.token(b)).count(),
            }
        };
        let mut matches: Vec<_> =
            tree.occurrences(tree.token(tip)).take(MAX_MATCHES).map(found).collect();
        let mut draft_tokens = Vec::new();
        let mut probability = 1.0;
        while draft_tokens.len() < most {
            let onward = |found: &SuffixMatch| {
                let matched = found.matched;
                tree.children(Some(found.slot)).map(move |slot| SuffixMatch { slot, matched })
            };
            matches = matches.iter().flat_map(onward).collect();
            let Some((token, evidence)) = vote(tree, &mut matches) else { break };
            probability *= self.probability(evidence);
            draft_tokens.push(DraftToken { token, probability, evidence });
        }
        draft_tokens
    }

    /// Records whether a draft token was right. Call this only if the draft tokens before it were
    /// right.
    pub fn learn(&mut self, draft_token: &DraftToken, right: bool) {
        /// Old counts decay, so that the estimates follow a change from prose to code within a few
        /// dozen tokens.
        const DECAY: f64 = 0.98;
        let (hits, made) =
            &mut self.counts[draft_token.evidence.length][draft_token.evidence.agreement];
        *hits = *hits * DECAY + f64::from(u8::from(right));
        *made = *made * DECAY + 1.0;
    }

    fn probability(&self, evidence: DraftEvidence) -> f64 {
        /// The prior has the weight of this many observations.
        const PRIOR_WEIGHT: f64 = 4.0;
        let length = LENGTHS[evidence.length] as f64;
        let prior = length / (length + 2.5) * if evidence.agreement == 0 { 0.6 } else { 1.0 };
        let (hits, made) = self.counts[evidence.length][evidence.agreement];
        (hits + prior * PRIOR_WEIGHT) / (made + PRIOR_WEIGHT)
    }
}

/// Picks the token with the most votes, where longer matches weigh more. Keeps only the matches
/// that have that token.
fn vote(tree: &KvTree, matches: &mut Vec<SuffixMatch>) -> Option<(u32, DraftEvidence)> {
    let weight =
        |matches: &[SuffixMatch]| matches.iter().map(|found| found.matched.pow(3)).sum::<usize>();
    matches.sort_by_key(|found| tree.token(found.slot));
    let groups = matches.chunk_by(|a, b| tree.token(a.slot) == tree.token(b.slot));
    let winners = groups.max_by_key(|group| weight(group))?;
    let longest = winners.iter().map(|found| found.matched).max()?;
    let agreement = match weight(winners) as f64 / weight(matches) as f64 {
        ..0.6 => 0,
        ..0.9 => 1,
        _ => 2 + usize::from(weight(winners) >= 2 * longest.pow(3)),
    };
    let length = LENGTHS.partition_point(|&least| least <= longest) - 1;
    let token = tree.token(winners[0].slot);
    let extended = |found: &SuffixMatch| SuffixMatch {
        matched: LONGEST_MATCH.min(found.matched + 1),
        ..*found
    };
    *matches = winners.iter().map(extended).collect();
    Some((token, DraftEvidence { length, agreement }))
}
