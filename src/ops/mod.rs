//! The arithmetic of a model's forward pass. [`Backend`] lists the operations that a decoder is
//! made of, and the `cpu` and `cuda` modules each implement them. A [`Plan`] says what one pass
//! must compute, so this module knows nothing about branches, chats or files.

pub mod check;
pub mod cpu;
pub mod cuda;
mod plan;
pub(crate) mod simd;
mod stored;
pub mod tensor;

pub use plan::{Bias, Draw, LIKELIEST, Logprobs, NOTHING, Plan, Query, Recall, Segment, WINDOW};
pub use stored::{Dtype, Stored};

use crate::error::Result;

/// The attention heads of one layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Heads {
    pub queries: usize,
    /// The number of key and value heads. Each serves `queries / kv` consecutive query heads.
    pub kv: usize,
    pub dim: usize,
}

impl Heads {
    /// The width of a row that holds all queries, then all keys, then all values.
    pub fn qkv_width(self) -> usize {
        (self.queries + 2 * self.kv) * self.dim
    }
}

/// The parameters of one layer's attention, which may differ from layer to layer.
#[derive(Debug, Clone, PartialEq)]
pub struct AttentionShape {
    pub heads: Heads,
    /// The frequency of the rotary position embedding (RoPE) for each pair of a head's elements, in
    /// radians per position. A layer without RoPE has zeros, so nothing is rotated.
    pub frequencies: Vec<f32>,
    /// Multiplies the product of a query and a key.
    pub scale: f32,
}

/// The sizes of a gated DeltaNet layer, which is a recurrent replacement for attention.
///
/// Each value head has a state matrix `S[dim, dim]`. For each token, the layer multiplies `S` by
/// the token's `decay`, adds `key · updateᵀ`, and outputs `Sᵀ query`, where
/// `update = strength (value - decay Sᵀ key)`.
///
/// Changing `S` in place would make it impossible to branch from an earlier token. The state is
/// linear in the updates, so we store each token's key, update and decay instead, and call them its
/// *trace*. A row reads an earlier state and adds a correction for each trace since then. No row
/// changes a state, so the KV tree can fork or be cut back at any token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RecurrentShape {
    pub key_heads: usize,
    /// A multiple of `key_heads`.
    pub value_heads: usize,
    /// A multiple of 32.
    pub dim: usize,
    /// If this is true, value head `i` uses key head `i % key_heads`, as in a GGUF file. Otherwise
    /// consecutive value heads share a key head.
    pub tiled: bool,
}

impl RecurrentShape {
    /// The number of value heads that share a key head.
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

    /// The width of an input row. It holds the channels, the output's gates, each value head's
    /// strength logit, and then each value head's decay logit.
    pub fn input_width(self) -> usize {
        self.channels() + self.output_width() + 2 * self.value_heads
    }

    /// The width of a trace. It holds the channels before the convolution, the keys and the
    /// updates.
    pub fn trace_width(self) -> usize {
        self.channels() + self.key_heads * self.dim + self.output_width()
    }
}

/// The weights of a recurrent layer, other than its input and output matrices.
pub struct RecurrentWeights {
    /// `[WINDOW][channel]`, the oldest token's first.
    pub convolution: Vec<f32>,
    /// There is one rate and one bias for each value head. The decay is
    /// `exp(rate · softplus(logit + bias))`.
    pub rates: Vec<f32>,
    pub biases: Vec<f32>,
    /// `[dim]`, for the RMS norm of each head's output.
    pub gains: Vec<f32>,
}

/// The sizes of a mixture-of-experts layer. Each expert is a small feed-forward block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExpertShape {
    pub count: usize,
    /// The number of experts that each row uses. Those with the highest logits are chosen, and a
    /// tie goes to the lower index.
    pub chosen: usize,
    /// The width of one expert's hidden layer.
    pub width: usize,
    /// If this is true, the experts' weights are a softmax over the chosen experts only. Otherwise
    /// the softmax is over all experts.
    pub normalised: bool,
}

/// The type in which the KV cache stores keys and values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CacheType {
    Floats,
    /// Signed bytes, with one bf16 scale for every sixteen values.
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

/// A device's measured memory bandwidth and peak arithmetic rate. These are the two ceilings of the
/// roofline model, which gives the least time that a step could take.
#[derive(Debug, Clone, Copy)]
pub struct Ceilings {
    pub bytes_per_second: f64,
    pub flops_per_second: f64,
}

impl std::fmt::Display for Ceilings {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let bytes = self.bytes_per_second / 1e9;
        let sums = self.flops_per_second / 2e9;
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
/// Weights, caches and activations are allocated while the model loads, and are only overwritten
/// afterwards. Their addresses therefore never change, so a GPU can record a pass once and replay
/// it. Every operation sets the row count of its output.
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
    /// A [`RecurrentShape`] with its [`RecurrentWeights`].
    type Recurrent: Send + Sync;
    /// One recurrent layer's traces and states.
    type Memory: Send;
    /// The matrices of one layer's experts.
    type Experts: Send + Sync;

    /// The most rows that a plan may hold.
    fn max_rows(&self) -> usize;
    /// An estimate of the row count at which arithmetic takes as long as reading the weights. The
    /// scheduler uses it until it has measured real steps.
    fn cheap_rows(&self) -> usize;
    /// The bytes of one float in a cache or a trace.
    fn cache_element_bytes(&self) -> usize;
    /// The memory to give to the caches when the user sets no limit. Call this after everything
    /// else has been allocated.
    fn spare_memory(&self) -> Result<u64>;

    /// Returns `None` on a device that does not record graphs.
    fn replays(&self) -> Option<Replays> {
        None
    }

    fn table(&mut self, weights: Stored) -> Result<Self::Table>;
    /// Joins `parts` into one matrix, whose outputs are those of each part in turn. The parts may
    /// be stored in different types.
    fn matrix(&mut self, parts: Vec<Stored>) -> Result<Self::Matrix>;
    fn vector(&mut self, values: Vec<f32>) -> Result<Self::Vector>;
    fn rows(&mut self, width: usize) -> Result<Self::Rows>;
    /// Allocates rows that are f32 on every device, which the residual stream and the logits need.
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
    /// Loads a layer's experts from its gate, up and down matrices. Each matrix holds the rows of
    /// all experts, one expert after another.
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
    /// Applies FANformer's Fourier layer to `input + bias`, where `input` is f32. If `out` is wider
    /// than `input` by `n`, it gets the cosines of the first `n` values, their sines, and then the
    /// remaining values unchanged.
    fn fan(&mut self, input: &Self::Rows, bias: &Self::Vector, out: &mut Self::Rows) -> Result<()>;
    /// `rows += delta`.
    fn add(&mut self, delta: &Self::Rows, rows: &mut Self::Rows) -> Result<()>;
    /// `rows *= sigmoid(gates)`.
    fn attenuate(&mut self, gates: &Self::Rows, rows: &mut Self::Rows) -> Result<()>;
    /// Runs a recurrent layer: it carries out the plan's recalls and stores each row's trace. `out`
    /// gets the RMS norm of each head's output, multiplied by the SiLU of its gate.
    fn recur(
        &mut self,
        plan: &Plan,
        layer: &Self::Recurrent,
        input: &Self::Rows,
        epsilon: f32,
        memory: &mut Self::Memory,
        out: &mut Self::Rows,
    ) -> Result<()>;
    /// Sends each row through the experts that its f32 `logits` choose, and sums their results by
    /// weight. If there is one more logit than there are experts, the model has a shared expert.
    /// `out` must then already hold its result, which is weighted by that logit's sigmoid.
    fn mix_experts(
        &mut self,
        experts: &Self::Experts,
        logits: &Self::Rows,
        input: &Self::Rows,
        out: &mut Self::Rows,
    ) -> Result<()>;
    /// Drops all rows but the plan's outputs.
    fn keep_outputs(&mut self, plan: &Plan, rows: &mut Self::Rows) -> Result<()>;
    /// Samples a token for each of the plan's draws. `logits` has a row for each output.
    fn sample(&mut self, plan: &Plan, logits: &Self::Rows) -> Result<()>;

    /// Answers the plan's queries from the `logits` of the step that has just run. Few steps have
    /// queries, so this is not part of the pass that a GPU records.
    fn logprobs(&mut self, plan: &Plan, logits: &Self::Rows) -> Result<Vec<Logprobs>>;

    /// Copies the first `count` rows to the host.
    fn read(&mut self, rows: &Self::Rows, count: usize) -> Result<Vec<f32>>;
    /// Replaces the rows with values from the host. Call this only between steps.
    fn write(&mut self, rows: &mut Self::Rows, values: &[f32]) -> Result<()>;
}
