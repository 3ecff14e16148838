//! The least time that a decode step could take, from the model's size and the device's ceilings.

use super::{Config, Pools};
use crate::ops::{CacheType, Ceilings, Stored};

#[derive(Debug, Clone, Copy)]
pub struct Floor {
    pub ceilings: Ceilings,
    pub size: Size,
}

/// What a step reads and multiplies.
#[derive(Debug, Clone, Copy, Default)]
pub struct Size {
    /// The weights that every row meets, and all the experts' weights.
    dense: Amount,
    experts: Amount,
    /// The share of the experts that a row goes through.
    chosen: f64,
    /// The bytes of one slot, one trace and one state, over all layers.
    unit: Pools,
    /// What a row spends on each token that it attends to.
    attention_flops: usize,
}

#[derive(Debug, Clone, Copy, Default)]
struct Amount {
    weights: usize,
    bytes: usize,
}

impl Size {
    pub fn add(&mut self, matrix: &Stored, is_of_experts: bool) {
        let amount = if is_of_experts { &mut self.experts } else { &mut self.dense };
        amount.weights += matrix.rows * matrix.columns;
        amount.bytes += matrix.bytes.len();
    }

    pub fn with_cache(self, config: &Config, held_as: CacheType, float_bytes: usize) -> Self {
        Self {
            chosen: config
                .experts
                .map_or(0.0, |experts| experts.chosen as f64 / experts.count as f64),
            unit: Pools::unit(config, held_as, float_bytes),
            attention_flops: config
                .attentions()
                .map(|it| 4 * it.heads.queries * it.heads.dim)
                .sum(),
            ..self
        }
    }
}

impl Floor {
    /// For `rows` branches that share `prefix` tokens and have `suffix` of their own: the time to
    /// read the weights and each distinct token's KV once, or to do the arithmetic if that is longer.
    /// Rows are taken to choose their experts at random, and to share one recurrent state.
    pub fn seconds(&self, rows: usize, prefix: usize, suffix: usize) -> f64 {
        let Self { size, ceilings } = self;
        let bytes =
            size.dense.bytes + (prefix + rows * suffix) * size.unit.slots + size.unit.states;
        let called = 1.0 - (1.0 - size.chosen).powi(rows as i32);
        let bytes = bytes as f64 + called * size.experts.bytes as f64;
        let flops = 2 * size.dense.weights + (prefix + suffix) * size.attention_flops;
        let flops = rows as f64 * (flops as f64 + 2.0 * size.chosen * size.experts.weights as f64);
        f64::max(bytes / ceilings.bytes_per_second, flops / ceilings.flops_per_second)
    }
}
