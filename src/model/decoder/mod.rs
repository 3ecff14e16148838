//! The one decoder, over a flat batch of rows, on any [`Backend`]. A layer mixes tokens by attention
//! or by a recurrence, and then feeds each forward through one block, through experts, or both.

mod linear;
mod loader;

use self::linear::{Linear, Spare};
use super::floor::Size;
use super::{Forward, Limits, Model};
use crate::error::Result;
use crate::ops::{Backend, CacheType, Odds, Plan, Replays};

pub struct Decoder<B: Backend> {
    backend: B,
    network: Network<B>,
    limits: Limits,
    size: Size,
    held_as: CacheType,
}

/// Everything that a pass reads and writes, allocated once.
struct Network<B: Backend> {
    embedding: B::Table,
    embedding_scale: f32,
    layers: Vec<Layer<B>>,
    final_norm: B::Vector,
    head: B::Matrix,
    epsilon: f32,
    /// The KV pool: a part for each attention layer, and one for each recurrent layer.
    caches: Vec<B::Cache>,
    memories: Vec<B::Memory>,
    x: Activations<B>,
    /// Empty unless [`Model::heads`] is used. Then each attention layer adds its heads to one of these.
    watched: Vec<B::Rows>,
}

struct Layer<B: Backend> {
    mixing_norm: B::Vector,
    mixing: Mixing<B>,
    feed_forward_norm: B::Vector,
    /// Beside experts, this is the shared one.
    feed_forward: Option<FeedForward<B>>,
    experts: Option<Experts<B>>,
}

enum Mixing<B: Backend> {
    Attention(Attention<B>),
    Recurrent(Recurrent<B>),
}

struct Attention<B: Backend> {
    shape: B::Attention,
    /// FANformer's matrix and bias, which the normed rows go through first.
    fan: Option<(B::Matrix, B::Vector)>,
    qkv: Linear<B>,
    bias: Option<B::Vector>,
    /// Of the norms of a query head and a key head.
    gains: Option<B::Vector>,
    /// Gives a gate for each element of the result.
    gates: Option<Linear<B>>,
    output: Linear<B>,
}

struct Recurrent<B: Backend> {
    layer: B::Recurrent,
    input: Linear<B>,
    output: Linear<B>,
}

struct FeedForward<B: Backend> {
    gate_up: Linear<B>,
    down: Linear<B>,
}

struct Experts<B: Backend> {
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
    /// A recurrence's input and its result.
    channels: B::Rows,
    readings: B::Rows,
    /// `[rows, 2 feed_forward]`
    gate_up: B::Rows,
    /// `[rows, feed_forward]`
    gated: B::Rows,
    /// The router's logits.
    routes: B::Rows,
    /// `[outputs, vocabulary]`
    logits: B::Rows,
    spare: Spare<B>,
}

impl<B: Backend> Network<B> {
    fn pass(&mut self, ops: &mut B, plan: &Plan) -> Result<()> {
        const ITS_PART: &str = "each layer has its part of the pool";
        let x = &mut self.x;
        let epsilon = self.epsilon;
        let mut caches = self.caches.iter_mut();
        let mut memories = self.memories.iter_mut();
        let mut watched = self.watched.iter_mut();
        ops.embed(plan, &self.embedding, self.embedding_scale, &mut x.residual)?;
        for (index, layer) in self.layers.iter().enumerate() {
            let delta = (index > 0).then_some(&x.delta);
            ops.add_norm(&mut x.residual, delta, &layer.mixing_norm, epsilon, &mut x.normed)?;
            let (mixed, output) = match &layer.mixing {
                Mixing::Attention(attention) => {
                    let cache = caches.next().expect(ITS_PART);
                    attention.pass(ops, plan, epsilon, cache, watched.next(), x)?;
                    (&mut x.attended, &attention.output)
                }
                Mixing::Recurrent(Recurrent { layer, input, output }) => {
                    let memory = memories.next().expect(ITS_PART);
                    input.project(ops, &mut x.spare, &x.normed, &mut x.channels)?;
                    ops.recur(plan, layer, &x.channels, epsilon, memory, &mut x.readings)?;
                    (&mut x.readings, output)
                }
            };
            if index + 1 == self.layers.len() {
                // All that later tokens read is stored: from here only rows with logits matter.
                ops.keep_outputs(plan, mixed)?;
                ops.keep_outputs(plan, &mut x.residual)?;
            }
            output.project(ops, &mut x.spare, mixed, &mut x.delta)?;

            let norm = &layer.feed_forward_norm;
            ops.add_norm(&mut x.residual, Some(&x.delta), norm, epsilon, &mut x.normed)?;
            if let Some(FeedForward { gate_up, down }) = &layer.feed_forward {
                gate_up.project(ops, &mut x.spare, &x.normed, &mut x.gate_up)?;
                ops.gate(&x.gate_up, &mut x.gated)?;
                down.project(ops, &mut x.spare, &x.gated, &mut x.delta)?;
            }
            if let Some(Experts { router, matrices }) = &layer.experts {
                ops.project(router, &x.normed, &mut x.routes)?;
                ops.mix_experts(matrices, &x.routes, &x.normed, &mut x.delta)?;
            }
        }
        ops.add_norm(&mut x.residual, Some(&x.delta), &self.final_norm, epsilon, &mut x.normed)?;
        ops.project(&self.head, &x.normed, &mut x.logits)?;
        ops.sample(plan, &x.logits)
    }
}

impl<B: Backend> Attention<B> {
    fn pass(
        &self,
        ops: &mut B,
        plan: &Plan,
        epsilon: f32,
        cache: &mut B::Cache,
        watched: Option<&mut B::Rows>,
        x: &mut Activations<B>,
    ) -> Result<()> {
        let Self { shape, fan, qkv, bias, gains, gates, .. } = self;
        if let Some((matrix, bias)) = fan {
            ops.project(matrix, &x.normed, &mut x.phases)?;
            ops.fan(&x.phases, bias, &mut x.normed)?;
        }
        qkv.project(ops, &mut x.spare, &x.normed, &mut x.qkv)?;
        if bias.is_some() || gains.is_some() {
            ops.adjust_heads(shape, &mut x.qkv, bias.as_ref(), gains.as_ref(), epsilon)?;
        }
        watched.map_or(Ok(()), |watched| ops.add(&x.qkv, watched))?;
        ops.rotate_and_store(plan, shape, &mut x.qkv, cache)?;
        ops.attend(plan, shape, &x.qkv, cache, &mut x.attended)?;
        let Some(gates) = gates else { return Ok(()) };
        gates.project(ops, &mut x.spare, &x.normed, &mut x.output_gates)?;
        ops.attenuate(&x.output_gates, &mut x.attended)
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
    fn cache_type(&self) -> CacheType {
        self.held_as
    }

    fn size(&self) -> Size {
        self.size
    }

    fn logits(&mut self, plan: &Plan) -> Result<Vec<f32>> {
        self.backend.read(&self.network.x.logits, plan.outputs.len())
    }

    fn heads(&mut self, plan: &Plan, width: usize) -> Result<Vec<Vec<f32>>> {
        let Network { watched, caches, .. } = &mut self.network;
        while watched.len() < caches.len() {
            watched.push(self.backend.rows(width)?);
        }
        let zeros = vec![0.0; plan.rows() * width];
        watched.iter_mut().try_for_each(|rows| self.backend.write(rows, &zeros))?;
        self.forward(plan)?;
        self.network.watched.iter().map(|rows| self.backend.read(rows, plan.rows())).collect()
    }
}
