//! Runs the first layers of a model and extracts their attention weights, for the ranker's graph
//! encoder.
//!
//! The attention kernels never store their weights, so those are recomputed here from the queries
//! and keys of a forward pass. This needs no extra kernel, and does not slow down ordinary
//! inference.

use candle_core::{Device, Tensor};

use super::{Chat, Model, ModelOptions, ModelSource, Pools};
use crate::error::{Blame, Error, Result};
use crate::hub::Watcher;
use crate::ops::tensor::{rope, softmax};
use crate::ops::{AttentionShape, CacheType, Plan, Segment};

/// The most tokens that are observed at once.
const CONTEXT: usize = 512;

pub struct AttentionObserver {
    model: Box<dyn Model>,
    layers: Vec<AttentionShape>,
    pub chat: Chat,
}

impl AttentionObserver {
    pub fn load(options: &ModelOptions, layers: usize, watcher: &Watcher) -> Result<Self> {
        let source = ModelSource::open(options, watcher)?;
        let chat = source.chat()?;
        let mut shape = source.config().clone();
        if shape.recurrences().next().is_some() {
            return Err(Error::Input(format!(
                "{} has recurrent layers, which have no attention to draw a graph from; choose another --model",
                options.model
            )));
        }
        shape.layers.truncate(layers);
        let kv_type = Some(CacheType::Floats);
        let unit = Pools::unit(&shape, CacheType::Floats, 4);
        let options =
            ModelOptions { kv_memory: Some(unit.bytes_for(CONTEXT)), kv_type, ..options.clone() };
        let model = source.load_as(&shape, &options, watcher)?;
        Ok(Self { model, layers: shape.attentions().cloned().collect(), chat })
    }

    /// The most ids that [`attention`](Self::attention) takes.
    pub fn context(&self) -> usize {
        CONTEXT.min(self.model.limits().context)
    }

    /// Returns, for each layer, the attention that the chosen `rows` of `ids` pay to every token,
    /// as `[head, row, token]`.
    pub fn attention(&mut self, ids: &[u32], rows: &[u32]) -> Result<Vec<Tensor>> {
        let most = self.model.limits().rows;
        let width = self.layers[0].heads.qkv_width();
        let mut heads = vec![Vec::new(); self.layers.len()];
        for (tokens, first) in ids.chunks(most).zip((0..).step_by(most)) {
            let row_count = tokens.len() as u32;
            let key_count = first + tokens.len() as u32;
            let plan = Plan {
                tokens: tokens.into(),
                positions: (first..key_count).collect(),
                slots: (first..key_count).collect(),
                segments: vec![Segment {
                    first_key: 0,
                    key_count,
                    position: 0,
                    first_row: 0,
                    row_count,
                }],
                keys: (0..key_count).collect(),
                ..Plan::default()
            };
            heads
                .iter_mut()
                .zip(self.model.heads(&plan, width)?)
                .for_each(|(all, new)| all.extend(new));
        }
        let weights = self.layers.iter().zip(heads).map(|(shape, it)| weights(shape, it, rows));
        weights.collect::<Result<_, _>>().or_environment(|| "cannot compute attention")
    }
}

fn weights(shape: &AttentionShape, qkv: Vec<f32>, rows: &[u32]) -> candle_core::Result<Tensor> {
    let heads = shape.heads;
    let count = qkv.len() / shape.heads.qkv_width();
    let cpu = &Device::Cpu;
    let positions = Tensor::arange(0.0, count as f32, cpu)?.unsqueeze(1)?;
    let angles = positions.broadcast_mul(&Tensor::new(&shape.frequencies[..], cpu)?)?;
    let all = Tensor::from_vec(qkv, (count, (), heads.dim), cpu)?;
    let turned = |first, count| {
        rope(&all.narrow(1, first, count)?, &angles.cos()?, &angles.sin()?)?
            .transpose(0, 1)?
            .contiguous()
    };
    let queries = turned(0, heads.queries)?.index_select(&Tensor::new(rows, cpu)?, 1)?;
    let queries = (queries * f64::from(shape.scale))?.reshape((heads.kv, (), heads.dim))?;
    let scores = queries.matmul(&turned(heads.queries, heads.kv)?.t()?)?;
    let hidden = |&row: &u32| {
        (0..count as u32).map(move |id| if id > row { f32::NEG_INFINITY } else { 0.0 })
    };
    let mask =
        Tensor::from_iter(rows.iter().flat_map(hidden), cpu)?.reshape((rows.len(), count))?;
    softmax(&scores.reshape((heads.queries, rows.len(), count))?.broadcast_add(&mask)?)
}
