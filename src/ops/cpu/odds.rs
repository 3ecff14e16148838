//! Log-probabilities and the likeliest ids, as [`Logprobs`] defines them.

use rayon::prelude::*;

use super::rows::Rows;
use super::simd::{Isa, Simd, larger, reduce, vectorised};
use crate::ops::{LIKELIEST, Logprobs, Query};

pub fn odds(isa: Isa, queries: &[Query], logits: &Rows) -> Vec<Logprobs> {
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
    let peak = reduce(logits, f32::NEG_INFINITY, |logit| logit, larger);
    peak + reduce(logits, 0.0, |logit| simd.exp(logit - peak), |a, b| a + b).ln()
}

/// An insertion sort, because hardly any logit beats the least of those that are kept.
fn likeliest(logits: &[f32]) -> [(u32, f32); LIKELIEST] {
    let mut kept = [(0, f32::NEG_INFINITY); LIKELIEST];
    for (id, &logit) in (0..).zip(logits) {
        if logit > kept[LIKELIEST - 1].1 {
            let place = kept.partition_point(|&(_, other)| other >= logit);
            kept[place..].rotate_right(1);
            kept[place] = (id, logit);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odds_are_the_logarithms_of_the_softmax_with_ties_in_order_of_id() {
        let logits = [1.0f32, 4.0, 1.0, 2.0].map(|weight| weight.ln() + 50.0);
        let query = Query { output: 0, id: 3 };
        let odds = odds(Isa::best(), &[query], &Rows::new(logits.into(), 4))[0];
        assert_eq!(odds.ids[..4], [1, 3, 0, 2]);
        let shares = [odds.logprob, odds.logprobs[0], odds.logprobs[3], odds.logprobs[4]];
        for (found, expected) in shares.map(f32::exp).into_iter().zip([0.25, 0.5, 0.125, 0.0]) {
            assert!((found - expected).abs() < 1e-5, "{found} is not {expected}");
        }
    }
}
