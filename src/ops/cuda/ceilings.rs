//! Measures a GPU's memory bandwidth and its bf16 arithmetic rate, by a copy and a cuBLAS product.

use std::sync::Arc;
use std::time::Instant;

use half::bf16;

use super::driver::{Buffer, Driver, Gemm, GpuCommand};
use crate::error::Result;
use crate::ops::Ceilings;

const COPIED: usize = 4 << 30;
const SIDE: usize = 8192;

/// Measures bandwidth by copying 4 GiB, and counts both the reads and the writes. If that does not
/// fit, a smaller buffer is copied several times. Measures the arithmetic rate by multiplying two
/// matrices of 8,192 by 8,192.
pub fn measure(driver: &Arc<dyn Driver>) -> Result<Ceilings> {
    let room = (driver.free_memory()? as usize / 5 * 2) >> 20 << 20;
    let bytes = room.clamp(2 * SIDE * SIDE, COPIED);
    let source = Buffer::new(driver, bytes)?;
    let target = Buffer::new(driver, bytes)?;
    // Use random values. Zeros draw less power, so the GPU would run at a higher clock than it does
    // on real data.
    let mut random = fastrand::Rng::with_seed(0);
    let mut bell = || bf16::from_f32(2.0 * (random.f32() + random.f32() + random.f32() - 1.5));
    let mebibyte: Vec<_> = (0..1 << 19).map(|_| bell()).collect();
    (0..bytes).step_by(1 << 20).try_for_each(|offset| source.write(offset, &mebibyte))?;

    let from = source.at(0);
    let to = target.at(0);
    let copies = vec![GpuCommand::Copy { to, from, bytes }; COPIED / bytes];
    let [rows, outputs, columns, stride] = [SIDE; 4];
    let square = Gemm {
        weights: from,
        input: from,
        out: to,
        rows,
        outputs,
        columns,
        stride,
        precise: false,
    };
    let median_seconds = |commands: &[GpuCommand]| {
        let timed = |_| {
            let start = Instant::now();
            // SAFETY: each buffer holds `bytes`, which is at least a square.
            unsafe { driver.run(commands)? };
            driver.finish().map(|()| start.elapsed().as_secs_f64())
        };
        let mut times = (0..18).map(timed).collect::<Result<Vec<_>>>()?.split_off(3);
        times.sort_by(f64::total_cmp);
        Ok(times[times.len() / 2])
    };
    Ok(Ceilings {
        bytes_per_second: (2 * bytes * copies.len()) as f64 / median_seconds(&copies)?,
        flops_per_second: (2 * SIDE.pow(3)) as f64 / median_seconds(&[GpuCommand::Gemm(square)])?,
    })
}
