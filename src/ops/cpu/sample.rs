//! Samples tokens, as [`Draw`] defines it. Draws that differ only in their random key share one
//! nucleus, which is computed once.

use rayon::prelude::*;

use super::rows::Rows;
use crate::ops::simd::{Isa, Simd, larger, reduce, vectorised};
use crate::ops::{Bias, Draw, Plan};

pub fn sample(isa: Isa, plan: &Plan, logits: &Rows) -> Vec<u32> {
    let biases = |draw: &Draw| &plan.biases[draw.biases()];
    let alike = |a: &Draw, b: &Draw| {
        (a.output, a.temperature, a.top_p, biases(a))
            == (b.output, b.temperature, b.top_p, biases(b))
    };
    let ids = plan.draws.par_chunk_by(alike).flat_map_iter(|draws| {
        let first = &draws[0];
        let logits = logits.row(draws[0].output as usize);
        let nucleus = vectorised!(isa, |simd| Nucleus::new(simd, logits, first, biases(first)));
        draws.iter().map(move |draw| nucleus.pick(draw.uniform()))
    });
    ids.collect()
}

/// The ids that may be drawn, in ascending order, each with the cumulative weight up to and
/// including it. The list is never empty.
struct Nucleus(Vec<(u32, f64)>);

impl Nucleus {
    #[inline(always)]
    fn new(simd: impl Simd, logits: &[f32], draw: &Draw, biases: &[Bias]) -> Self {
        let mut weights = logits.to_vec();
        for bias in biases {
            weights[bias.id as usize] += bias.amount;
        }
        let maximum = reduce(&weights, f32::NEG_INFINITY, |logit| logit, larger);
        let likeliest = weights.iter().position(|&logit| logit == maximum).unwrap_or(0);
        let greedy = Self(vec![(likeliest as u32, 1.0)]);
        if draw.temperature == 0.0 {
            return greedy;
        }
        for weight in &mut weights {
            *weight = simd.exp((*weight - maximum) / draw.temperature);
        }
        let least = least_weight(&weights, draw.top_p);
        let mut sum = 0.0;
        let members = (0..).zip(weights).filter(|&(_, weight)| weight >= least && weight > 0.0);
        let members = members.map(|(id, weight)| {
            sum += f64::from(weight);
            (id, sum)
        });
        let members = Vec::from_iter(members);
        if members.is_empty() { greedy } else { Self(members) }
    }

    fn pick(&self, uniform: f32) -> u32 {
        let target = f64::from(uniform) * self.0[self.0.len() - 1].1;
        self.0[self.0.partition_point(|&(_, sum)| sum <= target)].0
    }
}

/// The weight of the least likely id in the nucleus.
#[inline(always)]
fn least_weight(weights: &[f32], top_p: f32) -> f32 {
    if top_p >= 1.0 {
        return 0.0;
    }
    let total = reduce(weights, 0.0, |weight| weight, |a, b| a + b);
    // The ids below this weight add up to less than top-p excludes, so they cannot be in the
    // nucleus and need not be compared.
    let floor = (1.0 - top_p) * total / weights.len() as f32;
    let mut heavy: Vec<f32> = weights.iter().copied().filter(|&weight| weight >= floor).collect();
    // Halve the weights that may be the least, which is quicker than sorting them all. `missing` is
    // the part of the nucleus that the heavier weights before them have not filled.
    let (mut open, mut missing) = (&mut heavy[..], f64::from(top_p * total));
    while open.len() > 1 {
        let middle = open.len() / 2;
        open.select_nth_unstable_by(middle, |a, b| b.total_cmp(a));
        let (heavier, lighter) = open.split_at_mut(middle);
        let sum: f64 = heavier.iter().copied().map(f64::from).sum();
        (open, missing) =
            if sum >= missing { (heavier, missing) } else { (lighter, missing - sum) };
    }
    open.first().copied().filter(|&weight| f64::from(weight) >= missing).unwrap_or(floor)
}
