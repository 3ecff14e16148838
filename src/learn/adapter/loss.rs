//! The loss of each training method, as a function of the log-probabilities of the replies' tokens.

use candle_core::{Result, Tensor};
use serde::{Deserialize, Serialize};
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::pack::PackedBatch;

/// The share of an edit's loss that falls on the tokens which it changes. Most of a repaired function
/// is copied, and a model that learns mainly to copy no longer doubts any token, which the search needs.
const CHANGED_SHARE: f32 = 0.8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TrainMethod {
    /// Learn the tokens that a fix changes, under the prompt that `fix` uses
    Edit,
    /// Sample a group of replies, and move towards those that pass
    Grpo,
    /// The same, with the known fix as one of the group
    RlPlus,
}

/// A loss, which is averaged over all reply tokens in a batch.
pub enum Objective<'a> {
    /// Cross-entropy on a known answer, with a weight for each of its tokens.
    Imitate { weights: &'a [f32] },
    /// A policy gradient. A reply's advantage is its reward minus the mean reward of its group. If
    /// `has_reference` is set, the last reply is the known answer and was not sampled from the
    /// model.
    Reinforce { advantages: &'a [f32], has_reference: bool },
}

impl Objective<'_> {
    /// Computes the loss. Each group is used for only one update, so the old policy in the
    /// importance ratio is the current policy with its gradient detached.
    pub fn loss(&self, pack: &PackedBatch, logprobs: &Tensor) -> Result<Tensor> {
        let (advantages, has_reference) = match *self {
            Self::Imitate { weights } => {
                return (logprobs * Tensor::new(weights, logprobs.device())?)?.mean_all()?.neg();
            }
            Self::Reinforce { advantages, has_reference } => (advantages, has_reference),
        };
        let old = logprobs.detach();
        let mut factors = Vec::new();
        let probabilities = old.exp()?.to_vec1::<f32>()?;
        for (index, (tokens, advantage)) in pack.replies.iter().zip(advantages).enumerate() {
            // RL-PLUS gives a reference token the importance ratio 2p / (p_old + (p_old + 1) / 2),
            // and a weight of sqrt(1 - p) that favours unlikely tokens. This factor is their
            // product divided by p / p_old, which is multiplied in below.
            let reference_weight =
                |p: f32| 2.0 * p / (p + (p + 1.0) / 2.0) * (1.0 - p).max(0.0).sqrt();
            let is_reference = has_reference && index + 1 == advantages.len();
            let factor =
                |&p: &f32| -advantage * if is_reference { reference_weight(p) } else { 1.0 };
            factors.extend(probabilities[tokens.clone()].iter().map(factor));
        }
        ((logprobs - old)?.exp()? * Tensor::new(factors, logprobs.device())?)?.mean_all()
    }
}

/// Returns a weight for each token of `right`, with a mean of 1. A token counts as changed if it is not
/// in `faulty`, or if it is the one at which the two agree again.
pub fn edit_weights(faulty: &[u32], right: &[u32]) -> Vec<f32> {
    let mut is_changed = vec![false; right.len()];
    for operation in capture_diff_slices(Algorithm::Myers, faulty, right) {
        let new = operation.new_range();
        if operation.tag() != DiffTag::Equal {
            is_changed[new.start..right.len().min(new.end + 1)].fill(true);
        }
    }
    let changed = is_changed.iter().filter(|&&it| it).count() as f32 / right.len() as f32;
    let share = if changed > 0.0 { CHANGED_SHARE.max(changed) } else { 0.0 };
    let weight = |it| if it { share / changed } else { (1.0 - share) / (1.0 - changed) };
    is_changed.into_iter().map(weight).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn most_of_the_weight_falls_where_an_edit_departs_and_rejoins() {
        let right = Vec::from_iter(0..10);
        let rounded = |faulty: &[u32]| {
            Vec::from_iter(edit_weights(faulty, &right).iter().map(|it| (100.0 * it).round()))
        };
        let replaced = rounded(&[0, 1, 99, 3, 4, 5, 6, 7, 8, 9]);
        assert_eq!(replaced, [25.0, 25.0, 400.0, 400.0, 25.0, 25.0, 25.0, 25.0, 25.0, 25.0]);
        assert_eq!(rounded(&[0, 99, 1, 2, 3, 4, 5, 6, 7, 8, 9])[..3], [22.0, 800.0, 22.0]);
        assert!(rounded(&[]) == [100.0; 10] && rounded(&right) == [100.0; 10]);
    }
}
