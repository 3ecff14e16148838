//! Where weights come from: files, files quantised on the way, or a random generator. All give one
//! tensor at a time, so loading never holds more than the model and one tensor.

mod adapter;
mod checkpoint;
pub mod packed;
mod quant;
mod quantised;
mod random;
mod tensor;

pub use adapter::{Adapted, Adapter, LowRank};
pub use checkpoint::Checkpoint;
pub use quant::Quant;
pub use quantised::Quantised;
pub use random::Random;
pub use tensor::{LayerPart, Tensor};

use crate::error::Result;
use crate::ops::Stored;

/// A source of a model's tensors, in transformers' row order.
pub trait Weights: Send {
    fn read(&mut self, tensor: Tensor) -> Result<Stored>;
    /// What an adapter adds to it.
    fn low_rank(&self, _: Tensor) -> Option<LowRank> {
        None
    }
}
