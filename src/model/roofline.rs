//! A roofline estimate of the shortest time that a step could take, from the model's size and the
//! device's peak bandwidth and arithmetic rate.

use super::{Config, Pools};
use crate::ops::{CacheType, Ceilings, Stored};

/// The amount of memory traffic and arithmetic in a model's forward pass.
#[derive(Debug, Clone, Copy, Default)]
pub struct ModelSize {
    /// The weights that every row is multiplied by. `experts` covers the weights of all experts.
    dense: Amount,
    experts: Amount,
    /// The number of weights in the output layer, which prompt rows skip.
    head: usize,
    /// The share of the experts that a row goes through.
    chosen: f64,
    /// The bytes of one entry in each pool of the KV cache, summed over all layers.
    unit: Pools,
    /// The floating-point operations that a row spends on each token that it attends to.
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

    /// Returns the seconds that a decode step needs for memory traffic and for arithmetic. The
    /// larger of the two is a lower bound on the step's time.
    ///
    /// The step has `rows` branches, which share `prefix` tokens and each have `suffix` tokens of
    /// their own. The weights and each distinct token's KV are read once. Rows are assumed to
    /// choose their experts at random, and to share one recurrent state.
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

    /// Returns the seconds that the weight multiplications of a prompt take at the peak arithmetic
    /// rate.
    pub fn prompt_seconds(&self, on: Ceilings, tokens: usize) -> f64 {
        tokens as f64 * self.layer_flops() / on.flops_per_second
    }

    fn layer_flops(&self) -> f64 {
        2.0 * ((self.dense.weights - self.head) as f64 + self.chosen * self.experts.weights as f64)
    }
}
