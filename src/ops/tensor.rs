//! Softmax and RoPE on candle's f32 tensors, for training and for reading attention weights.
//!
//! candle-nn has both, but the crate would add to every build for these few lines. Neither function
//! records a gradient.

use candle_core::{D, Result, Tensor};
use rayon::prelude::*;

/// Returns the softmax along the last dimension.
pub fn softmax(scores: &Tensor) -> Result<Tensor> {
    let mut values = scores.flatten_all()?.to_vec1::<f32>()?;
    values.par_chunks_mut(scores.dim(D::Minus1)?).for_each(|row| {
        let maximum = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        row.iter_mut().for_each(|value| *value = (*value - maximum).exp());
        let total: f32 = row.iter().sum();
        row.iter_mut().for_each(|value| *value /= total);
    });
    Tensor::from_vec(values, scores.shape(), scores.device())
}

/// Applies the rotary position embedding to `heads`, whose first dimension is the token and whose
/// other dimensions hold whole heads. `cos` and `sin` are `[tokens, dim / 2]`. Element `i` of each
/// head is rotated together with element `i + dim / 2`.
pub fn rope(heads: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    let pairs = cos.dim(1)?;
    let mut tokens = heads.flatten_from(1)?.to_vec2::<f32>()?;
    let rotations = cos.to_vec2::<f32>()?.into_par_iter().zip(sin.to_vec2::<f32>()?);
    tokens.par_iter_mut().zip(rotations).for_each(|(token, (cos, sin))| {
        for head in token.chunks_exact_mut(2 * pairs) {
            let (front, back) = head.split_at_mut(pairs);
            for ((x, y), (cos, sin)) in front.iter_mut().zip(back).zip(cos.iter().zip(&sin)) {
                (*x, *y) = (*x * cos - *y * sin, *x * sin + *y * cos);
            }
        }
    });
    Tensor::from_vec(tokens.concat(), heads.shape(), heads.device())
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;

    fn random(shape: &[usize]) -> Tensor {
        let mut random = fastrand::Rng::with_seed(0);
        let values = (0..shape.iter().product()).map(|_| 200.0 * random.f32() - 100.0);
        Tensor::from_iter(values, &Device::Cpu).unwrap().reshape(shape).unwrap()
    }

    fn assert_close(found: Tensor, expected: Tensor) {
        let errors = (found - expected).unwrap().flatten_all().unwrap().to_vec1::<f32>().unwrap();
        assert!(errors.iter().all(|error| error.abs() < 1e-6), "{errors:?}");
    }

    #[test]
    fn softmax_agrees_with_candle_nn() {
        let scores = random(&[2, 3, 37]);
        assert_close(softmax(&scores).unwrap(), candle_nn::ops::softmax_last_dim(&scores).unwrap());
    }

    #[test]
    fn rope_agrees_with_candle_nn() {
        let heads = random(&[5, 3, 8]);
        let angles = random(&[5, 4]);
        let cos = angles.cos().unwrap();
        let sin = angles.sin().unwrap();
        let expected = candle_nn::rotary_emb::rope_thd(&heads.unsqueeze(0).unwrap(), &cos, &sin);
        assert_close(rope(&heads, &cos, &sin).unwrap(), expected.unwrap().squeeze(0).unwrap());
    }
}
