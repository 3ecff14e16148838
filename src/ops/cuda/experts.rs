//! A layer's experts on the GPU, and the commands of kernels/experts.cuh.

use std::sync::Arc;

use super::driver::{Argument, Buffer, Driver, GpuCommand, Kernel};
use super::matmul::{Format, STRIP, tiled};
use super::{FULL_BLOCK, ROW_THREADS, Rows};
use crate::error::{Error, Result};
use crate::ops::{ExpertShape, Stored};

/// The most assignments in a batch. An assignment sends one row to one expert.
const BATCH_SIZE: usize = 32;
const WARP: usize = 32;

pub struct Experts {
    shape: ExpertShape,
    /// The gate, up and down matrices. Each holds the tiles of all experts, one expert after
    /// another.
    matrices: [(Format, Buffer); 3],
}

/// Scratch memory for one step's assignments of rows to experts. All layers share it.
pub struct Assignments {
    /// Each of the next five buffers has an entry for each assignment: its expert, its weight, and
    /// its activations at three stages.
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
        let ExpertShape { count, chosen, width, .. } = shape;
        let hidden = matrices[0].columns;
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

    fn max_batches(&self, assignments: usize) -> usize {
        assignments.min(self.shape.count + assignments / BATCH_SIZE)
    }

    pub fn commands(
        &self,
        plan: &Buffer,
        scratch: &Assignments,
        logits: &Rows,
        input: &Rows,
        out: &Rows,
    ) -> Vec<GpuCommand> {
        let ExpertShape { count, chosen, width, normalised } = self.shape;
        let Assignments { experts, weights, gate_up, gated, results, order, batches } = scratch;
        let assignments = input.len * chosen;
        let hidden = input.width;
        let most = self.max_batches(assignments);
        let multiply = |index: usize,
                        [outputs, columns]: [usize; 2],
                        input: &dyn Argument,
                        uses_per_input: usize,
                        out: u64,
                        stride: usize| {
            let (format, tiles) = &self.matrices[index];
            Format::staged(format!("multiply_experts_{}", format.name()), BATCH_SIZE).on(
                [outputs / STRIP, most],
                &[tiles, batches, order, input, &uses_per_input, &columns, &out, &stride],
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
            Kernel::new("batch_assignments", FULL_BLOCK)
                .on([1, 1], &[experts, &assignments, order, batches, &most]),
            multiply(0, [width, hidden], input, chosen, gate_up.at(0), 2 * width),
            multiply(1, [width, hidden], input, chosen, gate_up.at(2 * width), 2 * width),
            Kernel::new("gate", ROW_THREADS)
                .on([assignments, width.div_ceil(8 * ROW_THREADS)], &[gate_up, &width, gated]),
            multiply(2, [hidden, width], gated, 1, results.at(0), hidden),
            Kernel::new("mix_experts", ROW_THREADS).on(
                out.grid(),
                &[experts, weights, results, &chosen, &shared_logits, &logits.width, &hidden, out],
            ),
        ]
    }
}

impl Assignments {
    pub fn new(driver: &Arc<dyn Driver>) -> Result<Self> {
        let empty = || Buffer::new(driver, 0);
        let experts = empty()?;
        let weights = empty()?;
        let order = empty()?;
        let batches = empty()?;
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

    /// Grows the buffers so that `rows` rows can go through `layer`. They may be reallocated, which
    /// invalidates all earlier commands.
    pub fn reserve(&mut self, layer: &Experts, rows: usize, hidden: usize) -> Result<()> {
        let assignments = rows * layer.shape.chosen;
        let width = layer.shape.width;
        let sizes = [
            (&mut self.experts, 4 * assignments),
            (&mut self.weights, 4 * assignments),
            (&mut self.order, 4 * assignments),
            (&mut self.batches, 16 * layer.max_batches(assignments)),
            (&mut self.gate_up, 4 * assignments * width),
            (&mut self.gated, 2 * assignments * width),
            (&mut self.results, 2 * assignments * hidden),
        ];
        sizes.into_iter().try_for_each(|(buffer, bytes)| buffer.reserve(bytes).map(drop))
    }
}
