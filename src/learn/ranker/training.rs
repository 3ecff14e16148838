//! The training loop for rankers. A function is mutated afresh each time that it is drawn.

use std::time::{Duration, Instant};

use fastrand::Rng;
use rayon::prelude::*;
use serde::Serialize;

use super::corpus::CorpusFunction;
use super::net::RankerNet;
use super::{Ranker, from_candle, head};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::learn::Tracked;
use crate::learn::adam::Adam;

/// The share of a function's places that are swapped. With only one swap per function, a step would
/// teach far less for the same cost.
pub const SWAP_RATE: f64 = 0.125;
const BATCH_TOKENS: usize = 1000;
const RATE: f64 = 3e-3;
/// The share of training over which the learning rate rises. It also decays linearly, and reaches
/// zero at the end.
const WARM_UP: f64 = 0.03;

/// The length of a training run, which ends at the time limit or the step limit, whichever comes
/// first.
pub struct Schedule {
    pub time_limit: Duration,
    pub steps: Option<usize>,
    pub seed: u64,
}

#[derive(Default, PartialEq, Serialize)]
pub struct TrainingStats {
    pub examples: usize,
    pub seconds: f64,
    /// The loss of each step.
    pub losses: Vec<f64>,
}

impl Ranker {
    /// Trains the ranker. `observe` is called with the fraction of the run that is done. After an
    /// error, the weights are those of the last completed step.
    pub fn train(
        &mut self,
        functions: &[CorpusFunction],
        &Schedule { time_limit, steps, seed }: &Schedule,
        cancel: &Cancel,
        mut observe: impl FnMut(f64, &TrainingStats),
    ) -> Result<TrainingStats> {
        let start = Instant::now();
        let mut random = Rng::with_seed(seed);
        let mut adam = Adam::default();
        let mut stats = TrainingStats::default();
        let mut waiting = Vec::new();
        loop {
            stats.seconds = start.elapsed().as_secs_f64();
            let done = match steps {
                Some(steps) if start.elapsed() < time_limit => {
                    stats.losses.len() as f64 / steps as f64
                }
                _ => stats.seconds / time_limit.as_secs_f64(),
            };
            observe(done.min(1.0), &stats);
            if done >= 1.0 {
                return Ok(stats);
            }
            cancel.check()?;
            let mut batch = Vec::new();
            let mut tokens = 0;
            while tokens < BATCH_TOKENS {
                if waiting.is_empty() {
                    waiting.extend(functions);
                    random.shuffle(&mut waiting);
                }
                let function: &CorpusFunction = waiting.pop().expect("a corpus is never empty");
                tokens += function.tokens;
                batch.push((function, random.fork()));
            }
            let mutate = |(function, mut random): (&CorpusFunction, Rng)| {
                let right = function.example();
                let count = (SWAP_RATE * right.places.len() as f64 + random.f64()) as usize;
                right.mutated(&function.syntax, count, &mut random).unwrap_or(right)
            };
            let mut examples: Vec<_> = batch.into_par_iter().map(mutate).collect();

            let tracked = from_candle(Tracked::new(&self.weights))?;
            let logprobs =
                self.logprobs(&RankerNet::of(tracked.0.clone(), self.config.fan), &mut examples)?;
            let loss = from_candle(head::loss(&logprobs, &examples))?;
            let gradients = tracked.gradients(&mut from_candle(loss.backward())?);
            stats.losses.push(from_candle(loss.to_scalar::<f32>())?.into());
            stats.examples += examples.len();
            let rate = RATE * (0.1 + done / WARM_UP).min(1.0) * (1.0 - done);
            from_candle(adam.update(&mut self.weights, &gradients, stats.losses.len(), rate))?;
        }
    }
}
