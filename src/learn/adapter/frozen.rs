//! Differentiable operations on what is not trained. candle would compute its gradient too.

use std::sync::Arc;

use candle_core::quantized::QTensor;
use candle_core::{DType, Device, Result, Tensor};
use candle_nn::ops::softmax_last_dim;
use candle_nn::rotary_emb::rope_thd;

use crate::learn::custom_backward::{values, with_backward};

fn contents(result: Tensor) -> Result<(Vec<f32>, candle_core::Shape)> {
    Ok((values(&result)?, result.shape().clone()))
}

/// `input` times `weights + scale · up · down`, each `[outputs, inputs]`. The weights are expanded
/// again on the way back, so that a graph does not hold them.
pub fn project(
    [input, down, up]: [&Tensor; 3],
    weights: Arc<QTensor>,
    scale: f64,
) -> Result<Tensor> {
    let [x, a, b] = [input, down, up].map(Tensor::detach);
    let expanded = move || weights.dequantize(&Device::Cpu);
    let narrow = (x.matmul(&a.t()?)? * scale)?;
    let result = (x.matmul(&expanded()?.t()?)? + narrow.matmul(&b.t()?)?)?;
    with_backward([input, down, up], contents(result)?, move |gradient| {
        let through = (gradient.matmul(&b)? * scale)?;
        let found = (gradient.matmul(&expanded()?)? + through.matmul(&a)?)?;
        Ok([found, through.t()?.matmul(&x)?, gradient.t()?.matmul(&narrow)?])
    })
}

/// RoPE on `[tokens, heads · dim]`, by angles of `[tokens, dim / 2]`. The way back turns the other way.
pub fn rotate(heads: &Tensor, angles: &Tensor) -> Result<Tensor> {
    let cos = angles.cos()?;
    let sin = angles.sin()?;
    let (tokens, pairs) = angles.dims2()?;
    let turn = move |heads: &Tensor, sin: &Tensor| {
        rope_thd(&heads.reshape((1, tokens, (), 2 * pairs))?, &cos, sin)?.reshape((tokens, ()))
    };
    with_backward([heads], contents(turn(&heads.detach(), &sin)?)?, move |gradient| {
        Ok([turn(gradient, &sin.neg()?)?])
    })
}

/// The log-probability of each of `ids` after the row of `states` that `rows` gives for it.
pub fn logprobs(states: &Tensor, head: Tensor, rows: Tensor, ids: Tensor) -> Result<Tensor> {
    let probabilities = softmax_last_dim(&states.detach().matmul(&head.t()?)?)?;
    let cells = ((rows.to_dtype(DType::I64)? * probabilities.dim(1)? as f64)?
        + ids.to_dtype(DType::I64)?)?;
    let chosen =
        probabilities.flatten_all()?.index_select(&cells, 0)?.maximum(f32::MIN_POSITIVE)?.log()?;
    with_backward([states], contents(chosen)?, move |gradient| {
        let expected = probabilities.matmul(&head)?;
        let grads = (head.index_select(&ids, 0)? - expected.index_select(&rows, 0)?)?;
        let grads = grads.broadcast_mul(&gradient.unsqueeze(1)?)?;
        Ok([expected.zeros_like()?.index_add(&rows, &grads, 0)?])
    })
}
