//! Attention for the query heads that share one KV head.
//!
//! Keys and values are read one tile at a time, and every query that can see a tile uses it before
//! the next is read. A prefix that all branches share is therefore read from memory once.

use std::ops::Range;

use super::queries::{BLOCK, Queries};
use super::tile::{KEYS, Tile, Widened};
use crate::ops::Plan;
use crate::ops::cpu::cache_element::CacheElement;
use crate::ops::cpu::rows::{Rows, Strip};
use crate::ops::simd::Simd;

/// With at least this many queries, it is faster to convert a tile to f32 first.
const WORTH_WIDENING: usize = 5;
/// With at least this many, it pays to round those floats to pairs of 16-bit integers too.
const WORTH_ROUNDING: usize = 16;

pub struct AttentionTask<'a, T> {
    pub plan: &'a Plan,
    pub qkv: &'a Rows,
    pub cache: &'a [T],
    pub scale: f32,
    pub heads: Range<usize>,
}

impl<T: CacheElement> AttentionTask<'_, T> {
    /// `n` is the number of vectors in a head.
    #[inline(always)]
    pub fn run<S: Simd>(&self, simd: S, n: usize, mut out: Strip<'_>) {
        let plan = self.plan;
        let heads = self.heads.len();
        // Copy the queries into one array. In place they are a whole row apart, so they would
        // compete for the same few sets of the CPU's cache.
        let mut floats = Vec::with_capacity(plan.rows() * heads * n);
        for row in self.qkv.iter() {
            for vector in &row.as_chunks().0[self.heads.start * n..self.heads.end * n] {
                floats.push(simd.store(simd.mul(simd.load(vector), simd.splat(self.scale))));
            }
        }
        let mut queries = Queries::new(simd, n, floats);
        let mut widened = Widened::new();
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
                let count = readers.len();

                // Each query prefetches a share of the next tile, because a burst of prefetches would
                // stall the core.
                if count < WORTH_WIDENING {
                    for (turn, q) in readers.enumerate() {
                        queries.attend_directly(simd, (q, visible(q / heads)), &tile, |key| {
                            if key % 4 * count / 4 == turn {
                                next.prefetch(key, KEYS)
                            }
                        });
                    }
                    continue;
                }
                widened.set(simd, &tile);
                if S::PREFERS_PAIRS && T::IS_NARROW && count >= WORTH_ROUNDING {
                    widened.keys.round(simd);
                    widened.values.round(simd);
                }
                for start in readers.clone().step_by(BLOCK) {
                    queries.attend(simd, start..readers.end.min(start + BLOCK), &widened, |q| {
                        next.prefetch(q - readers.start, count);
                        visible(q / heads)
                    });
                }
            }
        }
        for q in 0..plan.rows() * heads {
            queries.finish(simd, q, &mut out.row(q / heads).as_chunks_mut().0[q % heads * n..]);
        }
    }
}
