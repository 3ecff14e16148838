//! The queries of one task, and their running results.
//!
//! Each query keeps an online softmax, as in FlashAttention, which combines the tiles on its path.

use std::ops::Range;

use super::product::{Left, round_row};
use super::tile::{KEYS, Tile, VECTORS, Widened};
use crate::ops::cpu::cache_element::CacheElement;
use crate::ops::simd::{LANES, Lanes, Simd};

/// The queries that take a widened tile together. Their scores and weights stay in the first-level cache.
pub const BLOCK: usize = 16;

pub struct Queries<S: Simd> {
    /// The number of vectors in a head.
    n: usize,
    floats: Vec<Lanes<f32>>,
    /// The queries rounded to pairs, and their scales. They are empty until a tile needs them.
    pairs: Vec<Lanes<f32>>,
    scales: Vec<f32>,
    softmaxes: Vec<Softmax>,
    /// Each query's weighted sum of values.
    mixes: Vec<S::F32>,
}

/// One query's online softmax. Its weights are `exp(score - maximum)`, and `mass` holds their sum
/// in each lane.
#[derive(Clone)]
struct Softmax {
    maximum: f32,
    mass: Lanes<f32>,
}

impl<S: Simd> Queries<S> {
    #[inline(always)]
    pub fn new(simd: S, n: usize, floats: Vec<Lanes<f32>>) -> Self {
        let fresh = Softmax { maximum: f32::NEG_INFINITY, mass: [0.0; LANES] };
        let softmaxes = vec![fresh; floats.len() / n];
        let mixes = vec![simd.splat(0.0); floats.len()];
        Self { n, floats, pairs: Vec::new(), scales: Vec::new(), softmaxes, mixes }
    }

    /// Lets query `q` attend to the first `visible` keys of a tile. See [`Tile::score`] for `each`.
    #[inline(always)]
    pub fn attend_directly<T: CacheElement>(
        &mut self,
        simd: S,
        (q, visible): (usize, usize),
        tile: &Tile<'_, T>,
        each: impl Fn(usize),
    ) {
        let (mut scores, mut weights) = ([simd.splat(0.0); VECTORS], [0.0; KEYS]);
        let mix = &mut self.mixes[q * self.n..][..self.n];
        tile.score(simd, &self.floats[q * self.n..][..self.n], &mut scores, each);
        self.softmaxes[q].weigh(simd, &scores, visible, &mut weights, mix);
        tile.mix(simd, &weights, mix);
    }

    /// Lets up to [`BLOCK`] queries attend to a tile. `visible` is called once for each, and returns how
    /// many keys it sees.
    #[inline(always)]
    pub fn attend(
        &mut self,
        simd: S,
        block: Range<usize>,
        tile: &Widened<S>,
        visible: impl Fn(usize) -> usize,
    ) {
        let (n, has_pairs) = (self.n, S::PREFERS_PAIRS && tile.keys.has_pairs());
        let half = n.div_ceil(2);
        if has_pairs && self.pairs.is_empty() {
            self.pairs.resize(self.softmaxes.len() * half, [0.0; LANES]);
            for (floats, pairs) in self.floats.chunks(n).zip(self.pairs.chunks_mut(half)) {
                self.scales.push(round_row(simd, floats, pairs));
            }
        }
        let queries = if has_pairs {
            let scales = &self.scales[block.clone()];
            Left { vectors: &self.pairs[block.start * half..], stride: half, scales }
        } else {
            Left { vectors: &self.floats[block.start * n..], stride: n, scales: &[] }
        };
        let mut scores = [[simd.splat(0.0); VECTORS]; BLOCK];
        tile.keys.multiply(simd, queries, scores[..block.len()].as_flattened_mut(), VECTORS);

        let mut weights = [[0.0; KEYS]; BLOCK];
        for (at, q) in block.clone().enumerate() {
            let mix = &mut self.mixes[q * n..][..n];
            self.softmaxes[q].weigh(simd, &scores[at], visible(q), &mut weights[at], mix);
        }
        let mut pairs = [[[0.0; LANES]; VECTORS / 2]; BLOCK];
        let mut scales = [0.0; BLOCK];
        let weights = if has_pairs {
            for at in 0..block.len() {
                scales[at] = round_row(simd, weights[at].as_chunks().0, &mut pairs[at]);
            }
            Left { vectors: pairs.as_flattened(), stride: VECTORS / 2, scales: &scales }
        } else {
            Left { vectors: weights.as_flattened().as_chunks().0, stride: VECTORS, scales: &[] }
        };
        tile.values.multiply(simd, weights, &mut self.mixes[block.start * n..block.end * n], n);
    }

    /// Writes the result of query `q`.
    #[inline(always)]
    pub fn finish(&self, simd: S, q: usize, out: &mut [Lanes<f32>]) {
        let inverse = simd.splat(1.0 / self.softmaxes[q].mass.iter().sum::<f32>());
        for (out, &mix) in out.iter_mut().zip(&self.mixes[q * self.n..][..self.n]) {
            *out = simd.store(simd.mul(mix, inverse));
        }
    }
}

impl Softmax {
    /// Turns the first `visible` scores into weights, and sets the other weights to zero. If the
    /// maximum rises, `mix` and the sum of the earlier weights are rescaled to match.
    #[inline(always)]
    fn weigh<S: Simd>(
        &mut self,
        simd: S,
        scores: &[S::F32; VECTORS],
        visible: usize,
        weights: &mut [f32; KEYS],
        mix: &mut [S::F32],
    ) {
        for (weights, &scores) in weights.as_chunks_mut().0.iter_mut().zip(scores) {
            *weights = simd.store(scores);
        }
        if visible < KEYS {
            weights[visible..].fill(f32::NEG_INFINITY);
        }
        let mut maxima = simd.splat(self.maximum);
        for weights in weights.as_chunks().0 {
            maxima = simd.larger(maxima, simd.load(weights));
        }
        let maximum = simd.largest(maxima);
        let mut mass = simd.load(&self.mass);
        if maximum > self.maximum {
            let shrink = simd.splat(simd.exp(self.maximum - maximum));
            mass = simd.mul(mass, shrink);
            for mix in mix.iter_mut() {
                *mix = simd.mul(*mix, shrink);
            }
        }
        for weight in weights.iter_mut() {
            *weight = simd.exp(*weight - maximum);
        }
        for weights in weights.as_chunks().0 {
            mass = simd.mul_add(simd.load(weights), simd.splat(1.0), mass);
        }
        *self = Self { maximum, mass: simd.store(mass) };
    }
}
