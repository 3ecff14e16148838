//! How fast this card can copy memory and multiply bf16, as PyTorch would show it.

use std::sync::Arc;
use std::time::Instant;

use half::bf16;

use super::driver::{Buffer, Command, Driver, Gemm};
use crate::error::Result;
use crate::ops::Ceilings;

const COPIED: usize = 4 << 30;
const SIDE: usize = 8192;

/// Bandwidth is that of copying 4 GiB, reads and writes both counted. Where the card has no
/// room for that, a smaller buffer is copied several times over. The rate is that of squaring a
/// matrix of side 8,192.
pub fn measure(driver: &Arc<dyn Driver>) -> Result<Ceilings> {
    let room = (driver.free_memory()? as usize / 5 * 2) >> 20 << 20;
    let bytes = room.clamp(2 * SIDE * SIDE, COPIED);
    let (source, target) = (Buffer::new(driver, bytes)?, Buffer::new(driver, bytes)?);
    // Zeros would flatter the card: they draw less power, so it would keep a higher clock.
    let mut random = fastrand::Rng::with_seed(0);
    let mut bell = || bf16::from_f32(2.0 * (random.f32() + random.f32() + random.f32() - 1.5));
    let mebibyte: Vec<_> = (0..1 << 19).map(|_| bell()).collect();
    (0..bytes).step_by(1 << 20).try_for_each(|offset| source.write(offset, &mebibyte))?;

    let (from, to) = (source.at(0), target.at(0));
    let copies = vec![Command::Copy { to, from, bytes }; COPIED / bytes];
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
    let median_seconds = |commands: &[Command]| {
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
        flops_per_second: (2 * SIDE.pow(3)) as f64 / median_seconds(&[Command::Gemm(square)])?,
    })
}
