//! Marks weights as variables for candle's autograd, and collects their gradients after a backward
//! pass.

use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, Var};

use super::Tensors;

pub struct Tracked(pub Tensors);

impl Tracked {
    pub fn new<'a>(weights: impl IntoIterator<Item = (&'a String, &'a Tensor)>) -> Result<Self> {
        let track = |(name, it): (&String, _)| Ok((name.clone(), Self::one(it)?));
        weights.into_iter().map(track).collect::<Result<_>>().map(Self)
    }

    /// Returns a copy of `tensor` that is a leaf of the autograd graph.
    pub fn one(tensor: &Tensor) -> Result<Tensor> {
        Var::from_tensor(&tensor.detach()).map(Var::into_inner)
    }

    /// Takes the gradient of each weight from `found`. A weight that the loss does not depend on is
    /// left out.
    pub fn gradients(self, found: &mut GradStore) -> Tensors {
        let take = |(name, it)| Some((name, found.remove(&it)?.detach()));
        self.0.into_iter().filter_map(take).collect()
    }
}
