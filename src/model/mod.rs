//! Everything about a language model: its configuration, weights, tokenizer and chat template, and
//! the decoder that runs it.
//!
//! The model owns the memory of the KV cache, but the engine does the bookkeeping. For each step, a
//! [`Plan`] tells the model which slots to read and write.

mod budget;
mod chat;
pub mod choice;
mod config;
mod decoder;
mod folder;
mod gguf;
mod gpu;
mod infill;
mod load;
mod observer;
mod options;
mod pools;
mod preflight;
mod roofline;
mod template;
mod tokenizer;
pub mod weights;

pub use chat::{Chat, ReplyStart, Thinking};
pub use config::{Config, Mixer, Multipliers};
pub use decoder::Decoder;
pub use folder::read_chat;
pub use gguf::Gguf;
pub use gpu::Gpu;
pub use load::{ModelSource, check_device, locate, measure_ceilings, random_model};
pub use observer::AttentionObserver;
pub use options::{Device, ModelOptions};
pub use pools::{CacheOptions, Pools};
pub use roofline::ModelSize;
pub use template::{ChatVariables, Message, Template};
pub use tokenizer::Tokenizer;
pub use weights::Quant;

use crate::error::Result;
use crate::ops::{CacheType, Logprobs, Plan, Replays};

/// A loaded model, as the engine sees it.
pub trait Forward: Send {
    fn limits(&self) -> ModelLimits;
    /// Runs one step and returns an id for each of the plan's draws.
    fn forward(&mut self, plan: &Plan) -> Result<Vec<u32>>;
    /// Returns the log-probabilities that the queries of `plan` ask for. `plan` must be the last
    /// one that was run.
    fn logprobs(&mut self, plan: &Plan) -> Result<Vec<Logprobs>>;
    /// How many steps so far ran as CUDA graphs. `None` on a CPU.
    fn replays(&self) -> Option<Replays> {
        None
    }
}

/// A model with real weights, which tests and benchmarks can look into.
pub trait Model: Forward {
    fn cache_type(&self) -> CacheType;
    fn size(&self) -> ModelSize;
    /// Returns a row of logits for each output of `plan`, which must be the last one that was run.
    #[cfg_attr(not(feature = "internals"), allow(dead_code))]
    fn logits(&mut self, plan: &Plan) -> Result<Vec<f32>>;
    /// Runs a step, and returns each attention layer's queries, keys and values before RoPE, in
    /// rows of `width`. A GPU records a pass once and then replays it, so do not mix this method
    /// with plain `forward` calls on one model.
    fn heads(&mut self, plan: &Plan, width: usize) -> Result<Vec<Vec<f32>>>;
}

/// The capacities of a loaded model, which the scheduler must stay within.
#[derive(Debug, Clone, Copy, Default)]
pub struct ModelLimits {
    /// The tokens that the KV pool holds.
    pub slots: usize,
    /// The capacity of the recurrent cache, in traces and in states. Both are 0 for a model with no
    /// recurrent layers.
    pub traces: usize,
    pub states: usize,
    /// The most rows in a step.
    pub rows: usize,
    /// The approximate number of rows at which a step's arithmetic takes as long as reading the
    /// weights.
    pub cheap_rows: usize,
    pub context: usize,
    pub vocabulary: usize,
    /// The number of the model's parameters, counting every expert.
    pub parameters: u64,
}
