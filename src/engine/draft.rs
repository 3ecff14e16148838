//! Guessing a branch's next tokens from text already seen.
//!
//! The KV tree is the corpus: it holds the program under repair, earlier attempts and whatever
//! siblings have written so far, each once. Every place that ends like the branch votes for what
//! came next there. How often a kind of vote proves right is counted as the run goes, whether or
//! not the guess was given a row.

use super::tree::{Slot, Tree};

/// Places to consider, newest first.
const PLACES: usize = 256;
/// A match of more tokens than this says no more.
const LONGEST_MATCH: usize = 24;
/// The least match length of each class.
const LENGTHS: [usize; 7] = [1, 2, 3, 4, 6, 10, 20];

#[derive(Debug, Clone, Copy)]
pub struct Guess {
    pub token: u32,
    /// The chance that this guess and all before it are right.
    pub chance: f64,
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
struct Place {
    slot: Slot,
    matched: usize,
}

#[derive(Default)]
pub struct Drafter {
    /// `(right, made)` for each kind of evidence.
    record: [[(f64, f64); 4]; LENGTHS.len()],
}

impl Drafter {
    /// Up to `most` tokens to follow `tip`.
    pub fn guess(&self, tree: &Tree, tip: Slot, most: usize) -> Vec<Guess> {
        let place = |slot| {
            let pairs = tree.ancestry(slot).zip(tree.ancestry(tip)).take(LONGEST_MATCH);
            Place {
                slot,
                matched: pairs.take_while(|&(a, b)| tree.token(a) == tree.token(b)).count(),
            }
        };
        let mut places: Vec<_> =
            tree.occurrences(tree.token(tip)).take(PLACES).map(place).collect();
        let mut guesses = Vec::new();
        let mut chance = 1.0;
        while guesses.len() < most {
            let onward = |place: &Place| {
                let matched = place.matched;
                tree.children(Some(place.slot)).map(move |slot| Place { slot, matched })
            };
            places = places.iter().flat_map(onward).collect();
            let Some((token, evidence)) = vote(tree, &mut places) else { break };
            chance *= self.chance(evidence);
            guesses.push(Guess { token, chance, evidence });
        }
        guesses
    }

    /// Records whether a guess was right, given that those before it were.
    pub fn learn(&mut self, guess: &Guess, right: bool) {
        /// Lets the record follow a change from prose to code within some dozens of guesses.
        const MEMORY: f64 = 0.98;
        let (hits, made) = &mut self.record[guess.evidence.length][guess.evidence.agreement];
        *hits = *hits * MEMORY + f64::from(u8::from(right));
        *made = *made * MEMORY + 1.0;
    }

    fn chance(&self, evidence: Evidence) -> f64 {
        /// The prior counts for this many guesses.
        const PRIOR_WEIGHT: f64 = 4.0;
        let length = LENGTHS[evidence.length] as f64;
        let prior = length / (length + 2.5) * if evidence.agreement == 0 { 0.6 } else { 1.0 };
        let (hits, made) = self.record[evidence.length][evidence.agreement];
        (hits + prior * PRIOR_WEIGHT) / (made + PRIOR_WEIGHT)
    }
}

/// Picks among the tokens at `places`, and keeps the places that have the winner.
fn vote(tree: &Tree, places: &mut Vec<Place>) -> Option<(u32, Evidence)> {
    let weight = |places: &[Place]| places.iter().map(|place| place.matched.pow(3)).sum::<usize>();
    places.sort_by_key(|place| tree.token(place.slot));
    let parties = places.chunk_by(|a, b| tree.token(a.slot) == tree.token(b.slot));
    let winners = parties.max_by_key(|party| weight(party))?;
    let longest = winners.iter().map(|place| place.matched).max()?;
    let agreement = match weight(winners) as f64 / weight(places) as f64 {
        ..0.6 => 0,
        ..0.9 => 1,
        _ => 2 + usize::from(weight(winners) >= 2 * longest.pow(3)),
    };
    let length = LENGTHS.partition_point(|&least| least <= longest) - 1;
    let token = tree.token(winners[0].slot);
    let extended =
        |place: &Place| Place { matched: LONGEST_MATCH.min(place.matched + 1), ..*place };
    *places = winners.iter().map(extended).collect();
    Some((token, Evidence { length, agreement }))
}
