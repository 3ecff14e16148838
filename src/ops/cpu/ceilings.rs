//! How fast these cores can read memory and multiply.

use std::hint::black_box;
use std::time::Instant;

use rayon::prelude::*;

use super::memory::huge_pages;
use super::simd::{Isa, prefetch};
use super::{Matrix, Rows};
use crate::error::{Blame, Result};
use crate::ops::{Ceilings, Dtype, Stored};

/// Bandwidth is that of touching every line of an array far larger than the caches. The rate is that of the
/// fastest product, 4-bit, on a full batch.
pub fn measure(isa: Isa) -> Result<Ceilings> {
    let mut memory =
        huge_pages(512 << 20).or_environment(|| "no memory to measure bandwidth with")?;
    memory.fill(1);
    let read = best_seconds(|| {
        let sum = |bytes: &[u8]| {
            // Two streams, since one does not keep a core's memory queue full.
            let (front, back) = bytes.split_at(bytes.len() / 2);
            front.chunks_exact(64).zip(back.chunks_exact(64)).fold(0, |sum, (a, b)| {
                prefetch(a.as_ptr().wrapping_add(1024));
                prefetch(b.as_ptr().wrapping_add(1024));
                sum ^ a[0] ^ b[0]
            })
        };
        black_box(memory.par_chunks(4 << 20).map(sum).max());
        Ok(())
    })?;

    let (rows, columns, outputs) = (128, 2048, 1024 * rayon::current_num_threads());
    let mut weights = Stored { dtype: Dtype::Q4K, rows: outputs, columns, bytes: Vec::new() };
    weights.bytes = vec![0x11; outputs * weights.row_bytes()];
    let matrix = Matrix::new(isa, vec![weights])?;
    let (input, mut out) =
        (Rows::new(vec![1.0; rows * columns], columns), Rows::new(vec![], outputs));
    let multiply = best_seconds(|| matrix.multiply(&input, &mut out))?;

    Ok(Ceilings {
        bytes_per_second: memory.len() as f64 / read,
        flops_per_second: (2 * rows * columns * outputs) as f64 / multiply,
    })
}

fn best_seconds(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..10).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        work().map(|()| best.min(start.elapsed().as_secs_f64()))
    })
}
