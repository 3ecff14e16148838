//! The layers that the encoders are built from. Each layer looks up its weights by name.

use std::cell::RefCell;
use std::sync::Arc;

use candle_core::{Result, Tensor};
use fastrand::Rng;

use super::example::BUCKETS;
use crate::learn::Tensors;
use crate::learn::attention::{Links, attend};
use crate::learn::custom_backward::tensor;
use crate::learn::rowwise::{GELU, normalise, pool};

pub const WIDTH: usize = 128;
const HEAD: usize = 32;
/// Attention biases are stored divided by this factor. A bias has to grow to several units while
/// other weights stay far below one, and Adam moves all weights at the same rate.
const BIAS_UNIT: f64 = 16.0;

pub struct RankerNet {
    weights: RefCell<Tensors>,
    /// Initialises weights on their first use. It is `None` once all weights exist.
    random: Option<RefCell<Rng>>,
    has_fan: bool,
}

/// The keys that each query attends to, and the number of kinds of link.
pub struct AttentionPattern(pub Arc<Links>, pub usize);

impl RankerNet {
    pub fn of(weights: Tensors, has_fan: bool) -> Self {
        Self { weights: weights.into(), random: None, has_fan }
    }

    pub fn random(seed: u64, has_fan: bool) -> Self {
        Self { random: Some(Rng::with_seed(seed).into()), ..Self::of(Tensors::new(), has_fan) }
    }

    pub fn into_weights(self) -> Tensors {
        self.weights.into_inner()
    }

    /// Returns the matrix called `name`. If it does not exist yet, it is drawn uniformly from
    /// `±bound`.
    fn matrix(&self, name: &str, shape: (usize, usize), bound: f32) -> Result<Tensor> {
        let mut weights = self.weights.borrow_mut();
        if let Some(random) = &self.random
            && !weights.contains_key(name)
        {
            let values =
                (0..shape.0 * shape.1).map(|_| bound * (2.0 * random.borrow_mut().f32() - 1.0));
            weights.insert(name.into(), tensor(values.collect(), shape)?);
        }
        weights
            .get(name)
            .cloned()
            .ok_or_else(|| candle_core::Error::msg(format!("it lacks {name}")))
    }

    pub fn linear(&self, name: &str, x: &Tensor, outputs: usize) -> Result<Tensor> {
        let inputs = x.dim(1)?;
        x.matmul(&self.matrix(name, (inputs, outputs), (inputs as f32).sqrt().recip())?)
    }

    /// Returns the sum of the embeddings in each bag of row indices.
    pub fn embed(&self, bags: Vec<Vec<usize>>) -> Result<Tensor> {
        pool(&self.matrix("embeddings", (BUCKETS, WIDTH), 0.2)?, bags)
    }

    /// Applies an MLP with this many `hidden` units, or a FAN layer if the network uses those.
    pub fn mlp(&self, name: &str, x: &Tensor, hidden: usize, outputs: usize) -> Result<Tensor> {
        let periodic_dims = if self.has_fan { hidden / 4 } else { 0 };
        let units = GELU.fan_layer(
            &self.linear(&format!("{name}.up"), x, hidden - periodic_dims)?,
            periodic_dims,
        )?;
        self.linear(&format!("{name}.down"), &units, outputs)
    }

    /// Applies one Transformer layer. `x` attends to `others`, or to itself if that is `None`.
    pub fn block(
        &self,
        name: &str,
        x: &Tensor,
        others: Option<&Tensor>,
        pattern: &AttentionPattern,
    ) -> Result<Tensor> {
        let of = |part| format!("{name}.{part}");
        let width = x.dim(1)?;
        let normed = norm(x)?;
        let others = others.map_or(Ok(normed.clone()), norm)?;
        let queries = self.linear(&of("queries"), &normed, width)?;
        let entries = self.linear(&of("entries"), &others, 2 * width)?;
        let biases = (self.matrix(&of("biases"), (width / HEAD, pattern.1), 0.05)? * BIAS_UNIT)?;
        let mixed =
            attend([&queries, &entries, &biases], &pattern.0, (HEAD as f32).sqrt().recip())?;
        self.feed(name, &(x + self.linear(&of("output"), &mixed, width)?)?)
    }

    /// Applies the feed-forward half of a Transformer layer.
    pub fn feed(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        x + self.mlp(name, &norm(x)?, 2 * x.dim(1)?, x.dim(1)?)?
    }

    /// Applies `count` Transformer layers with the same attention pattern.
    pub fn stack(
        &self,
        name: &str,
        count: usize,
        x: Tensor,
        pattern: &AttentionPattern,
    ) -> Result<Tensor> {
        (0..count).try_fold(x, |x, layer| self.block(&format!("{name}.{layer}"), &x, None, pattern))
    }
}

/// Applies the RMS norm. It has no learnt gains, because the matrix that always follows it can
/// absorb them.
pub fn norm(x: &Tensor) -> Result<Tensor> {
    normalise(x, vec![1.0; x.dim(1)?], 1e-6)
}

impl AttentionPattern {
    /// Builds the pattern for consecutive sequences of the given `lengths`. Each row attends within
    /// its own sequence, and a link's kind encodes the relative position.
    pub fn runs(lengths: impl IntoIterator<Item = usize>) -> Self {
        /// The attention window on each side. It keeps the cost of a long sequence linear in its
        /// length.
        const REACH: usize = 127;
        const DISTANCES: usize = 10;
        let kind = |query: usize, key: usize| {
            let far = query.abs_diff(key);
            let band = if far <= 4 { far } else { 3 + far.ilog2() as usize };
            band + DISTANCES * usize::from(key > query)
        };
        let runs =
            lengths.into_iter().scan(0, |end, it| Some(std::mem::replace(end, *end + it)..*end));
        let queries = runs.flat_map(|run| {
            run.clone().map(move |query| {
                let keys =
                    query.saturating_sub(REACH).max(run.start)..run.end.min(query + REACH + 1);
                keys.map(move |key| (key, kind(query, key)))
            })
        });
        Self(Links::new(queries), 2 * DISTANCES)
    }
}
