//! What one forward pass is to compute, as flat arrays that a device can copy as they are.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// One step's work. A row is one token going through the model.
///
/// Rows are listed depth first through the KV tree, so those that read a run of the cache are
/// consecutive. Prompt chunks, decoded tokens and drafts are all just rows.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    pub tokens: Vec<u32>,
    pub positions: Vec<u32>,
    /// Where each row's keys and values are written, before any row attends.
    pub slots: Vec<u32>,
    /// Parents before children.
    pub segments: Vec<Segment>,
    /// The slots of all segments, end to end.
    pub keys: Vec<u32>,
    /// The rows whose logits are needed, ascending.
    pub outputs: Vec<u32>,
    /// Ascending by output.
    pub draws: Vec<Draw>,
    /// The biases of all draws, end to end.
    pub biases: Vec<Bias>,
    pub queries: Vec<Query>,
    /// For each row, the traces of the tokens that its convolution reads, ending with its own,
    /// which is written before any is read. This and the next two are for recurrent layers only.
    pub windows: Vec<[u32; WINDOW]>,
    /// To be carried out in order. Each row has one.
    pub recalls: Vec<Recall>,
    /// The traces of all recalls, end to end.
    pub trails: Vec<u32>,
}

/// The tokens that a recurrent layer's convolution reads.
pub const WINDOW: usize = 4;

/// Stands for a trace or a state from before the first token, which is all zeros.
pub const NOTHING: u32 = u32::MAX;

/// What a recurrent layer knows at some node: a state, and the trail of traces since, oldest first.
/// Either a row that follows the node reads it, or it is folded into a state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Recall {
    pub state: u32,
    pub first_trace: u32,
    pub trace_count: u32,
    /// [`NOTHING`] for a fold.
    pub row: u32,
    /// The state that a fold writes, which may be the one that it reads.
    pub into: u32,
}

impl Recall {
    /// The most traces that a row reads. A fold may have any number.
    pub const LONGEST_TRAIL: usize = 192;

    /// Indices into [`Plan::trails`].
    pub fn trail(&self) -> Range<usize> {
        span(self.first_trace, self.trace_count)
    }
}

/// An unbranched run of the KV tree and the rows at or below it. A row attends to those of the
/// run's keys whose position is not after its own, which is always at least the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Segment {
    pub first_key: u32,
    pub key_count: u32,
    /// The position of the first key; the others follow on.
    pub position: u32,
    pub first_row: u32,
    pub row_count: u32,
}

impl Segment {
    /// Indices into [`Plan::keys`].
    pub fn keys(&self) -> Range<usize> {
        span(self.first_key, self.key_count)
    }

    pub fn rows(&self) -> Range<usize> {
        span(self.first_row, self.row_count)
    }
}

/// One token to sample from one output's logits.
///
/// The nucleus is the least set of likeliest ids that holds `top_p` of the probability, ties
/// included. The draw is the id at which its running sum, taken in order of id, passes
/// [`uniform`](Self::uniform). At temperature 0 it is the first of the likeliest ids.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Draw {
    /// Random bits, fixed by the branch and the position alone.
    pub key: u64,
    /// An index into [`Plan::outputs`].
    pub output: u32,
    pub temperature: f32,
    pub top_p: f32,
    pub first_bias: u32,
    pub bias_count: u32,
    pub padding: u32,
}

impl Draw {
    /// A number in `[0, 1)`, from the key's top 24 bits.
    pub fn uniform(&self) -> f32 {
        (self.key >> 40) as f32 / (1 << 24) as f32
    }

    /// Indices into [`Plan::biases`].
    pub fn biases(&self) -> Range<usize> {
        span(self.first_bias, self.bias_count)
    }
}

/// An amount added to one id's logit before a draw.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Bias {
    pub id: u32,
    pub amount: f32,
}

/// Asks how likely one output's logits make an id, and which ids they make likeliest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Query {
    /// An index into [`Plan::outputs`].
    pub output: u32,
    pub id: u32,
}

/// How many of the likeliest ids an answer to a [`Query`] holds.
pub const LIKELIEST: usize = 8;

/// The answer to a [`Query`], as natural logarithms of probabilities at temperature 1.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Logprobs {
    /// Of the id that was asked about.
    pub logprob: f32,
    /// Likeliest first, and of equals the lowest first. Where the vocabulary runs out of possible
    /// ids, the rest have a log-probability of minus infinity.
    pub ids: [u32; LIKELIEST],
    pub logprobs: [f32; LIKELIEST],
}

fn span(first: u32, count: u32) -> Range<usize> {
    first as usize..(first + count) as usize
}

impl Plan {
    pub fn rows(&self) -> usize {
        self.tokens.len()
    }
}
