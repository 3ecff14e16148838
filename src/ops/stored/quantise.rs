//! Quantises weights to the formats that `--quant` offers. Scales are fitted by least squares, and
//! each group of a block takes one SIMD lane, so that all groups are fitted at once.

use std::array::from_fn;

use half::f16;

use crate::ops::Dtype;
use crate::ops::simd::{Isa, larger, reduce, vectorised};

/// Whether [`quantise`] makes this type.
pub fn makes(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::Q4K | Dtype::Q6K | Dtype::Q8_0)
}

/// Fills `out` with the blocks of `values`. Every instruction set gives the same bytes.
pub fn quantise(isa: Isa, dtype: Dtype, values: &[f32], out: &mut [u8]) {
    let blocks =
        values.chunks_exact(dtype.block_size()).zip(out.chunks_exact_mut(dtype.type_size()));
    vectorised!(isa, |_| {
        for (values, out) in blocks {
            match dtype {
                Dtype::Q4K => q4_k(values, out),
                Dtype::Q6K => q6_k(values, out),
                _ => q8_0(values, out),
            }
        }
    });
}

/// Returns the nearest integer from `low` to `high`. A zero scale makes `value` NaN, which gives
/// `low`.
#[inline(always)]
fn nearest(value: f32, low: f32, high: f32) -> f32 {
    let value = larger(low, value);
    (if value < high { value } else { high }) + ROUND - ROUND
}

/// Adding this number, 1.5 * 2^23, rounds a float to an integer and leaves it in the low bits.
const ROUND: f32 = 12_582_912.0;

#[inline(always)]
fn byte(integer: f32) -> u8 {
    (integer + ROUND).to_bits() as u8
}

/// Transposes a block of `G` groups of `N` weights into `[weight][group]`.
#[inline(always)]
fn by_lane<const N: usize, const G: usize>(values: &[f32]) -> [[f32; G]; N] {
    let values = &values[..N * G];
    let mut lanes = [[0.0; G]; N];
    for (i, lanes) in lanes.iter_mut().enumerate() {
        for (group, lane) in lanes.iter_mut().enumerate() {
            *lane = values[group * N + i];
        }
    }
    lanes
}

/// Rounds `step` to f16, and returns it with each value as a multiple of it from `low` to `high`.
#[inline(always)]
fn scaled<const G: usize>(values: [f32; G], step: f32, low: f32, high: f32) -> (f16, [f32; G]) {
    let step = f16::from_f32(step);
    let inverse = if step.to_f32() == 0.0 { 0.0 } else { 1.0 / step.to_f32() };
    (step, values.map(|value| nearest(value * inverse, low, high)))
}

#[inline(always)]
fn q8_0(values: &[f32], out: &mut [u8]) {
    let step = reduce(values, 0.0, f32::abs, larger) / 127.0;
    let inverse = if step.is_normal() { 1.0 / step } else { 0.0 };
    out[..2].copy_from_slice(&f16::from_f32(step).to_le_bytes());
    for (out, value) in out[2..].iter_mut().zip(values) {
        *out = byte(value * inverse);
    }
}

/// Returns, for each group, the `scale` and `floor` that bring `scale * q - floor` closest to its
/// weights. It starts from the group's whole range, and alternates between rounding the weights and
/// a linear regression.
#[inline(always)]
fn fit_lines(x: &[[f32; 8]; 32]) -> ([f32; 8], [f32; 8]) {
    let mut top = x[0];
    let mut floor = [0.0; 8];
    let mut sum = [0.0; 8];
    for x in x {
        for g in 0..8 {
            top[g] = larger(top[g], x[g]);
            floor[g] = larger(floor[g], -x[g]);
            sum[g] += x[g];
        }
    }
    let mut scale: [f32; 8] = from_fn(|g| (top[g] + floor[g]) / 15.0);
    for _ in 0..4 {
        let inverse = scale.map(f32::recip);
        let mut q1 = [0.0; 8];
        let mut q2 = [0.0; 8];
        let mut qx = [0.0; 8];
        for x in x {
            for g in 0..8 {
                let q = nearest((x[g] + floor[g]) * inverse[g], 0.0, 15.0);
                q1[g] += q;
                q2[g] += q * q;
                qx[g] += q * x[g];
            }
        }
        for g in 0..8 {
            let spread = 32.0 * q2[g] - q1[g] * q1[g];
            let slope = (32.0 * qx[g] - q1[g] * sum[g]) / spread;
            // The format cannot store a negative floor.
            let lowest = larger(0.0, (slope * q1[g] - sum[g]) / 32.0);
            let fitted = if lowest > 0.0 { slope } else { qx[g] / q2[g] };
            scale[g] = if spread > 0.0 { fitted } else { scale[g] };
            floor[g] = if spread > 0.0 { lowest } else { floor[g] };
        }
    }
    (scale, floor)
}

#[inline(always)]
fn q4_k(values: &[f32], out: &mut [u8]) {
    let (scales, floors) = fit_lines(&by_lane(values));
    let six_bits = |it: [f32; 8]| scaled(it, it.into_iter().fold(0.0, larger) / 63.0, 0.0, 63.0);
    let (step, scales) = six_bits(scales);
    let (floor, mins) = six_bits(floors);
    let (head, nibbles) = out.split_at_mut(16);
    head[..2].copy_from_slice(&step.to_le_bytes());
    head[2..4].copy_from_slice(&floor.to_le_bytes());
    let s = scales.map(byte);
    let m = mins.map(byte);
    for g in 0..4 {
        head[4 + g] = s[g] | s[g + 4] >> 4 << 6;
        head[8 + g] = m[g] | m[g + 4] >> 4 << 6;
        head[12 + g] = s[g + 4] & 15 | m[g + 4] << 4;
    }
    nibbles.fill(0);
    for (g, values) in values.as_chunks::<32>().0.iter().enumerate() {
        let inverse = 1.0 / (step.to_f32() * scales[g]);
        let floor = floor.to_f32() * mins[g];
        for (out, value) in nibbles.as_chunks_mut::<32>().0[g / 2].iter_mut().zip(values) {
            *out |= byte(nearest((value + floor) * inverse, 0.0, 15.0)) << (g % 2 * 4);
        }
    }
}

/// Returns, for each group, the `scale` that brings `scale * q` closest to its weights. Quants run
/// from -32 to 31, so the largest weight is mapped to the longer, negative end. Several values near
/// -32 are tried, and the best fit is used.
#[inline(always)]
fn fit_scales(x: &[[f32; 16]; 16]) -> [f32; 16] {
    let mut peak = [0.0f32; 16];
    let mut scale = [0.0f32; 16];
    let mut best = [0.0f32; 16];
    for x in x {
        for g in 0..16 {
            peak[g] = if x[g].abs() > peak[g].abs() { x[g] } else { peak[g] };
        }
    }
    for place in [-32.0, -32.4, -31.6, -31.0, -30.0] {
        let inverse = peak.map(|peak| place / peak);
        let mut q2 = [0.0; 16];
        let mut qx = [0.0; 16];
        for x in x {
            for g in 0..16 {
                let q = nearest(x[g] * inverse[g], -32.0, 31.0);
                q2[g] += q * q;
                qx[g] += q * x[g];
            }
        }
        for g in 0..16 {
            // The gain is the amount by which this fit reduces the squared error.
            let gain = qx[g] * qx[g] / q2[g];
            scale[g] = if gain > best[g] { qx[g] / q2[g] } else { scale[g] };
            best[g] = larger(best[g], gain);
        }
    }
    scale
}

#[inline(always)]
fn q6_k(values: &[f32], out: &mut [u8]) {
    let scales = fit_scales(&by_lane(values));
    let peak = scales.into_iter().fold(0.0f32, |a, b| if b.abs() > a.abs() { b } else { a });
    let (step, scales) = scaled(scales, peak / -128.0, -128.0, 127.0);
    let mut quants = [0; 256];
    let groups = quants.as_chunks_mut::<16>().0.iter_mut().zip(values.as_chunks::<16>().0);
    for ((quants, values), scale) in groups.zip(scales) {
        let inverse = 1.0 / (step.to_f32() * scale);
        for (quant, value) in quants.iter_mut().zip(values) {
            *quant = byte(nearest(value * inverse, -32.0, 31.0) + 32.0);
        }
    }
    let out = &mut out[..210];
    for (half, q) in quants.as_chunks::<128>().0.iter().enumerate() {
        for i in 0..64 {
            out[half * 64 + i] = q[i] & 15 | q[64 + i] << 4;
        }
        for i in 0..32 {
            let top = |quarter: usize| q[32 * quarter + i] >> 4 << (2 * quarter);
            out[128 + half * 32 + i] = top(0) | top(1) | top(2) | top(3);
        }
    }
    out[192..208].copy_from_slice(&scales.map(byte));
    out[208..].copy_from_slice(&step.to_le_bytes());
}

#[cfg(test)]
mod tests {
    use candle_core::quantized::QTensor;
    use candle_core::{Device, Tensor};

    use super::*;
    use crate::ops::Stored;

    /// Returns bell-shaped weights with occasional outliers. Some groups are constant, and some
    /// have only one sign.
    fn weights() -> Vec<f32> {
        let mut random = fastrand::Rng::with_seed(0);
        let mut weight = |at: usize| {
            let bell = (0..6).map(|_| random.f32() - 0.5).sum::<f32>() / 40.0;
            match at / 32 {
                0..8 | 20 => 0.0,
                30 => 0.01,
                40 => -0.01,
                50 => bell.abs() + 0.01,
                _ => bell * if random.u8(..) == 0 { 8.0 } else { 1.0 },
            }
        };
        (0..64 * 256).map(&mut weight).collect()
    }

    #[test]
    fn blocks_are_as_near_the_weights_as_candles_and_the_same_on_every_processor() {
        let values = weights();
        let error =
            |near: Vec<f32>| near.iter().zip(&values).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
        for dtype in [Dtype::Q4K, Dtype::Q6K, Dtype::Q8_0] {
            let ours = Stored::from_f32(&values, 256).convert(dtype).unwrap();
            let tensor = Tensor::from_slice(&values, (64, 256), &Device::Cpu).unwrap();
            let theirs = QTensor::quantize(&tensor, dtype.candle().unwrap()).unwrap();
            let theirs = theirs.dequantize(&Device::Cpu).unwrap().flatten_all().unwrap();
            let ratio = error(ours.to_f32(0..64).unwrap()) / error(theirs.to_vec1().unwrap());
            println!("{dtype:?}: {ratio}");
            assert!(ratio < 1.001, "{dtype:?} has {ratio} times the squared error");
            for isa in Isa::available() {
                let mut bytes = vec![1; ours.bytes.len()];
                quantise(isa, dtype, &values, &mut bytes);
                assert!(bytes == ours.bytes, "{dtype:?} with {}", isa.name());
            }
        }
    }
}
