//! Attention for the query heads that share one KV head.
//!
//! Keys and values come a tile at a time, which every query below them then meets, so a node that
//! all branches share is read from memory once. Each query keeps a running softmax, which is how the
//! segments of its path merge.

use std::ops::Range;

use super::tile::{KEYS, Tile, VECTORS, Widened};
use crate::ops::Plan;
use crate::ops::cpu::kept::Kept;
use crate::ops::cpu::rows::{Rows, Strip};
use crate::ops::cpu::simd::{LANES, Lanes, Simd};

/// The fewest queries that repay widening a tile.
const WORTH_WIDENING: usize = 5;

pub struct Task<'a, T> {
    pub plan: &'a Plan,
    pub qkv: &'a Rows,
    pub cache: &'a [T],
    pub scale: f32,
    pub heads: Range<usize>,
}

/// One query's softmax so far: its weights are `exp(score - peak)`, and `mass` is their sum by lane.
#[derive(Clone)]
struct Softmax {
    peak: f32,
    mass: Lanes<f32>,
}

impl<T: Kept> Task<'_, T> {
    /// `n` is the number of vectors in a head.
    #[inline(always)]
    pub fn run<S: Simd>(&self, simd: S, n: usize, mut out: Strip<'_>) {
        let (plan, heads, zero) = (self.plan, self.heads.len(), simd.splat(0.0));
        let fresh = Softmax { peak: f32::NEG_INFINITY, mass: [0.0; LANES] };
        let mut softmaxes = vec![fresh; plan.rows() * heads];
        let mut mixes = vec![zero; softmaxes.len() * n];
        // Side by side, or the rows' queries would all fall in the same few cache sets.
        let mut queries = Vec::with_capacity(mixes.len());
        for row in self.qkv.iter() {
            for vector in &row.as_chunks().0[self.heads.start * n..self.heads.end * n] {
                queries.push(simd.store(simd.mul(simd.load(vector), simd.splat(self.scale))));
            }
        }

        let mut scores = vec![[zero; VECTORS]; softmaxes.len()];
        let (mut weights, mut widened) = (vec![[0.0; KEYS]; softmaxes.len()], Widened::new(n));
        for segment in &plan.segments {
            for first in segment.keys().step_by(KEYS) {
                let end = segment.keys().end.min(first + KEYS);
                let [tile, next] = [first..end, end..plan.keys.len().min(end + KEYS)]
                    .map(|keys| Tile { cache: self.cache, n, slots: &plan.keys[keys] });
                let position = segment.position as usize + first - segment.keys().start;
                let visible = |row: usize| {
                    (plan.positions[row] as usize + 1).saturating_sub(position).min(end - first)
                };
                // The first rows of a prompt come before its later tiles.
                let Some(top) = segment.rows().find(|&row| visible(row) > 0) else { break };
                let seers = top * heads..segment.rows().end * heads;
                let (vectors, count) = (seers.start * n..seers.end * n, seers.len());

                if count < WORTH_WIDENING {
                    for (turn, q) in seers.enumerate() {
                        // The queries take turns to ask for the next tile, since a burst would stall the core.
                        let ask = |key: usize| {
                            if key % 4 * count / 4 == turn {
                                next.prefetch(key, KEYS)
                            }
                        };
                        tile.score(simd, &queries[q * n..][..n], &mut scores[q], ask);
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
                widened.score(simd, &queries[vectors.clone()], &mut scores[seers.clone()]);
                for (turn, q) in seers.clone().enumerate() {
                    next.prefetch(turn, count);
                    let mix = &mut mixes[q * n..][..n];
                    softmaxes[q].weigh(simd, &scores[q], visible(q / heads), &mut weights[q], mix);
                }
                widened.mix(simd, &weights[seers], &mut mixes[vectors]);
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
    /// Turns the first `visible` scores into weights, having raised the peak to theirs and shrunk
    /// `mix` to match. The other weights are zero.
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
        let mut peaks = simd.splat(self.peak);
        for weights in weights.as_chunks().0 {
            peaks = simd.larger(peaks, simd.load(weights));
        }
        let (peak, mut mass) = (simd.largest(peaks), simd.load(&self.mass));
        if peak > self.peak {
            let shrink = simd.splat(simd.exp(self.peak - peak));
            mass = simd.mul(mass, shrink);
            for mix in mix.iter_mut() {
                *mix = simd.mul(*mix, shrink);
            }
        }
        for weight in weights.iter_mut() {
            *weight = simd.exp(*weight - peak);
        }
        for weights in weights.as_chunks().0 {
            mass = simd.mul_add(simd.load(weights), simd.splat(1.0), mass);
        }
        *self = Self { peak, mass: simd.store(mass) };
    }
}
