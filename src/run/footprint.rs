//! Estimates how much of the KV cache a problem needs to keep its history from one turn to the next.
//!
//! While a conversation's program is tested, its cache entries can be evicted. If more problems are
//! under way than fit, they evict each other, and every turn computes its whole history again. The
//! driver uses this estimate to make the newest problems wait instead.

use crate::generation::{Completion, TURN_TOKENS};

#[derive(Debug, Default, Clone, Copy)]
pub struct Footprint {
    /// One upper bound. It is too high where problems share a prefix.
    longest_conversation: usize,
    /// Another upper bound. It is too high once branches have been abandoned.
    tokens_added: usize,
}

impl Footprint {
    pub fn add(&mut self, reply: &Completion) {
        let length = reply.prompt_ids.len() + reply.ids.len();
        self.longest_conversation = self.longest_conversation.max(length);
        self.tokens_added += length.saturating_sub(reply.cost.cached_tokens as usize);
    }

    pub fn tokens(self) -> usize {
        self.longest_conversation.min(self.tokens_added) + TURN_TOKENS
    }
}
