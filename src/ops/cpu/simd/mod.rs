//! Sixteen-lane vectors, so that each kernel is written once for every instruction set.
//!
//! A value of a type that implements [`Simd`] is proof that the processor has its instructions:
//! the only way to get one is to detect them. That is what makes the methods safe to call.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;

use half::{bf16, f16};
pub use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

pub const LANES: usize = 16;
pub type Lanes<T> = [T; LANES];

/// Float vectors.
pub trait Simd: Copy + Send + Sync {
    type F32: Copy;

    /// How many vectors the registers hold: 8 or 32.
    const REGISTERS: usize;

    /// Calls `work` with this instruction set enabled. Only code inlined into it benefits, so the
    /// closure and all that it calls are marked `#[inline(always)]`.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::F32;
    fn load(self, values: &Lanes<f32>) -> Self::F32;
    fn load_f16(self, values: &Lanes<f16>) -> Self::F32;
    fn load_bf16(self, values: &Lanes<bf16>) -> Self::F32;
    fn load_i8(self, values: &Lanes<i8>) -> Self::F32;
    fn store(self, vector: Self::F32) -> Lanes<f32>;
    fn mul(self, a: Self::F32, b: Self::F32) -> Self::F32;
    /// `a * b + c`.
    fn mul_add(self, a: Self::F32, b: Self::F32, c: Self::F32) -> Self::F32;
    fn larger(self, a: Self::F32, b: Self::F32) -> Self::F32;
    fn transpose(self, vectors: Lanes<Self::F32>) -> Lanes<Self::F32>;
    /// The sum of each vector's lanes.
    fn sums(self, vectors: [Self::F32; 4]) -> [f32; 4];
    /// The largest of its lanes.
    fn largest(self, vector: Self::F32) -> f32;

    /// `a * b + c` for one value, as one instruction where there is one.
    #[inline(always)]
    fn fuse(self, a: f32, b: f32, c: f32) -> f32 {
        a.mul_add(b, c)
    }

    /// `eˣ` within 2 ulp, without branches or calls, so that loops over it vectorise. Below -87 it is 0.
    #[inline(always)]
    fn exp(self, x: f32) -> f32 {
        /// Adding it leaves the nearest integer in the low bits.
        const ROUND: f32 = 12_582_912.0;
        /// ln 2 in two parts, the first short enough to multiply exactly.
        const LN_2: (f32, f32) = (355.0 / 512.0, -2.121_944_4e-4);
        let clamped = x.clamp(-87.0, 88.0);
        let rounded = self.fuse(clamped, std::f32::consts::LOG2_E, ROUND);
        let n = rounded - ROUND;
        let r = self.fuse(n, -LN_2.1, self.fuse(n, -LN_2.0, clamped));
        let mut series = 1.0 / 5040.0;
        for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
            series = self.fuse(series, r, 1.0 / factorial);
        }
        let two_to_n = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
        if x < -87.0 { 0.0 } else { series * two_to_n }
    }

    /// `1 / (1 + e⁻ˣ)`, which vectorises as [`exp`](Self::exp) does.
    #[inline(always)]
    fn sigmoid(self, x: f32) -> f32 {
        1.0 / (1.0 + self.exp(-x))
    }
}

/// Integer dot products. Each lane is one output of a matrix product, and takes four weights at a
/// time against four activations that all lanes share.
pub trait Dot: Simd {
    /// Four bytes a lane.
    type Bytes: Copy;
    type I32: Copy;
    /// A running sum of products. It may be held as two 16-bit halves, one for the first two of
    /// each four products and one for the last two. A half may wrap on the way, but must end in
    /// range, and their sum must fit 16 bits too.
    type Partial: Copy;
    /// A small integer a lane, ready for [`add_scaled`](Self::add_scaled).
    type Scale: Copy;

    /// The rows that a kernel can carry in registers.
    const TILE: usize = if Self::REGISTERS > 8 { 8 } else { 4 };
    /// What [`dot_signed`](Self::dot_signed) adds to each weight.
    const SIGNED_BIAS: i32;

    fn bytes(self, bytes: &Lanes<[u8; 4]>) -> Self::Bytes;
    /// `(byte >> SHIFT) & mask`, where `mask` has no bit that the shift vacates.
    fn bits<const SHIFT: i32>(self, bytes: Self::Bytes, mask: u8) -> Self::Bytes;
    fn or(self, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes;
    /// `table[byte]`, for bytes below 16.
    fn look_up(self, table: &[i8; 16], bytes: Self::Bytes) -> Self::Bytes;

    /// Encodes the starting values of the two halves for [`partial`](Self::partial).
    fn start(halves: [i16; 2]) -> i32;
    fn partial(self, start: i32) -> Self::Partial;
    /// Weights are at most 127.
    fn dot(self, sum: Self::Partial, weights: Self::Bytes, inputs: &[i8; 4]) -> Self::Partial;
    /// The same for several rows, in the order that takes the fewest registers.
    #[inline(always)]
    fn dot_rows<const R: usize>(
        self,
        sums: &mut [Self::Partial; R],
        weights: &Self::Bytes,
        inputs: [[i8; 4]; R],
    ) {
        for r in 0..R {
            sums[r] = self.dot(sums[r], *weights, &inputs[r]);
        }
    }
    fn scale(self, scales: &Lanes<i8>) -> Self::Scale;
    /// `total + sum * scale`.
    fn add_scaled(self, total: Self::I32, sum: Self::Partial, scale: Self::Scale) -> Self::I32;

    fn splat_i32(self, value: i32) -> Self::I32;
    /// Weights are signed, and no input is -128.
    fn dot_signed(self, total: Self::I32, weights: Self::Bytes, inputs: &[i8; 4]) -> Self::I32;
    /// Two weights a lane, widened for [`dot_pairs`](Self::dot_pairs).
    fn pairs(self, weights: &Lanes<[i8; 2]>) -> Self::Bytes;
    /// Those against two wide inputs.
    fn dot_pairs(self, total: Self::I32, weights: Self::Bytes, inputs: &[i16; 2]) -> Self::I32;
    fn to_f32(self, vector: Self::I32) -> Self::F32;
}

/// A float type that kernels read.
pub trait Element: bytemuck::Pod + Send + Sync {
    fn load<S: Simd>(simd: S, values: &Lanes<Self>) -> S::F32;
}

macro_rules! element {
    ($type:ty, $load:ident) => {
        impl Element for $type {
            #[inline(always)]
            fn load<S: Simd>(simd: S, values: &Lanes<Self>) -> S::F32 {
                simd.$load(values)
            }
        }
    };
}
element!(f32, load);
element!(f16, load_f16);
element!(bf16, load_bf16);

/// An instruction set that this processor has.
#[derive(Debug, Clone, Copy)]
pub enum Isa {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Vnni(Avx512<true>),
}

impl Isa {
    /// Slowest first.
    pub fn available() -> Vec<Self> {
        let portable = Some(Self::Portable(Portable));
        #[cfg(target_arch = "x86_64")]
        let all = [
            portable,
            Avx2::detect().map(Self::Avx2),
            Avx512::detect().map(Self::Avx512),
            Avx512::detect().map(Self::Vnni),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let all = [portable];
        all.into_iter().flatten().collect()
    }

    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self::Portable(Portable))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Portable(_) => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Vnni(_) => "avx512-vnni",
        }
    }
}

/// Evaluates `$body` with `$simd` bound to the instruction set of `$isa`, and that set enabled.
macro_rules! vectorised {
    ($isa:expr, |$simd:pat_param| $body:expr) => {{
        use $crate::ops::cpu::simd::Isa;
        match $isa {
            Isa::Portable(set) => vectorised!(@ set, $simd, $body),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(set) => vectorised!(@ set, $simd, $body),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(set) => vectorised!(@ set, $simd, $body),
            #[cfg(target_arch = "x86_64")]
            Isa::Vnni(set) => vectorised!(@ set, $simd, $body),
        }
    }};
    (@ $set:ident, $simd:pat_param, $body:expr) => {
        $crate::ops::cpu::simd::Simd::enter($set, #[inline(always)] || {
            let $simd = $set;
            $body
        })
    };
}
pub(crate) use vectorised;

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Combines `map` of every value, keeping a running result for each lane so that it vectorises.
#[inline(always)]
pub fn reduce(
    values: &[f32],
    identity: f32,
    map: impl Fn(f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    let (vectors, rest) = values.as_chunks::<LANES>();
    let mut lanes = [identity; LANES];
    for vector in vectors {
        for i in 0..LANES {
            lanes[i] = join(lanes[i], map(vector[i]));
        }
    }
    for half in [8, 4, 2, 1] {
        for i in 0..half {
            lanes[i] = join(lanes[i], lanes[i + half]);
        }
    }
    rest.iter().fold(lanes[0], |result, &value| join(result, map(value)))
}

/// Unlike `f32::max`, one instruction: it gives `a` if either is NaN.
#[inline(always)]
pub fn larger(a: f32, b: f32) -> f32 {
    if b > a { b } else { a }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_is_as_good_as_the_standard_library() {
        for isa in Isa::available() {
            let exp = |x: f32| vectorised!(isa, |simd| simd.exp(x));
            for x in (-8600..8700).map(|i| i as f32 / 100.0) {
                let error = f64::from(exp(x)) / f64::from(x).exp() - 1.0;
                assert!(error.abs() < 2.5e-7, "exp({x}) is off by {error} with {isa:?}");
            }
            assert_eq!(exp(f32::NEG_INFINITY), 0.0);
        }
    }
}
