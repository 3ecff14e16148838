//! The bytes of every token, sorted so that the tokens which a grammar allows can be found without
//! looking at the others.

use std::sync::Arc;

use super::grammar::Grammar;
use crate::model::Chat;

pub struct Vocabulary {
    chat: Arc<Chat>,
    /// The bytes of each id. They are empty for a control token, and for an id that has no token.
    bytes: Vec<Vec<u8>>,
    /// The ids that have bytes, ordered by those bytes. Tokens with a common prefix are neighbours,
    /// so this serves as a trie.
    sorted: Vec<u32>,
    ends: Vec<u32>,
    /// Whether each byte is a token by itself.
    is_token: [bool; 256],
}

impl Vocabulary {
    /// `size` is the number of the model's logits.
    pub fn new(chat: Arc<Chat>, size: usize) -> Self {
        let ids = 0..size as u32;
        let bytes = chat.tokenizer.token_bytes(ids.clone());
        let mut sorted = Vec::from_iter(ids.clone().filter(|&id| !bytes[id as usize].is_empty()));
        sorted.sort_by_key(|&id| &bytes[id as usize]);
        let ends = ids.filter(|&id| chat.tokenizer.is_end(id)).collect();
        let mut is_token = [false; 256];
        bytes.iter().filter(|it| it.len() == 1).for_each(|it| is_token[usize::from(it[0])] = true);
        Self { chat, bytes, sorted, ends, is_token }
    }

    /// Returns the bytes of a token, which are empty for a control token.
    pub fn bytes(&self, id: u32) -> &[u8] {
        &self.bytes[id as usize]
    }

    pub fn concat(&self, ids: &[u32]) -> Vec<u8> {
        ids.iter().flat_map(|&id| self.bytes(id)).copied().collect()
    }

    /// Returns the ids that end a reply.
    pub fn ends(&self) -> &[u32] {
        &self.ends
    }

    pub fn has_byte(&self, byte: u8) -> bool {
        self.is_token[usize::from(byte)]
    }

    /// Tokenizes as much of `text` as the tokenizer reproduces exactly. It stops at a part of a
    /// character, and at text that the tokenizer would normalise.
    pub fn encode_start(&self, mut text: &[u8]) -> Vec<u32> {
        let Some(chunk) = text.utf8_chunks().next() else { return Vec::new() };
        let ids = self.chat.tokenizer.encode_continuation(chunk.valid()).unwrap_or_default();
        let exact = ids.into_iter().map_while(|id| {
            let bytes = self.bytes.get(id as usize).filter(|bytes| !bytes.is_empty())?;
            text = text.strip_prefix(&bytes[..])?;
            Some(id)
        });
        exact.collect()
    }

    /// Returns the tokens that consist of `prefix` and then one or more bytes that `grammar` allows.
    pub fn extensions(&self, prefix: &[u8], grammar: &Grammar) -> Vec<u32> {
        let from = &self.sorted[self.sorted.partition_point(|&id| self.bytes(id) <= prefix)..];
        let longer = &from[..from.partition_point(|&id| self.bytes(id).starts_with(prefix))];
        let mut found = Vec::new();
        self.walk(longer, prefix.len(), grammar, &mut found);
        found
    }

    /// `ids` are sorted tokens that agree in their first `depth` bytes and have more than those.
    fn walk(&self, ids: &[u32], depth: usize, grammar: &Grammar, found: &mut Vec<u32>) {
        for byte in grammar.next_bytes() {
            let from = &ids[ids.partition_point(|&id| self.bytes(id)[depth] < byte)..];
            let next = &from[..from.partition_point(|&id| self.bytes(id)[depth] == byte)];
            let (whole, longer) =
                next.split_at(next.partition_point(|&id| self.bytes(id).len() == depth + 1));
            found.extend(whole);
            if !longer.is_empty()
                && let Some(grammar) = grammar.after(&[byte])
            {
                self.walk(longer, depth + 1, &grammar, found);
            }
        }
    }
}
