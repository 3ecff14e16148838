//! Activations that are rounded to 8 bits for the integer dot products, with the sums that those
//! products need. Each scale covers the same number of values as in llama.cpp.

use bytemuck::{Pod, Zeroable};

use crate::ops::simd::{Dot, LANES, larger, reduce};

/// Consecutive activations of one row, in the form that a weight format multiplies.
pub trait InputBlock: Pod + Send + Sync {
    const WIDTH: usize;

    fn new<S: Dot>(simd: S, values: &[f32]) -> Self;
}

/// 256 activations, for the K-quants.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Input256 {
    pub quads: [[i8; 4]; 64],
    /// The sum of each 32 quants, stored in pairs.
    pub sums: [[i16; 2]; 4],
    /// For each 16 quants, the initial partial sum that has the effect of subtracting 32 from every
    /// weight.
    pub centring: [i32; 16],
    pub scale: f32,
}

impl Input256 {
    /// The limit on the sum of the magnitudes of 16 quants. It keeps a group's product with K-quant
    /// weights within 16 bits, so that one instruction can scale and add it. A block that would
    /// exceed the limit is rounded to fewer levels, which costs at most one bit of precision. That
    /// happens only if the values have nearly equal magnitudes.
    pub const MAX_GROUP_SUM: f32 = 1023.0;

    /// Fills all fields, and returns the largest sum of a group's magnitudes.
    #[inline(always)]
    fn set<S: Dot>(&mut self, simd: S, values: &[f32], top: f32) -> f32 {
        self.scale = round(values, top, self.quads.as_flattened_mut());
        let mut groups = [simd.splat(0.0); LANES];
        for (group, quants) in groups.iter_mut().zip(self.quads.as_flattened().as_chunks().0) {
            *group = simd.load_i8(quants);
        }
        // After the transpose each lane holds one group, so no sum across lanes is needed.
        let mut halves = [[0.0; LANES]; 2];
        let mut magnitudes = [0.0; LANES];
        for (at, quants) in simd.transpose(groups).into_iter().enumerate() {
            for (group, quant) in simd.store(quants).into_iter().enumerate() {
                halves[at / 2 % 2][group] += quant;
                magnitudes[group] += quant.abs();
            }
        }
        let mut sums = [0; LANES];
        for group in 0..LANES {
            let low = nearest(halves[0][group]) as i16;
            let high = nearest(halves[1][group]) as i16;
            self.centring[group] = S::start([-32 * low, -32 * high]);
            sums[group] = low + high;
        }
        for (sum, [a, b]) in self.sums.as_flattened_mut().iter_mut().zip(sums.as_chunks().0) {
            *sum = a + b;
        }
        simd.largest(simd.load(&magnitudes))
    }
}

impl InputBlock for Input256 {
    const WIDTH: usize = 256;

    #[inline(always)]
    fn new<S: Dot>(simd: S, values: &[f32]) -> Self {
        let mut new = Self::zeroed();
        let largest_sum = new.set(simd, values, 127.0);
        if largest_sum > Self::MAX_GROUP_SUM {
            // Leave a margin, because each of the two roundings can move a group's sum by up to 8.
            new.set(
                simd,
                values,
                (127.0 * (Self::MAX_GROUP_SUM - 8.0) / (largest_sum + 8.0)).floor(),
            );
        }
        new
    }
}

/// 32 activations, for Q8_0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Input32 {
    pub quads: [[i8; 4]; 8],
    /// The initial sum that cancels [`Dot::SIGNED_BIAS`].
    pub centring: i32,
    pub scale: f32,
}

impl InputBlock for Input32 {
    const WIDTH: usize = 32;

    #[inline(always)]
    fn new<S: Dot>(_: S, values: &[f32]) -> Self {
        let mut new = Self::zeroed();
        new.scale = round(values, 127.0, new.quads.as_flattened_mut());
        let sum: i32 = new.quads.as_flattened().iter().map(|&q| i32::from(q)).sum();
        new.centring = -S::SIGNED_BIAS * sum;
        new
    }
}

/// 32 activations as they are, for float weights.
impl InputBlock for [f32; 32] {
    const WIDTH: usize = 32;

    #[inline(always)]
    fn new<S: Dot>(_: S, values: &[f32]) -> Self {
        let mut new = [0.0; 32];
        new.copy_from_slice(values);
        new
    }
}

/// Rounds `values` to `-top..=top` and returns the scale that restores them.
#[inline(always)]
fn round(values: &[f32], top: f32, out: &mut [i8]) -> f32 {
    let scale = reduce(values, 0.0, f32::abs, larger) / top;
    let inverse = if scale.is_normal() { 1.0 / scale } else { 0.0 };
    for (out, value) in out.iter_mut().zip(values) {
        *out = nearest(value * inverse) as i8;
    }
    scale
}

/// Returns the nearest integer in the low 22 bits. A cast would saturate, which stops the compiler
/// from vectorising the loop.
#[inline(always)]
fn nearest(value: f32) -> u32 {
    (value + 12_582_912.0).to_bits()
}
