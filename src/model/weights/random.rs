//! Generates random weights in the shape of a real model, for timing and checking a model that is
//! not on disk.

use std::hash::{DefaultHasher, Hash, Hasher};

use rayon::prelude::*;

use super::{LayerPart, Quant, Tensor, Weights};
use crate::error::Result;
use crate::model::Config;
use crate::ops::{Dtype, Stored};

/// Gives the same values every time, as bf16 unless `quant` says otherwise.
pub struct Random<'a> {
    pub config: &'a Config,
    pub quant: Quant,
}

impl Weights for Random<'_> {
    fn read(&mut self, tensor: Tensor) -> Result<Stored> {
        /// Only this many rows are generated and quantised, and are then repeated. Generating all
        /// 13 billion weights of a large model would take minutes.
        const DISTINCT_ROWS: usize = 509;
        let (rows, columns) = tensor.shape(self.config);
        let mut hasher = DefaultHasher::new();
        tensor.hash(&mut hasher);
        let mut random = fastrand::Rng::with_seed(hasher.finish());
        // The distributions keep the model numerically realistic: norm gains are near 1, products
        // preserve their input's variance, and recurrent heads remember tens to hundreds of tokens.
        let (mean, spread) = match tensor {
            Tensor::Layer(_, LayerPart::DecayRates) => (-5.0, 3.0),
            Tensor::Layer(_, LayerPart::Convolution) => (0.0, 2.0),
            _ if rows > 1 || matches!(tensor, Tensor::Layer(_, LayerPart::SharedRouter)) => {
                (0.0, (12.0 / columns as f32).sqrt())
            }
            _ => (f32::from(!self.config.as_trained), 0.2),
        };
        let count = rows.min(DISTINCT_ROWS) * columns;
        let values: Vec<_> = (0..count).map(|_| mean + spread * (random.f32() - 0.5)).collect();
        let dtype = self.quant.dtype(tensor, self.config).unwrap_or(Dtype::BF16);
        let distinct = Stored::from_f32(&values, columns).convert(dtype)?;
        // The copying runs on all cores, because page faults on fresh memory are most of its cost.
        let mut bytes = vec![0; rows * distinct.row_bytes()];
        let copies = bytes.par_chunks_mut(distinct.bytes.len());
        copies.for_each(|copy| copy.copy_from_slice(&distinct.bytes[..copy.len()]));
        Ok(Stored { rows, bytes, ..distinct })
    }
}
