//! The K-quants: 256 weights, in groups with small integer scales.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::{Ahead, Block, add, half_at};
use crate::ops::cpu::matmul::inputs::Long;
use crate::ops::cpu::simd::{Dot, Lanes};

/// What turns the quants of eight groups of 32 into weights: `step * scale * q - floor * min`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Lines {
    scales: [Lanes<i8>; 8],
    /// Negated, in pairs of groups.
    mins: [Lanes<[i8; 2]>; 4],
    step: Lanes<f16>,
    floor: Lanes<f16>,
}

impl Lines {
    /// Reads the sixteen bytes that start a block.
    fn set(&mut self, lane: usize, stored: &[u8]) {
        (self.step[lane], self.floor[lane]) = (half_at(stored, 0), half_at(stored, 2));
        let six_bit = &stored[4..16];
        for group in 0..8 {
            let (scale, min) = if group < 4 {
                (six_bit[group] & 63, six_bit[group + 4] & 63)
            } else {
                let low = six_bit[group + 4];
                (low & 15 | six_bit[group - 4] >> 6 << 4, low >> 4 | six_bit[group] >> 6 << 4)
            };
            self.scales[group][lane] = scale as i8;
            self.mins[group / 2][lane][group % 2] = -(min as i8);
        }
    }

    /// `totals` are the products with `scale * q`.
    #[inline(always)]
    fn add<S: Dot, const R: usize>(
        &self,
        simd: S,
        totals: [S::I32; R],
        inputs: &[Long; R],
        sums: &mut [Lanes<f32>; R],
    ) {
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

/// The low four bits of a group's quad number `index`, from the 128 bytes that hold all such bits.
fn low_bits(nibbles: &[u8], group: usize, index: usize) -> u32 {
    u32::from_le_bytes(nibbles.as_chunks().0[group / 2 * 8 + index]) >> (group % 2 * 4)
        & 0x0f0f_0f0f
}

/// Quants of 4 bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q4K {
    /// A byte holds a weight of one quad in its low half, and of the next quad in its high half.
    quants: [[Lanes<[u8; 4]>; 4]; 8],
    lines: Lines,
}

impl Block for Q4K {
    type Input = Long;

    fn set(&mut self, lane: usize, stored: &[u8]) {
        self.lines.set(lane, stored);
        for group in 0..8 {
            let quad = |index| low_bits(&stored[16..], group, index);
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
            add_scaled(simd, &mut totals, partials, simd.scale(&self.lines.scales[group]));
        }
        ahead.fetch(size_of::<Lines>());
        self.lines.add(simd, totals, inputs, sums);
    }
}

/// Quants of 5 bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q5K {
    /// Five quads in the low five bits; the top three bits of the five make up the other three.
    quants: [[Lanes<[u8; 4]>; 5]; 8],
    lines: Lines,
}

impl Block for Q5K {
    type Input = Long;

    fn set(&mut self, lane: usize, stored: &[u8]) {
        const ONES: u32 = 0x0101_0101;
        self.lines.set(lane, stored);
        for group in 0..8 {
            let quad = |index: usize| {
                let high = u32::from_le_bytes(stored[16..].as_chunks().0[index]);
                low_bits(&stored[48..], group, index) | (high >> group & ONES) << 4
            };
            let low = |index| (quad(index) & (7 * ONES)) << 5;
            let high = |index| (quad(index) & (24 * ONES)) << 2;
            let (fourth, fifth) = ((quad(7) & (8 * ONES)) << 4, (quad(7) & (16 * ONES)) << 3);
            let tops = [low(5), high(5) | fourth, low(6), high(6) | fifth, low(7)];
            for (i, top) in tops.into_iter().enumerate() {
                self.quants[group][i][lane] = (quad(i) | top).to_le_bytes();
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
            ahead.fetch(5 * 64);
            let (packed, first) = (&self.quants[group], group * 8);
            let scale = simd.scale(&self.lines.scales[group]);
            // A half sums 8 products of at most 31 * 127: 31,496 fits.
            let mut partials = [simd.partial(0); R];
            for (i, bytes) in packed[..4].iter().enumerate() {
                dot(simd, &mut partials, simd.bits::<0>(simd.bytes(bytes), 31), inputs, first + i);
            }
            add_scaled(simd, &mut totals, partials, scale);

            let mut partials = [simd.partial(0); R];
            let (b, d, e) =
                (simd.bytes(&packed[1]), simd.bytes(&packed[3]), simd.bytes(&packed[4]));
            dot(simd, &mut partials, simd.bits::<0>(e, 31), inputs, first + 4);
            let sixth = simd.or(simd.bits::<5>(simd.bytes(&packed[0]), 7), simd.bits::<2>(b, 24));
            dot(simd, &mut partials, sixth, inputs, first + 5);
            let seventh = simd.or(simd.bits::<5>(simd.bytes(&packed[2]), 7), simd.bits::<2>(d, 24));
            dot(simd, &mut partials, seventh, inputs, first + 6);
            let last = simd.or(simd.bits::<4>(b, 8), simd.bits::<3>(d, 16));
            dot(simd, &mut partials, simd.or(simd.bits::<5>(e, 7), last), inputs, first + 7);
            add_scaled(simd, &mut totals, partials, scale);
        }
        ahead.fetch(size_of::<Lines>());
        self.lines.add(simd, totals, inputs, sums);
    }
}

#[inline(always)]
fn add_scaled<S: Dot, const R: usize>(
    simd: S,
    totals: &mut [S::I32; R],
    partials: [S::Partial; R],
    scale: S::Scale,
) {
    for r in 0..R {
        totals[r] = simd.add_scaled(totals[r], partials[r], scale);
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
            add_scaled(simd, &mut totals, partials, simd.scale(&self.scales[group]));
        }
        ahead.fetch(size_of::<Self>() - size_of_val(&self.quants));
        let step = simd.load_f16(&self.step);
        for r in 0..R {
            add(simd, &mut sums[r], simd.mul(simd.to_f32(totals[r]), step), inputs[r].scale);
        }
    }
}
