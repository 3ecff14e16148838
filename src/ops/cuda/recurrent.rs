//! A recurrent layer on the GPU, and the commands of kernels/recurrent.cuh.

use std::sync::Arc;

use half::bf16;

use super::driver::{Buffer, Driver, GpuCommand, Kernel};
use super::{ROW_THREADS, Rows};
use crate::error::{Error, Result};
use crate::ops::{RecurrentShape, RecurrentWeights};

const HEAD: usize = 128;
/// The columns of a head that one block takes.
const BAND: usize = 32;

pub struct Recurrent {
    shape: RecurrentShape,
    convolution: Buffer,
    rates: Buffer,
    biases: Buffer,
    gains: Buffer,
}

pub struct Memory {
    traces: Buffer,
    decays: Buffer,
    states: Buffer,
}

impl Recurrent {
    pub fn new(
        driver: &Arc<dyn Driver>,
        shape: RecurrentShape,
        weights: RecurrentWeights,
    ) -> Result<Self> {
        if shape.dim != HEAD {
            return Err(Error::Environment(format!(
                "this model has recurrent heads of size {}, and the GPU kernels take {HEAD}; pass --device cpu",
                shape.dim
            )));
        }
        Ok(Self {
            shape,
            convolution: Buffer::holding(driver, &weights.convolution)?,
            rates: Buffer::holding(driver, &weights.rates)?,
            biases: Buffer::holding(driver, &weights.biases)?,
            gains: Buffer::holding(driver, &weights.gains)?,
        })
    }

    pub fn memory(&self, driver: &Arc<dyn Driver>, traces: usize, states: usize) -> Result<Memory> {
        Ok(Memory {
            traces: Buffer::new(driver, traces * self.shape.trace_width() * size_of::<bf16>())?,
            decays: Buffer::new(driver, traces * self.shape.value_heads * size_of::<f32>())?,
            states: Buffer::new(
                driver,
                states * self.shape.output_width() * HEAD * size_of::<f32>(),
            )?,
        })
    }

    /// Returns the layer's commands for one step. `mixed` must have room for each row's channels as
    /// f32.
    pub fn commands(
        &self,
        plan: &Buffer,
        input: &Rows,
        epsilon: f32,
        memory: &Memory,
        mixed: &Buffer,
        out: &Rows,
    ) -> [GpuCommand; 4] {
        let Self { shape, convolution, rates, biases, gains } = self;
        let RecurrentShape { key_heads, value_heads, tiled, .. } = shape;
        let Memory { traces, decays, states } = memory;
        let kernel = |name| Kernel::new(name, ROW_THREADS);
        let channels = [input.len, shape.channels().div_ceil(8 * ROW_THREADS)];
        [
            kernel("start_traces").on(
                channels,
                &[plan, input, rates, biases, key_heads, value_heads, traces, decays],
            ),
            kernel("convolve")
                .on(channels, &[plan, convolution, key_heads, value_heads, traces, mixed]),
            kernel("recur").on(
                [*value_heads, HEAD / BAND],
                &[
                    plan,
                    input,
                    key_heads,
                    value_heads,
                    &usize::from(*tiled),
                    traces,
                    decays,
                    states,
                    mixed,
                ],
            ),
            kernel("gate_readouts").on(
                out.grid(),
                &[plan, mixed, input, gains, &epsilon, key_heads, value_heads, out],
            ),
        ]
    }
}
