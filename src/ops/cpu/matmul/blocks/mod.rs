//! The weight formats that have kernels here. Each holds GGML's very numbers, rearranged so that
//! a lane is an output: sixteen outputs advance together, and nothing is ever summed across lanes.
//! Weights are unpacked once for a tile of rows, which is why small batches run at prompt speed.

mod abreast;
mod codebooks;
mod grouped;
mod k_quants;

use bytemuck::{Pod, Zeroable};
use half::f16;

pub use self::abreast::ABREAST;
pub use self::codebooks::{IQ4NL, IQ4XS};
pub use self::k_quants::{Q4K, Q5K, Q6K};
use super::inputs::{Input, Short};
use crate::ops::cpu::simd::{Dot, Element, Lanes, prefetch};

/// The weights of sixteen outputs for one run of inputs.
pub trait Block: Pod + Send + Sync {
    type Input: Input;

    /// Fills one lane from that output's bytes in the file.
    fn set(&mut self, lane: usize, stored: &[u8]);

    /// Adds this block's share of the product to the sums of `R` rows.
    fn accumulate<S: Dot, const R: usize>(
        &self,
        simd: S,
        inputs: &[Self::Input; R],
        sums: &mut [S::F32; R],
        ahead: &mut Ahead,
    );

    /// Multiplies up to [`ABREAST`] panels by `inputs`, which are `[block][row]`, into `sums`, which
    /// are `[panel][row]`.
    #[inline(always)]
    fn sweep<S: Dot>(
        simd: S,
        panels: &[Self],
        inputs: &[Self::Input],
        rows: usize,
        sums: &mut [S::F32],
    ) {
        by_tiles(simd, panels, inputs, rows, sums);
    }
}

/// One block after another, and in each one tile of rows after another. The panels take turns, since
/// one stream does not keep a core's memory queue full.
#[inline(always)]
fn by_tiles<S: Dot, B: Block>(
    simd: S,
    panels: &[B],
    inputs: &[B::Input],
    rows: usize,
    sums: &mut [S::F32],
) {
    let stride = 32usize.div_ceil(rows.div_ceil(S::TILE));
    let length = inputs.len() / rows;
    for (at, inputs) in inputs.chunks_exact(rows).enumerate() {
        let later = later::<B>(at, length);
        for (panel, sums) in panels.chunks_exact(length).zip(sums.chunks_exact_mut(rows)) {
            let (block, address) = (&panel[at], panel.as_ptr().wrapping_add(later).cast::<u8>());
            let mut ahead = Ahead { address, stride };
            for (inputs, sums) in inputs.chunks(S::TILE).zip(sums.chunks_mut(S::TILE)) {
                macro_rules! tile {
                    ($($rows:literal)*) => {
                        match inputs.len() {
                            $($rows if $rows <= S::TILE => block.accumulate::<S, $rows>(
                                simd,
                                &inputs.as_chunks().0[0],
                                &mut sums.as_chunks_mut().0[0],
                                &mut ahead,
                            ),)*
                            _ => unreachable!("a tile has 1 to 8 rows"),
                        }
                    };
                }
                tile!(1 2 3 4 5 6 7 8);
            }
        }
    }
}

/// The block to ask memory for while a panel of `length` blocks is `at` one. After its last comes the
/// first of the panel that will take its place.
#[inline(always)]
fn later<B>(at: usize, length: usize) -> usize {
    /// At least how far ahead that is, in bytes.
    const LEAD: usize = 2560;
    let later = at + LEAD.div_ceil(size_of::<B>()).max(2);
    if later < length { later } else { later + (ABREAST - 1) * length }
}

/// Asks memory for weights before they are needed, at an even rate: a burst would stall the core.
pub struct Ahead {
    address: *const u8,
    /// How far to move for each 32 bytes of weights used: less, the more tiles reuse them.
    stride: usize,
}

impl Ahead {
    #[inline(always)]
    fn fetch(&mut self, used: usize) {
        for line in 0..used.div_ceil(64) {
            prefetch(self.address);
            self.address = self.address.wrapping_add(self.stride * (used - 64 * line).min(64) / 32);
        }
    }
}

fn half_at(bytes: &[u8], at: usize) -> f16 {
    f16::from_le_bytes([bytes[at], bytes[at + 1]])
}

/// `sum += value * scale`.
#[inline(always)]
fn add<S: Dot>(simd: S, sum: &mut S::F32, value: S::F32, scale: f32) {
    *sum = simd.mul_add(value, simd.splat(scale), *sum);
}

/// 32 weights, each `step * q` with `q` a signed byte.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q8 {
    quants: [Lanes<[u8; 4]>; 8],
    step: Lanes<f16>,
}

impl Block for Q8 {
    type Input = Short;

    fn set(&mut self, lane: usize, stored: &[u8]) {
        self.step[lane] = half_at(stored, 0);
        for (quants, quad) in self.quants.iter_mut().zip(stored[2..].as_chunks().0) {
            quants[lane] = *quad;
        }
    }

    #[inline(always)]
    fn accumulate<S: Dot, const R: usize>(
        &self,
        simd: S,
        inputs: &[Short; R],
        sums: &mut [S::F32; R],
        ahead: &mut Ahead,
    ) {
        let mut totals = [simd.splat_i32(0); R];
        for r in 0..R {
            totals[r] = simd.splat_i32(inputs[r].centring);
        }
        for quad in 0..8 {
            ahead.fetch(64);
            let weights = simd.bytes(&self.quants[quad]);
            for r in 0..R {
                totals[r] = simd.dot_signed(totals[r], weights, &inputs[r].quads[quad]);
            }
        }
        ahead.fetch(size_of::<Self>() - size_of_val(&self.quants));
        let step = simd.load_f16(&self.step);
        for r in 0..R {
            add(simd, &mut sums[r], simd.mul(simd.to_f32(totals[r]), step), inputs[r].scale);
        }
    }
}

/// 32 float weights. They keep their stored width in memory and are multiplied as f32.
impl<T: Element> Block for [Lanes<T>; 32] {
    type Input = [f32; 32];

    fn set(&mut self, lane: usize, stored: &[u8]) {
        for (weights, bytes) in self.iter_mut().zip(stored.chunks_exact(size_of::<T>())) {
            weights[lane] = bytemuck::pod_read_unaligned(bytes);
        }
    }

    #[inline(always)]
    fn accumulate<S: Dot, const R: usize>(
        &self,
        simd: S,
        inputs: &[[f32; 32]; R],
        sums: &mut [S::F32; R],
        ahead: &mut Ahead,
    ) {
        let mut totals = [simd.splat(0.0); R];
        for (i, weights) in self.iter().enumerate() {
            ahead.fetch(size_of_val(weights));
            let weights = T::load(simd, weights);
            for r in 0..R {
                totals[r] = simd.mul_add(weights, simd.splat(inputs[r][i]), totals[r]);
            }
        }
        for r in 0..R {
            add(simd, &mut sums[r], totals[r], 1.0);
        }
    }
}
