//! Where weights come from: files, files quantised on the way, or a random generator. All give one
//! tensor at a time, so loading never holds more than the model and one tensor.

mod checkpoint;
pub mod packed;
mod quantised;
mod random;

pub use checkpoint::Checkpoint;
pub use quantised::{Quant, Quantised};
pub use random::Random;

use super::Config;
use crate::error::Result;
use crate::ops::Stored;

/// A source of a model's tensors, in transformers' row order.
pub trait Weights: Send {
    fn read(&mut self, tensor: Tensor) -> Result<Stored>;
}

/// One of a decoder's tensors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tensor {
    Embedding,
    Layer(usize, Part),
    FinalNorm,
    Head,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    AttentionNorm,
    Query,
    Key,
    Value,
    Output,
    FeedForwardNorm,
    Gate,
    Up,
    Down,
    QueryBias,
    KeyBias,
    ValueBias,
    QueryNorm,
    KeyNorm,
}

impl Tensor {
    /// Every tensor that a model's files must hold.
    pub fn all(config: &Config) -> impl Iterator<Item = Self> {
        use Part::*;
        let parts = [AttentionNorm, Query, Key, Value, Output, FeedForwardNorm, Gate, Up, Down];
        let biases = [QueryBias, KeyBias, ValueBias].into_iter().filter(|_| config.qkv_bias);
        let parts = parts
            .into_iter()
            .chain(biases)
            .chain([QueryNorm, KeyNorm].into_iter().filter(|_| config.qk_norm));
        let layers = (0..config.layers.len())
            .flat_map(move |i| parts.clone().map(move |part| Self::Layer(i, part)));
        let head = (!config.tied).then_some(Self::Head);
        [Self::Embedding, Self::FinalNorm].into_iter().chain(layers).chain(head)
    }

    /// `(rows, columns)`.
    pub fn shape(self, config: &Config) -> (usize, usize) {
        let Config { hidden, feed_forward, .. } = *config;
        let heads = config.heads();
        match self {
            Self::Embedding | Self::Head => (config.vocabulary, hidden),
            Self::FinalNorm | Self::Layer(_, Part::AttentionNorm | Part::FeedForwardNorm) => {
                (1, hidden)
            }
            Self::Layer(_, Part::Query) => (heads.queries * heads.dim, hidden),
            Self::Layer(_, Part::Key | Part::Value) => (heads.kv * heads.dim, hidden),
            Self::Layer(_, Part::Output) => (hidden, heads.queries * heads.dim),
            Self::Layer(_, Part::Gate | Part::Up) => (feed_forward, hidden),
            Self::Layer(_, Part::Down) => (hidden, feed_forward),
            Self::Layer(_, Part::QueryBias) => (1, heads.queries * heads.dim),
            Self::Layer(_, Part::KeyBias | Part::ValueBias) => (1, heads.kv * heads.dim),
            Self::Layer(_, Part::QueryNorm | Part::KeyNorm) => (1, heads.dim),
        }
    }

    /// Its names in a safetensors file and in a GGUF file.
    pub fn names(self) -> [String; 2] {
        let (layer, part) = match self {
            Self::Embedding => {
                return ["model.embed_tokens.weight", "token_embd.weight"].map(Into::into);
            }
            Self::FinalNorm => return ["model.norm.weight", "output_norm.weight"].map(Into::into),
            Self::Head => return ["lm_head.weight", "output.weight"].map(Into::into),
            Self::Layer(layer, part) => (layer, part),
        };
        let (safetensors, gguf) = match part {
            Part::AttentionNorm => ("input_layernorm", "attn_norm"),
            Part::Query | Part::QueryBias => ("self_attn.q_proj", "attn_q"),
            Part::Key | Part::KeyBias => ("self_attn.k_proj", "attn_k"),
            Part::Value | Part::ValueBias => ("self_attn.v_proj", "attn_v"),
            Part::Output => ("self_attn.o_proj", "attn_output"),
            Part::FeedForwardNorm => ("post_attention_layernorm", "ffn_norm"),
            Part::Gate => ("mlp.gate_proj", "ffn_gate"),
            Part::Up => ("mlp.up_proj", "ffn_up"),
            Part::Down => ("mlp.down_proj", "ffn_down"),
            Part::QueryNorm => ("self_attn.q_norm", "attn_q_norm"),
            Part::KeyNorm => ("self_attn.k_norm", "attn_k_norm"),
        };
        let kind = if matches!(part, Part::QueryBias | Part::KeyBias | Part::ValueBias) {
            "bias"
        } else {
            "weight"
        };
        [format!("model.layers.{layer}.{safetensors}.{kind}"), format!("blk.{layer}.{gguf}.{kind}")]
    }
}
