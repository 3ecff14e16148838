//! The parts that both K-quant kernels use. A K-quant is a GGML format whose blocks of 256 weights
//! are divided into groups, each with its own small integer scale.

use half::f16;

use super::add;
use crate::ops::cpu::matmul::inputs::Input256;
use crate::ops::simd::{Dot, Lanes};

/// Repeats `$body` for each index below `$end`, which is at most 8. This forces the unrolling,
/// because the compiler does not unroll a loop with so long a body.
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

/// A block of 256 weights in groups. A weight is `step * scale * q + floor * min`, where `step` and
/// `floor` belong to the block, and `scale` and `min` to the group.
pub trait Grouped: bytemuck::Pod + Send + Sync {
    /// The number of quads in a group. A group's sum of products must fit a [`Dot::Partial`]. Each
    /// format explains why the two halves fit, and [`Input256::MAX_GROUP_SUM`] ensures that their
    /// sum does.
    const QUADS: usize;
    /// Whether the format subtracts 32 from every quant instead of having a minimum.
    const IS_CENTRED: bool = false;

    /// Fills one lane from that output's bytes in the file.
    fn set(&mut self, lane: usize, stored: &[u8]);
    fn quad<S: Dot>(&self, simd: S, group: usize, index: usize) -> S::Bytes;
    fn scales(&self, group: usize) -> &Lanes<i8>;
    fn factors<S: Dot>(&self, simd: S) -> Factors<S>;
}

/// The factors that convert a block's integer products to floats.
#[derive(Clone, Copy)]
pub struct Factors<S: Dot> {
    step: S::F32,
    floor: S::F32,
    /// The minimum of each group of 32 weights, stored in pairs.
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

/// Converts the `totals` of `P` panels to floats, applies the groups' minima, and adds the results
/// to `sums`. A total is one row's dot product with `scale * q`. `sums` is laid out as
/// `[panel][row]`, with a stride of `rows`.
#[inline(always)]
pub fn finish<S: Dot, B: Grouped, const P: usize, const R: usize>(
    simd: S,
    factors: &[Factors<S>; P],
    totals: &[[S::I32; R]; P],
    inputs: &[Input256; R],
    (sums, rows): (&mut [S::F32], usize),
) {
    // Interleave the sums, so that no instruction has to wait for the previous one's result.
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
        let Factors { step, floor, .. } = factors[p];
        let sums = &mut sums[p * rows..][..R];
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
pub fn start<S: Dot, B: Grouped>(simd: S, input: &Input256, group: usize) -> S::Partial {
    simd.partial(if B::IS_CENTRED { input.centring[group] } else { 0 })
}
