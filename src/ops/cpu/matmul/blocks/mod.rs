//! The weight formats that have their own CPU kernels.
//!
//! Each format holds exactly the numbers of the GGML format, rearranged so that each SIMD lane
//! computes a different output. Sixteen outputs advance together, and no slow sum across lanes is
//! needed. Weights are unpacked once for several rows, which makes small batches efficient.
//!
//! A *quant* is the integer that stands for one weight or activation. A *quad* is four consecutive
//! quants, which one lane multiplies in one instruction. A *panel* is all the blocks of sixteen
//! outputs, and a *tile* is as many rows as fit in registers at once.

mod codebooks;
mod few_rows;
mod grouped;
mod k_quants;
mod many_rows;
mod order;

use bytemuck::{Pod, Zeroable};
use half::f16;

pub use self::codebooks::{IQ4NL, IQ4XS};
pub use self::k_quants::{Q4K, Q5K, Q6K};
pub use self::order::{BlockOrder, BlockPlaces, PANELS_AT_ONCE};
use super::inputs::{Input32, InputBlock};
use crate::ops::simd::{Dot, Element, Lanes, prefetch};

/// The weights of sixteen outputs for one block of inputs.
pub trait Block: Pod + Send + Sync {
    type Input: InputBlock;

    /// Fills one lane from that output's bytes in the file.
    fn set(&mut self, lane: usize, stored: &[u8]);

    /// Adds this block's share of the product to the sums of `R` rows.
    fn accumulate<S: Dot, const R: usize>(
        &self,
        simd: S,
        inputs: &[Self::Input; R],
        sums: &mut [S::F32; R],
        prefetcher: &mut Prefetcher,
    );

    /// Multiplies up to [`PANELS_AT_ONCE`] panels by `inputs`, which are `[block][row]`, into `sums`, which
    /// are `[panel][row]`.
    #[inline(always)]
    fn sweep<S: Dot>(
        simd: S,
        panels: &[Self],
        places: BlockPlaces,
        inputs: &[Self::Input],
        rows: usize,
        sums: &mut [S::F32],
    ) {
        by_tiles(simd, panels, places, inputs, rows, sums);
    }
}

/// Multiplies block by block, and within a block tile by tile. The panels take turns.
#[inline(always)]
fn by_tiles<S: Dot, B: Block>(
    simd: S,
    panels: &[B],
    places: BlockPlaces,
    inputs: &[B::Input],
    rows: usize,
    sums: &mut [S::F32],
) {
    let stride = 32usize.div_ceil(rows.div_ceil(S::TILE));
    for (at, inputs) in inputs.chunks_exact(rows).enumerate() {
        for (panel, sums) in sums.chunks_exact_mut(rows).enumerate() {
            let block = &panels[places.of(panel, at)];
            let address = panels.as_ptr().wrapping_add(places.to_prefetch::<B>(panel, at)).cast();
            let mut prefetcher = Prefetcher { address, stride };
            for (inputs, sums) in inputs.chunks(S::TILE).zip(sums.chunks_mut(S::TILE)) {
                macro_rules! tile {
                    ($($rows:literal)*) => {
                        match inputs.len() {
                            $($rows if $rows <= S::TILE => block.accumulate::<S, $rows>(
                                simd,
                                &inputs.as_chunks().0[0],
                                &mut sums.as_chunks_mut().0[0],
                                &mut prefetcher,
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

/// Prefetches weights before they are needed. It spreads the prefetches evenly, because a burst
/// would stall the core.
pub struct Prefetcher {
    address: *const u8,
    /// The bytes to advance for every 32 bytes of weights that are used. It is smaller when several
    /// tiles use the same weights.
    stride: usize,
}

impl Prefetcher {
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
    type Input = Input32;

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
        inputs: &[Input32; R],
        sums: &mut [S::F32; R],
        prefetcher: &mut Prefetcher,
    ) {
        let mut totals = [simd.splat_i32(0); R];
        for r in 0..R {
            totals[r] = simd.splat_i32(inputs[r].centring);
        }
        for quad in 0..8 {
            prefetcher.fetch(64);
            let weights = simd.bytes(&self.quants[quad]);
            for r in 0..R {
                totals[r] = simd.dot_signed(totals[r], weights, &inputs[r].quads[quad]);
            }
        }
        prefetcher.fetch(size_of::<Self>() - size_of_val(&self.quants));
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
        prefetcher: &mut Prefetcher,
    ) {
        let mut totals = [simd.splat(0.0); R];
        for (i, weights) in self.iter().enumerate() {
            prefetcher.fetch(size_of_val(weights));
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
