//! The K-quant kernel for many rows. It works on several panels at once, and unpacks each of their
//! blocks into memory once, so that all rows share the cost of unpacking.

use std::hint::black_box;

use super::grouped::{Factors, Grouped, each_below, finish, start};
use super::{BlockPlaces, PANELS_AT_ONCE};
use crate::ops::cpu::matmul::inputs::Input256;
use crate::ops::simd::{Dot, prefetch};

/// Only the tiles of the first this many rows prefetch weights. Prefetching costs instructions, so
/// later tiles skip it.
const PREFETCHING_ROWS: usize = 24;

/// The row count from which this kernel is faster than the one in `few_rows`.
pub const fn fewest_rows<S: Dot>() -> usize {
    if S::TILE > 4 { 7 } else { 9 }
}

/// [`Block::sweep`](super::Block::sweep), for exactly [`PANELS_AT_ONCE`] panels.
#[inline(always)]
pub fn sweep<S: Dot, B: Grouped>(
    simd: S,
    panels: &[B],
    places: BlockPlaces,
    inputs: &[Input256],
    rows: usize,
    sums: &mut [S::F32],
) {
    let height = S::TILE / 2;
    let stride = size_of::<B>().div_ceil(rows.min(PREFETCHING_ROWS) * 64 / B::QUADS);
    // One stream is prefetched three cache lines at a time, and three streams one line each.
    let (stride, gap) = match places.is_one_stream() {
        true => (PANELS_AT_ONCE * stride, 64),
        false => (stride, places.of(1, 0) * size_of::<B>()),
    };
    let mut unpacked = Unpacked::new(simd, &panels[0]);
    for (at, inputs) in inputs.chunks_exact(rows).enumerate() {
        for panel in 0..PANELS_AT_ONCE {
            unpacked.set(simd, panel, &panels[places.of(panel, at)]);
        }
        let line = panels.as_ptr().wrapping_add(places.to_prefetch::<B>(0, at)).cast();
        let mut prefetcher = PanelPrefetcher { line, stride, gap };
        for (tile, inputs) in inputs.chunks(height).enumerate() {
            let sums = (&mut sums[tile * height..], rows);
            macro_rules! tile {
                ($rows:literal, $prefetcher:expr) => {
                    unpacked.accumulate::<B, $rows>(simd, &inputs.as_chunks().0[0], sums, $prefetcher)
                };
                ($($rows:literal)*) => {
                    match inputs.len() {
                        $($rows if $rows == S::TILE / 2 && tile * height >= PREFETCHING_ROWS => tile!($rows, None),)*
                        $($rows if $rows <= S::TILE / 2 => tile!($rows, Some(&mut prefetcher)),)*
                        _ => unreachable!("a tile has 1 to 4 rows"),
                    }
                };
            }
            tile!(1 2 3 4);
        }
    }
}

/// Prefetches a later block of each panel. It spreads the prefetches evenly, because a burst would
/// stall the core.
struct PanelPrefetcher {
    line: *const u8,
    /// The bytes to advance for each group of each row.
    stride: usize,
    /// The bytes between the lines that are fetched together, one for each panel.
    gap: usize,
}

impl PanelPrefetcher {
    /// Issues the prefetches that are due while one group is multiplied by `R` rows.
    #[inline(always)]
    fn fetch<B: Grouped, const R: usize>(&mut self) {
        let lines = (R * B::QUADS).div_ceil(16);
        for _ in 0..lines {
            for panel in 0..PANELS_AT_ONCE {
                prefetch(self.line.wrapping_add(panel * self.gap));
            }
            self.line = self.line.wrapping_add(self.stride * R / lines);
        }
    }
}

/// One block from each panel, unpacked into the form that the dot products take.
struct Unpacked<S: Dot> {
    quads: [[S::Bytes; PANELS_AT_ONCE]; 64],
    scales: [[S::Scale; PANELS_AT_ONCE]; 16],
    factors: [Factors<S>; PANELS_AT_ONCE],
}

impl<S: Dot> Unpacked<S> {
    #[inline(always)]
    fn new<B: Grouped>(simd: S, any: &B) -> Self {
        let quad = any.quad(simd, 0, 0);
        let scale = simd.scale(any.scales(0));
        Self { quads: [[quad; _]; _], scales: [[scale; _]; _], factors: [any.factors(simd); _] }
    }

    #[inline(always)]
    fn set<B: Grouped>(&mut self, simd: S, panel: usize, block: &B) {
        for eighth in 0..8 {
            for part in 0..8 / B::QUADS {
                let group = eighth * (8 / B::QUADS) + part;
                each_below!(B::QUADS, |index| {
                    self.quads[group * B::QUADS + index][panel] = block.quad(simd, group, index);
                });
                self.scales[group][panel] = simd.scale(block.scales(group));
            }
        }
        self.factors[panel] = block.factors(simd);
    }

    #[inline(always)]
    fn accumulate<B: Grouped, const R: usize>(
        &self,
        simd: S,
        inputs: &[Input256; R],
        sums: (&mut [S::F32], usize),
        mut prefetcher: Option<&mut PanelPrefetcher>,
    ) {
        let mut totals = [[simd.splat_i32(0); R]; PANELS_AT_ONCE];
        for group in 0..64 / B::QUADS {
            if let Some(prefetcher) = &mut prefetcher {
                prefetcher.fetch::<B, R>();
            }
            let mut partials = [[simd.partial(0); R]; PANELS_AT_ONCE];
            for r in 0..R {
                for partials in &mut partials {
                    partials[r] = start::<S, B>(simd, &inputs[r], group);
                }
            }
            each_below!(B::QUADS, |index| {
                let quad = group * B::QUADS + index;
                let mut quads = [[0; 4]; R];
                for r in 0..R {
                    quads[r] = inputs[r].quads[quad];
                }
                for (partials, weights) in partials.iter_mut().zip(&self.quads[quad]) {
                    simd.dot_rows(partials, weights, quads);
                }
            });
            for panel in 0..PANELS_AT_ONCE {
                for r in 0..R {
                    let total = totals[panel][r];
                    let scale = self.scales[group][panel];
                    totals[panel][r] = simd.add_scaled(total, partials[panel][r], scale);
                }
            }
            // If the totals do not fit in registers, keep them in memory. The compiler would
            // otherwise waste instructions by moving them in and out of registers.
            if S::REGISTERS < PANELS_AT_ONCE * S::TILE {
                black_box(&mut totals);
            }
        }
        finish::<S, B, PANELS_AT_ONCE, R>(simd, &self.factors, &totals, inputs, sums);
    }
}
