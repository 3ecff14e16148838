//! What the model made of a subject's tokens, and the places where it would rather have others.

use std::collections::BTreeSet;

use crate::generation::{Choice, Completion, Prompt};
use crate::repair::BranchId;

pub struct Reading {
    pub path: BranchId,
    /// The passage and the fence that closes it.
    pub text: String,
    /// The prompt's, which end with the text's.
    ids: Vec<u32>,
    pub choices: Vec<Choice>,
    /// Where in the text each token starts.
    starts: Vec<usize>,
}

impl Reading {
    /// `None` from a generator that cannot read.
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

    /// What stands before a token on its line.
    pub fn line_before(&self, at: usize) -> &str {
        self.text[..self.starts[at]].rsplit('\n').next().unwrap_or_default()
    }

    /// The conversation up to a token, and then `other` in its place. Its KV is in the tree already.
    pub fn fork(&self, at: usize, other: u32) -> Prompt {
        Prompt::Fork(self.ids[..self.ids.len() - self.choices.len() + at].into(), vec![other])
    }

    /// The ids that it came across for a text, with or without blanks before it.
    pub fn ids_of(&self, text: &str) -> BTreeSet<u32> {
        let tokens = self.choices.iter().flat_map(|it| it.others.iter().chain([&it.given]));
        tokens.filter(|it| it.text.trim_start() == text).map(|it| it.id).collect()
    }
}
