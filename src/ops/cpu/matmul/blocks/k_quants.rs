//! The layouts of Q4_K, Q5_K and Q6_K. Each block has 256 weights, in groups with small integer
//! scales.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::grouped::{Factors, Grouped};
use super::half_at;
use crate::ops::simd::{Dot, Lanes};

/// The scales and minima of eight groups of 32 weights. A weight is
/// `step * scale * q - floor * min`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ScalesAndMins {
    scales: [Lanes<i8>; 8],
    /// The negated minima, stored in pairs of groups.
    mins: [Lanes<[i8; 2]>; 4],
    step: Lanes<f16>,
    floor: Lanes<f16>,
}

impl ScalesAndMins {
    /// Reads the sixteen bytes that start a block.
    fn set(&mut self, lane: usize, stored: &[u8]) {
        self.step[lane] = half_at(stored, 0);
        self.floor[lane] = half_at(stored, 2);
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
}

/// Returns the low four bits of each weight in quad `index` of `group`. `nibbles` holds those bits
/// for the whole block.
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
    header: ScalesAndMins,
}

impl Grouped for Q4K {
    /// Each 16-bit half of a partial sum adds 16 products of at most 15 * 127. That is 30,480,
    /// which fits.
    const QUADS: usize = 8;

    fn set(&mut self, lane: usize, stored: &[u8]) {
        self.header.set(lane, stored);
        for group in 0..8 {
            let quad = |index| low_bits(&stored[16..], group, index);
            for i in 0..4 {
                self.quants[group][i][lane] = (quad(2 * i) | quad(2 * i + 1) << 4).to_le_bytes();
            }
        }
    }

    #[inline(always)]
    fn quad<S: Dot>(&self, simd: S, group: usize, index: usize) -> S::Bytes {
        let packed = simd.bytes(&self.quants[group][index / 2]);
        if index.is_multiple_of(2) {
            simd.bits::<0>(packed, 15)
        } else {
            simd.bits::<4>(packed, 15)
        }
    }

    #[inline(always)]
    fn scales(&self, group: usize) -> &Lanes<i8> {
        &self.header.scales[group]
    }

    #[inline(always)]
    fn factors<S: Dot>(&self, simd: S) -> Factors<S> {
        Factors::new(simd, &self.header.step, &self.header.floor, &self.header.mins)
    }
}

/// Quants of 5 bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q5K {
    /// Five quads are stored in the low five bits of these bytes. Their top three bits hold the
    /// other three quads.
    quants: [[Lanes<[u8; 4]>; 5]; 8],
    header: ScalesAndMins,
}

impl Grouped for Q5K {
    /// A 16-bit half of a partial sum has room for only 8 products of at most 31 * 127, which is
    /// 31,496. Each 32 weights are therefore treated as two groups.
    const QUADS: usize = 4;

    fn set(&mut self, lane: usize, stored: &[u8]) {
        const ONES: u32 = 0x0101_0101;
        self.header.set(lane, stored);
        for group in 0..8 {
            let quad = |index: usize| {
                let high = u32::from_le_bytes(stored[16..].as_chunks().0[index]);
                low_bits(&stored[48..], group, index) | (high >> group & ONES) << 4
            };
            let low = |index| (quad(index) & (7 * ONES)) << 5;
            let high = |index| (quad(index) & (24 * ONES)) << 2;
            let fourth = (quad(7) & (8 * ONES)) << 4;
            let fifth = (quad(7) & (16 * ONES)) << 3;
            let tops = [low(5), high(5) | fourth, low(6), high(6) | fifth, low(7)];
            for (i, top) in tops.into_iter().enumerate() {
                self.quants[group][i][lane] = (quad(i) | top).to_le_bytes();
            }
        }
    }

    #[inline(always)]
    fn quad<S: Dot>(&self, simd: S, group: usize, index: usize) -> S::Bytes {
        let [a, b, c, d, e] = &self.quants[group / 2];
        if group.is_multiple_of(2) {
            return simd.bits::<0>(simd.bytes([a, b, c, d][index]), 31);
        }
        let b = simd.bytes(b);
        let d = simd.bytes(d);
        let e = simd.bytes(e);
        match index {
            0 => simd.bits::<0>(e, 31),
            1 => simd.or(simd.bits::<5>(simd.bytes(a), 7), simd.bits::<2>(b, 24)),
            2 => simd.or(simd.bits::<5>(simd.bytes(c), 7), simd.bits::<2>(d, 24)),
            _ => {
                simd.or(simd.bits::<5>(e, 7), simd.or(simd.bits::<4>(b, 8), simd.bits::<3>(d, 16)))
            }
        }
    }

    #[inline(always)]
    fn scales(&self, group: usize) -> &Lanes<i8> {
        &self.header.scales[group / 2]
    }

    #[inline(always)]
    fn factors<S: Dot>(&self, simd: S) -> Factors<S> {
        Factors::new(simd, &self.header.step, &self.header.floor, &self.header.mins)
    }
}

/// Sixteen groups of 16 weights, each `step * scale * (q - 32)` with `q` of 6 bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q6K {
    /// Three quads are stored in the low six bits of these bytes. Their top two bits hold the
    /// fourth quad.
    quants: [[Lanes<[u8; 4]>; 3]; 16],
    scales: [Lanes<i8>; 16],
    step: Lanes<f16>,
    /// Aligns the next block to a cache line.
    padding: [u8; 32],
}

impl Grouped for Q6K {
    /// After 32 is subtracted from each quant, a 16-bit half of a partial sum is 8 products of at
    /// most 32 * 127. That is 32,512, which fits.
    const QUADS: usize = 4;
    const IS_CENTRED: bool = true;

    fn set(&mut self, lane: usize, stored: &[u8]) {
        self.step[lane] = half_at(stored, 208);
        let words = stored.as_chunks::<4>().0;
        let quad = |index: usize| {
            let half = index / 32;
            let quarter = index / 8 % 4;
            let i = index % 8;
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
    fn quad<S: Dot>(&self, simd: S, group: usize, index: usize) -> S::Bytes {
        let packed @ [a, b, c] = &self.quants[group];
        if let Some(bytes) = packed.get(index) {
            return simd.bits::<0>(simd.bytes(bytes), 63);
        }
        let low = simd.or(simd.bits::<6>(simd.bytes(a), 0x03), simd.bits::<4>(simd.bytes(b), 0x0c));
        simd.or(low, simd.bits::<2>(simd.bytes(c), 0x30))
    }

    #[inline(always)]
    fn scales(&self, group: usize) -> &Lanes<i8> {
        &self.scales[group]
    }

    #[inline(always)]
    fn factors<S: Dot>(&self, simd: S) -> Factors<S> {
        Factors::new(simd, &self.step, &Zeroable::zeroed(), &Zeroable::zeroed())
    }
}
