//! The Adam optimiser. candle has one too, but it keeps its moments private, so they could not be
//! saved for resuming a run.

use candle_core::{Result, Tensor};
use rayon::prelude::*;

use super::Tensors;
use super::custom_backward::{tensor, values};
use crate::ops::simd::reduce;

const BETAS: [f32; 2] = [0.9, 0.99];
const EPSILON: f32 = 1e-8;
/// The learning rate ramps up over this many updates, because the first estimates of the moments
/// are poor.
const WARM_UP: usize = 5;
/// Gradients are clipped to this global norm.
const MAX_GRADIENT_NORM: f32 = 1.0;
/// Smaller moments are set to zero. The moments of a weight that gets no gradient would otherwise
/// decay to subnormal numbers, which are slow.
const NEGLIGIBLE: f32 = 1e-30;

#[derive(Default)]
pub struct Adam {
    /// Running means of each gradient and of its square. Empty before the first update.
    pub moments: [Tensors; 2],
}

impl Adam {
    /// Applies one update to `weights`. `number` is the update's position in the run, counted from
    /// 1.
    pub fn update(
        &mut self,
        weights: &mut Tensors,
        gradients: &Tensors,
        number: usize,
        rate: f64,
    ) -> Result<()> {
        let gradients = gradients.iter().map(|(name, it)| Ok((name, values(it)?)));
        let gradients = gradients.collect::<Result<Vec<_>>>()?;
        let squares = gradients.iter().map(|(_, it)| reduce(it, 0.0, |x| x * x, |a, b| a + b));
        let length = squares.sum::<f32>().sqrt();
        if !length.is_finite() {
            candle_core::bail!("the gradient is not finite, so lower --learning-rate");
        }
        let rate = rate as f32 * number.min(WARM_UP) as f32 / WARM_UP as f32;
        let clip = MAX_GRADIENT_NORM / length.max(MAX_GRADIENT_NORM);
        let bias_corrections = BETAS.map(|it| (1.0 - it.powi(number as i32)).recip());
        let follow = |old: &mut f32, new: f32, which: usize| {
            let mean = BETAS[which] * *old + (1.0 - BETAS[which]) * new;
            *old = if mean.abs() < NEGLIGIBLE { 0.0 } else { mean };
            mean * bias_corrections[which]
        };
        let step = |(name, gradient): &(&String, Vec<f32>)| {
            let read = |of: &Tensors| of.get(*name).map_or(Ok(vec![0.0; gradient.len()]), values);
            let [mut own, mut means, mut squares] =
                [read(weights)?, read(&self.moments[0])?, read(&self.moments[1])?];
            let each = own.iter_mut().zip(&mut means).zip(&mut squares).zip(gradient);
            for (((weight, mean), square), grad) in each {
                let grad = clip * grad;
                let size = follow(square, grad * grad, 1).sqrt() + EPSILON;
                *weight -= rate * follow(mean, grad, 0) / size;
            }
            let shape = weights[*name].shape();
            Ok([tensor(own, shape)?, tensor(means, shape)?, tensor(squares, shape)?])
        };
        let stepped: Vec<[Tensor; 3]> = gradients.par_iter().map(step).collect::<Result<_>>()?;
        for ((name, _), new) in gradients.iter().zip(stepped) {
            let all = std::iter::once(&mut *weights).chain(&mut self.moments);
            all.zip(new).for_each(|(tensors, new)| _ = tensors.insert((*name).clone(), new));
        }
        Ok(())
    }
}
