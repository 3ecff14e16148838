//! Training a LoRA. The engine knows nothing of it: samples come from an engine that has loaded the
//! latest adapter, and gradients from a second decoder that gives the same logits.

mod checkpoint;
mod comparison;
mod drill;
mod exam;
mod frozen;
mod loss;
mod network;
mod pack;
mod pupil;
mod reward;
mod school;

pub use checkpoint::{Checkpoint, Step};
pub use comparison::Comparison;
pub use drill::Drill;
pub use loss::Way;
pub use pupil::Pupil;
pub use reward::Examiner;
pub use school::{Curriculum, Regimen, School};
#[cfg(feature = "internals")]
pub use {loss::Objective, network::Network, pack::Pack};
