//! A reading is the result of having the model score existing code as if it were its own reply. It
//! holds the log-probability and the likeliest alternatives of each token. This module maps those
//! tokens to positions in the text, and builds the prompts that fork from them.

use std::collections::BTreeSet;

use crate::generation::{Choice, Completion, Prompt};
use crate::search::BranchId;

pub struct Reading {
    pub path: BranchId,
    /// The text that was scored: the passage and its closing fence.
    pub text: String,
    /// The token ids of the prompt, followed by those of the text.
    ids: Vec<u32>,
    pub choices: Vec<Choice>,
    /// The byte offset of each token in the text.
    starts: Vec<usize>,
}

impl Reading {
    /// Returns `None` if the reply has no scores, as when the generator cannot score text.
    pub fn new(path: &BranchId, reply: &Completion) -> Option<Self> {
        let mut text = String::new();
        let mut starts = Vec::new();
        for choice in &reply.reading {
            starts.push(text.len());
            text += &choice.given.text;
        }
        let path = path.clone();
        let ids = reply.prompt_ids.clone();
        let choices = reply.reading.clone();
        (!text.is_empty() && ids.len() > choices.len()).then_some(Self {
            path,
            text,
            ids,
            choices,
            starts,
        })
    }

    pub fn given(&self, at: usize) -> &str {
        self.choices.get(at).map_or("", |choice| &choice.given.text)
    }

    pub fn start(&self, at: usize) -> usize {
        self.starts[at]
    }

    /// Returns the text that precedes a token on its line.
    pub fn line_before(&self, at: usize) -> &str {
        self.text[..self.starts[at]].rsplit('\n').next().unwrap_or_default()
    }

    /// Returns a prompt that ends with `other` in place of token `at`. Everything before that token
    /// is already in the KV cache.
    pub fn fork(&self, at: usize, other: u32) -> Prompt {
        Prompt::Fork(self.ids[..self.ids.len() - self.choices.len() + at].into(), vec![other])
    }

    /// Returns the ids of the tokens and alternatives in this reading that spell `text`, ignoring
    /// leading whitespace.
    pub fn ids_of(&self, text: &str) -> BTreeSet<u32> {
        let tokens = self.choices.iter().flat_map(|it| it.others.iter().chain([&it.given]));
        tokens.filter(|it| it.text.trim_start() == text).map(|it| it.id).collect()
    }
}
