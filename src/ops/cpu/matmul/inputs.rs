//! Activations rounded to 8 bits for the integer products, with the sums that those need.
//! Scales cover the same spans as in llama.cpp, so both lose the same precision.

use bytemuck::{Pod, Zeroable};

use crate::ops::cpu::simd::{Dot, larger, reduce};

/// A run of one row's activations, in the form that a kind of block multiplies.
pub trait Input: Pod + Send + Sync {
    const WIDTH: usize;

    fn new<S: Dot>(values: &[f32]) -> Self;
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

impl Input for Long {
    const WIDTH: usize = 256;

    #[inline(always)]
    fn new<S: Dot>(values: &[f32]) -> Self {
        let mut new = Self::zeroed();
        new.scale = round(values, new.quads.as_flattened_mut());
        for (group, quads) in new.quads.as_chunks::<4>().0.iter().enumerate() {
            let mut halves = [0i16; 2];
            for quad in quads {
                halves[0] += i16::from(quad[0]) + i16::from(quad[1]);
                halves[1] += i16::from(quad[2]) + i16::from(quad[3]);
            }
            new.centring[group] = S::start([-32 * halves[0], -32 * halves[1]]);
            new.sums[group / 4][group / 2 % 2] += halves[0] + halves[1];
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
    fn new<S: Dot>(values: &[f32]) -> Self {
        let mut new = Self::zeroed();
        new.scale = round(values, new.quads.as_flattened_mut());
        let sum: i32 = new.quads.as_flattened().iter().map(|&q| i32::from(q)).sum();
        new.centring = -S::SIGNED_BIAS * sum;
        new
    }
}

/// 32 activations as they are, for float weights.
impl Input for [f32; 32] {
    const WIDTH: usize = 32;

    #[inline(always)]
    fn new<S: Dot>(values: &[f32]) -> Self {
        let mut new = [0.0; 32];
        new.copy_from_slice(values);
        new
    }
}

/// Rounds `values` to `-127..=127` and returns the scale that restores them.
#[inline(always)]
fn round(values: &[f32], out: &mut [i8]) -> f32 {
    /// Adding it leaves the nearest integer in the low byte.
    const ROUND: f32 = 12_582_912.0;
    let scale = reduce(values, 0.0, f32::abs, larger) / 127.0;
    let inverse = if scale.is_normal() { 1.0 / scale } else { 0.0 };
    for (out, value) in out.iter_mut().zip(values) {
        *out = (value * inverse + ROUND).to_bits() as i8;
    }
    scale
}
