//! Attention for the query heads that share one KV head.
//!
//! Keys and values are read one tile at a time, and every query that can see a tile uses it before
//! the next is read. A prefix that all branches share is therefore read from memory once. Each
//! query keeps an online softmax, as in FlashAttention, which combines the tiles on its path.

use std::ops::Range;

use super::tile::{KEYS, Tile, VECTORS, Widened};
use crate::ops::Plan;
use crate::ops::cpu::cache_element::CacheElement;
use crate::ops::cpu::rows::{Rows, Strip};
use crate::ops::simd::{LANES, Lanes, Simd};

/// With at least this many queries, it is faster to convert a tile to f32 first.
const WORTH_WIDENING: usize = 5;

pub struct AttentionTask<'a, T> {
    pub plan: &'a Plan,
    pub qkv: &'a Rows,
    pub cache: &'a [T],
    pub scale: f32,
    pub heads: Range<usize>,
}

/// One query's online softmax. Its weights are `exp(score - maximum)`, and `mass` holds their sum
/// in each lane.
#[derive(Clone)]
struct Softmax {
    maximum: f32,
    mass: Lanes<f32>,
}

impl<T: CacheElement> AttentionTask<'_, T> {
    /// `n` is the number of vectors in a head.
    #[inline(always)]
    pub fn run<S: Simd>(&self, simd: S, n: usize, mut out: Strip<'_>) {
        let plan = self.plan;
        let heads = self.heads.len();
        let zero = simd.splat(0.0);
        let fresh = Softmax { maximum: f32::NEG_INFINITY, mass: [0.0; LANES] };
        let mut softmaxes = vec![fresh; plan.rows() * heads];
        let mut mixes = vec![zero; softmaxes.len() * n];
        // Copy the queries into one array. In place they are a whole row apart, so they would
        // compete for the same few sets of the CPU's cache.
        let mut queries = Vec::with_capacity(mixes.len());
        for row in self.qkv.iter() {
            for vector in &row.as_chunks().0[self.heads.start * n..self.heads.end * n] {
                queries.push(simd.store(simd.mul(simd.load(vector), simd.splat(self.scale))));
            }
        }

        let mut scores = vec![[zero; VECTORS]; softmaxes.len()];
        let mut weights = vec![[0.0; KEYS]; softmaxes.len()];
        let mut widened = Widened::new(n);
        for segment in &plan.segments {
            for first in segment.keys().step_by(KEYS) {
                let end = segment.keys().end.min(first + KEYS);
                let [tile, next] = [first..end, end..plan.keys.len().min(end + KEYS)]
                    .map(|keys| Tile { cache: self.cache, n, slots: &plan.keys[keys] });
                let position = segment.position as usize + first - segment.keys().start;
                let visible = |row: usize| {
                    (plan.positions[row] as usize + 1).saturating_sub(position).min(end - first)
                };
                // Skip the rows that come before this tile, since attention is causal.
                let Some(top) = segment.rows().find(|&row| visible(row) > 0) else { break };
                let readers = top * heads..segment.rows().end * heads;
                let vectors = readers.start * n..readers.end * n;
                let count = readers.len();

                if count < WORTH_WIDENING {
                    for (turn, q) in readers.enumerate() {
                        // Each query prefetches a share of the next tile, because a burst of
                        // prefetches would stall the core.
                        let prefetch_share = |key: usize| {
                            if key % 4 * count / 4 == turn {
                                next.prefetch(key, KEYS)
                            }
                        };
                        tile.score(simd, &queries[q * n..][..n], &mut scores[q], prefetch_share);
                        let mix = &mut mixes[q * n..][..n];
                        softmaxes[q].weigh(
                            simd,
                            &scores[q],
                            visible(q / heads),
                            &mut weights[q],
                            mix,
                        );
                        tile.mix(simd, &weights[q], mix);
                    }
                    continue;
                }
                widened.set(simd, &tile);
                widened.score(simd, &queries[vectors.clone()], &mut scores[readers.clone()]);
                for (turn, q) in readers.clone().enumerate() {
                    next.prefetch(turn, count);
                    let mix = &mut mixes[q * n..][..n];
                    softmaxes[q].weigh(simd, &scores[q], visible(q / heads), &mut weights[q], mix);
                }
                widened.mix(simd, &weights[readers], &mut mixes[vectors]);
            }
        }

        for (q, (softmax, mix)) in softmaxes.iter().zip(mixes.chunks_exact(n)).enumerate() {
            let inverse = simd.splat(1.0 / softmax.mass.iter().sum::<f32>());
            let out = &mut out.row(q / heads).as_chunks_mut().0[q % heads * n..];
            for (out, &mix) in out.iter_mut().zip(mix) {
                *out = simd.store(simd.mul(mix, inverse));
            }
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
