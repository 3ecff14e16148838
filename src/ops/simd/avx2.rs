//! Sixteen lanes as two 256-bit registers.
//!
//! With AVX-VNNI, one instruction multiplies and adds four bytes in each lane. Without it, the fastest product is `maddubs`, which gives 16-bit sums. They stay 16 bits wide
//! for as long as they fit, so each product costs only one multiply and one add.

use std::arch::asm;
use std::arch::x86_64::*;
use std::array::from_fn;

use bytemuck::cast;
use half::{bf16, f16};

use super::{Dot, Lanes, Simd};

/// A value of this type exists only if the processor has AVX2, FMA and F16C, and also AVX-VNNI if that
/// parameter is true.
#[derive(Debug, Clone, Copy)]
pub struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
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
        // SAFETY: used only in methods of `Avx2`, on intrinsics that touch no memory. VNNI
        // instructions are always under `if VNNI`.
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

/// The `vpdpwssd` instruction. The compiler splits its intrinsic into two instructions to reduce
/// latency, but these kernels are limited by throughput, so one is faster.
#[inline]
#[target_feature(enable = "avx2,avxvnni")]
fn add_word_products(mut total: __m256i, a: __m256i, b: __m256i) -> __m256i {
    // SAFETY: the instruction needs only the features that are enabled, and touches only these registers.
    unsafe {
        asm!(
            "{{vex}} vpdpwssd {}, {}, {}", inout(ymm_reg) total, in(ymm_reg) a, in(ymm_reg) b,
            options(pure, nomem, nostack, preserves_flags)
        );
    }
    total
}

impl<const VNNI: bool> Avx2<VNNI> {
    /// Does [`Dot::dot`] for one half of the lanes.
    #[inline(always)]
    fn dot_half(self, sum: __m256i, weights: __m256i, inputs: [i8; 4]) -> __m256i {
        // SAFETY: `self` proves the features, and AVX-VNNI is used only under `if VNNI`.
        unsafe {
            let inputs = _mm256_set1_epi32(cast(inputs));
            if VNNI {
                _mm256_dpbusd_avx_epi32(sum, weights, inputs)
            } else {
                pinned(_mm256_add_epi16(sum, _mm256_maddubs_epi16(weights, inputs)))
            }
        }
    }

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

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type F32 = [__m256; 2];

    const REGISTERS: usize = 8;
    const PREFERS_PAIRS: bool = VNNI;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn plain<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves the features.
        unsafe { if VNNI { with_vnni(work) } else { plain(work) } }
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

    #[inline(always)]
    fn round_to_pairs(self, low: Self::F32, high: Self::F32) -> Self::F32 {
        cast(halves!(|low, high| {
            let high = _mm256_slli_epi32::<16>(_mm256_cvtps_epi32(high));
            _mm256_blend_epi16::<0b1010_1010>(_mm256_cvtps_epi32(low), high)
        }))
    }

    #[inline(always)]
    fn add_pair_products(self, a: Self::F32, b: Self::F32, total: Self::F32) -> Self::F32 {
        cast(self.add_scaled(cast(total), cast(a), cast(b)))
    }

    #[inline(always)]
    fn pair_total(self, total: Self::F32) -> Self::F32 {
        self.to_f32(cast(total))
    }
}

impl<const VNNI: bool> Dot for Avx2<VNNI> {
    type Bytes = [__m256i; 2];
    type I32 = [__m256i; 2];
    type Partial = [__m256i; 2];
    /// The scale in both halves of its lane. With VNNI a sum is all in the low half, so the high
    /// half is zero.
    type Scale = [__m256i; 2];

    const SIGNED_BIAS: i32 = if VNNI { 128 } else { 0 };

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
        if VNNI { i32::from(halves[0]) + i32::from(halves[1]) } else { cast(halves) }
    }

    #[inline(always)]
    fn partial(self, start: i32) -> Self::Partial {
        self.splat_i32(start)
    }

    #[inline(always)]
    fn dot(self, sum: Self::Partial, weights: Self::Bytes, inputs: &[i8; 4]) -> Self::Partial {
        [self.dot_half(sum[0], weights[0], *inputs), self.dot_half(sum[1], weights[1], *inputs)]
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
                sums[r][half] = self.dot_half(sums[r][half], weights, inputs[r]);
            }
        }
    }

    #[inline(always)]
    fn scale(self, scales: &Lanes<i8>) -> Self::Scale {
        let v: [i64; 2] = cast(*scales);
        halves!(|v| {
            let v = _mm_cvtsi64_si128(v);
            _mm256_cvtepi8_epi16(_mm_unpacklo_epi8(v, if VNNI { _mm_setzero_si128() } else { v }))
        })
    }

    #[inline(always)]
    fn add_scaled(self, total: Self::I32, sum: Self::Partial, scale: Self::Scale) -> Self::I32 {
        halves!(|total, sum, scale| if VNNI {
            add_word_products(total, sum, scale)
        } else {
            _mm256_add_epi32(total, _mm256_madd_epi16(sum, scale))
        })
    }

    #[inline(always)]
    fn splat_i32(self, value: i32) -> Self::I32 {
        halves!(=> _mm256_set1_epi32(value))
    }

    #[inline(always)]
    fn dot_signed(self, total: Self::I32, weights: Self::Bytes, inputs: &[i8; 4]) -> Self::I32 {
        if VNNI {
            let biased = halves!(|weights| _mm256_xor_si256(weights, _mm256_set1_epi8(i8::MIN)));
            return self.dot(total, biased, inputs);
        }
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
