//! Activations rounded to 8 bits for the integer products, with the sums that those need.
//! Scales cover the same spans as in llama.cpp.

use bytemuck::{Pod, Zeroable};

use crate::ops::cpu::simd::{Dot, LANES, larger, reduce};

/// A run of one row's activations, in the form that a kind of block multiplies.
pub trait Input: Pod + Send + Sync {
    const WIDTH: usize;

    fn new<S: Dot>(simd: S, values: &[f32]) -> Self;
}

/// 256 activations, for the K-quants.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Long {
    pub quads: [[i8; 4]; 64],
    /// The sum of each 32, in pairs.
    pub sums: [[i16; 2]; 4],
    /// For each 16, the start of a partial sum that takes 32 off every weight.
    pub centring: [i32; 16],
    pub scale: f32,
}

impl Long {
    /// The most that the magnitudes of 16 quants add up to, so that a group's product with a
    /// K-quant's weights fits 16 bits, and one instruction can scale and add it. A block that would
    /// exceed it is rounded to fewer levels, which costs at most one bit. Only nearly equal magnitudes do.
    pub const HEAVIEST: f32 = 1023.0;

    /// Fills all fields, and returns the largest sum of a group's magnitudes.
    #[inline(always)]
    fn set<S: Dot>(&mut self, simd: S, values: &[f32], top: f32) -> f32 {
        self.scale = round(values, top, self.quads.as_flattened_mut());
        let mut groups = [simd.splat(0.0); LANES];
        for (group, quants) in groups.iter_mut().zip(self.quads.as_flattened().as_chunks().0) {
            *group = simd.load_i8(quants);
        }
        // Transposed, a lane is a group, so nothing is summed across lanes.
        let (mut halves, mut magnitudes) = ([[0.0; LANES]; 2], [0.0; LANES]);
        for (at, quants) in simd.transpose(groups).into_iter().enumerate() {
            for (group, quant) in simd.store(quants).into_iter().enumerate() {
                halves[at / 2 % 2][group] += quant;
                magnitudes[group] += quant.abs();
            }
        }
        let mut sums = [0; LANES];
        for group in 0..LANES {
            let (low, high) = (nearest(halves[0][group]) as i16, nearest(halves[1][group]) as i16);
            (self.centring[group], sums[group]) = (S::start([-32 * low, -32 * high]), low + high);
        }
        for (sum, [a, b]) in self.sums.as_flattened_mut().iter_mut().zip(sums.as_chunks().0) {
            *sum = a + b;
        }
        simd.largest(simd.load(&magnitudes))
    }
}

impl Input for Long {
    const WIDTH: usize = 256;

    #[inline(always)]
    fn new<S: Dot>(simd: S, values: &[f32]) -> Self {
        let mut new = Self::zeroed();
        let heaviest = new.set(simd, values, 127.0);
        if heaviest > Self::HEAVIEST {
            // Each of the two roundings moves a group's sum by at most 8.
            new.set(simd, values, (127.0 * (Self::HEAVIEST - 8.0) / (heaviest + 8.0)).floor());
        }
        new
    }
}

/// 32 activations, for Q8_0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Short {
    pub quads: [[i8; 4]; 8],
    /// The start of a sum that undoes [`Dot::SIGNED_BIAS`].
    pub centring: i32,
    pub scale: f32,
}

impl Input for Short {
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
impl Input for [f32; 32] {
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

/// The nearest integer, in the low 22 bits. Unlike a cast, which saturates, it vectorises.
#[inline(always)]
fn nearest(value: f32) -> u32 {
    (value + 12_582_912.0).to_bits()
}
