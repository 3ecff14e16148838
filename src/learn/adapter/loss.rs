//! What each method minimises, as a function of the log-probabilities of its replies' tokens.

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

/// Each is a mean over the tokens of a pack's replies.
pub enum Objective<'a> {
    /// Cross-entropy.
    Imitate,
    /// Each reply's reward, less its group's mean. If `has_outsider`, the model did not write the last one.
    Reinforce { advantages: &'a [f32], has_reference: bool },
}

impl Objective<'_> {
    /// A group is used for one update, so the old policy is the present one, with no gradient.
    pub fn loss(&self, pack: &PackedBatch, logprobs: &Tensor) -> Result<Tensor> {
        let &Self::Reinforce { advantages, has_reference } = self else {
            return logprobs.mean_all()?.neg();
        };
        let old = logprobs.detach();
        let mut factors = Vec::new();
        let probabilities = old.exp()?.to_vec1::<f32>()?;
        for (index, (tokens, advantage)) in pack.replies.iter().zip(advantages).enumerate() {
            // RL-PLUS's ratio 2p / (p_old + (p_old + 1) / 2), over p / p_old, and its weight for surprise.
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
