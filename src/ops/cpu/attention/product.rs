//! A small matrix product. Attention uses it to multiply queries by keys, and then weights by
//! values.
//!
//! Both matrices hold floats, or both hold *pairs*: two 16-bit integers in each lane, which one
//! instruction multiplies and adds. That halves the instructions. Each row of the left matrix and each
//! column of the right one then has its own scale, and is about as precise as it would be in f16.

use crate::ops::simd::{LANES, Lanes, Simd};

/// The number of rows that share each load of the right matrix.
const TILE_ROWS: usize = 4;
/// The number of vectors that share each broadcast of the left matrix, if there are enough
/// registers.
const TILE_VECTORS: usize = 4;
/// The Euclidean length of a row or a column of integers. Each of them fits 16 bits. No dot product
/// exceeds the product of two lengths, so that fits 32 bits.
const INTEGER_LENGTH: f32 = 32_000.0;
/// This is added to a sum of squares, so that a row of zeros gets a finite scale.
const LEAST_SQUARES: f32 = 1e-30;

/// The left matrix of a product.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    pub vectors: &'a [Lanes<f32>],
    /// The vectors from one row to the next, which may be more than are used.
    pub stride: usize,
    /// The scale of each row of pairs. It is empty for floats.
    pub scales: &'a [f32],
}

/// Rounds a row of floats to half as many vectors of pairs, and returns their scale.
#[inline(always)]
pub fn round_row<S: Simd>(simd: S, row: &[Lanes<f32>], pairs: &mut [Lanes<f32>]) -> f32 {
    let mut squares = simd.splat(LEAST_SQUARES);
    for vector in row {
        squares = simd.mul_add(simd.load(vector), simd.load(vector), squares);
    }
    let scale = simd.sums([squares; 4])[0].sqrt() * INTEGER_LENGTH.recip();
    let inverse = simd.splat(scale.recip());
    for (pair, two) in pairs.iter_mut().zip(row.chunks(2)) {
        let low = simd.mul(simd.load(&two[0]), inverse);
        let high = simd.mul(simd.load(two.get(1).unwrap_or(&[0.0; LANES])), inverse);
        *pair = simd.store(simd.round_to_pairs(low, high));
    }
    scale
}

/// The right matrix of a product, stored in squares of 16 by 16.
pub struct Squares<S: Simd> {
    /// The squares, in column-major order.
    pub squares: Vec<Lanes<S::F32>>,
    /// The number of squares in a column.
    depth: usize,
    columns: usize,
    /// The scales of each column of squares that hold pairs. It is empty for floats.
    scales: Vec<S::F32>,
}

impl<S: Simd> Squares<S> {
    pub fn new() -> Self {
        Self { squares: Vec::new(), depth: 0, columns: 0, scales: Vec::new() }
    }

    /// Makes room for this many squares of floats, which the caller then fills.
    #[inline(always)]
    pub fn resize(&mut self, simd: S, depth: usize, columns: usize) {
        self.squares.resize(depth * columns, [simd.splat(0.0); LANES]);
        (self.depth, self.columns) = (depth, columns);
        self.scales.clear();
    }

    pub fn has_pairs(&self) -> bool {
        !self.scales.is_empty()
    }

    /// Rounds the floats to pairs, in the order that [`round_row`] gives them.
    pub fn round(&mut self, simd: S) {
        simd.enter(
            #[inline(always)]
            || {
                for column in 0..self.columns {
                    self.round_column(simd, column);
                }
            },
        );
        self.depth = self.depth.div_ceil(2);
    }

    #[inline(always)]
    fn round_column(&mut self, simd: S, column: usize) {
        let first = column * self.depth;
        // Four sums, so that no instruction has to wait for the previous one's result.
        let mut sums = [simd.splat(LEAST_SQUARES); 4];
        for four in self.squares[first..][..self.depth].as_flattened().as_chunks::<4>().0 {
            for (sum, &vector) in sums.iter_mut().zip(four) {
                *sum = simd.mul_add(vector, vector, *sum);
            }
        }
        let [a, b, c, d] = [0, 1, 2, 3].map(
            #[inline(always)]
            |at| simd.store(sums[at]),
        );
        let (mut scales, mut inverses) = ([0.0; LANES], [0.0; LANES]);
        for lane in 0..LANES {
            scales[lane] = (a[lane] + b[lane] + c[lane] + d[lane]).sqrt() * INTEGER_LENGTH.recip();
            inverses[lane] = scales[lane].recip();
        }
        self.scales.push(simd.load(&scales));
        let inverse = simd.load(&inverses);
        let half = self.depth.div_ceil(2);
        for at in 0..half {
            let has_high = 2 * at + 1 < self.depth;
            let high_factor = if has_high { inverse } else { simd.splat(0.0) };
            let (low, high) = (first + 2 * at, first + 2 * at + usize::from(has_high));
            for i in 0..LANES {
                let low = simd.mul(self.squares[low][i], inverse);
                let high = simd.mul(self.squares[high][i], high_factor);
                self.squares[column * half + at][i] = simd.round_to_pairs(low, high);
            }
        }
    }

    /// Adds `left · self` to `sums`, whose rows are `stride` vectors apart.
    pub fn multiply(&self, simd: S, left: Left<'_>, sums: &mut [S::F32], stride: usize) {
        simd.enter(
            #[inline(always)]
            || match S::PREFERS_PAIRS && self.has_pairs() {
                true => self.add_parts::<true>(simd, left, sums, stride),
                false => self.add_parts::<false>(simd, left, sums, stride),
            },
        );
    }

    #[inline(always)]
    fn add_parts<const PAIRS: bool>(
        &self,
        simd: S,
        left: Left<'_>,
        sums: &mut [S::F32],
        stride: usize,
    ) {
        let rows = sums.len() / stride;
        let mut row = 0;
        while row < rows {
            let height = if rows - row >= TILE_ROWS { TILE_ROWS } else { 1 };
            let mut column = 0;
            while column < self.columns {
                let is_wide =
                    self.columns - column >= TILE_VECTORS && height * TILE_VECTORS < S::REGISTERS;
                let sums = (&mut sums[row * stride + column..], stride);
                let at = (row, column);
                match (height, is_wide) {
                    (1, true) => self.add_part::<PAIRS, 1, TILE_VECTORS>(simd, left, at, sums),
                    (1, false) => self.add_part::<PAIRS, 1, 1>(simd, left, at, sums),
                    (_, true) => {
                        self.add_part::<PAIRS, TILE_ROWS, TILE_VECTORS>(simd, left, at, sums)
                    }
                    (_, false) => self.add_part::<PAIRS, TILE_ROWS, 1>(simd, left, at, sums),
                }
                column += if is_wide { TILE_VECTORS } else { 1 };
            }
            row += height;
        }
    }

    /// Computes `R` rows by `C` vectors of the product, starting at `row` and `column`. The part is
    /// small enough for its sums to stay in registers.
    #[inline(always)]
    fn add_part<const PAIRS: bool, const R: usize, const C: usize>(
        &self,
        simd: S,
        left: Left<'_>,
        (row, column): (usize, usize),
        (sums, stride): (&mut [S::F32], usize),
    ) {
        let mut part = [[simd.splat(0.0); C]; R];
        for at in 0..self.depth {
            let mut rows = [&left.vectors[0]; R];
            let mut squares = [&self.squares[0]; C];
            for (r, vector) in rows.iter_mut().enumerate() {
                *vector = &left.vectors[(row + r) * left.stride + at];
            }
            for (c, square) in squares.iter_mut().enumerate() {
                *square = &self.squares[(column + c) * self.depth + at];
            }
            for i in 0..LANES {
                for r in 0..R {
                    for c in 0..C {
                        let (a, b) = (simd.splat(rows[r][i]), squares[c][i]);
                        part[r][c] = match PAIRS {
                            true => simd.add_pair_products(a, b, part[r][c]),
                            false => simd.mul_add(a, b, part[r][c]),
                        };
                    }
                }
            }
        }
        for r in 0..R {
            let scale = simd.splat(if PAIRS { left.scales[row + r] } else { 1.0 });
            let sums = &mut sums[r * stride..][..C];
            for c in 0..C {
                let product = match PAIRS {
                    true => simd.mul(simd.pair_total(part[r][c]), self.scales[column + c]),
                    false => part[r][c],
                };
                sums[c] = simd.mul_add(product, scale, sums[c]);
            }
        }
    }
}
