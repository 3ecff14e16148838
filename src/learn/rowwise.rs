//! Differentiable operations that process each row independently: normalisation, activations and
//! embedding lookups.

use candle_core::{Result, Tensor};
use rayon::prelude::*;

use super::custom_backward::{tensor, values, with_backward};
use crate::ops::cpu::Rows;
use crate::ops::simd::{Portable, Simd, reduce};

/// Builds a row-wise operation. `forward` fills an output row of `width` from an input row. `back`
/// is given an input row and the gradient of its output row, and fills in the input row's gradient.
fn rowwise(
    input: &Tensor,
    width: usize,
    forward: impl Fn(&[f32], &mut [f32]) + Sync,
    back: impl Fn(&[f32], &[f32], &mut [f32]) + Send + Sync + 'static,
) -> Result<Tensor> {
    let (count, given) = input.dims2()?;
    let xs = values(input)?;
    let mut result = vec![0.0; count * width];
    let grain = Rows::GRAIN.div_ceil(width);
    let rows = result.par_chunks_mut(width).zip(xs.par_chunks(given));
    rows.with_min_len(grain).for_each(|(out, x)| forward(x, out));
    with_backward([input], (result, (count, width)), move |gradient| {
        let gradient = values(gradient)?;
        let mut found = vec![0.0; xs.len()];
        let rows = found.par_chunks_mut(given).zip(xs.par_chunks(given));
        let rows = rows.zip(gradient.par_chunks(width)).with_min_len(grain);
        rows.for_each(|((out, x), gradient)| back(x, gradient, out));
        Ok([tensor(found, (count, given))?])
    })
}

/// The RMS norm, with `gains` that are not trained.
pub fn normalise(input: &Tensor, gains: Vec<f32>, epsilon: f32) -> Result<Tensor> {
    let scale = move |x: &[f32]| {
        (reduce(x, 0.0, |x| x * x, |a, b| a + b) / x.len() as f32 + epsilon).sqrt().recip()
    };
    let kept = gains.clone();
    let forward = |x: &[f32], out: &mut [f32]| {
        let scale = scale(x);
        out.iter_mut().zip(x).zip(&gains).for_each(|((out, x), gain)| *out = x * scale * gain);
    };
    rowwise(input, gains.len(), forward, move |x, gradient, out| {
        let scale = scale(x);
        let gained = gradient.iter().zip(&kept).map(|(a, b)| a * b);
        out.iter_mut().zip(gained.clone()).zip(x).for_each(|((out, it), x)| *out = it * x);
        let along = reduce(out, 0.0, |it| it, |a, b| a + b) * scale * scale / x.len() as f32;
        out.iter_mut()
            .zip(gained)
            .zip(x)
            .for_each(|((out, it), x)| *out = scale * (it - along * x));
    })
}

/// The activation `x · sigmoid(linear · x + cubic · x³)`.
#[derive(Clone, Copy)]
pub struct Activation {
    linear: f32,
    cubic: f32,
}

pub const SILU: Activation = Activation { linear: 1.0, cubic: 0.0 };
/// GELU, in its usual `tanh` approximation.
pub const GELU: Activation = Activation { linear: 1.595_769, cubic: 0.071_355 };

impl Activation {
    pub fn of(self, input: &Tensor) -> Result<Tensor> {
        self.fan_layer(input, 0)
    }

    /// Applies a FAN layer. Each output row holds the cosines of the first `periodic_dims` inputs,
    /// then their sines, and then the activation of the remaining inputs.
    pub fn fan_layer(self, input: &Tensor, periodic_dims: usize) -> Result<Tensor> {
        let Self { linear, cubic } = self;
        let gate = move |x: f32| Portable.sigmoid(x * (linear + cubic * x * x));
        let forward = |x: &[f32], out: &mut [f32]| {
            (0..periodic_dims).for_each(|at| (out[periodic_dims + at], out[at]) = x[at].sin_cos());
            out[2 * periodic_dims..]
                .iter_mut()
                .zip(&x[periodic_dims..])
                .for_each(|(out, &x)| *out = x * gate(x));
        };
        rowwise(input, input.dim(1)? + periodic_dims, forward, move |x, gradient, out| {
            for at in 0..periodic_dims {
                let (sine, cosine) = x[at].sin_cos();
                out[at] = gradient[periodic_dims + at] * cosine - gradient[at] * sine;
            }
            let rest = out[periodic_dims..]
                .iter_mut()
                .zip(&x[periodic_dims..])
                .zip(&gradient[2 * periodic_dims..]);
            for ((out, &x), gradient) in rest {
                let gate = gate(x);
                *out = gradient * gate * (1.0 + x * (1.0 - gate) * (linear + 3.0 * cubic * x * x));
            }
        })
    }
}

/// Returns, for each bag of row indices, the sum of those rows of `table`.
pub fn pool(table: &Tensor, bags: Vec<Vec<usize>>) -> Result<Tensor> {
    fn add(from: &[f32], to: &mut [f32]) {
        to.iter_mut().zip(from).for_each(|(to, from)| *to += from);
    }
    let (count, width) = table.dims2()?;
    // Only the rows in use are copied, since the table is far larger.
    let used = Tensor::from_iter(bags.iter().flatten().map(|&row| row as u32), table.device())?;
    let rows = values(&table.detach().index_select(&used, 0)?)?;
    let mut rows = rows.chunks(width);
    let mut sums = vec![0.0; bags.len() * width];
    for (sum, bag) in sums.chunks_mut(width).zip(&bags) {
        rows.by_ref().take(bag.len()).for_each(|row| add(row, sum));
    }
    with_backward([table], (sums, (bags.len(), width)), move |gradient| {
        let mut found = vec![0.0; count * width];
        for (gradient, bag) in values(gradient)?.chunks(width).zip(&bags) {
            bag.iter().for_each(|row| add(gradient, &mut found[row * width..]));
        }
        Ok([tensor(found, (count, width))?])
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::learn::custom_backward::check_gradients;

    #[test]
    fn each_gradient_matches_a_finite_difference() {
        check_gradients(&[(3, 5)], |it| normalise(&it[0], vec![1.0, 2.0, -1.0, 0.5, 3.0], 0.1));
        check_gradients(&[(3, 7)], |it| SILU.of(&it[0]));
        check_gradients(&[(3, 7)], |it| GELU.fan_layer(&it[0], 2));
        check_gradients(&[(4, 3)], |it| pool(&it[0], vec![vec![0, 2, 2], vec![], vec![3]]));
    }

    #[test]
    fn a_fan_layer_is_cosines_sines_and_gelu() -> Result<()> {
        let input = tensor(vec![0.3, -2.0, 1.5, -0.7, 3.0], (1, 5))?;
        let periodic_dims = input.narrow(1, 0, 2)?;
        let rest = input.narrow(1, 2, 3)?;
        let expected = Tensor::cat(&[periodic_dims.cos()?, periodic_dims.sin()?, rest.gelu()?], 1)?;
        let errors = values(&(GELU.fan_layer(&input, 2)? - expected)?)?;
        assert!(errors.iter().all(|it| it.abs() < 1e-5), "{errors:?}");
        Ok(())
    }
}
