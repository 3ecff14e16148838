//! The small product of floats with which queries score a tile's keys, and then mix its values.

use crate::ops::cpu::simd::{LANES, Lanes, Simd};

/// The rows that share each load of the right factor.
const TALL: usize = 4;
/// The vectors that share each broadcast of the left factor, where there are registers for them.
const WIDE: usize = 4;

/// The right factor, in squares of sixteen by sixteen.
pub struct Squares<S: Simd> {
    /// One column after another.
    pub squares: Vec<Lanes<S::F32>>,
    /// The squares in a column.
    pub depth: usize,
}

impl<S: Simd> Squares<S> {
    /// Adds the product of `left` and these to `sums`. Both come with the length of their rows,
    /// of which the end may be unused.
    #[inline(always)]
    pub fn multiply(
        &self,
        simd: S,
        (left, left_length): (&[Lanes<f32>], usize),
        (sums, length): (&mut [S::F32], usize),
    ) {
        let (rows, columns, mut row) = (sums.len() / length, self.squares.len() / self.depth, 0);
        while row < rows {
            let (height, mut column) = (if rows - row >= TALL { TALL } else { 1 }, 0);
            let left = (&left[row * left_length..], left_length);
            while column < columns {
                let is_wide = columns - column >= WIDE && height * WIDE < S::REGISTERS;
                let sums = (&mut sums[row * length + column..], length);
                match (height, is_wide) {
                    (1, true) => self.add_part::<1, WIDE>(simd, left, column, sums),
                    (1, false) => self.add_part::<1, 1>(simd, left, column, sums),
                    (_, true) => self.add_part::<TALL, WIDE>(simd, left, column, sums),
                    (_, false) => self.add_part::<TALL, 1>(simd, left, column, sums),
                }
                column += if is_wide { WIDE } else { 1 };
            }
            row += height;
        }
    }

    /// The first `R` rows by `C` columns from the `first`, whose sums stay in registers.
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
            let (mut rows, mut squares) = ([&left[0]; R], [&self.squares[0]; C]);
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
