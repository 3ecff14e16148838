//! The types in which the KV cache and the recurrent traces store activations.

use bytemuck::{Pod, Zeroable};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::ops::simd::{LANES, Lanes, Simd, larger, reduce};

/// Sixteen cached values, which fill one SIMD vector when loaded.
pub trait CacheElement: Pod + Send + Sync {
    /// Whether the type has 16 bits or fewer, so that rounding to 16-bit integers loses little more.
    const IS_NARROW: bool = true;

    /// Rounds `values` into `out`, sixteen to each element.
    fn store(out: &mut [Self], values: &[f32]);
    fn load<S: Simd>(&self, simd: S) -> S::F32;
}

impl CacheElement for Lanes<f32> {
    const IS_NARROW: bool = false;

    fn store(out: &mut [Self], values: &[f32]) {
        out.as_flattened_mut().copy_from_slice(values);
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S) -> S::F32 {
        simd.load(self)
    }
}

impl CacheElement for Lanes<f16> {
    fn store(out: &mut [Self], values: &[f32]) {
        out.as_flattened_mut().convert_from_f32_slice(values);
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S) -> S::F32 {
        simd.load_f16(self)
    }
}

/// Each value is `scale * quant`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ScaledBytes {
    quants: Lanes<i8>,
    scale: bf16,
}

impl CacheElement for ScaledBytes {
    fn store(out: &mut [Self], values: &[f32]) {
        for (out, values) in out.iter_mut().zip(values.as_chunks::<LANES>().0) {
            out.scale = bf16::from_f32(reduce(values, 0.0, f32::abs, larger) / 127.0);
            let scale = out.scale.to_f32();
            // If the scale is zero, the division gives NaN, which the cast turns into zero.
            out.quants = values.map(|value| (value / scale).round() as i8);
        }
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S) -> S::F32 {
        let scale = f32::from_bits(u32::from(self.scale.to_bits()) << 16);
        simd.mul(simd.load_i8(&self.quants), simd.splat(scale))
    }
}
