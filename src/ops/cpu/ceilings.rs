//! How fast these cores can read memory and multiply.

use std::hint::black_box;
use std::time::Instant;

use candle_core::quantized::GgmlDType;
use rayon::prelude::*;

use super::simd::{Isa, prefetch, vectorised};
use super::{Matrix, Rows};
use crate::error::Result;
use crate::ops::{Ceilings, Stored};

/// Bandwidth is that of summing an array far larger than the caches. The rate is that of the
/// fastest product, 4-bit, on a full batch.
pub fn measure(isa: Isa) -> Result<Ceilings> {
    let lines = vec![[1u64; 8]; 8 << 20];
    let read = best_seconds(|| {
        let sum = |lines: &[[u64; 8]]| {
            vectorised!(isa, |_| lines.iter().fold(0, |sum, line| {
                prefetch(line.as_ptr().wrapping_add(512).cast());
                sum ^ line[0]
            }))
        };
        black_box(lines.par_chunks(1 << 16).map(sum).sum::<u64>());
        Ok(())
    })?;

    let (rows, columns, outputs) = (128, 2048, 1024 * rayon::current_num_threads());
    let mut weights = Stored { dtype: GgmlDType::Q4K, rows: outputs, columns, bytes: Vec::new() };
    weights.bytes = vec![0x11; outputs * weights.row_bytes()];
    let matrix = Matrix::new(isa, vec![weights])?;
    let (input, mut out) =
        (Rows::new(vec![1.0; rows * columns], columns), Rows::new(vec![], outputs));
    let multiply = best_seconds(|| matrix.multiply(&input, &mut out))?;

    Ok(Ceilings {
        bytes_per_second: size_of_val(&lines[..]) as f64 / read,
        flops_per_second: (2 * rows * columns * outputs) as f64 / multiply,
    })
}

fn best_seconds(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..10).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        work().map(|()| best.min(start.elapsed().as_secs_f64()))
    })
}
