//! Sixteen lanes as one 512-bit register. With VNNI, one instruction multiplies and adds four bytes
//! in each lane. Without it, sums are held in 16-bit halves, as with AVX2.

use std::arch::asm;
use std::arch::x86_64::*;
use std::array::from_fn;

use bytemuck::cast;
use half::{bf16, f16};

use super::{Avx2, Dot, Lanes, Simd};

/// A value of this type exists only if the processor has AVX-512 F, BW, DQ and VL, and also VNNI if
/// that parameter is true.
#[derive(Debug, Clone, Copy)]
pub struct Avx512<const VNNI: bool>(Avx2<false>);

impl<const VNNI: bool> Avx512<VNNI> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && (!VNNI || is_x86_feature_detected!("avx512vnni"));
        if present { Avx2::detect().map(Self) } else { None }
    }
}

macro_rules! proven {
    ($body:expr) => {
        // SAFETY: this macro is used only in methods of `Avx512`, on code that requires only the
        // features which that type guarantees. VNNI instructions are always under `if VNNI`.
        unsafe { $body }
    };
}

/// A 64-byte type for which every bit pattern is valid.
trait Register: Copy {}
impl Register for __m512 {}
impl Register for __m512i {}
impl Register for [__m256; 2] {}
impl Register for Lanes<f32> {}
impl Register for Lanes<i32> {}
impl Register for Lanes<[u8; 4]> {}

#[inline(always)]
fn same_bits<A: Register, B: Register>(value: A) -> B {
    // SAFETY: both types are 64 bytes of plain numbers.
    unsafe { std::mem::transmute_copy(&value) }
}

/// The `vpdpwssd` instruction. The compiler splits its intrinsic into two instructions to reduce
/// latency, but these kernels are limited by throughput, so one is faster.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn add_word_products(mut total: __m512i, a: __m512i, b: __m512i) -> __m512i {
    // SAFETY: the instruction needs only the features that are enabled, and touches only these registers.
    unsafe {
        asm!(
            "vpdpwssd {}, {}, {}", inout(zmm_reg) total, in(zmm_reg) a, in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags)
        );
    }
    total
}

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    type F32 = __m512;

    const REGISTERS: usize = 32;
    const PREFERS_PAIRS: bool = VNNI;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
        fn plain<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn with_vnni<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        proven!(if VNNI { with_vnni(work) } else { plain(work) })
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        proven!(_mm512_set1_ps(value))
    }

    #[inline(always)]
    fn load(self, values: &Lanes<f32>) -> __m512 {
        same_bits(*values)
    }

    #[inline(always)]
    fn load_f16(self, values: &Lanes<f16>) -> __m512 {
        proven!(_mm512_cvtph_ps(cast(*values)))
    }

    #[inline(always)]
    fn load_bf16(self, values: &Lanes<bf16>) -> __m512 {
        proven!(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(cast(*values)))))
    }

    #[inline(always)]
    fn load_i8(self, values: &Lanes<i8>) -> __m512 {
        proven!(_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(cast(*values))))
    }

    #[inline(always)]
    fn store(self, vector: __m512) -> Lanes<f32> {
        same_bits(vector)
    }

    #[inline(always)]
    fn mul(self, a: __m512, b: __m512) -> __m512 {
        proven!(_mm512_mul_ps(a, b))
    }

    #[inline(always)]
    fn mul_add(self, a: __m512, b: __m512, c: __m512) -> __m512 {
        proven!(_mm512_fmadd_ps(a, b, c))
    }

    #[inline(always)]
    fn larger(self, a: __m512, b: __m512) -> __m512 {
        proven!(_mm512_max_ps(b, a))
    }

    #[inline(always)]
    fn transpose(self, mut vectors: Lanes<__m512>) -> Lanes<__m512> {
        let zip: [[i32; 16]; 2] = cast(from_fn::<_, 32, _>(|at| (at / 2 + at % 2 * 16) as i32));
        // A value's position has eight bits, four for the vector and four for the lane. Each round
        // rotates those bits by one, so four rounds swap vector and lane.
        for _ in 0..4 {
            let before = vectors;
            for (at, vector) in vectors.iter_mut().enumerate() {
                let a = before[at / 2];
                let b = before[at / 2 + 8];
                *vector = proven!(_mm512_permutex2var_ps(a, same_bits(zip[at % 2]), b));
            }
        }
        vectors
    }

    #[inline(always)]
    fn sums(self, [a, b, c, d]: [__m512; 4]) -> [f32; 4] {
        self.0.sums([same_bits(a), same_bits(b), same_bits(c), same_bits(d)])
    }

    #[inline(always)]
    fn largest(self, vector: __m512) -> f32 {
        self.0.largest(same_bits(vector))
    }

    #[inline(always)]
    fn round_to_pairs(self, low: __m512, high: __m512) -> __m512 {
        let high = proven!(_mm512_slli_epi32::<16>(_mm512_cvtps_epi32(high)));
        same_bits(proven!(_mm512_mask_blend_epi16(0xaaaa_aaaa, _mm512_cvtps_epi32(low), high)))
    }

    #[inline(always)]
    fn add_pair_products(self, a: __m512, b: __m512, total: __m512) -> __m512 {
        same_bits(self.add_scaled(same_bits(total), same_bits(a), same_bits(b)))
    }

    #[inline(always)]
    fn pair_total(self, total: __m512) -> __m512 {
        self.to_f32(same_bits(total))
    }
}

impl<const VNNI: bool> Dot for Avx512<VNNI> {
    type Bytes = __m512i;
    type I32 = __m512i;
    type Partial = __m512i;
    type Scale = __m512i;

    const SIGNED_BIAS: i32 = if VNNI { 128 } else { 0 };

    #[inline(always)]
    fn bytes(self, bytes: &Lanes<[u8; 4]>) -> __m512i {
        same_bits(*bytes)
    }

    #[inline(always)]
    fn bits<const SHIFT: i32>(self, bytes: __m512i, mask: u8) -> __m512i {
        let shifted = proven!(_mm512_srl_epi16(bytes, _mm_cvtsi32_si128(SHIFT)));
        proven!(_mm512_and_si512(shifted, _mm512_set1_epi8(mask as i8)))
    }

    #[inline(always)]
    fn or(self, a: __m512i, b: __m512i) -> __m512i {
        proven!(_mm512_or_si512(a, b))
    }

    #[inline(always)]
    fn look_up(self, table: &[i8; 16], bytes: __m512i) -> __m512i {
        proven!(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(cast(*table)), bytes))
    }

    #[inline(always)]
    fn start(halves: [i16; 2]) -> i32 {
        if VNNI { i32::from(halves[0]) + i32::from(halves[1]) } else { cast(halves) }
    }

    #[inline(always)]
    fn partial(self, start: i32) -> __m512i {
        self.splat_i32(start)
    }

    #[inline(always)]
    fn dot(self, sum: __m512i, weights: __m512i, inputs: &[i8; 4]) -> __m512i {
        let inputs = self.splat_i32(cast(*inputs));
        proven!(if VNNI {
            _mm512_dpbusd_epi32(sum, weights, inputs)
        } else {
            _mm512_add_epi16(sum, _mm512_maddubs_epi16(weights, inputs))
        })
    }

    #[inline(always)]
    fn scale(self, scales: &Lanes<i8>) -> __m512i {
        let wide = proven!(_mm512_cvtepi8_epi32(cast(*scales)));
        // With VNNI a sum is all in the low half of its lane, so the high half is scaled by zero.
        let picks: u32 = if VNNI { 0x8080_0100 } else { 0x0100_0100 };
        let picks = [0, 1, 2, 3].map(|lane| picks + lane * 0x0404_0404);
        proven!(_mm512_shuffle_epi8(wide, _mm512_broadcast_i32x4(cast(picks))))
    }

    #[inline(always)]
    fn add_scaled(self, total: __m512i, sum: __m512i, scale: __m512i) -> __m512i {
        proven!(if VNNI {
            add_word_products(total, sum, scale)
        } else {
            _mm512_add_epi32(total, _mm512_madd_epi16(sum, scale))
        })
    }

    #[inline(always)]
    fn splat_i32(self, value: i32) -> __m512i {
        proven!(_mm512_set1_epi32(value))
    }

    #[inline(always)]
    fn dot_signed(self, total: __m512i, weights: __m512i, inputs: &[i8; 4]) -> __m512i {
        if VNNI {
            let biased = proven!(_mm512_xor_si512(weights, _mm512_set1_epi8(i8::MIN)));
            return self.dot(total, biased, inputs);
        }
        // `maddubs` needs unsigned weights, so move their signs to the inputs.
        let inputs = self.splat_i32(cast(*inputs));
        let zero = self.splat_i32(0);
        let inputs =
            proven!(_mm512_mask_sub_epi8(inputs, _mm512_movepi8_mask(weights), zero, inputs));
        let pairs = proven!(_mm512_maddubs_epi16(_mm512_abs_epi8(weights), inputs));
        self.add_scaled(total, pairs, self.splat_i32(0x0001_0001))
    }

    #[inline(always)]
    fn pairs(self, weights: &Lanes<[i8; 2]>) -> __m512i {
        proven!(_mm512_cvtepi8_epi16(cast(*weights)))
    }

    #[inline(always)]
    fn dot_pairs(self, total: __m512i, weights: __m512i, inputs: &[i16; 2]) -> __m512i {
        self.add_scaled(total, weights, self.splat_i32(cast(*inputs)))
    }

    #[inline(always)]
    fn to_f32(self, vector: __m512i) -> __m512 {
        proven!(_mm512_cvtepi32_ps(vector))
    }
}
