//! Differentiable sparse attention, in which each query attends to an explicit list of keys. A pair
//! of a query and one of its keys is called a link.
//!
//! One implementation thus covers a prompt with its replies, a batch of functions, the siblings in
//! a syntax tree, and the edges of a graph. Nothing is computed for a pair that is not linked.

use std::ops::Range;
use std::sync::Arc;

use candle_core::{Result, Tensor};
use rayon::prelude::*;

use super::custom_backward::{tensor, values, with_backward};
use crate::ops::cpu::Isa;
use crate::ops::simd::{LANES, Lanes, Simd, larger, reduce, vectorised};

/// The number of keys that the inner loops process together.
const KEYS_PER_GROUP: usize = 4;
/// The queries in a tile, and the links of each query in it. Neighbouring queries attend to mostly
/// the same keys, so working tile by tile keeps those keys in the first-level cache.
const TILE: (usize, usize) = (32, 64);
/// A score that is this far below the largest gets a weight of zero. Its products would otherwise
/// be subnormal numbers, which are slow.
const NEGLIGIBLE: f32 = -25.0;

/// The keys that each query attends to. Each link has a kind, which selects a learnt bias for its
/// score.
pub struct Links {
    /// For each query, its range within `keys` and `kinds`.
    spans: Vec<Range<usize>>,
    keys: Vec<u32>,
    /// Each link's kind plus one. A 0 marks padding, which fills a span up to a multiple of
    /// [`KEYS_PER_GROUP`].
    kinds: Vec<u32>,
    /// The spans cut into pieces of one [`TILE`] each, with their queries, in the order in which
    /// they are processed.
    pieces: Vec<(usize, Range<usize>)>,
}

impl Links {
    /// Builds the links from a list of `(key, kind)` pairs for each query.
    pub fn new(queries: impl IntoIterator<Item: IntoIterator<Item = (usize, usize)>>) -> Arc<Self> {
        let mut spans = Vec::new();
        let mut keys = Vec::new();
        let mut kinds = Vec::new();
        let mut pieces = Vec::new();
        for links in queries {
            let start = keys.len();
            for (key, kind) in links {
                keys.push(key as u32);
                kinds.push(kind as u32 + 1);
            }
            keys.resize(keys.len().next_multiple_of(KEYS_PER_GROUP), 0);
            kinds.resize(keys.len(), 0);
            spans.push(start..keys.len());
        }
        for (query, span) in spans.iter().enumerate() {
            let starts = span.clone().step_by(TILE.1);
            pieces.extend(starts.map(|start| (query, start..span.end.min(start + TILE.1))));
        }
        pieces.sort_by_key(|(query, piece)| (query / TILE.0, piece.start - spans[*query].start));
        Arc::new(Self { spans, keys, kinds, pieces })
    }
}

/// One SIMD vector. It is aligned because a vector that straddles two cache lines takes twice as
/// long to load.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct AlignedLanes(Lanes<f32>);

/// The columns of a matrix that belong to one attention head.
struct HeadMatrix {
    vectors: Vec<AlignedLanes>,
    /// The number of vectors in a row.
    width: usize,
}

impl HeadMatrix {
    fn of(rows: &[f32], row_width: usize, head: usize, dim: usize, factor: f32) -> Self {
        let own = rows.chunks(row_width).flat_map(|row| row[head * dim..][..dim].as_chunks().0);
        Self {
            vectors: own.map(|it| AlignedLanes(it.map(|it| it * factor))).collect(),
            width: dim / LANES,
        }
    }

    fn zeros_like(&self) -> Self {
        Self { vectors: vec![AlignedLanes::default(); self.vectors.len()], ..*self }
    }

    /// Adds this matrix, times `factor`, to the columns of `head` in `rows`.
    fn add_to(&self, rows: &mut [f32], row_width: usize, head: usize, factor: f32) {
        for (row, own) in rows.chunks_mut(row_width).zip(self.vectors.chunks(self.width)) {
            let place = row[head * self.width * LANES..].as_chunks_mut::<LANES>().0;
            for (to, from) in place.iter_mut().zip(own) {
                to.iter_mut().zip(from.0).for_each(|(to, from)| *to += factor * from);
            }
        }
    }

    #[inline(always)]
    fn row(&self, index: usize) -> &[AlignedLanes] {
        &self.vectors[index * self.width..][..self.width]
    }

    /// Returns, for each link, the dot product of its key's row in this matrix and its query's row
    /// in `queries`.
    #[inline(always)]
    fn dots<S: Simd>(&self, simd: S, links: &Links, queries: &Self) -> Vec<f32> {
        let mut products = vec![0.0; links.keys.len()];
        let vectors = &*self.vectors;
        let width = self.width;
        for (query, piece) in &links.pieces {
            let query = queries.row(*query);
            let out = products[piece.clone()].as_chunks_mut().0;
            for (keys, out) in
                links.keys[piece.clone()].as_chunks::<KEYS_PER_GROUP>().0.iter().zip(out)
            {
                let mut sums = [simd.splat(0.0); KEYS_PER_GROUP];
                for (at, vector) in query.iter().enumerate() {
                    for (sum, &key) in sums.iter_mut().zip(keys) {
                        let other = &vectors[key as usize * width + at];
                        *sum = simd.mul_add(simd.load(&vector.0), simd.load(&other.0), *sum);
                    }
                }
                *out = simd.sums(sums);
            }
        }
        products
    }

    /// Returns, for each query, the weighted sum of its keys' rows.
    #[inline(always)]
    fn blend<S: Simd>(&self, simd: S, links: &Links, weights: &[f32]) -> Self {
        let vectors = &*self.vectors;
        let width = self.width;
        let mut blends = vec![AlignedLanes::default(); links.spans.len() * width];
        for (query, piece) in &links.pieces {
            let keys = links.keys[piece.clone()].as_chunks::<KEYS_PER_GROUP>().0;
            let weights = weights[piece.clone()].as_chunks::<KEYS_PER_GROUP>().0;
            for (at, out) in blends[query * width..][..width].iter_mut().enumerate() {
                let mut sums = [simd.splat(0.0); KEYS_PER_GROUP];
                for (keys, weights) in keys.iter().zip(weights) {
                    for i in 0..KEYS_PER_GROUP {
                        let row = &vectors[keys[i] as usize * width + at];
                        sums[i] = simd.mul_add(simd.splat(weights[i]), simd.load(&row.0), sums[i]);
                    }
                }
                for sum in sums {
                    out.0 = simd.store(simd.mul_add(simd.splat(1.0), sum, simd.load(&out.0)));
                }
            }
        }
        Self { vectors: blends, width }
    }

    /// The transpose of `blend`: adds each query's row in `queries`, times the link's weight, to
    /// the rows of its keys in this matrix.
    #[inline(always)]
    fn spread<S: Simd>(&mut self, simd: S, links: &Links, weights: &[f32], queries: &Self) {
        let vectors = &mut *self.vectors;
        let width = self.width;
        for (query, piece) in &links.pieces {
            let keys = &links.keys[piece.clone()];
            let weights = &weights[piece.clone()];
            for (at, from) in queries.row(*query).iter().enumerate() {
                let from = simd.load(&from.0);
                for (&key, &weight) in keys.iter().zip(weights) {
                    let AlignedLanes(to) = &mut vectors[key as usize * width + at];
                    *to = simd.store(simd.mul_add(simd.splat(weight), from, simd.load(to)));
                }
            }
        }
    }
}

/// The values of one query head that are saved for the backward pass.
struct Head {
    /// Queries, keys and values.
    tables: [HeadMatrix; 3],
    /// The attention weight of each link.
    weights: Vec<f32>,
}

impl Head {
    /// Computes one head's attention. `biases` is indexed by the values in [`Links::kinds`].
    #[inline(always)]
    fn forward<S: Simd>(
        simd: S,
        tables: [HeadMatrix; 3],
        links: &Links,
        biases: &[f32],
    ) -> (Self, HeadMatrix) {
        let [queries, keys, values] = &tables;
        let mut weights = keys.dots(simd, links, queries);
        for span in &links.spans {
            let weights = &mut weights[span.clone()];
            for (score, &kind) in weights.iter_mut().zip(&links.kinds[span.clone()]) {
                *score += biases[kind as usize];
            }
            let peak = reduce(weights, f32::MIN, |it| it, larger);
            for score in &mut *weights {
                *score = if *score - peak < NEGLIGIBLE {
                    0.0
                } else {
                    simd.exp((*score - peak).max(NEGLIGIBLE))
                };
            }
            let share = reduce(weights, 0.0, |it| it, |a, b| a + b).recip();
            weights.iter_mut().for_each(|it| *it *= share);
        }
        let result = values.blend(simd, links, &weights);
        (Self { tables, weights }, result)
    }

    /// Returns the gradients of the queries, keys and values. The gradients of the biases are added
    /// to `biases`.
    #[inline(always)]
    fn back<S: Simd>(
        &self,
        simd: S,
        links: &Links,
        gradient: &HeadMatrix,
        biases: &mut [f32],
    ) -> [HeadMatrix; 3] {
        let [queries, keys, values] = &self.tables;
        let mut grads = values.dots(simd, links, gradient);
        for span in &links.spans {
            let grads = &mut grads[span.clone()];
            let weights = &self.weights[span.clone()];
            grads.iter_mut().zip(weights).for_each(|(grad, weight)| *grad *= weight);
            let mean = reduce(grads, 0.0, |it| it, |a, b| a + b);
            grads.iter_mut().zip(weights).for_each(|(grad, weight)| *grad -= weight * mean);
            if !biases.is_empty() {
                let kinds = links.kinds[span.clone()].iter();
                kinds.zip(&*grads).for_each(|(&kind, grad)| biases[kind as usize] += grad);
            }
        }
        let mut found = [keys.blend(simd, links, &grads), keys.zeros_like(), values.zeros_like()];
        found[1].spread(simd, links, &grads, queries);
        found[2].spread(simd, links, &self.weights, gradient);
        found
    }
}

/// Computes multi-head attention over `links`.
///
/// `queries` is `[queries, heads · dim]`, where `dim` is a multiple of 16. Each row of `entries`
/// holds a token's keys and then its values, possibly with fewer heads. `biases` is
/// `[heads, kinds]`. With a single kind it gets no gradient, because a softmax ignores a constant.
/// A query with no links gives zeros.
pub fn attend(
    [queries, entries, biases]: [&Tensor; 3],
    links: &Arc<Links>,
    scale: f32,
) -> Result<Tensor> {
    let shapes = [queries.dims2()?, entries.dims2()?, biases.dims2()?];
    let isa = Isa::best();
    let [(_, width), (_, entry_width), (count, kinds)] = shapes;
    let dim = width / count;
    let given = [values(queries)?, values(entries)?, values(biases)?];
    let kv = entry_width / dim / 2;
    let [key_of, value_of] = [0, kv].map(|first| move |head: usize| first + head * kv / count);
    let forward = |index: usize| {
        let tables = [
            HeadMatrix::of(&given[0], width, index, dim, scale),
            HeadMatrix::of(&given[1], entry_width, key_of(index), dim, 1.0),
            HeadMatrix::of(&given[1], entry_width, value_of(index), dim, 1.0),
        ];
        let biases = [&[f32::NEG_INFINITY], &given[2][index * kinds..][..kinds]].concat();
        vectorised!(isa, |simd| Head::forward(simd, tables, links, &biases))
    };
    let (heads, results): (Vec<_>, Vec<_>) = (0..count).into_par_iter().map(forward).unzip();
    let mut result = vec![0.0; given[0].len()];
    let links = links.clone();
    results.iter().enumerate().for_each(|(index, it)| it.add_to(&mut result, width, index, 1.0));

    with_backward([queries, entries, biases], (result, shapes[0]), move |gradient| {
        let gradient = values(gradient)?;
        let back = |(index, head): (usize, &Head)| {
            let gradient = HeadMatrix::of(&gradient, width, index, dim, 1.0);
            let mut biases = vec![0.0; if kinds > 1 { 1 + kinds } else { 0 }];
            (vectorised!(isa, |simd| head.back(simd, &links, &gradient, &mut biases)), biases)
        };
        let parts: Vec<_> = heads.par_iter().enumerate().map(back).collect();
        let [mut queries, mut entries, mut biases] = shapes.map(|it| vec![0.0; it.0 * it.1]);
        for (index, (tables, own)) in parts.iter().enumerate() {
            tables[0].add_to(&mut queries, width, index, scale);
            tables[1].add_to(&mut entries, entry_width, key_of(index), 1.0);
            tables[2].add_to(&mut entries, entry_width, value_of(index), 1.0);
            biases[index * kinds..].iter_mut().zip(own.iter().skip(1)).for_each(|(a, b)| *a = *b);
        }
        Ok([tensor(queries, shapes[0])?, tensor(entries, shapes[1])?, tensor(biases, shapes[2])?])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_gradient_matches_a_finite_difference_with_shared_heads_repeated_keys_and_a_query_that_sees_none()
     {
        let all = (0..TILE.1 + 6).map(|at| (at % 6, at % 3)).collect();
        let links = Links::new([all, vec![], vec![(4, 0), (4, 2), (1, 1)]]);
        crate::learn::custom_backward::check_gradients(&[(3, 128), (6, 128), (4, 3)], |it| {
            attend([&it[0], &it[1], &it[2]], &links, 0.4)
        });
    }
}
