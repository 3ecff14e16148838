//! A model's architecture and sizes. One decoder runs every supported family of models, and
//! [`Config`] describes all the ways in which they differ.

mod file;
mod olmo;
mod rope;

use std::path::Path;

use crate::error::{Blame, Result};
use crate::ops::{AttentionShape, ExpertShape, Heads, RecurrentShape};

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub vocabulary: usize,
    pub hidden: usize,
    /// The width of the feed-forward block that every token goes through. In a mixture of experts
    /// this is the shared expert, and the width is 0 if there is none.
    pub feed_forward: usize,
    pub experts: Option<ExpertShape>,
    /// At least one layer is an attention layer. All layers of one kind have the same heads, so
    /// they can share activation buffers.
    pub layers: Vec<Mixer>,
    /// The most positions that the model was trained for.
    pub context: usize,
    pub epsilon: f32,
    /// The embeddings serve as the output matrix too.
    pub tied: bool,
    /// Queries, keys and values have biases, as in Qwen2.
    pub qkv_bias: bool,
    /// Each head of the queries and keys is normalised, as in Qwen3.
    pub qk_norm: bool,
    /// Whether each head's rows in the query matrix are followed by rows that gate the head's
    /// output, as in Qwen3.5.
    pub output_gate: bool,
    /// For FANformer, the number of projections that are passed to attention as cosines and sines.
    pub periodic_dims: Option<usize>,
    /// The number of elements at the start of each head that RoPE rotates.
    pub rotated: usize,
    pub multipliers: Multipliers,
    /// Whether the files store each norm's gains minus one, and the logarithms of the magnitudes of
    /// the decay rates, as Qwen3.5's original weights do. llama.cpp's converter undoes both.
    pub as_trained: bool,
}

/// The part of a layer that mixes information between tokens.
#[derive(Debug, Clone, PartialEq)]
pub enum Mixer {
    Attention(AttentionShape),
    Recurrent(RecurrentShape),
}

/// Granite's scaling factors, which are all 1 in other families.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Multipliers {
    pub embedding: f32,
    /// Scales each block's output before it is added to the residual stream.
    pub residual: f32,
    pub logits: f32,
}

impl Config {
    /// Works like [`from_json`](Self::from_json), but gives an error that names the model at `path`.
    pub(super) fn of_model(path: &Path, json: &serde_json::Value) -> Result<Self> {
        Self::from_json(json)
            .or_environment(|| format!("cannot run {}; choose another --model", path.display()))
    }

    pub fn attentions(&self) -> impl Iterator<Item = &AttentionShape> {
        self.layers.iter().filter_map(|layer| match layer {
            Mixer::Attention(shape) => Some(shape),
            Mixer::Recurrent(_) => None,
        })
    }

    pub fn attentions_mut(&mut self) -> impl Iterator<Item = &mut AttentionShape> {
        self.layers.iter_mut().filter_map(|layer| match layer {
            Mixer::Attention(shape) => Some(shape),
            Mixer::Recurrent(_) => None,
        })
    }

    pub fn recurrences(&self) -> impl Iterator<Item = RecurrentShape> {
        self.layers.iter().filter_map(|layer| match layer {
            Mixer::Attention(_) => None,
            Mixer::Recurrent(shape) => Some(*shape),
        })
    }

    pub fn heads(&self) -> Heads {
        self.attentions().next().expect("a model with no attention is refused").heads
    }

    /// Whether the matrices' rows divide into the blocks of the K-quants.
    pub fn fits_k_blocks(&self) -> bool {
        let widths = [self.hidden, self.feed_forward, self.experts.map_or(0, |it| it.width)];
        widths.iter().all(|width| width.is_multiple_of(256))
    }

    /// Returns the number of the router's logits: one for each expert, and one for any shared
    /// expert.
    pub fn router_width(&self) -> Option<usize> {
        self.experts.map(|experts| experts.count + usize::from(self.feed_forward > 0))
    }
}
