//! Times one decode step, from scheduling to sampled ids, for branches that share a prefix.

use std::fmt;
use std::time::Instant;

use serde::Serialize;

use super::drain;
use crate::cancel::Cancel;
use crate::engine::{BatchScheduler, DecodeJob, RandomStream, Techniques};
use crate::error::{Error, Result};
use crate::generation::Sampling;
use crate::model::{Model, ModelLimits, ModelSize};
use crate::ops::Ceilings;

const WARM_UP: usize = 3;
const TIMED: usize = 15;

pub struct RowsBench {
    scheduler: BatchScheduler,
    limits: ModelLimits,
    size: ModelSize,
    ceilings: Ceilings,
    prefix: Vec<u32>,
    suffix: usize,
    pub prompt: PromptTiming,
}

/// The time to prefill one whole prompt, both prefix and suffix, into an empty cache.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct PromptTiming {
    pub prompt_tokens: usize,
    pub prompt_ms: f64,
    /// The rate of its matrix products with weights, as a fraction of the device's peak.
    pub prompt_peak_share: f64,
}

#[derive(Debug, Serialize)]
pub struct RowsTiming {
    pub rows: usize,
    /// The median of the timed steps.
    pub step_ms: f64,
    pub floor_ms: f64,
    /// This field and the next give the memory traffic and the arithmetic that the step needs, as
    /// fractions of what the device could do in the same time.
    pub bandwidth_share: f64,
    pub peak_share: f64,
    #[serde(flatten)]
    pub prompt: PromptTiming,
}

impl fmt::Display for PromptTiming {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { prompt_tokens, prompt_ms, prompt_peak_share } = self;
        let peak = 100.0 * prompt_peak_share;
        write!(
            out,
            "a prompt of {prompt_tokens} tokens takes {prompt_ms:.1} ms, at {peak:.0}% of the peak"
        )
    }
}

impl fmt::Display for RowsTiming {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, step_ms, floor_ms, .. } = self;
        let ratio = step_ms / floor_ms;
        let bandwidth = 100.0 * self.bandwidth_share;
        let peak = 100.0 * self.peak_share;
        write!(out, "rows {rows:4}  step {step_ms:8.2} ms  floor {floor_ms:8.2} ms  {ratio:.2}x")?;
        write!(out, "  bandwidth {bandwidth:3.0}%  peak {peak:3.0}%")
    }
}

impl RowsBench {
    pub fn new(
        model: Box<dyn Model>,
        ceilings: Ceilings,
        prefix: usize,
        suffix: usize,
        cancel: &Cancel,
    ) -> Result<Self> {
        let limits = model.limits();
        let size = model.size();
        if prefix.saturating_add(suffix).saturating_add(WARM_UP + TIMED) > limits.context {
            let context = limits.context;
            return Err(Error::Input(format!(
                "lower --prefix or --suffix: the model's context is {context}"
            )));
        }
        let scheduler =
            BatchScheduler::new(model, Techniques { draft: Some(0), twins: true, sharing: true });
        let mut random = fastrand::Rng::with_seed(0);
        let prompt_tokens = prefix + suffix;
        let prefix = (0..prefix).map(|_| random.u32(..limits.vocabulary as u32)).collect();
        let mut bench = Self {
            scheduler,
            limits,
            size,
            ceilings,
            prefix,
            suffix,
            prompt: PromptTiming::default(),
        };
        // Run twice and keep the second timing, because the first run is a warm-up.
        for _ in 0..2 {
            bench.scheduler.clear_cache();
            let start = Instant::now();
            bench.submit(1, suffix, 1)?;
            drain(&mut bench.scheduler, cancel)?;
            let seconds = start.elapsed().as_secs_f64();
            let prompt_peak_share = size.prompt_seconds(ceilings, prompt_tokens) / seconds;
            bench.prompt =
                PromptTiming { prompt_tokens, prompt_ms: 1e3 * seconds, prompt_peak_share };
        }
        Ok(bench)
    }

    pub fn time(&mut self, rows: usize, cancel: &Cancel) -> Result<RowsTiming> {
        // Start with a shorter suffix, so that it reaches its full length at the middle timed step.
        let own = self.suffix.saturating_sub(WARM_UP + TIMED / 2).max(1);
        let ModelLimits { slots, rows: most, .. } = self.limits;
        if rows > most {
            return Err(Error::Input(format!(
                "--rows {rows} is more than the {most} of a step on this device"
            )));
        }
        if self.prefix.len() + rows * (own + WARM_UP + TIMED + 16) > slots {
            return Err(Error::Input(format!(
                "--rows {rows} needs a KV cache above {slots} tokens; lower --suffix or raise --kv-memory"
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
        let least = self.size.step_seconds(self.ceilings, rows, self.prefix.len(), self.suffix);
        let [reading, multiplying] = least.map(|seconds| 1e3 * seconds);
        let step_ms = timed[TIMED / 2];
        Ok(RowsTiming {
            rows,
            step_ms,
            floor_ms: reading.max(multiplying),
            bandwidth_share: reading / step_ms,
            peak_share: multiplying / step_ms,
            prompt: self.prompt,
        })
    }

    /// Submits branches that share the prefix. Each then has `own` tokens that differ from those of
    /// the other branches.
    fn submit(&mut self, branches: usize, own: usize, max_tokens: usize) -> Result<()> {
        for branch in 0..branches {
            let suffix = (0..own).map(|at| ((branch + at * 131) % self.limits.vocabulary) as u32);
            self.scheduler.submit(DecodeJob {
                read: 0,
                prompt: self.prefix.iter().copied().chain(suffix).collect(),
                stream: RandomStream::new(0, "rows", &[branch as u32]),
                sampling: Sampling::default(),
                max_tokens,
                stop: Box::new(|_| None),
                reject: None,
                constraint: None,
            })?;
        }
        Ok(())
    }
}
