//! A layer's experts on the card, and the commands of kernels/experts.cuh.

use std::sync::Arc;

use super::driver::{Argument, Buffer, Command, Driver, Kernel};
use super::matmul::{Format, STRIP, tiled};
use super::{FULL_BLOCK, ROW_THREADS, Rows};
use crate::error::{Error, Result};
use crate::ops::{ExpertShape, Stored};

/// The most calls in a batch, and the most experts that a row can choose.
const BATCH_CALLS: usize = 32;
const WARP: usize = 32;

pub struct Experts {
    shape: ExpertShape,
    /// Gate, up and down, each as one tall matrix of tiles.
    matrices: [(Format, Buffer); 3],
}

/// What a step's calls on experts leave on their way. All layers share it.
pub struct Calls {
    /// By call: the expert, its weight, and the call's activations.
    experts: Buffer,
    weights: Buffer,
    gate_up: Buffer,
    gated: Buffer,
    results: Buffer,
    order: Buffer,
    batches: Buffer,
}

impl Experts {
    pub fn new(
        driver: &Arc<dyn Driver>,
        shape: ExpertShape,
        matrices: [Stored; 3],
    ) -> Result<Self> {
        let (ExpertShape { count, chosen, width, .. }, hidden) = (shape, matrices[0].columns);
        if count > FULL_BLOCK
            || chosen > WARP
            || !width.is_multiple_of(STRIP)
            || !hidden.is_multiple_of(STRIP)
        {
            return Err(Error::Environment(format!(
                "this model chooses {chosen} of {count} experts of {width} by {hidden}, and the GPU kernels take \
                 up to {WARP} of {FULL_BLOCK}, in multiples of {STRIP}; pass --device cpu"
            )));
        }
        let [gate, up, down] = matrices.map(|matrix| tiled(driver, matrix));
        Ok(Self { shape, matrices: [gate?, up?, down?] })
    }

    fn most_batches(&self, calls: usize) -> usize {
        calls.min(self.shape.count + calls / BATCH_CALLS)
    }

    pub fn commands(
        &self,
        plan: &Buffer,
        scratch: &Calls,
        logits: &Rows,
        input: &Rows,
        out: &Rows,
    ) -> Vec<Command> {
        let ExpertShape { count, chosen, width, normalised } = self.shape;
        let Calls { experts, weights, gate_up, gated, results, order, batches } = scratch;
        let (calls, hidden) = (input.len * chosen, input.width);
        let most = self.most_batches(calls);
        let multiply = |index: usize,
                        [outputs, columns]: [usize; 2],
                        input: &dyn Argument,
                        calls_an_input: usize,
                        out: u64,
                        stride: usize| {
            let (format, tiles) = &self.matrices[index];
            Format::staged(format!("multiply_experts_{}", format.name()), BATCH_CALLS).on(
                [outputs / STRIP, most],
                &[tiles, batches, order, input, &calls_an_input, &columns, &out, &stride],
            )
        };
        let shared_logits = if logits.width > count { logits.at(0, count) } else { 0 };
        vec![
            Kernel::new("route", WARP).on(
                [input.len, 1],
                &[
                    plan,
                    logits,
                    &logits.width,
                    &count,
                    &chosen,
                    &usize::from(normalised),
                    experts,
                    weights,
                ],
            ),
            Kernel::new("batch_calls", FULL_BLOCK)
                .on([1, 1], &[experts, &calls, order, batches, &most]),
            multiply(0, [width, hidden], input, chosen, gate_up.at(0), 2 * width),
            multiply(1, [width, hidden], input, chosen, gate_up.at(2 * width), 2 * width),
            Kernel::new("gate", ROW_THREADS)
                .on([calls, width.div_ceil(8 * ROW_THREADS)], &[gate_up, &width, gated]),
            multiply(2, [hidden, width], gated, 1, results.at(0), hidden),
            Kernel::new("mix_experts", ROW_THREADS).on(
                out.grid(),
                &[experts, weights, results, &chosen, &shared_logits, &logits.width, &hidden, out],
            ),
        ]
    }
}

impl Calls {
    pub fn new(driver: &Arc<dyn Driver>) -> Result<Self> {
        let empty = || Buffer::new(driver, 0);
        let (experts, weights, order, batches) = (empty()?, empty()?, empty()?, empty()?);
        Ok(Self {
            experts,
            weights,
            order,
            batches,
            gate_up: empty()?,
            gated: empty()?,
            results: empty()?,
        })
    }

    /// Makes room for `rows` to go through `layer`. Buffers may move, which voids all earlier commands.
    pub fn reserve(&mut self, layer: &Experts, rows: usize, hidden: usize) -> Result<()> {
        let (calls, width) = (rows * layer.shape.chosen, layer.shape.width);
        let sizes = [
            (&mut self.experts, 4 * calls),
            (&mut self.weights, 4 * calls),
            (&mut self.order, 4 * calls),
            (&mut self.batches, 16 * layer.most_batches(calls)),
            (&mut self.gate_up, 4 * calls * width),
            (&mut self.gated, 2 * calls * width),
            (&mut self.results, 2 * calls * hidden),
        ];
        sizes.into_iter().try_for_each(|(buffer, bytes)| buffer.reserve(bytes).map(drop))
    }
}
