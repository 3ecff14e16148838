//! Times one decode step, from scheduling to sampled ids, for branches that share a prefix.

use std::time::Instant;

use serde::Serialize;

use super::drain;
use crate::cancel::Cancel;
use crate::engine::{Job, Scheduler, Stream, Techniques};
use crate::error::{Error, Result};
use crate::generation::Sampling;
use crate::model::{Floor, Limits, Model};

const WARM_UP: usize = 3;
const TIMED: usize = 15;

pub struct RowsBench {
    scheduler: Scheduler,
    limits: Limits,
    pub floor: Floor,
    prefix: Vec<u32>,
    suffix: usize,
    /// The time to read one whole prompt, prefix and suffix, into an empty cache.
    pub prompt_ms: f64,
}

#[derive(Debug, Serialize)]
pub struct RowsTiming {
    pub rows: usize,
    /// The median of the timed steps.
    pub step_ms: f64,
    pub floor_ms: f64,
    pub prompt_ms: f64,
}

impl RowsBench {
    pub fn new(
        mut model: Box<dyn Model>,
        prefix: usize,
        suffix: usize,
        cancel: &Cancel,
    ) -> Result<Self> {
        let (limits, floor) = (model.limits(), model.floor()?);
        if prefix.saturating_add(suffix).saturating_add(WARM_UP + TIMED) > limits.context {
            let context = limits.context;
            return Err(Error::Input(format!(
                "lower --prefix or --suffix: the model's context is {context}"
            )));
        }
        let scheduler =
            Scheduler::new(model, Techniques { draft: Some(0), twins: true, sharing: true });
        let mut random = fastrand::Rng::with_seed(0);
        let prefix = (0..prefix).map(|_| random.u32(..limits.vocabulary as u32)).collect();
        let mut bench = Self { scheduler, limits, floor, prefix, suffix, prompt_ms: 0.0 };
        // The first reading warms up.
        for _ in 0..2 {
            bench.scheduler.clear_cache();
            let start = Instant::now();
            bench.submit(1, suffix, 1)?;
            drain(&mut bench.scheduler, cancel)?;
            bench.prompt_ms = 1e3 * start.elapsed().as_secs_f64();
        }
        Ok(bench)
    }

    pub fn time(&mut self, rows: usize, cancel: &Cancel) -> Result<RowsTiming> {
        // Started so that the middle timed step is at the full suffix.
        let own = self.suffix.saturating_sub(WARM_UP + TIMED / 2).max(1);
        let Limits { slots, rows: most, .. } = self.limits;
        if rows > most {
            return Err(Error::Input(format!(
                "--rows {rows} is more than the {most} of a step on this device"
            )));
        }
        if self.prefix.len() + rows * (own + WARM_UP + TIMED + 16) > slots {
            return Err(Error::Input(format!(
                "--rows {rows} needs a KV cache above {slots} tokens; raise --kv-memory"
            )));
        }
        self.submit(rows, own, 1)?;
        drain(&mut self.scheduler, cancel)?;

        self.submit(rows, own, WARM_UP + TIMED)?;
        let mut times = Vec::new();
        while !self.scheduler.is_idle() {
            cancel.check()?;
            let start = Instant::now();
            self.scheduler.step()?;
            times.push(1e3 * start.elapsed().as_secs_f64());
        }
        let timed = &mut times[WARM_UP..];
        timed.sort_by(f64::total_cmp);
        let floor_ms = 1e3 * self.floor.seconds(rows, self.prefix.len(), self.suffix);
        Ok(RowsTiming { rows, step_ms: timed[TIMED / 2], floor_ms, prompt_ms: self.prompt_ms })
    }

    /// Branches that differ from their first own token on.
    fn submit(&mut self, branches: usize, own: usize, max_tokens: usize) -> Result<()> {
        for branch in 0..branches {
            let suffix = (0..own).map(|at| ((branch + at * 131) % self.limits.vocabulary) as u32);
            self.scheduler.submit(Job {
                read: 0,
                prompt: self.prefix.iter().copied().chain(suffix).collect(),
                stream: Stream::new(0, "rows", &[branch as u32]),
                sampling: Sampling::default(),
                max_tokens,
                stop: Box::new(|_| None),
                veto: None,
            })?;
        }
        Ok(())
    }
}
