//! Measures the CPU's memory bandwidth and peak arithmetic rate.

use std::hint::black_box;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::memory::huge_pages;
use crate::error::{Blame, Result};
use crate::ops::Ceilings;
#[cfg(target_arch = "x86_64")]
use crate::ops::simd::Dot;
use crate::ops::simd::{Isa, prefetch};

const ROUNDS: usize = 100_000;
const MEASURING_TIME: Duration = Duration::from_secs(2);

/// Measures bandwidth by reading every cache line of an array that is far larger than the caches.
/// Measures the arithmetic rate by running the instruction set's 8-bit dot product alone, with no
/// unpacking, scaling or waiting for memory.
pub fn measure(isa: Isa) -> Result<Ceilings> {
    let mut memory =
        huge_pages(512 << 20).or_environment(|| "no memory to measure bandwidth with")?;
    memory.fill(1);
    let read = best_seconds(|| {
        let sum = |bytes: &[u8]| {
            // Read two streams, because one does not keep a core's memory queue full.
            let (front, back) = bytes.split_at(bytes.len() / 2);
            front.chunks_exact(64).zip(back.chunks_exact(64)).fold(0, |sum, (a, b)| {
                prefetch(a.as_ptr().wrapping_add(1024));
                prefetch(b.as_ptr().wrapping_add(1024));
                sum ^ a[0] ^ b[0]
            })
        };
        black_box(memory.par_chunks(4 << 20).map(sum).max());
    });

    let sums_per_second = match isa {
        Isa::Portable(_) => on_all_cores(plain_products),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2(simd) => on_all_cores(|| products::<_, 2>(simd)),
        #[cfg(target_arch = "x86_64")]
        Isa::AvxVnni(simd) => on_all_cores(|| products::<_, 2>(simd)),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512(simd) => on_all_cores(|| products::<_, 6>(simd)),
        #[cfg(target_arch = "x86_64")]
        Isa::Vnni(simd) => on_all_cores(|| products::<_, 6>(simd)),
    };
    Ok(Ceilings {
        bytes_per_second: memory.len() as f64 / read,
        flops_per_second: 2.0 * sums_per_second,
    })
}

/// Runs `work` on every core, and returns the multiply-adds per second. `work` returns how many it
/// did.
fn on_all_cores(work: impl Fn() -> usize + Sync) -> f64 {
    let mut count = 0;
    let seconds = best_seconds(|| count = rayon::broadcast(|_| work()).into_iter().sum());
    count as f64 / seconds
}

/// Multiplies three vectors of weights by `R` rows. That makes as many independent sums as the
/// registers hold, so no instruction has to wait for the previous one's result.
#[cfg(target_arch = "x86_64")]
fn products<S: Dot, const R: usize>(simd: S) -> usize {
    const QUADS: usize = 64;
    let weights = [[simd.bytes(&[[1; 4]; _]); 3]; QUADS];
    let inputs = [[[1; 4]; R]; QUADS];
    simd.enter(
        #[inline(always)]
        || {
            for _ in 0..ROUNDS {
                let mut sums = [[simd.partial(0); R]; 3];
                for (weights, inputs) in black_box(&weights).iter().zip(black_box(&inputs)) {
                    for (sums, weights) in sums.iter_mut().zip(weights) {
                        simd.dot_rows(sums, weights, *inputs);
                    }
                }
                black_box(sums);
            }
        },
    );
    ROUNDS * R * size_of_val(&weights)
}

/// A dot product of bytes in plain Rust, for processors that have no kernel of ours.
fn plain_products() -> usize {
    let bytes = [1i8; 4096];
    for _ in 0..ROUNDS {
        let pairs = black_box(&bytes).iter().zip(black_box(&bytes));
        black_box(pairs.map(|(&a, &b)| i32::from(a) * i32::from(b)).sum::<i32>());
    }
    ROUNDS * bytes.len()
}

/// Returns the shortest of many runs. On a shared host, other work can slow every run of a brief
/// measurement, and a ceiling that is too low would make the kernels look better than they are.
fn best_seconds(mut work: impl FnMut()) -> f64 {
    let first = Instant::now();
    let mut best = f64::INFINITY;
    while first.elapsed() < MEASURING_TIME {
        let start = Instant::now();
        work();
        best = best.min(start.elapsed().as_secs_f64());
    }
    best
}
