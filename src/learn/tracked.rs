//! Weights whose gradients a backward pass finds.

use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, Var};

use super::Tensors;

pub struct Tracked(pub Tensors);

impl Tracked {
    pub fn new<'a>(weights: impl IntoIterator<Item = (&'a String, &'a Tensor)>) -> Result<Self> {
        let track = |(name, it): (&String, _)| Ok((name.clone(), Self::one(it)?));
        weights.into_iter().map(track).collect::<Result<_>>().map(Self)
    }

    /// A copy at which a backward pass ends.
    pub fn one(tensor: &Tensor) -> Result<Tensor> {
        Var::from_tensor(&tensor.detach()).map(Var::into_inner)
    }

    /// A weight that the loss does not depend on has none.
    pub fn gradients(self, found: &mut GradStore) -> Tensors {
        let take = |(name, it)| Some((name, found.remove(&it)?.detach()));
        self.0.into_iter().filter_map(take).collect()
    }
}
