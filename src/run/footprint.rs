//! How much of the KV cache a problem needs if its next turn is to find its history there.
//!
//! Nobody holds a conversation's KV while its program is tested. So when more problems are under
//! way than fit, each evicts another's, and every turn reads its whole history again. The driver
//! makes the youngest wait instead.

use crate::generation::{Completion, TURN_TOKENS};

#[derive(Debug, Default, Clone, Copy)]
pub struct Footprint {
    /// Too high where problems share a prefix.
    longest_conversation: usize,
    /// Too high once branches have been given up.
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
