//! Sixteen-lane vectors, so that each kernel is written once for every instruction set.
//!
//! The only way to get a value of a type that implements [`Simd`] is to detect its instructions on
//! this processor. That is why the methods are safe to call.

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
    /// Whether [`add_pair_products`](Self::add_pair_products) is faster than two of
    /// [`mul_add`](Self::mul_add).
    const PREFERS_PAIRS: bool;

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

    /// Rounds both vectors to 16-bit integers, which they must fit, and returns a pair in each lane. The
    /// result has the type of floats only so that it can be loaded, stored and broadcast as they are.
    fn round_to_pairs(self, low: Self::F32, high: Self::F32) -> Self::F32;
    /// Adds the dot product of each lane's two pairs to `total`, whose lanes hold 32-bit integers.
    fn add_pair_products(self, a: Self::F32, b: Self::F32, total: Self::F32) -> Self::F32;
    /// Converts such a total to floats.
    fn pair_total(self, total: Self::F32) -> Self::F32;

    /// `a * b + c` for one value, as one instruction where there is one.
    #[inline(always)]
    fn fuse(self, a: f32, b: f32, c: f32) -> f32 {
        a.mul_add(b, c)
    }

    /// `eˣ` within 2 ulp, without branches or calls, so that loops over it vectorise. Below -87 it is 0.
    #[inline(always)]
    fn exp(self, x: f32) -> f32 {
        /// Adding this number, 1.5 * 2^23, rounds a float to an integer and leaves it in the low
        /// bits.
        const ROUND: f32 = 12_582_912.0;
        /// ln 2 as the sum of two parts. The first has few enough bits for its products to be
        /// exact.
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
    /// A vector with four bytes in each lane.
    type Bytes: Copy;
    type I32: Copy;
    /// A running sum of products. It may be held as two 16-bit halves, one for the first two of
    /// every four products and one for the last two. A half may overflow in between, but its final
    /// value must fit 16 bits, and so must the sum of both halves.
    type Partial: Copy;
    /// A small integer in each lane, in the form that [`add_scaled`](Self::add_scaled) takes.
    type Scale: Copy;

    /// The number of rows whose sums a kernel can hold in registers.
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
    /// Adds the dot product of each lane's four weights with `inputs`. Weights must be at most 127.
    fn dot(self, sum: Self::Partial, weights: Self::Bytes, inputs: &[i8; 4]) -> Self::Partial;
    /// Does [`dot`](Self::dot) for several rows, in the order that needs the fewest registers.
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
    /// Does [`dot`](Self::dot) for signed weights. No input may be -128.
    fn dot_signed(self, total: Self::I32, weights: Self::Bytes, inputs: &[i8; 4]) -> Self::I32;
    /// Widens two weights in each lane to 16 bits, for [`dot_pairs`](Self::dot_pairs).
    fn pairs(self, weights: &Lanes<[i8; 2]>) -> Self::Bytes;
    /// Adds the dot product of each lane's two weights with two 16-bit inputs.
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
    Avx2(Avx2<false>),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(Avx2<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Vnni(Avx512<true>),
}

impl Isa {
    /// Returns the instruction sets that this processor has, slowest first.
    pub fn available() -> Vec<Self> {
        let portable = Some(Self::Portable(Portable));
        #[cfg(target_arch = "x86_64")]
        let all = [
            portable,
            Avx2::detect().map(Self::Avx2),
            Avx2::detect().map(Self::AvxVnni),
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
            Self::AvxVnni(_) => "avx-vnni",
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
        use $crate::ops::simd::Isa;
        match $isa {
            Isa::Portable(set) => vectorised!(@ set, $simd, $body),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(set) => vectorised!(@ set, $simd, $body),
            #[cfg(target_arch = "x86_64")]
            Isa::AvxVnni(set) => vectorised!(@ set, $simd, $body),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(set) => vectorised!(@ set, $simd, $body),
            #[cfg(target_arch = "x86_64")]
            Isa::Vnni(set) => vectorised!(@ set, $simd, $body),
        }
    }};
    (@ $set:ident, $simd:pat_param, $body:expr) => {
        $crate::ops::simd::Simd::enter($set, #[inline(always)] || {
            let $simd = $set;
            $body
        })
    };
}
pub(crate) use vectorised;

/// Prefetches the cache line at `address`, which need not be valid.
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

/// Returns the larger value, or `a` if either is NaN. Unlike `f32::max`, this compiles to one
/// instruction.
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
