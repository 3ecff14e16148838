//! The sources of a model's weights: files, files that are quantised as they load, and a random
//! generator. Each yields one tensor at a time, so loading needs memory only for the model and one
//! extra tensor.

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
    /// Returns the adapter's update for this tensor, if there is one.
    fn low_rank(&self, _: Tensor) -> Option<LowRank> {
        None
    }
}
