//! The weight formats that have kernels here. Each holds GGML's very numbers, rearranged so that
//! a lane is an output: sixteen outputs advance together, and nothing is ever summed across lanes.
//! Weights are unpacked once for a tile of rows, which is why small batches run at prompt speed.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::inputs::{Input, Long, Short};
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
        sums: &mut [Lanes<f32>; R],
        ahead: &mut Ahead,
    );
}

/// Asks memory for weights before they are needed, at an even rate: a burst would stall the core.
pub struct Ahead {
    pub address: *const u8,
    /// How far to move for each 32 bytes of weights used: less, the more tiles reuse them.
    pub stride: usize,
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
fn add<S: Dot>(simd: S, sum: &mut Lanes<f32>, value: S::F32, scale: f32) {
    *sum = simd.store(simd.mul_add(value, simd.splat(scale), simd.load(sum)));
}

/// Eight groups of 32 weights, each `step * scale * q - floor * min` with `q` of 4 bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q4K {
    /// A byte holds a weight of one quad in its low half, and of the next quad in its high half.
    quants: [[Lanes<[u8; 4]>; 4]; 8],
    scales: [Lanes<i8>; 8],
    /// Negated, in pairs of groups.
    mins: [Lanes<[i8; 2]>; 4],
    step: Lanes<f16>,
    floor: Lanes<f16>,
}

impl Block for Q4K {
    type Input = Long;

    fn set(&mut self, lane: usize, stored: &[u8]) {
        (self.step[lane], self.floor[lane]) = (half_at(stored, 0), half_at(stored, 2));
        let (six_bit, quants) = stored[4..].split_at(12);
        for group in 0..8 {
            let (scale, min) = if group < 4 {
                (six_bit[group] & 63, six_bit[group + 4] & 63)
            } else {
                let low = six_bit[group + 4];
                (low & 15 | six_bit[group - 4] >> 6 << 4, low >> 4 | six_bit[group] >> 6 << 4)
            };
            self.scales[group][lane] = scale as i8;
            self.mins[group / 2][lane][group % 2] = -(min as i8);
            let quads = quants[group / 2 * 32..][..32].as_chunks::<4>().0;
            let quad = |i: usize| u32::from_le_bytes(quads[i]) >> (group % 2 * 4) & 0x0f0f_0f0f;
            for i in 0..4 {
                self.quants[group][i][lane] = (quad(2 * i) | quad(2 * i + 1) << 4).to_le_bytes();
            }
        }
    }

    #[inline(always)]
    fn accumulate<S: Dot, const R: usize>(
        &self,
        simd: S,
        inputs: &[Long; R],
        sums: &mut [Lanes<f32>; R],
        ahead: &mut Ahead,
    ) {
        let mut totals = [simd.splat_i32(0); R];
        for group in 0..8 {
            // A half sums 16 products of at most 15 * 127: 30,480 fits.
            let mut partials = [simd.partial(0); R];
            for i in 0..4 {
                let packed = simd.bytes(&self.quants[group][i]);
                ahead.fetch(64);
                let quad = group * 8 + 2 * i;
                dot(simd, &mut partials, simd.bits::<0>(packed, 15), inputs, quad);
                dot(simd, &mut partials, simd.bits::<4>(packed, 15), inputs, quad + 1);
            }
            let scale = simd.scale(&self.scales[group]);
            for r in 0..R {
                totals[r] = simd.add_scaled(totals[r], partials[r], scale);
            }
        }
        ahead.fetch(size_of::<Self>() - size_of_val(&self.quants));
        let (step, floor) = (simd.load_f16(&self.step), simd.load_f16(&self.floor));
        for r in 0..R {
            let mut mins = simd.splat_i32(0);
            for pair in 0..4 {
                mins = simd.dot_pairs(mins, &self.mins[pair], &inputs[r].sums[pair]);
            }
            let mins = simd.mul(simd.to_f32(mins), floor);
            let value = simd.mul_add(simd.to_f32(totals[r]), step, mins);
            add(simd, &mut sums[r], value, inputs[r].scale);
        }
    }
}

#[inline(always)]
fn dot<S: Dot, const R: usize>(
    simd: S,
    partials: &mut [S::Partial; R],
    weights: S::Bytes,
    inputs: &[Long; R],
    quad: usize,
) {
    for r in 0..R {
        partials[r] = simd.dot(partials[r], weights, &inputs[r].quads[quad]);
    }
}

/// Sixteen groups of 16 weights, each `step * scale * (q - 32)` with `q` of 6 bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q6K {
    /// Three quads in the low six bits; the top two bits of the three make up the fourth.
    quants: [[Lanes<[u8; 4]>; 3]; 16],
    scales: [Lanes<i8>; 16],
    step: Lanes<f16>,
    /// Keeps the next block on a cache line.
    padding: [u8; 32],
}

impl Block for Q6K {
    type Input = Long;

    fn set(&mut self, lane: usize, stored: &[u8]) {
        self.step[lane] = half_at(stored, 208);
        let words = stored.as_chunks::<4>().0;
        let quad = |index: usize| {
            let (half, quarter, i) = (index / 32, index / 8 % 4, index % 8);
            let low = u32::from_le_bytes(words[half * 16 + quarter % 2 * 8 + i]);
            let high = u32::from_le_bytes(words[32 + half * 8 + i]);
            low >> (quarter / 2 * 4) & 0x0f0f_0f0f | (high >> (quarter * 2) & 0x0303_0303) << 4
        };
        for group in 0..16 {
            self.scales[group][lane] = stored[192 + group] as i8;
            let fourth = quad(group * 4 + 3);
            for i in 0..3 {
                let top = (fourth >> (2 * i) & 0x0303_0303) << 6;
                self.quants[group][i][lane] = (quad(group * 4 + i) | top).to_le_bytes();
            }
        }
    }

    #[inline(always)]
    fn accumulate<S: Dot, const R: usize>(
        &self,
        simd: S,
        inputs: &[Long; R],
        sums: &mut [Lanes<f32>; R],
        ahead: &mut Ahead,
    ) {
        let mut totals = [simd.splat_i32(0); R];
        for group in 0..16 {
            // Centred, a half ends as 8 products of at most 32 * 127: 32,512 fits.
            let mut partials = [simd.partial(0); R];
            for r in 0..R {
                partials[r] = simd.partial(inputs[r].centring[group]);
            }
            ahead.fetch(3 * 64);
            let [a, b, c] = &self.quants[group];
            let (a, b, c) = (simd.bytes(a), simd.bytes(b), simd.bytes(c));
            dot(simd, &mut partials, simd.bits::<0>(a, 63), inputs, group * 4);
            dot(simd, &mut partials, simd.bits::<0>(b, 63), inputs, group * 4 + 1);
            dot(simd, &mut partials, simd.bits::<0>(c, 63), inputs, group * 4 + 2);
            let fourth = simd.or(simd.bits::<6>(a, 0x03), simd.bits::<4>(b, 0x0c));
            let fourth = simd.or(fourth, simd.bits::<2>(c, 0x30));
            dot(simd, &mut partials, fourth, inputs, group * 4 + 3);
            let scale = simd.scale(&self.scales[group]);
            for r in 0..R {
                totals[r] = simd.add_scaled(totals[r], partials[r], scale);
            }
        }
        ahead.fetch(size_of::<Self>() - size_of_val(&self.quants));
        let step = simd.load_f16(&self.step);
        for r in 0..R {
            add(simd, &mut sums[r], simd.mul(simd.to_f32(totals[r]), step), inputs[r].scale);
        }
    }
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
        sums: &mut [Lanes<f32>; R],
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
        sums: &mut [Lanes<f32>; R],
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
