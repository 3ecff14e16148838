//! Constrained decoding, which keeps a reply to SEARCH/REPLACE blocks that match the code that the
//! model was shown.
//!
//! Outside a replacement few tokens are possible, and the model samples among those alone. Inside
//! one it samples freely, and a token that cannot stand there is taken to mean that the replacement
//! is finished. Text that has no alternative is appended without being sampled. All of this depends
//! only on the reply so far, so the scheduler cannot change which token is chosen.

mod excerpts;
mod grammar;
mod vocabulary;

use std::sync::Arc;

use grammar::Grammar;
pub use vocabulary::Vocabulary;

use crate::error::Result;
use crate::generation::EditableFile;

/// The state of one constrained reply.
#[derive(Clone)]
pub struct Constraint {
    vocabulary: Arc<Vocabulary>,
    grammar: Grammar,
    /// The number of bytes at the start of the reply that belong to the chat template.
    lead: usize,
}

/// What becomes of a sampled token.
pub(super) enum Ruling {
    /// This token is appended.
    Append(u32),
    /// The token is dropped, and the reply is cut to `kept` tokens. The closing marker comes next.
    Close { kept: usize },
    /// The vocabulary has no token with which the reply could go on.
    Stuck,
}

impl Constraint {
    /// `lead` is the text that the chat template puts between the prompt and a reply.
    pub(super) fn new(
        vocabulary: Arc<Vocabulary>,
        files: &[EditableFile],
        lead: &str,
    ) -> Result<Self> {
        let grammar = Grammar::new(files, lead, |byte| vocabulary.has_byte(byte))?;
        Ok(Self { vocabulary, grammar, lead: lead.len() })
    }

    /// Returns the text of a reply. The tokenizer's decoder is not used, because one that falls
    /// back to bytes loses a line feed that follows an invalid byte.
    pub(super) fn text(&self, ids: &[u32]) -> String {
        let bytes = self.vocabulary.concat(ids);
        String::from_utf8_lossy(bytes.get(self.lead..).unwrap_or_default()).into_owned()
    }

    /// Returns the ids that the next token must be sampled from. The list is empty where the model
    /// samples freely.
    pub(super) fn allowed(&self) -> Vec<u32> {
        if self.grammar.is_free() {
            return Vec::new();
        }
        let mut ids = self.vocabulary.extensions(&[], &self.grammar);
        if self.grammar.may_end() {
            ids.extend(self.vocabulary.ends());
        }
        ids
    }

    /// Returns the state after a token of text, or `None` if that token cannot come next.
    pub(super) fn after(&self, id: u32) -> Option<Self> {
        let bytes = Some(self.vocabulary.bytes(id)).filter(|bytes| !bytes.is_empty())?;
        let grammar = self.grammar.after(bytes)?;
        Some(Self { vocabulary: Arc::clone(&self.vocabulary), grammar, lead: self.lead })
    }

    /// Returns how many tokens of a draft are allowed, and are each followed by a sampled token.
    pub(super) fn draftable(&self, draft: impl Iterator<Item = u32>) -> usize {
        let states = draft.scan(self.clone(), |state, id| {
            *state = state.after(id)?;
            (!state.must_end() && state.forced().is_empty()).then_some(())
        });
        states.count()
    }

    /// Returns whether the reply has to end, because no further block is possible.
    pub(super) fn must_end(&self) -> bool {
        self.grammar.must_end()
    }

    /// Rules on the token that was sampled after `reply`, and moves past whatever is appended.
    pub(super) fn accept(&mut self, reply: &[u32], id: u32) -> Ruling {
        if let Some(next) = self.after(id) {
            *self = next;
            return Ruling::Append(id);
        }
        if self.grammar.may_end() && self.vocabulary.ends().contains(&id) {
            return Ruling::Append(id);
        }
        if self.grammar.is_free() {
            return Ruling::Close { kept: self.close(reply, id) };
        }
        // A bias cannot lift a logit that is not finite, so the sampler can still miss.
        self.allowed().last().map_or(Ruling::Stuck, |&id| self.accept(reply, id))
    }

    /// Returns up to `most` tokens that must come next, and moves past them.
    pub(super) fn force(&mut self, most: usize) -> Vec<u32> {
        let mut ids = self.forced();
        ids.truncate(most);
        self.grammar = self.grammar_after_forced(&ids);
        ids
    }

    /// Tokenizes the text that must come next. The last token is left for the model to sample if a
    /// longer one could take its place, because the model expects that one.
    fn forced(&self) -> Vec<u32> {
        let mut ids = self.vocabulary.encode_start(&self.grammar.forced());
        let after = self.grammar_after_forced(&ids);
        ids.pop_if(|id| !self.vocabulary.extensions(self.vocabulary.bytes(*id), &after).is_empty());
        ids
    }

    fn grammar_after_forced(&self, ids: &[u32]) -> Grammar {
        self.grammar.after(&self.vocabulary.concat(ids)).expect("the grammar forced this text")
    }

    /// Ends the replacement before the line in which `refused` broke the grammar. A control token
    /// ends it after the current line instead. Returns how many tokens of `reply` stay.
    fn close(&mut self, reply: &[u32], refused: u32) -> usize {
        let mut text = self.vocabulary.concat(reply);
        let wanted = match self.vocabulary.bytes(refused) {
            [] if !text.ends_with(b"\n") => b"\n",
            bytes => bytes,
        };
        let is_kept =
            |&length: &usize| self.grammar.after(&wanted[..length]).is_some_and(|it| it.is_free());
        text.extend(&wanted[..(1..=wanted.len()).take_while(is_kept).count()]);
        text.truncate(text.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1));

        let mut rest = &text[..];
        let kept = reply.iter().map_while(|&id| {
            rest = rest.strip_prefix(self.vocabulary.bytes(id))?;
            Some(id)
        });
        let kept = kept.count();
        self.grammar.close(rest);
        kept
    }
}
