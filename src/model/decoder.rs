//! The one decoder: Llama's, with Qwen's additions, over a flat batch of rows, on any [`Backend`].

use super::floor::Size;
use super::weights::{Part, Tensor, Weights};
use super::{Config, Floor, Forward, Limits, Model};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::ops::{Backend, Odds, Plan, Replays};

pub struct Decoder<B: Backend> {
    backend: B,
    network: Network<B>,
    limits: Limits,
    size: Size,
}

/// Everything that a pass reads and writes, allocated once.
struct Network<B: Backend> {
    embedding: B::Table,
    layers: Vec<Layer<B>>,
    final_norm: B::Vector,
    head: B::Matrix,
    epsilon: f32,
    /// The KV pool, a part for each layer.
    caches: Vec<B::Cache>,
    x: Activations<B>,
}

struct Layer<B: Backend> {
    attention_norm: B::Vector,
    attention: Attention<B>,
    feed_forward_norm: B::Vector,
    feed_forward: FeedForward<B>,
}

struct Attention<B: Backend> {
    shape: B::Attention,
    qkv: B::Matrix,
    bias: Option<B::Vector>,
    /// Of the norms of a query head and a key head.
    gains: Option<B::Vector>,
    output: B::Matrix,
}

struct FeedForward<B: Backend> {
    gate_up: B::Matrix,
    down: B::Matrix,
}

struct Activations<B: Backend> {
    /// `[rows, hidden]`, as are `normed` and `delta`.
    residual: B::Rows,
    normed: B::Rows,
    /// A block's result, which the next norm adds to the residual.
    delta: B::Rows,
    /// `[rows, (queries + 2 kv) dim]`
    qkv: B::Rows,
    /// `[rows, queries dim]`
    attended: B::Rows,
    /// `[rows, 2 feed_forward]`
    gate_up: B::Rows,
    /// `[rows, feed_forward]`
    gated: B::Rows,
    /// `[outputs, vocabulary]`
    logits: B::Rows,
}

impl<B: Backend> Network<B> {
    fn pass(&mut self, ops: &mut B, plan: &Plan) -> Result<()> {
        let Self { x, epsilon, .. } = self;
        ops.embed(plan, &self.embedding, &mut x.residual)?;
        for (index, (layer, cache)) in self.layers.iter().zip(&mut self.caches).enumerate() {
            let delta = (index > 0).then_some(&x.delta);
            ops.add_norm(&mut x.residual, delta, &layer.attention_norm, *epsilon, &mut x.normed)?;
            ops.project(&layer.attention.qkv, &x.normed, &mut x.qkv)?;
            let Attention { shape, bias, gains, .. } = &layer.attention;
            if bias.is_some() || gains.is_some() {
                ops.adjust_heads(shape, &mut x.qkv, bias.as_ref(), gains.as_ref(), *epsilon)?;
            }
            ops.rotate_and_store(plan, shape, &mut x.qkv, cache)?;
            ops.attend(plan, shape, &x.qkv, cache, &mut x.attended)?;
            if index + 1 == self.layers.len() {
                // The last keys and values are stored: from here only rows with logits matter.
                ops.keep_outputs(plan, &mut x.attended)?;
                ops.keep_outputs(plan, &mut x.residual)?;
            }
            ops.project(&layer.attention.output, &x.attended, &mut x.delta)?;

            let norm = &layer.feed_forward_norm;
            ops.add_norm(&mut x.residual, Some(&x.delta), norm, *epsilon, &mut x.normed)?;
            layer.feed_forward.pass(ops, x)?;
        }
        ops.add_norm(&mut x.residual, Some(&x.delta), &self.final_norm, *epsilon, &mut x.normed)?;
        ops.project(&self.head, &x.normed, &mut x.logits)?;
        ops.sample(plan, &x.logits)
    }
}

impl<B: Backend> FeedForward<B> {
    fn pass(&self, ops: &mut B, x: &mut Activations<B>) -> Result<()> {
        ops.project(&self.gate_up, &x.normed, &mut x.gate_up)?;
        ops.gate(&x.gate_up, &mut x.gated)?;
        ops.project(&self.down, &x.gated, &mut x.delta)
    }
}

impl<B: Backend> Forward for Decoder<B> {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn forward(&mut self, plan: &Plan) -> Result<Vec<u32>> {
        self.backend.step(plan, |ops| self.network.pass(ops, plan))
    }

    fn odds(&mut self, plan: &Plan) -> Result<Vec<Odds>> {
        self.backend.odds(plan, &self.network.x.logits)
    }

    fn replays(&self) -> Option<Replays> {
        self.backend.replays()
    }
}

impl<B: Backend> Model for Decoder<B> {
    fn floor(&mut self) -> Result<Floor> {
        Ok(Floor { ceilings: self.backend.ceilings()?, size: self.size })
    }

    fn logits(&mut self, plan: &Plan) -> Result<Vec<f32>> {
        self.backend.read(&self.network.x.logits, plan.outputs.len())
    }
}

impl<B: Backend> Decoder<B> {
    /// Moves the weights to the device, then gives the KV pool `kv_memory` bytes or what is spare.
    pub fn load(
        mut backend: B,
        config: &Config,
        weights: &mut dyn Weights,
        kv_memory: Option<u64>,
        cancel: &Cancel,
    ) -> Result<Self> {
        let size = Size::without_weights(config, backend.cache_element_bytes());
        let mut loader = Loader { backend: &mut backend, weights, cancel, size };
        let layers: Vec<_> = (0..config.layers.len())
            .map(|index| loader.layer(config, index))
            .collect::<Result<_>>()?;
        let final_norm = loader.vector([Tensor::FinalNorm])?;
        let head = loader.matrix([if config.tied { Tensor::Embedding } else { Tensor::Head }])?;
        let size = loader.size;
        let embedding = backend.table(weights.read(Tensor::Embedding)?)?;
        let x = Activations {
            residual: backend.precise_rows(config.hidden)?,
            normed: backend.rows(config.hidden)?,
            delta: backend.rows(config.hidden)?,
            qkv: backend.rows(config.heads().qkv_width())?,
            attended: backend.rows(config.heads().queries * config.heads().dim)?,
            gate_up: backend.rows(2 * config.feed_forward)?,
            gated: backend.rows(config.feed_forward)?,
            logits: backend.precise_rows(config.vocabulary)?,
        };
        let slots = slots(&backend, size.token_bytes as u64, kv_memory)?;
        let caches = layers
            .iter()
            .map(|layer| backend.cache(&layer.attention.shape, slots))
            .collect::<Result<_>>()?;
        let limits = Limits {
            slots,
            rows: backend.max_rows(),
            cheap_rows: backend.cheap_rows(),
            context: config.context,
            vocabulary: config.vocabulary,
        };
        let epsilon = config.epsilon;
        let network = Network { embedding, layers, final_norm, head, epsilon, caches, x };
        Ok(Self { backend, network, limits, size })
    }
}

fn slots(backend: &impl Backend, token_bytes: u64, kv_memory: Option<u64>) -> Result<usize> {
    /// More would only cost bookkeeping.
    const MOST: u64 = 1 << 22;
    const FEWEST: u64 = 16;
    let bytes = kv_memory.map_or_else(|| backend.spare_memory(), Ok)?;
    if bytes / token_bytes >= FEWEST {
        return Ok((bytes / token_bytes).min(MOST) as usize);
    }
    let (bytes, token) = (bytesize::ByteSize(bytes), bytesize::ByteSize(token_bytes));
    Err(match kv_memory {
        Some(_) => {
            Error::Input(format!("--kv-memory {bytes} is too small: each token takes {token}"))
        }
        None => Error::Environment(format!(
            "the weights leave only {bytes} for the KV cache; choose a smaller --quant or --model"
        )),
    })
}

struct Loader<'a, B> {
    backend: &'a mut B,
    weights: &'a mut dyn Weights,
    cancel: &'a Cancel,
    size: Size,
}

impl<B: Backend> Loader<'_, B> {
    fn layer(&mut self, config: &Config, index: usize) -> Result<Layer<B>> {
        let of = |part| Tensor::Layer(index, part);
        Ok(Layer {
            attention_norm: self.vector([of(Part::AttentionNorm)])?,
            attention: Attention {
                shape: self.backend.attention(&config.layers[index])?,
                qkv: self.matrix([Part::Query, Part::Key, Part::Value].map(of))?,
                bias: config
                    .qkv_bias
                    .then(|| self.vector([Part::QueryBias, Part::KeyBias, Part::ValueBias].map(of)))
                    .transpose()?,
                gains: config
                    .qk_norm
                    .then(|| self.vector([Part::QueryNorm, Part::KeyNorm].map(of)))
                    .transpose()?,
                output: self.matrix([of(Part::Output)])?,
            },
            feed_forward_norm: self.vector([of(Part::FeedForwardNorm)])?,
            feed_forward: FeedForward {
                gate_up: self.matrix([Part::Gate, Part::Up].map(of))?,
                down: self.matrix([of(Part::Down)])?,
            },
        })
    }

    fn vector(&mut self, parts: impl IntoIterator<Item = Tensor>) -> Result<B::Vector> {
        let parts = parts.into_iter().map(|tensor| self.weights.read(tensor)?.to_f32(0..1));
        self.backend.vector(parts.collect::<Result<Vec<_>>>()?.concat())
    }

    fn matrix(&mut self, parts: impl IntoIterator<Item = Tensor>) -> Result<B::Matrix> {
        self.cancel.check()?;
        let parts = parts.into_iter().map(|tensor| self.weights.read(tensor));
        let parts: Vec<_> = parts.collect::<Result<_>>()?;
        parts.iter().for_each(|part| self.size.add(part));
        self.backend.matrix(parts)
    }
}
