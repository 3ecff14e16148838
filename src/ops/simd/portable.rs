//! Vectors as plain arrays, for the compiler to vectorise as the target allows.

use std::array::from_fn;

use bytemuck::cast;
use half::{bf16, f16};

use super::{Lanes, Simd, larger, reduce};

/// The fallback for any processor. It has no integer dot products, so matrix products use candle's
/// kernels.
#[derive(Debug, Clone, Copy)]
pub struct Portable;

impl Simd for Portable {
    type F32 = Lanes<f32>;

    /// This is the number that ARM's NEON registers hold.
    const REGISTERS: usize = 8;
    const PREFERS_PAIRS: bool = false;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::F32 {
        [value; _]
    }

    #[inline(always)]
    fn load(self, values: &Lanes<f32>) -> Self::F32 {
        *values
    }

    #[inline(always)]
    fn load_f16(self, values: &Lanes<f16>) -> Self::F32 {
        values.map(f16::to_f32)
    }

    #[inline(always)]
    fn load_bf16(self, values: &Lanes<bf16>) -> Self::F32 {
        values.map(bf16::to_f32)
    }

    #[inline(always)]
    fn load_i8(self, values: &Lanes<i8>) -> Self::F32 {
        values.map(f32::from)
    }

    #[inline(always)]
    fn store(self, vector: Self::F32) -> Lanes<f32> {
        vector
    }

    #[inline(always)]
    fn mul(self, a: Self::F32, b: Self::F32) -> Self::F32 {
        from_fn(|i| a[i] * b[i])
    }

    #[inline(always)]
    fn mul_add(self, a: Self::F32, b: Self::F32, c: Self::F32) -> Self::F32 {
        from_fn(|i| a[i] * b[i] + c[i])
    }

    #[inline(always)]
    fn larger(self, a: Self::F32, b: Self::F32) -> Self::F32 {
        from_fn(|i| larger(a[i], b[i]))
    }

    #[inline(always)]
    fn transpose(self, vectors: Lanes<Self::F32>) -> Lanes<Self::F32> {
        from_fn(|column| from_fn(|row| vectors[row][column]))
    }

    #[inline(always)]
    fn sums(self, vectors: [Self::F32; 4]) -> [f32; 4] {
        vectors.map(|vector| vector.iter().sum())
    }

    #[inline(always)]
    fn round_to_pairs(self, low: Self::F32, high: Self::F32) -> Self::F32 {
        from_fn(|i| cast([low[i], high[i]].map(|it| it.round_ties_even() as i16)))
    }

    #[inline(always)]
    fn add_pair_products(self, a: Self::F32, b: Self::F32, total: Self::F32) -> Self::F32 {
        from_fn(|i| {
            let [a, b] = [a[i], b[i]].map(|it| cast::<_, [i16; 2]>(it).map(i32::from));
            cast(cast::<_, i32>(total[i]) + a[0] * b[0] + a[1] * b[1])
        })
    }

    #[inline(always)]
    fn pair_total(self, total: Self::F32) -> Self::F32 {
        total.map(|it| cast::<_, i32>(it) as f32)
    }

    /// On a processor without FMA, `mul_add` would be a slow library call.
    #[inline(always)]
    fn fuse(self, a: f32, b: f32, c: f32) -> f32 {
        a * b + c
    }

    #[inline(always)]
    fn largest(self, vector: Self::F32) -> f32 {
        reduce(&vector, f32::NEG_INFINITY, |it| it, larger)
    }
}
