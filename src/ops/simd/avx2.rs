//! Sixteen lanes as two 256-bit registers.
//!
//! Without VNNI, the fastest product is `maddubs`, which gives 16-bit sums. They stay 16 bits wide
//! for as long as they fit, so each product costs only one multiply and one add.

use std::arch::asm;
use std::arch::x86_64::*;
use std::array::from_fn;

use bytemuck::cast;
use half::{bf16, f16};

use super::{Dot, Lanes, Simd};

/// A value of this type exists only if the processor has AVX2, FMA and F16C.
#[derive(Debug, Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }
}

/// Evaluates `$body` for each half of the named vectors.
#[rustfmt::skip]
macro_rules! halves {
    (=> $body:expr) => {
        halves!(| | $body)
    };
    (|$($vector:ident),*| $body:expr) => {
        // SAFETY: used only in methods of `Avx2`, on intrinsics that touch no memory.
        unsafe {
            [{ $(let $vector = $vector[0];)* $body }, { $(let $vector = $vector[1];)* $body }]
        }
    };
}

/// Makes a sum opaque to the compiler. It would otherwise reorder a chain of additions into a tree,
/// and run out of registers for the intermediate products.
#[inline]
#[target_feature(enable = "avx2")]
fn pinned(mut sum: __m256i) -> __m256i {
    // SAFETY: the assembly is only a comment.
    unsafe { asm!("/* {} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}

impl Avx2 {
    #[inline(always)]
    fn transpose_eight(self, rows: [__m256; 8]) -> [__m256; 8] {
        let mut pairs = rows;
        let mut fours = rows;
        let mut columns = rows;
        // SAFETY: `self` proves the features.
        unsafe {
            for at in [0, 2, 4, 6] {
                pairs[at] = _mm256_unpacklo_ps(rows[at], rows[at + 1]);
                pairs[at + 1] = _mm256_unpackhi_ps(rows[at], rows[at + 1]);
            }
            for (from, to) in [(0, 0), (1, 2), (4, 4), (5, 6)] {
                fours[to] = _mm256_shuffle_ps::<0b01_00_01_00>(pairs[from], pairs[from + 2]);
                fours[to + 1] = _mm256_shuffle_ps::<0b11_10_11_10>(pairs[from], pairs[from + 2]);
            }
            for at in 0..4 {
                columns[at] = _mm256_permute2f128_ps::<0x20>(fours[at], fours[at + 4]);
                columns[at + 4] = _mm256_permute2f128_ps::<0x31>(fours[at], fours[at + 4]);
            }
        }
        columns
    }
}

impl Simd for Avx2 {
    type F32 = [__m256; 2];

    const REGISTERS: usize = 8;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves the features.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::F32 {
        halves!(=> _mm256_set1_ps(value))
    }

    #[inline(always)]
    fn load(self, values: &Lanes<f32>) -> Self::F32 {
        cast(*values)
    }

    #[inline(always)]
    fn load_f16(self, values: &Lanes<f16>) -> Self::F32 {
        let v: [__m128i; 2] = cast(*values);
        halves!(|v| _mm256_cvtph_ps(v))
    }

    #[inline(always)]
    fn load_bf16(self, values: &Lanes<bf16>) -> Self::F32 {
        let v: [__m128i; 2] = cast(*values);
        halves!(|v| _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(v))))
    }

    #[inline(always)]
    fn load_i8(self, values: &Lanes<i8>) -> Self::F32 {
        let v: [i64; 2] = cast(*values);
        halves!(|v| _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(v))))
    }

    #[inline(always)]
    fn store(self, vector: Self::F32) -> Lanes<f32> {
        cast(vector)
    }

    #[inline(always)]
    fn mul(self, a: Self::F32, b: Self::F32) -> Self::F32 {
        halves!(|a, b| _mm256_mul_ps(a, b))
    }

    #[inline(always)]
    fn mul_add(self, a: Self::F32, b: Self::F32, c: Self::F32) -> Self::F32 {
        halves!(|a, b, c| _mm256_fmadd_ps(a, b, c))
    }

    #[inline(always)]
    fn larger(self, a: Self::F32, b: Self::F32) -> Self::F32 {
        halves!(|a, b| _mm256_max_ps(b, a))
    }

    #[inline(always)]
    fn transpose(self, vectors: Lanes<Self::F32>) -> Lanes<Self::F32> {
        let square = |down: usize, across: usize| from_fn(|at| vectors[8 * down + at][across]);
        let left = [self.transpose_eight(square(0, 0)), self.transpose_eight(square(1, 0))];
        let right = [self.transpose_eight(square(0, 1)), self.transpose_eight(square(1, 1))];
        let mut transposed = vectors;
        for at in 0..8 {
            transposed[at] = [left[0][at], left[1][at]];
            transposed[8 + at] = [right[0][at], right[1][at]];
        }
        transposed
    }

    #[inline(always)]
    fn sums(self, [a, b, c, d]: [Self::F32; 4]) -> [f32; 4] {
        // SAFETY: `self` proves the features.
        unsafe {
            let a = _mm256_add_ps(a[0], a[1]);
            let b = _mm256_add_ps(b[0], b[1]);
            let c = _mm256_add_ps(c[0], c[1]);
            let d = _mm256_add_ps(d[0], d[1]);
            let abab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let cdcd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            let low = _mm256_shuffle_ps::<0b01_00_01_00>(abab, cdcd);
            let abcd = _mm256_add_ps(low, _mm256_shuffle_ps::<0b11_10_11_10>(abab, cdcd));
            cast(_mm_add_ps(_mm256_castps256_ps128(abcd), _mm256_extractf128_ps::<1>(abcd)))
        }
    }

    #[inline(always)]
    fn largest(self, [low, high]: Self::F32) -> f32 {
        // SAFETY: `self` proves the features.
        unsafe {
            let eight = _mm256_max_ps(low, high);
            let four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
    }
}

impl Dot for Avx2 {
    type Bytes = [__m256i; 2];
    type I32 = [__m256i; 2];
    type Partial = [__m256i; 2];
    /// The scale in both halves of its lane.
    type Scale = [__m256i; 2];

    const SIGNED_BIAS: i32 = 0;

    #[inline(always)]
    fn bytes(self, bytes: &Lanes<[u8; 4]>) -> Self::Bytes {
        cast(*bytes)
    }

    #[inline(always)]
    fn bits<const SHIFT: i32>(self, v: Self::Bytes, mask: u8) -> Self::Bytes {
        halves!(|v| _mm256_and_si256(_mm256_srli_epi16::<SHIFT>(v), _mm256_set1_epi8(mask as i8)))
    }

    #[inline(always)]
    fn or(self, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes {
        halves!(|a, b| _mm256_or_si256(a, b))
    }

    #[inline(always)]
    fn look_up(self, table: &[i8; 16], v: Self::Bytes) -> Self::Bytes {
        halves!(|v| _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(cast(*table)), v))
    }

    #[inline(always)]
    fn start(halves: [i16; 2]) -> i32 {
        cast(halves)
    }

    #[inline(always)]
    fn partial(self, start: i32) -> Self::Partial {
        self.splat_i32(start)
    }

    #[inline(always)]
    fn dot(self, sum: Self::Partial, weights: Self::Bytes, inputs: &[i8; 4]) -> Self::Partial {
        let inputs = self.splat_i32(cast(*inputs));
        halves!(|sum, weights, inputs| pinned(_mm256_add_epi16(
            sum,
            _mm256_maddubs_epi16(weights, inputs)
        )))
    }

    #[inline(always)]
    fn dot_rows<const R: usize>(
        self,
        sums: &mut [Self::Partial; R],
        weights: &Self::Bytes,
        inputs: [[i8; 4]; R],
    ) {
        for (half, &weights) in weights.iter().enumerate() {
            for r in 0..R {
                // SAFETY: `self` proves the features.
                sums[r][half] = unsafe {
                    let products =
                        _mm256_maddubs_epi16(weights, _mm256_set1_epi32(cast(inputs[r])));
                    pinned(_mm256_add_epi16(sums[r][half], products))
                };
            }
        }
    }

    #[inline(always)]
    fn scale(self, scales: &Lanes<i8>) -> Self::Scale {
        let v: [i64; 2] = cast(*scales);
        halves!(|v| {
            let v = _mm_cvtsi64_si128(v);
            _mm256_cvtepi8_epi16(_mm_unpacklo_epi8(v, v))
        })
    }

    #[inline(always)]
    fn add_scaled(self, total: Self::I32, sum: Self::Partial, scale: Self::Scale) -> Self::I32 {
        halves!(|total, sum, scale| _mm256_add_epi32(total, _mm256_madd_epi16(sum, scale)))
    }

    #[inline(always)]
    fn splat_i32(self, value: i32) -> Self::I32 {
        halves!(=> _mm256_set1_epi32(value))
    }

    #[inline(always)]
    fn dot_signed(self, total: Self::I32, weights: Self::Bytes, inputs: &[i8; 4]) -> Self::I32 {
        let inputs = self.splat_i32(cast(*inputs));
        halves!(|total, weights, inputs| {
            let pairs =
                _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(inputs, weights));
            _mm256_add_epi32(total, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
        })
    }

    #[inline(always)]
    fn pairs(self, weights: &Lanes<[i8; 2]>) -> Self::Bytes {
        let weights: [__m128i; 2] = cast(*weights);
        halves!(|weights| _mm256_cvtepi8_epi16(weights))
    }

    #[inline(always)]
    fn dot_pairs(self, total: Self::I32, weights: Self::Bytes, inputs: &[i16; 2]) -> Self::I32 {
        self.add_scaled(total, weights, self.splat_i32(cast(*inputs)))
    }

    #[inline(always)]
    fn to_f32(self, v: Self::I32) -> Self::F32 {
        halves!(|v| _mm256_cvtepi32_ps(v))
    }
}
