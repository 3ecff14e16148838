//! The least time that a decode step could take, from the model's size and the device's ceilings.

use super::{Config, Pools};
use crate::ops::{CacheType, Ceilings, Stored};

/// What a step reads and multiplies.
#[derive(Debug, Clone, Copy, Default)]
pub struct ModelSize {
    /// The weights that every row meets, and all the experts' weights.
    dense: Amount,
    experts: Amount,
    /// The weights of the output layer, which a prompt's rows do not meet.
    head: usize,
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

impl ModelSize {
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
            head: config.vocabulary * config.hidden,
            unit: Pools::unit(config, held_as, float_bytes),
            attention_flops: config
                .attentions()
                .map(|it| 4 * it.heads.queries * it.heads.dim)
                .sum(),
            ..self
        }
    }

    /// For `rows` branches that share `prefix` tokens and have `suffix` of their own: the seconds to
    /// read the weights and each distinct token's KV once, and those to do the arithmetic. The floor is
    /// the longer. Rows are taken to choose their experts at random, and to share one recurrent state.
    pub fn step_seconds(
        &self,
        on: Ceilings,
        rows: usize,
        prefix: usize,
        suffix: usize,
    ) -> [f64; 2] {
        let bytes =
            self.dense.bytes + (prefix + rows * suffix) * self.unit.slots + self.unit.states;
        let called = 1.0 - (1.0 - self.chosen).powi(rows as i32);
        let bytes = bytes as f64 + called * self.experts.bytes as f64;
        let flops =
            self.layer_flops() + (2 * self.head + (prefix + suffix) * self.attention_flops) as f64;
        [bytes / on.bytes_per_second, rows as f64 * flops / on.flops_per_second]
    }

    /// The seconds of a prompt's products with weights.
    pub fn prompt_seconds(&self, on: Ceilings, tokens: usize) -> f64 {
        tokens as f64 * self.layer_flops() / on.flops_per_second
    }

    fn layer_flops(&self) -> f64 {
        2.0 * ((self.dense.weights - self.head) as f64 + self.chosen * self.experts.weights as f64)
    }
}
