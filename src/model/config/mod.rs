//! A model's shape: all that the one decoder needs to know of a family.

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
    /// The width of the feed-forward block that every row goes through. Beside experts that is the
    /// shared one, and 0 if there is none.
    pub feed_forward: usize,
    pub experts: Option<ExpertShape>,
    /// At least one is attention. Those of a kind have the same heads, so they share activations.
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
    /// In the matrix of queries, each head is followed by gates for its output, as in Qwen3.5.
    pub output_gate: bool,
    /// FANformer's: how many projections of a row go to attention as their cosines and sines.
    pub periodic_dims: Option<usize>,
    /// RoPE turns only this many of a head's first elements.
    pub rotated: usize,
    pub multipliers: Multipliers,
    /// The files hold each norm's gains less one, and the logarithms of the decay rates' sizes.
    /// llama.cpp's converter undoes both.
    pub as_trained: bool,
}

/// How a layer lets a token see those before it.
#[derive(Debug, Clone, PartialEq)]
pub enum Mixer {
    Attention(AttentionShape),
    Recurrent(RecurrentShape),
}

/// Granite's factors, which are 1 elsewhere.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Multipliers {
    pub embedding: f32,
    /// Of each block's result.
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

    /// The router has a logit for each expert, and one for the shared expert.
    pub fn router_width(&self) -> Option<usize> {
        self.experts.map(|experts| experts.count + usize::from(self.feed_forward > 0))
    }
}
