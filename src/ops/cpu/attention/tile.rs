//! A tile of cached keys and values, and the two ways to compute attention over it.
//!
//! A few queries read a [`Tile`] directly from the cache. For more queries it is converted once to
//! a [`Widened`], which holds the values and the transposed keys, as floats or as pairs of 16-bit
//! integers. The scores and the weighted sum are then both plain matrix products, which need no
//! slow sums across SIMD lanes.

use super::product::Squares;
use crate::ops::cpu::cache_element::CacheElement;
use crate::ops::simd::{LANES, Lanes, Simd, prefetch};

/// The number of SIMD vectors that hold one query's scores for a tile.
pub const VECTORS: usize = 4;
/// The most keys in a tile.
pub const KEYS: usize = VECTORS * LANES;

pub struct Tile<'a, T> {
    /// `[slot][key, value]`.
    pub cache: &'a [T],
    /// The number of SIMD vectors in a head.
    pub n: usize,
    pub slots: &'a [u32],
}

impl<T: CacheElement> Tile<'_, T> {
    #[inline(always)]
    fn entry(&self, slot: u32) -> &[T] {
        &self.cache[slot as usize * 2 * self.n..][..2 * self.n]
    }

    /// Returns the cache entries of `slots`. If there are fewer than `N`, the last is repeated as
    /// padding, and its scores are masked later.
    #[inline(always)]
    fn entries<const N: usize>(&self, slots: &[u32]) -> [&[T]; N] {
        let mut entries = [self.entry(slots[slots.len() - 1]); N];
        for (entry, &slot) in entries.iter_mut().zip(slots) {
            *entry = self.entry(slot);
        }
        entries
    }

    /// Prefetches every `stride`th entry, starting at `first`.
    #[inline(always)]
    pub fn prefetch(&self, first: usize, stride: usize) {
        for &slot in self.slots.iter().skip(first).step_by(stride) {
            for line in bytemuck::cast_slice::<_, u8>(self.entry(slot)).chunks(64) {
                prefetch(line.as_ptr());
            }
        }
    }

    /// Computes one query's score for each key. It calls `each` with each key's index, so that the
    /// caller can spread prefetches over the loop.
    #[inline(always)]
    pub fn score<S: Simd>(
        &self,
        simd: S,
        query: &[Lanes<f32>],
        scores: &mut [S::F32],
        each: impl Fn(usize),
    ) {
        for (vector, (slots, scores)) in self.slots.chunks(LANES).zip(scores).enumerate() {
            let mut lanes = [[0.0; 4]; 4];
            for (quarter, (lanes, slots)) in lanes.iter_mut().zip(slots.chunks(4)).enumerate() {
                (0..4).for_each(|key| each(vector * LANES + quarter * 4 + key));
                let [a, b, c, d] = self.entries(slots);
                let mut sums = [simd.splat(0.0); 4];
                for (at, query) in query.iter().enumerate() {
                    for (sum, key) in sums.iter_mut().zip([a, b, c, d]) {
                        *sum = simd.mul_add(simd.load(query), key[at].load(simd), *sum);
                    }
                }
                *lanes = simd.sums(sums);
            }
            *scores = simd.load(&bytemuck::cast(lanes));
        }
    }

    #[inline(always)]
    pub fn mix<S: Simd>(&self, simd: S, weights: &[f32; KEYS], mix: &mut [S::F32]) {
        // Take four vectors at a time, because that many sums stay in registers.
        let (fours, rest) = mix.as_chunks_mut::<4>();
        for (at, four) in fours.iter_mut().enumerate() {
            self.mix_part(simd, weights, 4 * at, four);
        }
        for (at, one) in rest.iter_mut().enumerate() {
            self.mix_part(simd, weights, 4 * fours.len() + at, std::array::from_mut(one));
        }
    }

    #[inline(always)]
    fn mix_part<S: Simd, const V: usize>(
        &self,
        simd: S,
        weights: &[f32; KEYS],
        first: usize,
        mix: &mut [S::F32; V],
    ) {
        let mut sums = *mix;
        for (&slot, &weight) in self.slots.iter().zip(weights) {
            let values = &self.entry(slot)[self.n + first..][..V];
            for v in 0..V {
                sums[v] = simd.mul_add(simd.splat(weight), values[v].load(simd), sums[v]);
            }
        }
        *mix = sums;
    }
}

/// A tile as two matrices, of floats or of pairs.
pub struct Widened<S: Simd> {
    /// A row for each dimension.
    pub keys: Squares<S>,
    /// A row for each key.
    pub values: Squares<S>,
}

impl<S: Simd> Widened<S> {
    pub fn new() -> Self {
        Self { keys: Squares::new(), values: Squares::new() }
    }

    #[inline(always)]
    pub fn set<T: CacheElement>(&mut self, simd: S, tile: &Tile<'_, T>) {
        let n = tile.n;
        let vectors = tile.slots.len().div_ceil(LANES);
        let mut square = [simd.splat(0.0); LANES];
        self.keys.resize(simd, n, vectors);
        self.values.resize(simd, vectors, n);
        for (vector, slots) in tile.slots.chunks(LANES).enumerate() {
            let entries: Lanes<_> = tile.entries(slots);
            for part in 0..n {
                let values = &mut self.values.squares[part * vectors + vector];
                for lane in 0..LANES {
                    square[lane] = entries[lane][part].load(simd);
                    values[lane] = entries[lane][n + part].load(simd);
                }
                self.keys.squares[vector * n + part] = simd.transpose(square);
            }
        }
    }
}
