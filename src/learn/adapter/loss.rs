//! The loss of each training method, as a function of the log-probabilities of the replies' tokens.

use candle_core::{Result, Tensor};
use serde::{Deserialize, Serialize};

use super::pack::PackedBatch;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TrainMethod {
    /// Learn to write the right code under the prompt that `fix` uses
    Edit,
    /// Sample a group of replies, and move towards those that pass
    Grpo,
    /// The same, with the known fix as one of the group
    RlPlus,
}

/// A loss, which is averaged over all reply tokens in a batch.
pub enum Objective<'a> {
    /// Cross-entropy on a known answer.
    Imitate,
    /// A policy gradient. A reply's advantage is its reward minus the mean reward of its group. If
    /// `has_reference` is set, the last reply is the known answer and was not sampled from the
    /// model.
    Reinforce { advantages: &'a [f32], has_reference: bool },
}

impl Objective<'_> {
    /// Computes the loss. Each group is used for only one update, so the old policy in the
    /// importance ratio is the current policy with its gradient detached.
    pub fn loss(&self, pack: &PackedBatch, logprobs: &Tensor) -> Result<Tensor> {
        let &Self::Reinforce { advantages, has_reference } = self else {
            return logprobs.mean_all()?.neg();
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
