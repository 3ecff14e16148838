//! The arithmetic of a forward pass. [`Backend`] lists the few fused steps that a decoder is made
//! of, and each device implements them. Nothing here knows what a branch, a chat or a file is.

pub mod check;
pub mod cpu;
pub mod cuda;
mod plan;
mod stored;

pub use plan::{Bias, Draw, LIKELIEST, Logprobs, NOTHING, Plan, Query, Recall, Segment, WINDOW};
pub use stored::{Dtype, Stored};

use crate::error::Result;

/// The attention heads of one layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Heads {
    pub queries: usize,
    /// Key and value heads. Each serves `queries / kv` consecutive query heads.
    pub kv: usize,
    pub dim: usize,
}

impl Heads {
    /// The width of a row that holds all queries, then all keys, then all values.
    pub fn qkv_width(self) -> usize {
        (self.queries + 2 * self.kv) * self.dim
    }
}

/// What sets one layer's attention apart from another's.
#[derive(Debug, Clone, PartialEq)]
pub struct AttentionShape {
    pub heads: Heads,
    /// RoPE's, in radians a position, for each pair of a head's elements. A layer that has no RoPE
    /// has zeros, which turn nothing.
    pub frequencies: Vec<f32>,
    /// Multiplies the product of a query and a key.
    pub scale: f32,
}

/// The heads of a gated DeltaNet layer.
///
/// Each value head has a state `S[dim, dim]`. A token shrinks it by its `decay`, adds `key · updateᵀ`
/// to it, and reads `Sᵀ query`, where `update = strength (value - decay Sᵀ key)`. Once a token's
/// update is known, the state is linear in it. So a token's key, update and decay are kept as its
/// *trace*, and a row reads an earlier state plus a correction for each trace since. No row ever
/// changes a state, which is what lets the tree fork and be cut back at any token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RecurrentShape {
    pub key_heads: usize,
    /// A multiple of `key_heads`.
    pub value_heads: usize,
    /// A multiple of 32.
    pub dim: usize,
    /// Value heads take turns at the key heads, as in a GGUF file. Otherwise neighbours share one.
    pub tiled: bool,
}

impl RecurrentShape {
    /// The value heads that share a key head.
    pub fn group(self) -> usize {
        self.value_heads / self.key_heads
    }

    /// The width of the queries, keys and values, which the convolution mixes over time.
    pub fn channels(self) -> usize {
        (2 * self.key_heads + self.value_heads) * self.dim
    }

    pub fn output_width(self) -> usize {
        self.value_heads * self.dim
    }

    /// The channels, the output's gates, then each value head's logits of strength and of decay.
    pub fn input_width(self) -> usize {
        self.channels() + self.output_width() + 2 * self.value_heads
    }

    /// The channels before the convolution, the keys and the updates.
    pub fn trace_width(self) -> usize {
        self.channels() + self.key_heads * self.dim + self.output_width()
    }
}

/// A recurrent layer's small weights.
pub struct RecurrentWeights {
    /// `[WINDOW][channel]`, the oldest token's first.
    pub convolution: Vec<f32>,
    /// `[value head]`, as are the biases. A decay is `exp(rate · softplus(logit + bias))`.
    pub rates: Vec<f32>,
    pub biases: Vec<f32>,
    /// `[dim]`, for the RMS norm of each head's output.
    pub gains: Vec<f32>,
}

/// A layer's experts, each a small feed-forward block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExpertShape {
    pub count: usize,
    /// How many a row goes through: those with the highest logits, and of equals the first.
    pub chosen: usize,
    /// Of one expert's hidden layer.
    pub width: usize,
    /// Their weights are a softmax over the chosen alone, not over all.
    pub normalised: bool,
}

/// What keys and values are rounded to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CacheType {
    Floats,
    /// Signed bytes, with a bf16 scale for each sixteen.
    Bytes,
}

impl CacheType {
    /// The size of `count` values, on a device whose floats have `float_bytes`.
    pub fn bytes(self, count: usize, float_bytes: usize) -> usize {
        match self {
            Self::Floats => count * float_bytes,
            Self::Bytes => count + count / 8,
        }
    }
}

/// The most that a device was seen to do.
#[derive(Debug, Clone, Copy)]
pub struct Ceilings {
    pub bytes_per_second: f64,
    pub flops_per_second: f64,
}

impl std::fmt::Display for Ceilings {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (bytes, sums) = (self.bytes_per_second / 1e9, self.flops_per_second / 2e9);
        write!(out, "{bytes:.1} GB and {sums:.0} billion multiply-adds a second")
    }
}

/// How many steps a device has run, and how many of them were replays of a recorded graph.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
pub struct Replays {
    pub steps: u64,
    pub replayed: u64,
}

/// A device that can run a decoder.
///
/// Weights, caches and activations are allocated while loading and only overwritten afterwards,
/// so that a GPU can record a pass once and replay it. Every operation sets its output's row count.
pub trait Backend: Send + Sized + 'static {
    /// Token embeddings, read a row at a time.
    type Table: Send + Sync;
    /// Weights `[outputs, inputs]`, in whatever layout multiplies fastest.
    type Matrix: Send + Sync;
    type Vector: Send + Sync;
    /// Activations `[rows, width]`.
    type Rows: Send + Sync;
    /// An [`AttentionShape`], in the form that the device uses.
    type Attention: Send + Sync;
    /// One layer's keys and values, addressed by slot.
    type Cache: Send;
    /// A [`RecurrentShape`] with its small weights.
    type Recurrent: Send + Sync;
    /// One recurrent layer's traces and states.
    type Memory: Send;
    /// The matrices of one layer's experts.
    type Experts: Send + Sync;

    /// The most rows that a plan may hold.
    fn max_rows(&self) -> usize;
    /// About how many rows cost as much as reading the weights does: a first guess, until measured.
    fn cheap_rows(&self) -> usize;
    /// The bytes of one float in a cache or a trace.
    fn cache_element_bytes(&self) -> usize;
    /// The bytes to give to caches when the user names no figure. Asked once all else is allocated.
    fn spare_memory(&self) -> Result<u64>;

    /// `None` on a device that records nothing.
    fn replays(&self) -> Option<Replays> {
        None
    }

    fn table(&mut self, weights: Stored) -> Result<Self::Table>;
    /// One matrix whose outputs are those of `parts`, side by side. Their types may differ.
    fn matrix(&mut self, parts: Vec<Stored>) -> Result<Self::Matrix>;
    fn vector(&mut self, values: Vec<f32>) -> Result<Self::Vector>;
    fn rows(&mut self, width: usize) -> Result<Self::Rows>;
    /// Rows that stay f32 on any device, as the residual and the logits must.
    fn precise_rows(&mut self, width: usize) -> Result<Self::Rows> {
        self.rows(width)
    }
    fn attention(&mut self, shape: &AttentionShape) -> Result<Self::Attention>;
    fn cache(
        &mut self,
        attention: &Self::Attention,
        slots: usize,
        held_as: CacheType,
    ) -> Result<Self::Cache>;
    fn recurrent(
        &mut self,
        shape: RecurrentShape,
        weights: RecurrentWeights,
    ) -> Result<Self::Recurrent>;
    fn memory(
        &mut self,
        layer: &Self::Recurrent,
        traces: usize,
        states: usize,
    ) -> Result<Self::Memory>;
    /// The gate, up and down matrices, each with one expert's rows after another's.
    fn experts(&mut self, shape: ExpertShape, matrices: [Stored; 3]) -> Result<Self::Experts>;

    /// Runs `pass`, which must issue the same operations on the same buffers every time and end
    /// with [`sample`](Self::sample). Returns an id for each of the plan's draws.
    fn step(
        &mut self,
        plan: &Plan,
        pass: impl FnOnce(&mut Self) -> Result<()> + Send,
    ) -> Result<Vec<u32>>;

    fn embed(
        &mut self,
        plan: &Plan,
        table: &Self::Table,
        scale: f32,
        out: &mut Self::Rows,
    ) -> Result<()>;
    /// `residual += delta`, then `out = rms_norm(residual) * weight`.
    fn add_norm(
        &mut self,
        residual: &mut Self::Rows,
        delta: Option<&Self::Rows>,
        weight: &Self::Vector,
        epsilon: f32,
        out: &mut Self::Rows,
    ) -> Result<()>;
    /// `out = input · matrixᵀ`.
    fn project(
        &mut self,
        matrix: &Self::Matrix,
        input: &Self::Rows,
        out: &mut Self::Rows,
    ) -> Result<()>;
    /// `qkv += bias`, then an RMS norm of each query and key head. `gains` is `[query, key][dim]`.
    fn adjust_heads(
        &mut self,
        attention: &Self::Attention,
        qkv: &mut Self::Rows,
        bias: Option<&Self::Vector>,
        gains: Option<&Self::Vector>,
        epsilon: f32,
    ) -> Result<()>;
    /// Rotates queries and keys by position, pairing element `i` with `i + dim / 2`, and writes
    /// each row's keys and values to its slot.
    fn rotate_and_store(
        &mut self,
        plan: &Plan,
        attention: &Self::Attention,
        qkv: &mut Self::Rows,
        cache: &mut Self::Cache,
    ) -> Result<()>;
    /// Causal attention over the plan's segments.
    fn attend(
        &mut self,
        plan: &Plan,
        attention: &Self::Attention,
        qkv: &Self::Rows,
        cache: &Self::Cache,
        out: &mut Self::Rows,
    ) -> Result<()>;
    /// `out = silu(gate) * up`, where a row of `gate_up` is the gate, then the up projection.
    fn gate(&mut self, gate_up: &Self::Rows, out: &mut Self::Rows) -> Result<()>;
    /// FANformer's layer. Of `input + bias`, which is precise, the first `waves` become their cosines
    /// and then their sines, and the rest follow as they are. So `out` is wider by `waves`.
    fn fan(&mut self, input: &Self::Rows, bias: &Self::Vector, out: &mut Self::Rows) -> Result<()>;
    /// `rows += delta`.
    fn add(&mut self, delta: &Self::Rows, rows: &mut Self::Rows) -> Result<()>;
    /// `rows *= sigmoid(gates)`.
    fn attenuate(&mut self, gates: &Self::Rows, rows: &mut Self::Rows) -> Result<()>;
    /// Carries out the plan's recalls and leaves each row's trace. `out` is each head's reading
    /// after its RMS norm, times the silu of its gate.
    fn recur(
        &mut self,
        plan: &Plan,
        layer: &Self::Recurrent,
        input: &Self::Rows,
        epsilon: f32,
        memory: &mut Self::Memory,
        out: &mut Self::Rows,
    ) -> Result<()>;
    /// Sends each row through the experts that its precise `logits` choose, and sums their results
    /// by weight. If there is one more logit than experts, `out` holds a shared expert's result,
    /// which is weighted by that logit's sigmoid.
    fn mix_experts(
        &mut self,
        experts: &Self::Experts,
        logits: &Self::Rows,
        input: &Self::Rows,
        out: &mut Self::Rows,
    ) -> Result<()>;
    /// Drops all rows but the plan's outputs.
    fn keep_outputs(&mut self, plan: &Plan, rows: &mut Self::Rows) -> Result<()>;
    /// Makes the plan's draws from `logits`, which has a row for each output.
    fn sample(&mut self, plan: &Plan, logits: &Self::Rows) -> Result<()>;

    /// Answers the plan's queries from the `logits` that its step left. Few steps have any, so this
    /// is no part of the pass that a GPU records.
    fn odds(&mut self, plan: &Plan, logits: &Self::Rows) -> Result<Vec<Logprobs>>;

    /// Copies the first `count` rows to the host.
    fn read(&mut self, rows: &Self::Rows, count: usize) -> Result<Vec<f32>>;
    /// Replaces the rows with these from the host, between steps.
    fn write(&mut self, rows: &mut Self::Rows, values: &[f32]) -> Result<()>;
}
