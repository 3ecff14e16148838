//! The least time that a decode step could take, from the model's size and the device's ceilings.

use super::Config;
use crate::ops::{Ceilings, Stored};

#[derive(Debug, Clone, Copy)]
pub struct Floor {
    pub ceilings: Ceilings,
    pub size: Size,
}

/// What a step reads and multiplies.
#[derive(Debug, Clone, Copy)]
pub struct Size {
    pub weights: usize,
    pub weight_bytes: usize,
    /// The keys and values of one token, over all layers.
    pub token_bytes: usize,
    /// What a row spends on each token that it attends to.
    pub attention_flops: usize,
}

impl Size {
    pub fn without_weights(config: &Config, cache_element_bytes: usize) -> Self {
        let heads = config.heads();
        let per_head = config.layers.len() * 2 * heads.dim;
        let token_bytes = per_head * heads.kv * cache_element_bytes;
        Self {
            weights: 0,
            weight_bytes: 0,
            token_bytes,
            attention_flops: 2 * per_head * heads.queries,
        }
    }

    pub fn add(&mut self, matrix: &Stored) {
        self.weights += matrix.rows * matrix.columns;
        self.weight_bytes += matrix.bytes.len();
    }
}

impl Floor {
    /// For `rows` branches that share `prefix` tokens and have `suffix` of their own: the time to
    /// read the weights and each distinct token's KV once, or to do the arithmetic if that is longer.
    pub fn seconds(&self, rows: usize, prefix: usize, suffix: usize) -> f64 {
        let Self { size, ceilings } = self;
        let bytes = size.weight_bytes + (prefix + rows * suffix) * size.token_bytes;
        let flops = rows * (2 * size.weights + (prefix + suffix) * size.attention_flops);
        f64::max(bytes as f64 / ceilings.bytes_per_second, flops as f64 / ceilings.flops_per_second)
    }
}
