//! Log-probabilities and the likeliest ids, as [`Logprobs`] defines them.

use rayon::prelude::*;

use super::rows::Rows;
use crate::ops::simd::{Isa, Simd, larger, reduce, vectorised};
use crate::ops::{LIKELIEST, Logprobs, Query};

pub fn logprobs(isa: Isa, queries: &[Query], logits: &Rows) -> Vec<Logprobs> {
    let answer = |query: &Query| {
        let logits = logits.row(query.output as usize);
        let log_total = vectorised!(isa, |simd| log_sum_exp(simd, logits));
        let likeliest = likeliest(logits);
        Logprobs {
            logprob: logits[query.id as usize] - log_total,
            ids: likeliest.map(|(id, _)| id),
            logprobs: likeliest.map(|(_, logit)| logit - log_total),
        }
    };
    queries.par_iter().map(answer).collect()
}

#[inline(always)]
fn log_sum_exp(simd: impl Simd, logits: &[f32]) -> f32 {
    let maximum = reduce(logits, f32::NEG_INFINITY, |logit| logit, larger);
    maximum + reduce(logits, 0.0, |logit| simd.exp(logit - maximum), |a, b| a + b).ln()
}

/// Returns the most likely ids with their logits. An insertion sort is fast here, because few
/// logits exceed the smallest of the best so far.
fn likeliest(logits: &[f32]) -> [(u32, f32); LIKELIEST] {
    let mut best = [(0, f32::NEG_INFINITY); LIKELIEST];
    for (id, &logit) in (0..).zip(logits) {
        if logit > best[LIKELIEST - 1].1 {
            let place = best.partition_point(|&(_, other)| other >= logit);
            best[place..].rotate_right(1);
            best[place] = (id, logit);
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logprobs_are_the_logarithms_of_the_softmax_with_ties_in_order_of_id() {
        let logits = [1.0f32, 4.0, 1.0, 2.0].map(|weight| weight.ln() + 50.0);
        let query = Query { output: 0, id: 3 };
        let answer = logprobs(Isa::best(), &[query], &Rows::new(logits.into(), 4))[0];
        assert_eq!(answer.ids[..4], [1, 3, 0, 2]);
        let shares = [answer.logprob, answer.logprobs[0], answer.logprobs[3], answer.logprobs[4]];
        for (found, expected) in shares.map(f32::exp).into_iter().zip([0.25, 0.5, 0.125, 0.0]) {
            assert!((found - expected).abs() < 1e-5, "{found} is not {expected}");
        }
    }
}
