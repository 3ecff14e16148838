//! Differentiable operations that involve frozen weights. With candle's own operations, the
//! backward pass would also compute the gradient of those weights, which is not needed.

use std::sync::Arc;

use candle_core::quantized::QTensor;
use candle_core::{DType, Device, Result, Tensor};

use crate::learn::custom_backward::{values, with_backward};
use crate::ops::tensor::{rope, softmax};

fn contents(result: Tensor) -> Result<(Vec<f32>, candle_core::Shape)> {
    Ok((values(&result)?, result.shape().clone()))
}

/// Multiplies `input` by `weights + scale · up · down`, where each matrix is stored as
/// `[outputs, inputs]`. The weights are dequantised again in the backward pass, so that the graph
/// does not hold a full-precision copy.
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

/// Applies RoPE to `[tokens, heads · dim]`, with angles of `[tokens, dim / 2]`. The backward pass
/// rotates by the opposite angles.
pub fn rotate(heads: &Tensor, angles: &Tensor) -> Result<Tensor> {
    let cos = angles.cos()?;
    let sin = angles.sin()?;
    with_backward([heads], contents(rope(heads, &cos, &sin)?)?, move |gradient| {
        Ok([rope(gradient, &cos, &sin.neg()?)?])
    })
}

/// Returns the log-probability of each of `ids`. `rows` says which row of `states` predicts each
/// id, and `head` is the frozen output matrix.
pub fn logprobs(states: &Tensor, head: Tensor, rows: Tensor, ids: Tensor) -> Result<Tensor> {
    let probabilities = softmax(&states.detach().matmul(&head.t()?)?)?;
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
