//! The decoder, which runs a forward pass over a flat batch of tokens on any [`Backend`]. Each
//! layer mixes tokens by attention or by a recurrence, and then applies a feed-forward block, a
//! mixture of experts, or both.

mod linear;
mod loader;

use self::linear::{Linear, LoraBuffers};
use super::roofline::ModelSize;
use super::{Forward, Model, ModelLimits};
use crate::error::Result;
use crate::ops::{Backend, CacheType, Logprobs, Plan, Replays};

pub struct Decoder<B: Backend> {
    backend: B,
    network: Network<B>,
    limits: ModelLimits,
    size: ModelSize,
    held_as: CacheType,
}

/// The weights, caches and buffers of a forward pass, all of which are allocated once at load time.
struct Network<B: Backend> {
    embedding: B::Table,
    embedding_scale: f32,
    layers: Vec<DecoderLayer<B>>,
    final_norm: B::Vector,
    head: B::Matrix,
    epsilon: f32,
    /// The KV cache of each attention layer. `memories` holds the equivalent for each recurrent
    /// layer.
    caches: Vec<B::Cache>,
    memories: Vec<B::Memory>,
    x: Activations<B>,
    /// Buffers that capture each attention layer's queries, keys and values. This is empty unless
    /// [`Model::heads`] is used.
    captured: Vec<B::Rows>,
}

struct DecoderLayer<B: Backend> {
    mixing_norm: B::Vector,
    mixing: Mixing<B>,
    feed_forward_norm: B::Vector,
    /// In a mixture of experts, this is the shared expert.
    feed_forward: Option<FeedForward<B>>,
    experts: Option<ExpertBlock<B>>,
}

enum Mixing<B: Backend> {
    Attention(AttentionBlock<B>),
    Recurrent(RecurrentBlock<B>),
}

struct AttentionBlock<B: Backend> {
    shape: B::Attention,
    /// FANformer's matrix and bias, which are applied to the normalised input before the
    /// projections.
    fan: Option<(B::Matrix, B::Vector)>,
    qkv: Linear<B>,
    bias: Option<B::Vector>,
    /// The gains of the query norm, followed by those of the key norm.
    gains: Option<B::Vector>,
    /// Computes a gate for each element of the attention output.
    gates: Option<Linear<B>>,
    output: Linear<B>,
}

struct RecurrentBlock<B: Backend> {
    layer: B::Recurrent,
    input: Linear<B>,
    output: Linear<B>,
}

struct FeedForward<B: Backend> {
    gate_up: Linear<B>,
    down: Linear<B>,
}

struct ExpertBlock<B: Backend> {
    router: B::Matrix,
    matrices: B::Experts,
}

struct Activations<B: Backend> {
    /// `[rows, hidden]`, as are `normed` and `delta`.
    residual: B::Rows,
    normed: B::Rows,
    /// A block's result, which the next norm adds to the residual.
    delta: B::Rows,
    /// The input of a FAN layer.
    phases: B::Rows,
    /// `[rows, (queries + 2 kv) dim]`
    qkv: B::Rows,
    /// `[rows, queries dim]`, as are their gates.
    attended: B::Rows,
    output_gates: B::Rows,
    /// The input of a recurrent layer. `recurrent_output` holds its result.
    channels: B::Rows,
    recurrent_output: B::Rows,
    /// `[rows, 2 feed_forward]`
    gate_up: B::Rows,
    /// `[rows, feed_forward]`
    gated: B::Rows,
    /// The router's logits.
    routes: B::Rows,
    /// `[outputs, vocabulary]`
    logits: B::Rows,
    lora_buffers: LoraBuffers<B>,
}

impl<B: Backend> Network<B> {
    fn pass(&mut self, ops: &mut B, plan: &Plan) -> Result<()> {
        const ITS_PART: &str = "each layer has its part of the pool";
        let x = &mut self.x;
        let epsilon = self.epsilon;
        let mut caches = self.caches.iter_mut();
        let mut memories = self.memories.iter_mut();
        let mut captured = self.captured.iter_mut();
        ops.embed(plan, &self.embedding, self.embedding_scale, &mut x.residual)?;
        for (index, layer) in self.layers.iter().enumerate() {
            let delta = (index > 0).then_some(&x.delta);
            ops.add_norm(&mut x.residual, delta, &layer.mixing_norm, epsilon, &mut x.normed)?;
            let (mixed, output) = match &layer.mixing {
                Mixing::Attention(attention) => {
                    let cache = caches.next().expect(ITS_PART);
                    attention.pass(ops, plan, epsilon, cache, captured.next(), x)?;
                    (&mut x.attended, &attention.output)
                }
                Mixing::Recurrent(RecurrentBlock { layer, input, output }) => {
                    let memory = memories.next().expect(ITS_PART);
                    input.project(ops, &mut x.lora_buffers, &x.normed, &mut x.channels)?;
                    ops.recur(plan, layer, &x.channels, epsilon, memory, &mut x.recurrent_output)?;
                    (&mut x.recurrent_output, output)
                }
            };
            if index + 1 == self.layers.len() {
                // The last layer has now stored everything that later tokens will attend to, so the
                // rest of the pass is computed only for the rows that need logits.
                ops.keep_outputs(plan, mixed)?;
                ops.keep_outputs(plan, &mut x.residual)?;
            }
            output.project(ops, &mut x.lora_buffers, mixed, &mut x.delta)?;

            let norm = &layer.feed_forward_norm;
            ops.add_norm(&mut x.residual, Some(&x.delta), norm, epsilon, &mut x.normed)?;
            if let Some(FeedForward { gate_up, down }) = &layer.feed_forward {
                gate_up.project(ops, &mut x.lora_buffers, &x.normed, &mut x.gate_up)?;
                ops.gate(&x.gate_up, &mut x.gated)?;
                down.project(ops, &mut x.lora_buffers, &x.gated, &mut x.delta)?;
            }
            if let Some(ExpertBlock { router, matrices }) = &layer.experts {
                ops.project(router, &x.normed, &mut x.routes)?;
                ops.mix_experts(matrices, &x.routes, &x.normed, &mut x.delta)?;
            }
        }
        ops.add_norm(&mut x.residual, Some(&x.delta), &self.final_norm, epsilon, &mut x.normed)?;
        ops.project(&self.head, &x.normed, &mut x.logits)?;
        ops.sample(plan, &x.logits)
    }
}

impl<B: Backend> AttentionBlock<B> {
    fn pass(
        &self,
        ops: &mut B,
        plan: &Plan,
        epsilon: f32,
        cache: &mut B::Cache,
        captured: Option<&mut B::Rows>,
        x: &mut Activations<B>,
    ) -> Result<()> {
        let Self { shape, fan, qkv, bias, gains, gates, .. } = self;
        if let Some((matrix, bias)) = fan {
            ops.project(matrix, &x.normed, &mut x.phases)?;
            ops.fan(&x.phases, bias, &mut x.normed)?;
        }
        qkv.project(ops, &mut x.lora_buffers, &x.normed, &mut x.qkv)?;
        if bias.is_some() || gains.is_some() {
            ops.adjust_heads(shape, &mut x.qkv, bias.as_ref(), gains.as_ref(), epsilon)?;
        }
        captured.map_or(Ok(()), |captured| ops.add(&x.qkv, captured))?;
        ops.rotate_and_store(plan, shape, &mut x.qkv, cache)?;
        ops.attend(plan, shape, &x.qkv, cache, &mut x.attended)?;
        let Some(gates) = gates else { return Ok(()) };
        gates.project(ops, &mut x.lora_buffers, &x.normed, &mut x.output_gates)?;
        ops.attenuate(&x.output_gates, &mut x.attended)
    }
}

impl<B: Backend> Forward for Decoder<B> {
    fn limits(&self) -> ModelLimits {
        self.limits
    }

    fn forward(&mut self, plan: &Plan) -> Result<Vec<u32>> {
        self.backend.step(plan, |ops| self.network.pass(ops, plan))
    }

    fn logprobs(&mut self, plan: &Plan) -> Result<Vec<Logprobs>> {
        self.backend.logprobs(plan, &self.network.x.logits)
    }

    fn replays(&self) -> Option<Replays> {
        self.backend.replays()
    }
}

impl<B: Backend> Model for Decoder<B> {
    fn cache_type(&self) -> CacheType {
        self.held_as
    }

    fn size(&self) -> ModelSize {
        self.size
    }

    fn logits(&mut self, plan: &Plan) -> Result<Vec<f32>> {
        self.backend.read(&self.network.x.logits, plan.outputs.len())
    }

    fn heads(&mut self, plan: &Plan, width: usize) -> Result<Vec<Vec<f32>>> {
        let Network { captured, caches, .. } = &mut self.network;
        while captured.len() < caches.len() {
            captured.push(self.backend.rows(width)?);
        }
        let zeros = vec![0.0; plan.rows() * width];
        captured.iter_mut().try_for_each(|rows| self.backend.write(rows, &zeros))?;
        self.forward(plan)?;
        self.network.captured.iter().map(|rows| self.backend.read(rows, plan.rows())).collect()
    }
}
