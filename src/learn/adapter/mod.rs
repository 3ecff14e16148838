//! Trains a LoRA adapter, by supervised learning or by reinforcement learning with tests as the
//! reward.
//!
//! The inference engine has no training code. Replies are sampled from an engine that has loaded
//! the latest adapter, and gradients come from a second, differentiable decoder that gives the same
//! logits.

mod checkpoint;
mod comparison;
mod evaluation;
mod frozen;
mod loss;
mod network;
mod pack;
mod policy;
mod reward;
mod split;
mod trainer;
mod training_task;

pub use checkpoint::{Step, TrainCheckpoint};
pub use comparison::AdapterComparison;
pub use loss::TrainMethod;
pub use policy::Policy;
pub use reward::RewardEnvironment;
pub use split::TaskSplit;
pub use trainer::{Curriculum, TrainConfig, Trainer};
pub use training_task::TrainingTask;
#[cfg(feature = "internals")]
pub use {loss::Objective, network::LoraNetwork, pack::PackedBatch};
