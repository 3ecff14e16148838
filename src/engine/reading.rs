//! The odds of a text's ids, as tokens that the repair loop can reason about.

use crate::generation::{Choice, Token};
use crate::model::Tokenizer;
use crate::ops::Odds;

/// Stands for a probability that has underflowed, since JSON has no infinity.
const LEAST_LOGPROB: f32 = -1000.0;
/// The most bytes, and so the most tokens, in one character.
const LONGEST_CHARACTER: usize = 4;

/// `odds` has an entry for each of `ids`.
pub fn choices(tokenizer: &Tokenizer, ids: &[u32], scores: &[Odds]) -> Vec<Choice> {
    let mut unfinished = Vec::new();
    let choice = |(&id, scores): (&u32, &Odds)| {
        let other = |(&id, &logprob): (&u32, &f32)| Token {
            id,
            text: tokenizer.decode_continuation(&[&unfinished[..], &[id]].concat()),
            logprob,
        };
        let others = scores.ids.iter().zip(&scores.logprobs).map(other).filter(|other| {
            other.id != id
                && other.logprob > LEAST_LOGPROB
                && !other.text.is_empty()
                && !tokenizer.is_end(other.id)
        });
        let others = others.collect();

        unfinished.push(id);
        let mut text = tokenizer.decode_continuation(&unfinished);
        if text.ends_with(char::REPLACEMENT_CHARACTER) && unfinished.len() < LONGEST_CHARACTER {
            text.clear();
        } else {
            unfinished.clear();
        }
        Choice { given: Token { id, text, logprob: scores.logprob.max(LEAST_LOGPROB) }, others }
    };
    ids.iter().zip(scores).map(choice).collect()
}
