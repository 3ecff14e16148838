//! Measures how fast the model generates tokens on its device.

use std::time::Instant;

use super::{BatchScheduler, DecodeJob, RandomStream};
use crate::error::Result;
use crate::generation::Sampling;

/// The assumed number of replies in a step. A search starts about a dozen, and most end early.
const BRANCHES: usize = 4;
/// The first step also loads kernels and touches new memory, so the faster of two steps counts.
const STEPS: usize = 2;

/// Times a few steps of unrelated branches. The scheduler must be idle.
pub fn tokens_per_second(scheduler: &mut BatchScheduler) -> Result<f64> {
    let branches = scheduler.concurrency().min(BRANCHES);
    for branch in 0..branches {
        scheduler.submit(DecodeJob {
            read: 0,
            prompt: vec![(branch % scheduler.limits().vocabulary) as u32],
            stream: RandomStream::new(0, "timing", &[branch as u32]),
            sampling: Sampling { temperature: 0.0, ..Sampling::default() },
            max_tokens: STEPS,
            stop: Box::new(|_| None),
            reject: None,
            constraint: None,
        })?;
    }
    let mut fastest: f64 = 0.0;
    while !scheduler.is_idle() {
        let (before, start) = (scheduler.cost().generated_tokens, Instant::now());
        scheduler.step()?;
        let tokens = scheduler.cost().generated_tokens - before;
        fastest = fastest.max(tokens as f64 / start.elapsed().as_secs_f64());
    }
    Ok(fastest)
}
