//! Converts the log-probabilities of a scored text into [`Choice`]s, which give the repair loop
//! each token's text and its likeliest alternatives.

use crate::generation::{Choice, Token};
use crate::model::Tokenizer;
use crate::ops::Logprobs;

/// Replaces a log-probability of minus infinity, which JSON cannot represent.
const LEAST_LOGPROB: f32 = -1000.0;
/// The most bytes in one UTF-8 character, which is also the most tokens that it can be split into.
const LONGEST_CHARACTER: usize = 4;

/// Builds a choice for each of `ids`. `scores` has one entry for each of them.
pub fn choices(tokenizer: &Tokenizer, ids: &[u32], scores: &[Logprobs]) -> Vec<Choice> {
    let mut unfinished = Vec::new();
    let choice = |(&id, scores): (&u32, &Logprobs)| {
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
