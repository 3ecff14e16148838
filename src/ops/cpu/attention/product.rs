//! A small f32 matrix product. Attention uses it to multiply queries by keys, and then weights by
//! values.

use crate::ops::simd::{LANES, Lanes, Simd};

/// The number of rows that share each load of the right matrix.
const TILE_ROWS: usize = 4;
/// The number of vectors that share each broadcast of the left matrix, if there are enough
/// registers.
const TILE_VECTORS: usize = 4;

/// The right matrix of a product, stored in squares of 16 by 16.
pub struct Squares<S: Simd> {
    /// The squares, in column-major order.
    pub squares: Vec<Lanes<S::F32>>,
    /// The number of squares in a column.
    pub depth: usize,
}

impl<S: Simd> Squares<S> {
    /// Adds `left · self` to `sums`. Each argument is a slice with its row stride, which may be
    /// longer than the part of a row that is used.
    #[inline(always)]
    pub fn multiply(
        &self,
        simd: S,
        (left, left_length): (&[Lanes<f32>], usize),
        (sums, length): (&mut [S::F32], usize),
    ) {
        let rows = sums.len() / length;
        let columns = self.squares.len() / self.depth;
        let mut row = 0;
        while row < rows {
            let height = if rows - row >= TILE_ROWS { TILE_ROWS } else { 1 };
            let mut column = 0;
            let left = (&left[row * left_length..], left_length);
            while column < columns {
                let is_wide =
                    columns - column >= TILE_VECTORS && height * TILE_VECTORS < S::REGISTERS;
                let sums = (&mut sums[row * length + column..], length);
                match (height, is_wide) {
                    (1, true) => self.add_part::<1, TILE_VECTORS>(simd, left, column, sums),
                    (1, false) => self.add_part::<1, 1>(simd, left, column, sums),
                    (_, true) => self.add_part::<TILE_ROWS, TILE_VECTORS>(simd, left, column, sums),
                    (_, false) => self.add_part::<TILE_ROWS, 1>(simd, left, column, sums),
                }
                column += if is_wide { TILE_VECTORS } else { 1 };
            }
            row += height;
        }
    }

    /// Computes `R` rows by `C` vectors of the product, starting at column `first`. The part is
    /// small enough for its sums to stay in registers.
    #[inline(always)]
    fn add_part<const R: usize, const C: usize>(
        &self,
        simd: S,
        (left, left_length): (&[Lanes<f32>], usize),
        first: usize,
        (sums, length): (&mut [S::F32], usize),
    ) {
        let mut part = [[simd.splat(0.0); C]; R];
        for r in 0..R {
            part[r].copy_from_slice(&sums[r * length..][..C]);
        }
        for at in 0..self.depth {
            let mut rows = [&left[0]; R];
            let mut squares = [&self.squares[0]; C];
            for r in 0..R {
                rows[r] = &left[r * left_length + at];
            }
            for (c, square) in squares.iter_mut().enumerate() {
                *square = &self.squares[(first + c) * self.depth + at];
            }
            for i in 0..LANES {
                for r in 0..R {
                    for c in 0..C {
                        part[r][c] =
                            simd.mul_add(simd.splat(rows[r][i]), squares[c][i], part[r][c]);
                    }
                }
            }
        }
        for r in 0..R {
            sums[r * length..][..C].copy_from_slice(&part[r]);
        }
    }
}
