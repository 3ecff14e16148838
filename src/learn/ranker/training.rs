//! The one training loop. Each time that a function comes up, it gets new swaps.

use std::time::{Duration, Instant};

use fastrand::Rng;
use rayon::prelude::*;
use serde::Serialize;

use super::corpus::Function;
use super::net::Net;
use super::{Ranker, computed, head};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::learn::Tracked;
use crate::learn::adam::Adam;

/// The share of places that are swapped. One swap in a function would teach far less for its cost.
pub const WRONG: f64 = 0.125;
const BATCH_TOKENS: usize = 1000;
const RATE: f64 = 3e-3;
/// The share of the training over which the rate rises. It then falls to nothing.
const WARM_UP: f64 = 0.03;

/// Training ends with whichever of the two comes first.
pub struct Schedule {
    pub time_limit: Duration,
    pub steps: Option<usize>,
    pub seed: u64,
}

#[derive(Default, PartialEq, Serialize)]
pub struct Effort {
    pub examples: usize,
    pub seconds: f64,
    /// For each step.
    pub losses: Vec<f64>,
}

impl Ranker {
    /// `observe` hears the share that is done. After an error the ranker is as its last step left it.
    pub fn train(
        &mut self,
        functions: &[Function],
        &Schedule { time_limit, steps, seed }: &Schedule,
        cancel: &Cancel,
        mut observe: impl FnMut(f64, &Effort),
    ) -> Result<Effort> {
        let start = Instant::now();
        let mut random = Rng::with_seed(seed);
        let mut adam = Adam::default();
        let mut effort = Effort::default();
        let mut waiting = Vec::new();
        loop {
            effort.seconds = start.elapsed().as_secs_f64();
            let done = match steps {
                Some(steps) if start.elapsed() < time_limit => {
                    effort.losses.len() as f64 / steps as f64
                }
                _ => effort.seconds / time_limit.as_secs_f64(),
            };
            observe(done.min(1.0), &effort);
            if done >= 1.0 {
                return Ok(effort);
            }
            cancel.check()?;
            let mut batch = Vec::new();
            let mut tokens = 0;
            while tokens < BATCH_TOKENS {
                if waiting.is_empty() {
                    waiting.extend(functions);
                    random.shuffle(&mut waiting);
                }
                let function: &Function = waiting.pop().expect("a corpus is never empty");
                tokens += function.tokens;
                batch.push((function, random.fork()));
            }
            let spoil = |(function, mut random): (&Function, Rng)| {
                let right = function.example();
                let count = (WRONG * right.places.len() as f64 + random.f64()) as usize;
                right.spoiled(&function.syntax, count, &mut random).unwrap_or(right)
            };
            let mut examples: Vec<_> = batch.into_par_iter().map(spoil).collect();

            let tracked = computed(Tracked::new(&self.weights))?;
            let logprobs =
                self.logprobs(&Net::of(tracked.0.clone(), self.design.fan), &mut examples)?;
            let loss = computed(head::loss(&logprobs, &examples))?;
            let gradients = tracked.gradients(&mut computed(loss.backward())?);
            effort.losses.push(computed(loss.to_scalar::<f32>())?.into());
            effort.examples += examples.len();
            let rate = RATE * (0.1 + done / WARM_UP).min(1.0) * (1.0 - done);
            computed(adam.update(&mut self.weights, &gradients, effort.losses.len(), rate))?;
        }
    }
}
