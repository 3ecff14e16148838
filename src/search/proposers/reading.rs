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

/// The token at which another text first differs from the scored one.
pub struct Departure {
    pub at: usize,
    /// The alternative that starts the other text, or `None` if it is not among the likeliest.
    pub id: Option<u32>,
    /// That alternative's log-probability, or else that of the least likely one which is known.
    pub logprob: f64,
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

    /// Finds where the text would depart from the scored one, if it went on with `new` from `offset`.
    pub fn departure(&self, offset: usize, new: &str) -> Option<Departure> {
        let first = self.starts.partition_point(|&start| start <= offset).checked_sub(1)?;
        let text = format!("{}{new}", self.text.get(self.starts[first]..offset)?);
        let mut rest = text.as_str();
        let mut at = first;
        while let Some(after) = rest.strip_prefix(&self.choices.get(at)?.given.text) {
            (rest, at) = (after, at + 1);
        }
        let others = &self.choices[at].others;
        let other =
            others.iter().find(|it| !it.text.trim().is_empty() && rest.starts_with(&it.text));
        let logprob = other.or(others.last())?.logprob.into();
        Some(Departure { at, id: other.map(|it| it.id), logprob })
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
