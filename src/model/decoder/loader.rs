//! Builds a decoder on a device. The conventions of each model family are folded into the weights
//! here, so that the forward pass and the kernels do not have to handle them.

use super::linear::{Linear, LoraBuffers, Slice};
use super::{
    Activations, AttentionBlock, Decoder, DecoderLayer, ExpertBlock, FeedForward, Mixing, Network,
    RecurrentBlock,
};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::model::roofline::ModelSize;
use crate::model::weights::{LayerPart, Tensor, Weights};
use crate::model::{CacheOptions, Config, Mixer, ModelLimits, Multipliers};
use crate::ops::{AttentionShape, Backend, RecurrentShape, RecurrentWeights, Stored, WINDOW};

impl<B: Backend> Decoder<B> {
    /// Moves the weights to the device, and then allocates the KV cache. It gets the size that
    /// `cache` asks for, or else the device's spare memory.
    pub fn load(
        mut backend: B,
        config: &Config,
        weights: &mut dyn Weights,
        cache: CacheOptions,
        cancel: &Cancel,
    ) -> Result<Self> {
        let mut loader = Loader {
            backend: &mut backend,
            config,
            weights,
            cancel,
            size: ModelSize::default(),
            lora_buffers: LoraBuffers::default(),
        };
        let layers: Vec<_> =
            (0..config.layers.len()).map(|index| loader.layer(index)).collect::<Result<_>>()?;
        let Multipliers { embedding: embedding_factor, residual, logits } = config.multipliers;
        let final_norm =
            loader.gains(Tensor::FinalNorm)?.into_iter().map(|gain| gain * logits).collect();
        let head = loader.matrix([if config.tied { Tensor::Embedding } else { Tensor::Head }])?;
        let Loader { size, lora_buffers, .. } = loader;
        let final_norm = backend.vector(final_norm)?;
        let embedding = backend.table(weights.read(Tensor::Embedding)?)?;
        let x = Activations::new(&mut backend, config, lora_buffers)?;

        let (pools, held_as) =
            cache.divide(config, backend.cache_element_bytes(), backend.spare_memory()?)?;
        let mut caches = Vec::new();
        let mut memories = Vec::new();
        for layer in &layers {
            match &layer.mixing {
                Mixing::Attention(it) => {
                    caches.push(backend.cache(&it.shape, pools.slots, held_as)?)
                }
                Mixing::Recurrent(it) => {
                    memories.push(backend.memory(&it.layer, pools.traces, pools.states)?)
                }
            }
        }
        let shapes = Tensor::all(config).map(|tensor| tensor.shape(config));
        let limits = ModelLimits {
            slots: pools.slots,
            traces: pools.traces,
            states: pools.states,
            rows: backend.max_rows(),
            cheap_rows: backend.cheap_rows(),
            context: config.context,
            vocabulary: config.vocabulary,
            parameters: shapes.map(|(rows, columns)| (rows * columns) as u64).sum(),
        };
        // The residual stream is read only through norms, which ignore its scale apart from
        // epsilon. It is therefore stored divided by the residual multiplier, so that no block's
        // output has to be scaled.
        let embedding_scale = embedding_factor / residual;
        let epsilon = config.epsilon / (residual * residual);
        let network = Network {
            embedding,
            embedding_scale,
            layers,
            final_norm,
            head,
            epsilon,
            caches,
            memories,
            x,
            captured: Vec::new(),
        };
        let size = size.with_cache(config, held_as, backend.cache_element_bytes());
        Ok(Self { backend, network, limits, size, held_as })
    }
}

impl<B: Backend> Activations<B> {
    fn new(backend: &mut B, config: &Config, lora_buffers: LoraBuffers<B>) -> Result<Self> {
        let heads = config.heads();
        let recurrent = config.recurrences().next();
        // A buffer that this model does not use gets the minimum width of 1.
        let mut rows = |width: usize| backend.rows(width.max(1));
        Ok(Self {
            normed: rows(config.hidden)?,
            delta: rows(config.hidden)?,
            qkv: rows(heads.qkv_width())?,
            attended: rows(heads.queries * heads.dim)?,
            output_gates: rows(heads.queries * heads.dim * usize::from(config.output_gate))?,
            channels: rows(recurrent.map_or(0, RecurrentShape::input_width))?,
            recurrent_output: rows(recurrent.map_or(0, RecurrentShape::output_width))?,
            gate_up: rows(2 * config.feed_forward)?,
            gated: rows(config.feed_forward)?,
            routes: backend.precise_rows(config.router_width().unwrap_or(1))?,
            phases: backend
                .precise_rows(config.periodic_dims.map_or(1, |it| config.hidden - it))?,
            residual: backend.precise_rows(config.hidden)?,
            logits: backend.precise_rows(config.vocabulary)?,
            lora_buffers,
        })
    }
}

struct Loader<'a, B: Backend> {
    backend: &'a mut B,
    config: &'a Config,
    weights: &'a mut dyn Weights,
    cancel: &'a Cancel,
    size: ModelSize,
    lora_buffers: LoraBuffers<B>,
}

impl<B: Backend> Loader<'_, B> {
    fn layer(&mut self, index: usize) -> Result<DecoderLayer<B>> {
        let config = self.config;
        let of = |part| Tensor::Layer(index, part);
        let [mixing_norm, feed_forward_norm] =
            [LayerPart::AttentionNorm, LayerPart::FeedForwardNorm]
                .map(|part| self.gains(of(part)).and_then(|gains| self.backend.vector(gains)));
        let mixing = match &config.layers[index] {
            Mixer::Attention(shape) => Mixing::Attention(self.attention(shape, of)?),
            Mixer::Recurrent(shape) => Mixing::Recurrent(self.recurrent(*shape, of)?),
        };
        let feed_forward = LayerPart::feed_forward(config).map(|[gate, up, down]| {
            Ok(FeedForward {
                gate_up: self.linear([gate, up].map(of))?,
                down: self.linear([of(down)])?,
            })
        });
        Ok(DecoderLayer {
            mixing_norm: mixing_norm?,
            mixing,
            feed_forward_norm: feed_forward_norm?,
            feed_forward: feed_forward.transpose()?,
            experts: self.experts(of)?,
        })
    }

    fn attention(
        &mut self,
        shape: &AttentionShape,
        of: impl Fn(LayerPart) -> Tensor + Copy,
    ) -> Result<AttentionBlock<B>> {
        let &Config { qkv_bias, qk_norm, output_gate, rotated, .. } = self.config;
        let dim = shape.heads.dim;
        let [queries, keys, values] =
            [LayerPart::Query, LayerPart::Key, LayerPart::Value].map(|part| self.slice(of(part)));
        let mut queries = queries?;
        let mut keys = keys?;
        let mut gates = None;
        if output_gate {
            let half = |which| {
                queries.select((0..queries.weights.rows).filter(move |row| row / dim % 2 == which))
            };
            gates = Some(self.join(vec![half(1)])?);
            queries = half(0);
        }
        if rotated < dim {
            let paired =
                |it: &Slice| it.select((0..it.weights.rows).map(|row| source(row, rotated, dim)));
            queries = paired(&queries);
            keys = paired(&keys);
        }
        let bias = qkv_bias.then(|| {
            let parts = [LayerPart::QueryBias, LayerPart::KeyBias, LayerPart::ValueBias]
                .map(|part| self.values(of(part)));
            self.backend.vector(parts.into_iter().collect::<Result<Vec<_>>>()?.concat())
        });
        let gains = qk_norm.then(|| {
            let gains =
                [self.gains(of(LayerPart::QueryNorm))?, self.gains(of(LayerPart::KeyNorm))?]
                    .concat();
            self.backend.vector((0..2 * dim).map(|at| gains[source(at, rotated, dim)]).collect())
        });
        let fan = self.config.periodic_dims.map(|_| {
            let bias = self.values(of(LayerPart::FanBias))?;
            Ok((self.matrix([of(LayerPart::Fan)])?, self.backend.vector(bias)?))
        });
        Ok(AttentionBlock {
            shape: self.backend.attention(shape)?,
            fan: fan.transpose()?,
            qkv: self.join(vec![queries, keys, values?])?,
            bias: bias.transpose()?,
            gains: gains.transpose()?,
            gates,
            output: self.linear([of(LayerPart::Output)])?,
        })
    }

    fn recurrent(
        &mut self,
        shape: RecurrentShape,
        of: impl Fn(LayerPart) -> Tensor + Copy,
    ) -> Result<RecurrentBlock<B>> {
        let taps = self.values(of(LayerPart::Convolution))?;
        let mut rates = self.values(of(LayerPart::DecayRates))?;
        if self.config.as_trained {
            rates.iter_mut().for_each(|rate| *rate = -rate.exp());
        }
        let weights = RecurrentWeights {
            convolution: (0..WINDOW)
                .flat_map(|tap| taps[tap..].iter().step_by(WINDOW))
                .copied()
                .collect(),
            rates,
            biases: self.values(of(LayerPart::DecayBiases))?,
            gains: self.values(of(LayerPart::RecurrentNorm))?,
        };
        Ok(RecurrentBlock {
            layer: self.backend.recurrent(shape, weights)?,
            input: self.linear(
                [
                    LayerPart::RecurrentQkv,
                    LayerPart::RecurrentGates,
                    LayerPart::Betas,
                    LayerPart::Decays,
                ]
                .map(of),
            )?,
            output: self.linear([of(LayerPart::RecurrentOutput)])?,
        })
    }

    fn experts(
        &mut self,
        of: impl Fn(LayerPart) -> Tensor + Copy,
    ) -> Result<Option<ExpertBlock<B>>> {
        let Some(shape) = self.config.experts else { return Ok(None) };
        let shared = LayerPart::feed_forward(self.config).map(|_| LayerPart::SharedRouter);
        let router = self.matrix([LayerPart::Router].into_iter().chain(shared).map(of))?;
        let [gate, up, down] =
            [LayerPart::ExpertGates, LayerPart::ExpertUps, LayerPart::ExpertDowns]
                .map(|part| self.read(of(part)));
        Ok(Some(ExpertBlock {
            router,
            matrices: self.backend.experts(shape, [gate?, up?, down?])?,
        }))
    }

    fn values(&mut self, tensor: Tensor) -> Result<Vec<f32>> {
        self.weights.read(tensor)?.to_f32(0..1)
    }

    fn gains(&mut self, norm: Tensor) -> Result<Vec<f32>> {
        let offset = f32::from(self.config.as_trained);
        Ok(self.values(norm)?.into_iter().map(|gain| gain + offset).collect())
    }

    fn read(&mut self, matrix: Tensor) -> Result<Stored> {
        self.cancel.check()?;
        let is_of_experts = matches!(matrix, Tensor::Layer(_, part) if part.is_of_experts());
        self.weights.read(matrix).inspect(|stored| self.size.add(stored, is_of_experts))
    }

    fn slice(&mut self, matrix: Tensor) -> Result<Slice> {
        Ok(Slice { weights: self.read(matrix)?, low_rank: self.weights.low_rank(matrix) })
    }

    fn join(&mut self, slices: Vec<Slice>) -> Result<Linear<B>> {
        Linear::new(self.backend, &mut self.lora_buffers, slices)
    }

    fn linear(&mut self, parts: impl IntoIterator<Item = Tensor>) -> Result<Linear<B>> {
        let slices = parts.into_iter().map(|tensor| self.slice(tensor)).collect::<Result<_>>()?;
        self.join(slices)
    }

    /// Loads a matrix that adapters cannot modify.
    fn matrix(&mut self, parts: impl IntoIterator<Item = Tensor>) -> Result<B::Matrix> {
        let parts = parts.into_iter().map(|tensor| self.read(tensor)).collect::<Result<_>>()?;
        self.backend.matrix(parts)
    }
}

/// Returns the index of the element that moves to position `at` when a head is rearranged for
/// partial RoPE.
///
/// The kernels pair element `i` of a head with `i + dim / 2`, but a model that rotates only its
/// first `rotated` elements pairs `i` with `i + rotated / 2`. Queries and keys are rearranged in
/// the same way, which leaves their dot product unchanged.
fn source(at: usize, rotated: usize, dim: usize) -> usize {
    let i = at % dim;
    let pairs = rotated / 2;
    match i.checked_sub(dim / 2) {
        None if i >= pairs => at + pairs,
        Some(back) if back < pairs => at - dim / 2 + pairs,
        _ => at,
    }
}
