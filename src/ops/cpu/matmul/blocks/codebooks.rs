//! The IQ4 formats, in which each 4-bit code is an index into a table of sixteen signed bytes.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::{Block, Prefetcher, add, half_at};
use crate::ops::cpu::matmul::inputs::{Input32, Input256};
use crate::ops::simd::{Dot, Lanes};
use crate::ops::stored::{IQ4_VALUES, iq4_xs_scale};

/// The codes of 32 weights. Byte `i` holds weight `i` in its low half and weight `i + 16` in its
/// high half.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Codes([Lanes<[u8; 4]>; 4]);

impl Codes {
    fn set(&mut self, lane: usize, stored: &[u8]) {
        for (codes, quad) in self.0.iter_mut().zip(stored.as_chunks().0) {
            codes[lane] = *quad;
        }
    }

    /// Adds the products with each row's eight `quads`.
    #[inline(always)]
    fn dot<'a, S: Dot, const R: usize>(
        &self,
        simd: S,
        totals: &mut [S::I32; R],
        quads: impl Fn(usize) -> &'a [[i8; 4]; 8],
        prefetcher: &mut Prefetcher,
    ) {
        for (i, codes) in self.0.iter().enumerate() {
            prefetcher.fetch(64);
            let low = simd.look_up(&IQ4_VALUES, simd.bits::<0>(simd.bytes(codes), 15));
            for (r, total) in totals.iter_mut().enumerate() {
                *total = simd.dot_signed(*total, low, &quads(r)[i]);
            }
            let high = simd.look_up(&IQ4_VALUES, simd.bits::<4>(simd.bytes(codes), 15));
            for (r, total) in totals.iter_mut().enumerate() {
                *total = simd.dot_signed(*total, high, &quads(r)[i + 4]);
            }
        }
    }
}

/// 32 weights, each `step * value`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct IQ4NL {
    codes: Codes,
    step: Lanes<f16>,
}

impl Block for IQ4NL {
    type Input = Input32;

    fn set(&mut self, lane: usize, stored: &[u8]) {
        self.step[lane] = half_at(stored, 0);
        self.codes.set(lane, &stored[2..]);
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
        self.codes.dot(simd, &mut totals, |r| &inputs[r].quads, prefetcher);
        prefetcher.fetch(size_of_val(&self.step));
        let step = simd.load_f16(&self.step);
        for r in 0..R {
            add(simd, &mut sums[r], simd.mul(simd.to_f32(totals[r]), step), inputs[r].scale);
        }
    }
}

/// Eight groups of 32 weights, each `step * scale * value`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct IQ4XS {
    codes: [Codes; 8],
    scales: [Lanes<i8>; 8],
    step: Lanes<f16>,
    /// Aligns the next block to a cache line.
    padding: [u8; 32],
}

impl Block for IQ4XS {
    type Input = Input256;

    fn set(&mut self, lane: usize, stored: &[u8]) {
        self.step[lane] = half_at(stored, 0);
        for (group, bytes) in stored[8..].chunks(16).enumerate() {
            self.scales[group][lane] = iq4_xs_scale(stored, group);
            self.codes[group].set(lane, bytes);
        }
    }

    #[inline(always)]
    fn accumulate<S: Dot, const R: usize>(
        &self,
        simd: S,
        inputs: &[Input256; R],
        sums: &mut [S::F32; R],
        prefetcher: &mut Prefetcher,
    ) {
        let step = simd.load_f16(&self.step);
        for (group, codes) in self.codes.iter().enumerate() {
            let mut totals = [simd.splat_i32(0); R];
            for r in 0..R {
                let sum = i32::from(inputs[r].sums[group / 2][group % 2]);
                totals[r] = simd.splat_i32(-S::SIGNED_BIAS * sum);
            }
            codes.dot(simd, &mut totals, |r| &inputs[r].quads.as_chunks().0[group], prefetcher);
            let step = simd.mul(step, simd.load_i8(&self.scales[group]));
            for r in 0..R {
                add(simd, &mut sums[r], simd.mul(simd.to_f32(totals[r]), step), inputs[r].scale);
            }
        }
        prefetcher.fetch(size_of::<Self>() - size_of_val(&self.codes));
    }
}
