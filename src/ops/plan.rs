//! The description of one forward pass. It consists of flat arrays, so that it can be copied to a
//! GPU without conversion.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// One step's work. A row is one token going through the model.
///
/// The KV tree is the KV cache arranged so that branches share their common prefix. Rows are listed
/// in depth-first order of that tree, so the rows that read any part of the cache are consecutive.
/// Prompt tokens, decoded tokens and draft tokens are all rows of the same kind.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    pub tokens: Vec<u32>,
    pub positions: Vec<u32>,
    /// The cache slot for each row's keys and values. All rows are written before any row attends.
    pub slots: Vec<u32>,
    /// The segments that the rows read. A parent is listed before its children.
    pub segments: Vec<Segment>,
    /// The cache slots of all segments, concatenated.
    pub keys: Vec<u32>,
    /// The rows whose logits are needed, ascending.
    pub outputs: Vec<u32>,
    /// The tokens to sample, in ascending order of output.
    pub draws: Vec<Draw>,
    /// The logit biases of all draws, concatenated.
    pub biases: Vec<Bias>,
    pub queries: Vec<Query>,
    /// For each row, the traces that its convolution reads. The last is the row's own, and all rows
    /// write theirs before any is read. Only recurrent layers use `windows`, `recalls` and
    /// `trails`.
    pub windows: Vec<[u32; WINDOW]>,
    /// The recalls, in the order in which they must run. There is one for each row and one for each
    /// fold.
    pub recalls: Vec<Recall>,
    /// The trails of all recalls, concatenated.
    pub trails: Vec<u32>,
}

/// The number of tokens that a recurrent layer's convolution reads.
pub const WINDOW: usize = 4;

/// Stands for a trace or a state from before the first token, which is all zeros.
pub const NOTHING: u32 = u32::MAX;

/// Says how to reconstruct a recurrent layer's state at one node of the KV tree: start from a saved
/// `state`, and apply the *trail*, which is the traces of the tokens since then, oldest first. The
/// result is either read by a row or saved as a new state, which is called a *fold*.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Recall {
    pub state: u32,
    pub first_trace: u32,
    pub trace_count: u32,
    /// The row that reads the result, or [`NOTHING`] for a fold.
    pub row: u32,
    /// The state that a fold writes, which may be the one that it reads.
    pub into: u32,
}

impl Recall {
    /// The longest trail that a row may read. A fold's trail may have any length.
    pub const LONGEST_TRAIL: usize = 192;

    /// Indices into [`Plan::trails`].
    pub fn trail(&self) -> Range<usize> {
        span(self.first_trace, self.trace_count)
    }
}

/// A stretch of the KV tree with no branching, together with the rows that are in it or descend
/// from it. A row attends to the keys whose position is not after its own, and that always includes
/// the segment's first key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Segment {
    pub first_key: u32,
    pub key_count: u32,
    /// The position of the first key. The other keys have consecutive positions.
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
/// The nucleus is the smallest set of most likely ids whose probabilities add up to `top_p`,
/// including any ids that tie with the last. The sampler adds up the nucleus in order of id, and
/// picks the id at which the running share passes [`uniform`](Self::uniform). At temperature 0 it
/// picks the most likely id, and a tie goes to the lowest.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Draw {
    /// Random bits that depend only on the branch and the position, so that the result does not
    /// depend on how rows are batched.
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

/// A request for the log-probability of `id` at one output, and for the most likely ids there.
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
    /// The log-probability of the id in the query.
    pub logprob: f32,
    /// The most likely ids, in descending order of probability. A tie goes to the lower id. If too
    /// few ids are possible, the remaining entries have a log-probability of minus infinity.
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
