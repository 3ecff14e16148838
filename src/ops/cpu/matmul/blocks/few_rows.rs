//! The K-quant kernel for a few rows, which unpacks weights in registers as it multiplies them.
//! When there are enough rows, it passes the work to the kernel in `many_rows`.

use super::grouped::{Grouped, each_below, finish, start};
use super::{Block, BlockPlaces, PANELS_AT_ONCE, Prefetcher, by_tiles, many_rows};
use crate::ops::cpu::matmul::inputs::Input256;
use crate::ops::simd::Dot;

impl<B: Grouped> Block for B {
    type Input = Input256;

    fn set(&mut self, lane: usize, stored: &[u8]) {
        Grouped::set(self, lane, stored);
    }

    #[inline(always)]
    fn accumulate<S: Dot, const R: usize>(
        &self,
        simd: S,
        inputs: &[Input256; R],
        sums: &mut [S::F32; R],
        prefetcher: &mut Prefetcher,
    ) {
        let mut totals = [simd.splat_i32(0); R];
        for eighth in 0..8 {
            // The inner loop prefetches four bits for each weight. This prefetches the rest of the
            // block.
            prefetcher.fetch(size_of::<B>() / 8 - 256);
            for part in 0..8 / B::QUADS {
                let group = eighth * (8 / B::QUADS) + part;
                let mut partials = [simd.partial(0); R];
                for r in 0..R {
                    partials[r] = start::<S, B>(simd, &inputs[r], group);
                }
                each_below!(B::QUADS, |index| {
                    prefetcher.fetch(if index % 2 == 0 { 64 } else { 0 });
                    let weights = self.quad(simd, group, index);
                    let quad = group * B::QUADS + index;
                    for r in 0..R {
                        partials[r] = simd.dot(partials[r], weights, &inputs[r].quads[quad]);
                    }
                });
                let scale = simd.scale(self.scales(group));
                for r in 0..R {
                    totals[r] = simd.add_scaled(totals[r], partials[r], scale);
                }
            }
        }
        finish::<S, B, 1, R>(simd, &[self.factors(simd)], &[totals], inputs, (sums, R));
    }

    #[inline(always)]
    fn sweep<S: Dot>(
        simd: S,
        panels: &[Self],
        places: BlockPlaces,
        inputs: &[Input256],
        rows: usize,
        sums: &mut [S::F32],
    ) {
        if rows < many_rows::fewest_rows::<S>()
            || panels.len() * rows < PANELS_AT_ONCE * inputs.len()
        {
            by_tiles(simd, panels, places, inputs, rows, sums);
        } else {
            many_rows::sweep(simd, panels, places, inputs, rows, sums);
        }
    }
}
