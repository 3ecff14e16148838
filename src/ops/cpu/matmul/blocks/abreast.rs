//! The K-quants' kernel for many rows. It carries several panels at once, and unpacks each of their
//! blocks only once, into memory.

use std::hint::black_box;

use super::grouped::{Factors, Grouped, each_below, finish, start};
use super::later;
use crate::ops::cpu::matmul::inputs::Long;
use crate::ops::cpu::simd::{Dot, prefetch};

/// The panels of a tile. Its partial sums fill twelve registers, and each broadcast of inputs serves
/// all three.
pub const ABREAST: usize = 3;
/// The rows whose tiles ask memory for weights. Asking takes instructions, which the later tiles are spared.
const ASKING: usize = 24;

/// The fewest rows that repay unpacking blocks into memory.
pub const fn fewest_rows<S: Dot>() -> usize {
    if S::TILE > 4 { 7 } else { 9 }
}

/// [`Block::sweep`](super::Block::sweep), for exactly [`ABREAST`] panels.
#[inline(always)]
pub fn sweep<S: Dot, B: Grouped>(
    simd: S,
    panels: &[B],
    inputs: &[Long],
    rows: usize,
    sums: &mut [S::F32],
) {
    let (length, height) = (inputs.len() / rows, S::TILE / 2);
    let stride = size_of::<B>().div_ceil(rows.min(ASKING) * 64 / B::QUADS);
    let mut unpacked = Unpacked::new(simd, &panels[0]);
    for (at, inputs) in inputs.chunks_exact(rows).enumerate() {
        for panel in 0..ABREAST {
            unpacked.set(simd, panel, &panels[panel * length + at]);
        }
        let line = panels.as_ptr().wrapping_add(later::<B>(at, length)).cast();
        let mut later = Later { line, stride, apart: length * size_of::<B>() };
        for (tile, inputs) in inputs.chunks(height).enumerate() {
            let sums = (&mut sums[tile * height..], rows);
            macro_rules! tile {
                ($rows:literal, $later:expr) => {
                    unpacked.accumulate::<B, $rows>(simd, &inputs.as_chunks().0[0], sums, $later)
                };
                ($($rows:literal)*) => {
                    match inputs.len() {
                        $($rows if $rows == S::TILE / 2 && tile * height >= ASKING => tile!($rows, None),)*
                        $($rows if $rows <= S::TILE / 2 => tile!($rows, Some(&mut later)),)*
                        _ => unreachable!("a tile has 1 to 4 rows"),
                    }
                };
            }
            tile!(1 2 3 4);
        }
    }
}

/// Asks memory for a later block of each panel, at an even rate: a burst would stall the core.
struct Later {
    line: *const u8,
    /// How far to move for each group of each row.
    stride: usize,
    /// The bytes from one panel to the next.
    apart: usize,
}

impl Later {
    /// The share of one group of `R` rows.
    #[inline(always)]
    fn fetch<B: Grouped, const R: usize>(&mut self) {
        let lines = (R * B::QUADS).div_ceil(16);
        for _ in 0..lines {
            for panel in 0..ABREAST {
                prefetch(self.line.wrapping_add(panel * self.apart));
            }
            self.line = self.line.wrapping_add(self.stride * R / lines);
        }
    }
}

/// A block of each of the panels, as the products take them.
struct Unpacked<S: Dot> {
    quads: [[S::Bytes; ABREAST]; 64],
    scales: [[S::Scale; ABREAST]; 16],
    factors: [Factors<S>; ABREAST],
}

impl<S: Dot> Unpacked<S> {
    #[inline(always)]
    fn new<B: Grouped>(simd: S, any: &B) -> Self {
        let (quad, scale) = (any.quad(simd, 0, 0), simd.scale(any.scales(0)));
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
        inputs: &[Long; R],
        sums: (&mut [S::F32], usize),
        mut later: Option<&mut Later>,
    ) {
        let mut totals = [[simd.splat_i32(0); R]; ABREAST];
        for group in 0..64 / B::QUADS {
            if let Some(later) = &mut later {
                later.fetch::<B, R>();
            }
            let mut partials = [[simd.partial(0); R]; ABREAST];
            for r in 0..R {
                for partials in &mut partials {
                    partials[r] = start::<S, B>(simd, &inputs[r], group);
                }
            }
            each_below!(B::QUADS, |index| {
                let (quad, mut quads) = (group * B::QUADS + index, [[0; 4]; R]);
                for r in 0..R {
                    quads[r] = inputs[r].quads[quad];
                }
                for (partials, weights) in partials.iter_mut().zip(&self.quads[quad]) {
                    simd.dot_rows(partials, weights, quads);
                }
            });
            for panel in 0..ABREAST {
                for r in 0..R {
                    let (total, scale) = (totals[panel][r], self.scales[group][panel]);
                    totals[panel][r] = simd.add_scaled(total, partials[panel][r], scale);
                }
            }
            // Where the totals have no registers, the compiler would copy them in and out of some.
            if S::REGISTERS < ABREAST * S::TILE {
                black_box(&mut totals);
            }
        }
        finish::<S, B, ABREAST, R>(simd, &self.factors, &totals, inputs, sums);
    }
}
