//! Estimates the length of prompts without the model's tokenizer, keeps track of the server's
//! context length, and tells from the server's counts whether it read the whole of a prompt.

use std::collections::HashMap;

use super::refusal::Overflow;
use crate::digest;
use crate::generation::{Request, Turn};

/// Code averages three to four bytes per token. The lower figure is used until the server has
/// counted a prompt, because it is safer to overestimate tokens.
const USUAL_BYTES_A_TOKEN: f64 = 3.0;
const MOST_BYTES_A_TOKEN: f64 = 4.0;
/// An estimate that is based on the server's counts is raised by this factor.
const MARGIN: f64 = 1.1;
/// In a prompt with fewer tokens, the chat template distorts the number of bytes per token.
const TELLING_TOKENS: usize = 500;
/// The estimated number of tokens that a chat template adds around each turn.
const TURN_TOKENS: usize = 8;
/// The context length that is assumed if the server reports none.
const USUAL_CONTEXT: usize = 32_768;

pub struct TokenEstimator {
    context: usize,
    /// Whether the server gave the context length. If not, it is a guess.
    is_stated: bool,
    bytes_a_token: f64,
    /// The server's count for each conversation that it has read whole, by the digest of its turns.
    counts: HashMap<String, usize>,
    /// The highest count for a prompt that the server has read whole.
    longest: usize,
}

impl TokenEstimator {
    pub fn new(context: Option<usize>) -> Self {
        Self {
            context: context.unwrap_or(USUAL_CONTEXT),
            is_stated: context.is_some(),
            bytes_a_token: USUAL_BYTES_A_TOKEN,
            counts: HashMap::new(),
            longest: 0,
        }
    }

    pub fn context(&self) -> usize {
        self.context
    }

    /// Returns the context length, unless it is only a guess.
    pub fn stated_context(&self) -> Option<usize> {
        self.is_stated.then_some(self.context)
    }

    pub fn text_tokens(&self, text: &str) -> usize {
        self.tokens(text.len())
    }

    pub fn prompt_tokens(&self, request: &Request) -> usize {
        let (bytes, template) = size(request);
        self.tokens(bytes) + template
    }

    fn tokens(&self, bytes: usize) -> usize {
        (bytes as f64 / self.bytes_a_token).ceil() as usize
    }

    /// Returns whether the prompt could overflow the context with any tokenizer.
    pub fn may_overflow(&self, request: &Request) -> bool {
        most_prompt_tokens(request) >= self.context
    }

    /// Returns whether `count` looks like a prompt that was cut to the length of the context. If
    /// that length is not known, a new highest count that is a power of two gives it away.
    pub fn fills_context(&self, request: &Request, count: usize) -> bool {
        let is_at = |context: usize| count == context || count + 1 == context;
        if self.is_stated {
            return is_at(self.context);
        }
        is_at(count.next_power_of_two())
            && count > self.longest.max(TELLING_TOKENS)
            && count < self.prompt_tokens(request)
    }

    /// Returns a number of tokens that the prompt has at least. Assistant turns are left out,
    /// because a chat template may remove thinking from them.
    pub fn fewest_prompt_tokens(&self, request: &Request) -> usize {
        let turns = request.prompt.turns();
        let of_turn = |turn: &Turn| match turn {
            Turn::Assistant(_) => 0,
            _ => fewest_tokens(turn.text()),
        };
        let of_turns = |turns: &[Turn]| turns.iter().map(of_turn).sum::<usize>();
        let after_earlier = (1..turns.len()).rev().find_map(|end| {
            let earlier = self.counts.get(&digest::of_json(&&turns[..end]))?;
            Some(earlier + of_turns(&turns[end..]))
        });
        after_earlier.unwrap_or_else(|| of_turns(&turns))
    }

    /// Records that the server read the whole prompt, and counted `count` tokens.
    pub fn record_count(&mut self, request: &Request, count: usize) {
        self.longest = self.longest.max(count);
        if request.reply_prefix.is_empty() {
            self.counts.insert(digest::of_json(&request.prompt.turns()), count);
        }
        if count >= TELLING_TOKENS {
            self.calibrate(request, count);
        }
    }

    /// Records that a prompt did not fit. Afterwards the same request no longer seems to fit,
    /// because the context is lowered or the estimate is raised.
    pub fn record_overflow(&mut self, request: &Request, overflow: &Overflow) {
        if let Some(context) = overflow.context {
            self.context = context;
            self.is_stated = true;
        }
        if let Some(count) = overflow.prompt {
            self.calibrate(request, count);
        }
        let estimate = self.prompt_tokens(request);
        if self.is_stated && self.may_overflow(request) {
            if overflow.prompt.is_none() && estimate <= self.context {
                self.calibrate(request, self.context);
            }
        } else if overflow.context.is_none() {
            // Halving finds a length that fits in few attempts.
            self.context = self.context.min((estimate / 2).max(self.longest)).min(estimate);
            self.is_stated = false;
        }
    }

    fn calibrate(&mut self, request: &Request, count: usize) {
        let measured = size(request).0.max(1) as f64 / count as f64;
        self.bytes_a_token = (measured / MARGIN).min(MOST_BYTES_A_TOKEN);
    }
}

/// Returns the bytes of a prompt's text, and the estimated tokens that the chat template adds.
fn size(request: &Request) -> (usize, usize) {
    let turns = request.prompt.turns();
    let bytes = turns.iter().map(|turn| turn.text().len()).sum::<usize>();
    (bytes + request.reply_prefix.len(), turns.len() * TURN_TOKENS)
}

/// Returns a number of tokens that a prompt has at most. No token is shorter than a byte.
pub fn most_prompt_tokens(request: &Request) -> usize {
    let (bytes, template) = size(request);
    bytes + template
}

/// Returns a number of tokens that `text` has at least. Tokenizers start a new token for each run of
/// letters and digits, with a few exceptions such as "don't", for which this leaves a margin.
pub fn fewest_tokens(text: &str) -> usize {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).count() * 4 / 5
}
