//! A language model: its shape, weights, tokenizer and chat template, and the decoder that runs it.
//! The model owns the KV pool but not its bookkeeping: a [`Plan`] tells it which slots to use.

mod budget;
mod chat;
pub mod choice;
mod config;
mod decoder;
mod folder;
mod gguf;
mod gpu;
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
pub use template::{Message, Template, TemplateVariables};
pub use tokenizer::Tokenizer;
pub use weights::Quant;

use crate::error::Result;
use crate::ops::{CacheType, Odds, Plan, Replays};

/// A loaded model, as the engine sees it.
pub trait Forward: Send {
    fn limits(&self) -> ModelLimits;
    /// Runs one step and returns an id for each of the plan's draws.
    fn forward(&mut self, plan: &Plan) -> Result<Vec<u32>>;
    /// Answers the queries of `plan`, which was the last to run.
    fn logprobs(&mut self, plan: &Plan) -> Result<Vec<Odds>>;
    /// How many steps so far ran as CUDA graphs. `None` on a CPU.
    fn replays(&self) -> Option<Replays> {
        None
    }
}

/// A model with real weights, which tests and benchmarks can look into.
pub trait Model: Forward {
    fn cache_type(&self) -> CacheType;
    fn size(&self) -> ModelSize;
    /// The logits of `plan`, which was the last to run: a row for each output.
    #[cfg_attr(not(feature = "internals"), allow(dead_code))]
    fn logits(&mut self, plan: &Plan) -> Result<Vec<f32>>;
    /// Runs a step, and gives each attention layer's queries, keys and values before RoPE, in rows of
    /// `width`. A GPU replays its passes, so a model that is run by this is run by nothing else.
    fn heads(&mut self, plan: &Plan, width: usize) -> Result<Vec<Vec<f32>>>;
}

#[derive(Debug, Clone, Copy, Default)]
pub struct ModelLimits {
    /// The tokens that the KV pool holds.
    pub slots: usize,
    /// What recurrent layers can remember; both 0 if there are none.
    pub traces: usize,
    pub states: usize,
    /// The most rows in a step.
    pub rows: usize,
    /// About how many rows cost as much as reading the weights does.
    pub cheap_rows: usize,
    pub context: usize,
    pub vocabulary: usize,
}
