//! Guessing a branch's next tokens from text already seen.
//!
//! The KV tree is the corpus: it holds the program under repair, earlier attempts and whatever
//! siblings have written so far, each once. Every place that ends like the branch votes for what
//! came next there. How often a kind of vote proves right is counted as the run goes, whether or
//! not the guess was given a row.

use super::tree::{KvTree, Slot};

/// Places to consider, newest first.
const MAX_MATCHES: usize = 256;
/// A match of more tokens than this says no more.
const LONGEST_MATCH: usize = 24;
/// The least match length of each class.
const LENGTHS: [usize; 7] = [1, 2, 3, 4, 6, 10, 20];

#[derive(Debug, Clone, Copy)]
pub struct DraftToken {
    pub token: u32,
    /// The chance that this guess and all before it are right.
    pub probability: f64,
    evidence: Evidence,
}

/// What a guess rests on, coarsely enough to keep counts.
#[derive(Debug, Clone, Copy)]
struct Evidence {
    /// An index into [`LENGTHS`].
    length: usize,
    /// 0 if other tokens got many votes, 1 if some, 2 if none to speak of, 3 if also several places agree.
    agreement: usize,
}

/// A node whose last `matched` tokens are the branch's.
#[derive(Clone, Copy)]
struct SuffixMatch {
    slot: Slot,
    matched: usize,
}

#[derive(Default)]
pub struct Drafter {
    /// `(right, made)` for each kind of evidence.
    counts: [[(f64, f64); 4]; LENGTHS.len()],
}

impl Drafter {
    /// Up to `most` tokens to follow `tip`.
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

    /// Records whether a guess was right, given that those before it were.
    pub fn learn(&mut self, draft_token: &DraftToken, right: bool) {
        /// Lets the record follow a change from prose to code within some dozens of guesses.
        const DECAY: f64 = 0.98;
        let (hits, made) =
            &mut self.counts[draft_token.evidence.length][draft_token.evidence.agreement];
        *hits = *hits * DECAY + f64::from(u8::from(right));
        *made = *made * DECAY + 1.0;
    }

    fn probability(&self, evidence: Evidence) -> f64 {
        /// The prior counts for this many guesses.
        const PRIOR_WEIGHT: f64 = 4.0;
        let length = LENGTHS[evidence.length] as f64;
        let prior = length / (length + 2.5) * if evidence.agreement == 0 { 0.6 } else { 1.0 };
        let (hits, made) = self.counts[evidence.length][evidence.agreement];
        (hits + prior * PRIOR_WEIGHT) / (made + PRIOR_WEIGHT)
    }
}

/// Picks among the tokens at `places`, and keeps the places that have the winner.
fn vote(tree: &KvTree, matches: &mut Vec<SuffixMatch>) -> Option<(u32, Evidence)> {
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
    Some((token, Evidence { length, agreement }))
}
