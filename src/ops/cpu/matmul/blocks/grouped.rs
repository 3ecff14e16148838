//! What the K-quants have in common, and their kernel for a few rows, which unpacks weights as it goes.

use half::f16;

use super::{ABREAST, Ahead, Block, abreast, add, by_tiles};
use crate::ops::cpu::matmul::inputs::Long;
use crate::ops::cpu::simd::{Dot, Lanes};

/// Repeats `$body` for each index below `$end`, which is at most 8. The compiler would not unroll so long a loop.
macro_rules! each_below {
    ($end:expr, |$index:ident| $body:expr) => {
        each_below!(@ $end, $index, $body, 0 1 2 3 4 5 6 7)
    };
    (@ $end:expr, $index:ident, $body:expr, $($value:literal)*) => {
        $(if let Some($index) = (0..$end).nth($value) {
            $body
        })*
    };
}
pub(super) use each_below;

/// 256 weights in groups, each of which has a small integer scale: `step * scale * q + floor * min`.
pub trait Grouped: bytemuck::Pod + Send + Sync {
    /// The quads of a group. Its products must fit a [`Dot::Partial`]: each format says why the halves do,
    /// and [`Long::HEAVIEST`] sees to their sum.
    const QUADS: usize;
    /// Whether 32 is taken off every quant, in place of a floor.
    const IS_CENTRED: bool = false;

    /// Fills one lane from that output's bytes in the file.
    fn set(&mut self, lane: usize, stored: &[u8]);
    fn quad<S: Dot>(&self, simd: S, group: usize, index: usize) -> S::Bytes;
    fn scales(&self, group: usize) -> &Lanes<i8>;
    fn factors<S: Dot>(&self, simd: S) -> Factors<S>;
}

/// What turns a block's integer products into floats.
#[derive(Clone, Copy)]
pub struct Factors<S: Dot> {
    step: S::F32,
    floor: S::F32,
    /// For each 32 weights, in pairs.
    mins: [S::Bytes; 4],
}

impl<S: Dot> Factors<S> {
    #[inline(always)]
    pub fn new(simd: S, step: &Lanes<f16>, floor: &Lanes<f16>, mins: &[Lanes<[i8; 2]>; 4]) -> Self {
        let [a, b, c, d] = mins;
        let mins = [simd.pairs(a), simd.pairs(b), simd.pairs(c), simd.pairs(d)];
        Self { step: simd.load_f16(step), floor: simd.load_f16(floor), mins }
    }
}

/// Adds to `sums` the `totals` of `P` panels, which are each row's products with `scale * q`.
/// A panel's `sums` are `rows` after the last one's.
#[inline(always)]
pub fn finish<S: Dot, B: Grouped, const P: usize, const R: usize>(
    simd: S,
    factors: &[Factors<S>; P],
    totals: &[[S::I32; R]; P],
    inputs: &[Long; R],
    (sums, rows): (&mut [S::F32], usize),
) {
    // All the sums advance together, so that none waits for its last product.
    let mut mins = [[simd.splat_i32(0); R]; P];
    each_below!(if B::IS_CENTRED { 0 } else { 4 }, |pair| {
        for r in 0..R {
            for p in 0..P {
                mins[p][r] =
                    simd.dot_pairs(mins[p][r], factors[p].mins[pair], &inputs[r].sums[pair]);
            }
        }
    });
    each_below!(P, |p| {
        let (Factors { step, floor, .. }, sums) = (factors[p], &mut sums[p * rows..][..R]);
        for r in 0..R {
            let total = simd.to_f32(totals[p][r]);
            let product = match B::IS_CENTRED {
                true => simd.mul(total, step),
                false => simd.mul_add(total, step, simd.mul(simd.to_f32(mins[p][r]), floor)),
            };
            add(simd, &mut sums[r], product, inputs[r].scale);
        }
    });
}

#[inline(always)]
pub fn start<S: Dot, B: Grouped>(simd: S, input: &Long, group: usize) -> S::Partial {
    simd.partial(if B::IS_CENTRED { input.centring[group] } else { 0 })
}

impl<B: Grouped> Block for B {
    type Input = Long;

    fn set(&mut self, lane: usize, stored: &[u8]) {
        Grouped::set(self, lane, stored);
    }

    #[inline(always)]
    fn accumulate<S: Dot, const R: usize>(
        &self,
        simd: S,
        inputs: &[Long; R],
        sums: &mut [S::F32; R],
        ahead: &mut Ahead,
    ) {
        let mut totals = [simd.splat_i32(0); R];
        for eighth in 0..8 {
            // Four bits of each weight are asked for quad by quad, and this is the rest.
            ahead.fetch(size_of::<B>() / 8 - 256);
            for part in 0..8 / B::QUADS {
                let (group, mut partials) = (eighth * (8 / B::QUADS) + part, [simd.partial(0); R]);
                for r in 0..R {
                    partials[r] = start::<S, B>(simd, &inputs[r], group);
                }
                each_below!(B::QUADS, |index| {
                    ahead.fetch(if index % 2 == 0 { 64 } else { 0 });
                    let (weights, quad) = (self.quad(simd, group, index), group * B::QUADS + index);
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
    fn sweep<S: Dot>(simd: S, panels: &[Self], inputs: &[Long], rows: usize, sums: &mut [S::F32]) {
        if rows < abreast::fewest_rows::<S>() || panels.len() * rows < ABREAST * inputs.len() {
            by_tiles(simd, panels, inputs, rows, sums);
        } else {
            abreast::sweep(simd, panels, inputs, rows, sums);
        }
    }
}
