//! A differentiable dense decoder with a LoRA on each matrix of its layers, which computes the
//! gradient of that LoRA.
//!
//! The base weights stay quantised as they are in the engine, and are dequantised one matrix at a
//! time. Each layer has an autograd graph of its own. When memory is short, only a layer's input is
//! kept and the backward pass computes the layer again, which is known as gradient checkpointing.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::quantized::QTensor;
use candle_core::{DType, Device, Result, Tensor};

use super::frozen::{logprobs, project, rotate};
use super::pack::PackedBatch;
use crate::cancel::Cancel;
use crate::error::Error;
use crate::learn::attention::{Links, attend};
use crate::learn::custom_backward::values;
use crate::learn::rowwise::{SILU, normalise};
use crate::learn::{Tensors, Tracked};
use crate::model::weights::{LayerPart, Tensor as Name, Weights};
use crate::model::{Config, Mixer};

const ADAPTED: [LayerPart; 7] = [
    LayerPart::Query,
    LayerPart::Key,
    LayerPart::Value,
    LayerPart::Output,
    LayerPart::Gate,
    LayerPart::Up,
    LayerPart::Down,
];
/// The scale of the adapter's output, which in PEFT's terms is alpha divided by the rank.
pub const SCALE: f64 = 2.0;

pub struct LoraNetwork {
    config: Config,
    weights: HashMap<Name, Arc<QTensor>>,
    /// The memory that the layers' graphs may take until the backward pass.
    pub activation_bytes: u64,
}

/// The inputs that all layers share in one forward pass.
struct Pass {
    positions: Tensor,
    links: Arc<Links>,
}

/// The autograd graph of one layer, which leads from its input and its adapter weights to its
/// output.
struct Tape {
    input: Tensor,
    adapter: Tracked,
    output: Tensor,
}

/// PEFT's names for the two matrices that adapt one of the model's.
fn names(name: Name) -> [String; 2] {
    let [module, _] = name.names();
    ["A", "B"].map(|side| {
        format!("base_model.model.{}.lora_{side}.weight", module.trim_end_matches(".weight"))
    })
}

impl LoraNetwork {
    /// Fails for a model that this decoder could not run.
    pub fn check(config: &Config) -> crate::error::Result<()> {
        let is_plain =
            !config.output_gate && !config.as_trained && config.rotated == config.heads().dim;
        let is_plain = is_plain && config.periodic_dims.is_none();
        if config.experts.is_some() || config.recurrences().next().is_some() || !is_plain {
            return Err(Error::Input(
                "only a dense model can be trained, with no experts, recurrent or FAN layers; choose another --model".into(),
            ));
        }
        Ok(())
    }

    pub fn load(
        config: &Config,
        source: &mut dyn Weights,
        cancel: &Cancel,
    ) -> crate::error::Result<Self> {
        let mut weights = HashMap::new();
        for name in Name::all(config) {
            cancel.check()?;
            let stored = source.read(name)?;
            weights.insert(name, stored.to_candle(0..stored.rows)?.into());
        }
        Ok(Self { config: config.clone(), weights, activation_bytes: 0 })
    }

    /// Creates an adapter with PEFT's initialisation: random `A` matrices and zero `B` matrices, so
    /// that it has no effect yet.
    pub fn new_adapter(config: &Config, rank: usize, seed: u64) -> Result<Tensors> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut adapter = Tensors::new();
        for name in
            (0..config.layers.len()).flat_map(|layer| ADAPTED.map(|part| Name::Layer(layer, part)))
        {
            let (rows, columns) = name.shape(config);
            let [down, up] = names(name);
            let values =
                (0..rank * columns).map(|_| (2.0 * random.f32() - 1.0) / (columns as f32).sqrt());
            adapter
                .insert(down, Tensor::from_vec(values.collect(), (rank, columns), &Device::Cpu)?);
            adapter
                .insert(up, Tensor::from_vec(vec![0f32; rows * rank], (rows, rank), &Device::Cpu)?);
        }
        Ok(adapter)
    }

    /// The names of the adapted modules within a layer.
    pub fn modules() -> Vec<String> {
        let module = |part| {
            Name::Layer(0, part).names()[0].rsplit('.').nth(1).unwrap_or_default().to_owned()
        };
        ADAPTED.map(module).into()
    }

    /// Estimates the bytes that one layer's graph takes for this many rows.
    fn tape_bytes(config: &Config, rows: usize) -> u64 {
        let links = (config.heads().queries + 2) * rows / 2;
        4 * (rows * (links + 20 * config.hidden + 6 * config.feed_forward)) as u64
    }

    /// Estimates the peak memory of a gradient computation, apart from the weights, if no layer's
    /// graph is kept.
    pub fn working_bytes(config: &Config, rows: usize) -> u64 {
        let Config { hidden, feed_forward, vocabulary, .. } = *config;
        let layer = 2 * Self::tape_bytes(config, rows) + 8 * (hidden * feed_forward) as u64;
        let head = 4 * (vocabulary * (hidden + 2 * rows)) as u64;
        4 * (config.layers.len() * rows * hidden) as u64 + layer.max(head)
    }

    fn weights(&self, name: Name) -> Result<Tensor> {
        self.weights[&name].dequantize(&Device::Cpu)
    }

    fn norm(&self, x: &Tensor, gains: Name) -> Result<Tensor> {
        normalise(x, values(&self.weights(gains)?)?, self.config.epsilon)
    }

    fn linear(&self, x: &Tensor, name: Name, adapter: &Tensors) -> Result<Tensor> {
        let [down, up] = names(name).map(|name| &adapter[&name]);
        project([x, down, up], self.weights[&name].clone(), SCALE)
    }

    /// Runs one layer and returns its graph.
    fn record(&self, index: usize, x: &Tensor, adapter: &Tensors, pass: &Pass) -> Result<Tape> {
        let own = ADAPTED.into_iter().flat_map(|part| names(Name::Layer(index, part)));
        let adapter = Tracked::new(own.filter_map(|name| adapter.get_key_value(&name)))?;
        let input = Tracked::one(x)?;
        let of = |part| Name::Layer(index, part);
        let linear = |x: &Tensor, part| self.linear(x, of(part), &adapter.0);
        let add = |x: &Tensor, delta: Tensor| match self.config.multipliers.residual {
            1.0 => x + delta,
            factor => x + (delta * f64::from(factor))?,
        };
        let normed = self.norm(&input, of(LayerPart::AttentionNorm))?;
        let x = add(
            &input,
            linear(&self.attend(index, &normed, &adapter.0, pass)?, LayerPart::Output)?,
        )?;
        let normed = self.norm(&x, of(LayerPart::FeedForwardNorm))?;
        let gated =
            (SILU.of(&linear(&normed, LayerPart::Gate)?)? * linear(&normed, LayerPart::Up)?)?;
        let output = add(&x, linear(&gated, LayerPart::Down)?)?;
        Ok(Tape { input, adapter, output })
    }

    fn attend(&self, index: usize, x: &Tensor, adapter: &Tensors, pass: &Pass) -> Result<Tensor> {
        let Mixer::Attention(shape) = &self.config.layers[index] else {
            unreachable!("the model is dense")
        };
        let of = |part| Name::Layer(index, part);
        let heads = shape.heads;
        let angles =
            pass.positions.broadcast_mul(&Tensor::new(&shape.frequencies[..], x.device())?)?;
        let project = |matrix, bias| match self.linear(x, of(matrix), adapter)? {
            y if self.config.qkv_bias => y.broadcast_add(&self.weights(of(bias))?),
            y => Ok(y),
        };
        let turn = |y: Tensor, gains| match self.config.qk_norm {
            true => rotate(
                &self.norm(&y.reshape(((), heads.dim))?, of(gains))?.reshape(y.shape())?,
                &angles,
            ),
            false => rotate(&y, &angles),
        };
        let queries = turn(project(LayerPart::Query, LayerPart::QueryBias)?, LayerPart::QueryNorm)?;
        let keys = turn(project(LayerPart::Key, LayerPart::KeyBias)?, LayerPart::KeyNorm)?;
        let entries = Tensor::cat(&[keys, project(LayerPart::Value, LayerPart::ValueBias)?], 1)?;
        let biases = Tensor::zeros((heads.queries, 1), DType::F32, x.device())?;
        attend([&queries, &entries, &biases], &pass.links, shape.scale)
    }

    /// Embeds the batch. Returns the first layer's input, and the inputs that all layers share.
    fn begin(&self, pack: &PackedBatch) -> Result<(Tensor, Pass)> {
        let positions = pack.positions.iter().map(|&it| it as f32);
        let positions = Tensor::from_iter(positions, &Device::Cpu)?.unsqueeze(1)?;
        let ids = Tensor::new(&pack.ids[..], &Device::Cpu)?;
        let embedded = self.weights[&Name::Embedding].embedding(&ids)?;
        let embedded = (embedded * f64::from(self.config.multipliers.embedding))?;
        Ok((embedded, Pass { positions, links: pack.links() }))
    }

    /// Returns the three inputs of the output layer: the normalised rows from the prompt's last
    /// token onwards, the output matrix, and the index of the row that predicts each reply token.
    fn predictors(&self, last: &Tensor, pack: &PackedBatch) -> Result<[Tensor; 3]> {
        let first = pack.predictors[0];
        let rows = last.narrow(0, first as usize, pack.ids.len() - first as usize)?;
        let which = Tensor::from_iter(pack.predictors.iter().map(|it| it - first), last.device())?;
        let rows =
            (self.norm(&rows, Name::FinalNorm)? * f64::from(self.config.multipliers.logits))?;
        Ok([
            rows,
            self.weights(if self.config.tied { Name::Embedding } else { Name::Head })?,
            which,
        ])
    }

    /// Returns a row of logits for each token of the replies.
    #[cfg(feature = "internals")]
    pub fn logits(&self, adapter: &Tensors, pack: &PackedBatch) -> Result<Vec<Vec<f32>>> {
        let (mut state, pass) = self.begin(pack)?;
        for index in 0..self.config.layers.len() {
            state = self.record(index, &state, adapter, &pass)?.output;
        }
        let [rows, head, which] = self.predictors(&state, pack)?;
        rows.index_select(&which, 0)?.matmul(&head.t()?)?.to_vec2()
    }

    /// Returns the value of `loss` and its gradient with respect to the adapter. `loss` is given
    /// the log-probability of each token of the replies.
    pub fn gradient(
        &self,
        adapter: &Tensors,
        pack: &PackedBatch,
        loss: impl FnOnce(&Tensor) -> Result<Tensor>,
        cancel: &Cancel,
    ) -> Result<(f32, Tensors)> {
        let go_on = || cancel.check().map_err(candle_core::Error::wrap);
        let (mut state, pass) = self.begin(pack)?;
        let mut layers = Vec::new();
        let kept = self.activation_bytes / Self::tape_bytes(&self.config, pack.ids.len());
        for index in 0..self.config.layers.len() {
            let tape = go_on().and_then(|()| self.record(index, &state, adapter, &pass))?;
            state = tape.output.detach();
            layers.push((tape.input.clone(), ((index as u64) < kept).then_some(tape)));
        }
        let last = Tracked::one(&state)?;
        let (value, mut carried) = {
            let [rows, head, which] = self.predictors(&last, pack)?;
            let value = loss(&logprobs(
                &rows,
                head,
                which,
                Tensor::new(&pack.targets[..], last.device())?,
            )?)?;
            (value.to_scalar()?, value.backward()?.remove(&last).expect("the loss depends on it"))
        };
        let mut gradients = Tensors::new();
        for (index, (input, tape)) in layers.into_iter().enumerate().rev() {
            go_on()?;
            let tape = tape.map_or_else(|| self.record(index, &input, adapter, &pass), Ok)?;
            let mut found = (tape.output * carried.detach())?.sum_all()?.backward()?;
            gradients.extend(tape.adapter.gradients(&mut found));
            carried = found.remove(&tape.input).expect("a layer depends on it").detach();
        }
        let adapted = self.config.layers.len() * ADAPTED.len();
        assert_eq!(gradients.len(), 2 * adapted, "a layer depends on all of its adapter");
        Ok((value, gradients))
    }
}
