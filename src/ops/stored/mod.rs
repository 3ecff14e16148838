//! Weights as files hold them: rows of floats or of GGML's quantised blocks.

mod codebooks;
mod dtype;
mod quantise;

use std::borrow::Cow;
use std::ops::Range;

use candle_core::quantized::{QStorage, QTensor};
use candle_core::{Device, Tensor};
use rayon::prelude::*;

pub use self::codebooks::{IQ4_VALUES, iq4_xs_scale};
pub use self::dtype::Dtype;
use super::simd::Isa;
use crate::error::{Blame, Result};

/// A matrix in host memory, row after row. A vector is a matrix of one row.
#[derive(Debug, Clone)]
pub struct Stored {
    pub dtype: Dtype,
    pub rows: usize,
    /// A multiple of the type's block size.
    pub columns: usize,
    pub bytes: Vec<u8>,
}

impl Stored {
    pub fn from_f32(values: &[f32], columns: usize) -> Self {
        let bytes = bytemuck::cast_slice(values).to_vec();
        Self { dtype: Dtype::F32, rows: values.len() / columns, columns, bytes }
    }

    /// Returns random blocks of a type for which there is no quantiser here. Such a block starts
    /// with an f16 scale, and any bits after it are valid. The scale is chosen so that a typical
    /// weight has magnitude `spread`.
    pub fn random_codes(dtype: Dtype, rows: usize, columns: usize, spread: f32, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = vec![0; dtype.bytes(rows * columns)];
        random.fill(&mut bytes);
        let typical = if dtype == Dtype::IQ4XS { 1300.0 } else { 100.0 };
        for block in bytes.chunks_mut(dtype.type_size()) {
            let step = half::f16::from_f32(spread * (0.5 + random.f32()) / typical);
            block[..2].copy_from_slice(&step.to_le_bytes());
        }
        Self { dtype, rows, columns, bytes }
    }

    /// Joins adjacent matrices of the same type into one. All must have the same number of columns.
    pub fn stack(mut parts: Vec<Self>) -> Vec<Self> {
        parts.dedup_by(|next, above| {
            let joins = next.dtype == above.dtype;
            if joins {
                above.rows += next.rows;
                above.bytes.append(&mut next.bytes);
            }
            joins
        });
        parts
    }

    pub fn row_bytes(&self) -> usize {
        self.dtype.bytes(self.columns)
    }

    pub fn row(&self, index: usize) -> &[u8] {
        &self.bytes[index * self.row_bytes()..][..self.row_bytes()]
    }

    /// A matrix of these rows, in this order.
    pub fn select(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        let rows = Vec::from_iter(rows.into_iter().map(|row| self.row(row)));
        Self { rows: rows.len(), bytes: rows.concat(), ..*self }
    }

    /// Copies some rows into a candle tensor. A type that candle lacks becomes Q8_0.
    pub fn to_candle(&self, rows: Range<usize>) -> Result<QTensor> {
        let Some(dtype) = self.dtype.candle() else {
            return self.select(rows.clone()).convert(Dtype::Q8_0)?.to_candle(0..rows.len());
        };
        QStorage::from_data(Cow::Borrowed(self.span(&rows)), &Device::Cpu, dtype)
            .and_then(|storage| QTensor::new(storage, (rows.len(), self.columns)))
            .or_environment(|| "cannot load weights")
    }

    fn span(&self, rows: &Range<usize>) -> &[u8] {
        &self.bytes[rows.start * self.row_bytes()..rows.end * self.row_bytes()]
    }

    pub fn to_f32(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        if self.dtype.candle().is_none() {
            let mut values = Vec::with_capacity(rows.len() * self.columns);
            let blocks = self.span(&rows).chunks(self.dtype.type_size());
            blocks.for_each(|block| codebooks::expand(self.dtype, block, &mut values));
            return Ok(values);
        }
        let values = self.to_candle(rows)?.dequantize(&Device::Cpu);
        values.and_then(|v| v.flatten_all()?.to_vec1()).or_environment(|| "cannot expand weights")
    }

    /// Converts the weights to another type that candle supports. All cores work on a few rows
    /// each, so the whole matrix is never held as f32.
    pub fn convert(&self, dtype: Dtype) -> Result<Self> {
        const ROWS: usize = 16;
        let mut converted = Self { dtype, bytes: Vec::new(), ..*self };
        let row_bytes = converted.row_bytes();
        converted.bytes = vec![0; self.rows * row_bytes];
        if (self.dtype, dtype) == (Dtype::IQ3S, Dtype::Q6K) {
            let blocks = self.bytes.par_chunks(self.dtype.type_size());
            let pairs = blocks.zip(converted.bytes.par_chunks_mut(dtype.type_size()));
            pairs.for_each(|(block, out)| codebooks::iq3_s_as_q6_k(block, out));
            return Ok(converted);
        }
        let isa = Isa::best();
        let theirs = dtype.candle().expect("only candle's types are made here");
        converted.bytes.par_chunks_mut(ROWS * row_bytes).enumerate().try_for_each(|(i, out)| {
            let count = out.len() / row_bytes;
            let values = self.to_f32(i * ROWS..i * ROWS + count)?;
            if quantise::makes(dtype) {
                quantise::quantise(isa, dtype, &values, out);
                return Ok(());
            }
            Tensor::from_vec(values, (count, self.columns), &Device::Cpu)
                .and_then(|values| {
                    out.copy_from_slice(&QTensor::quantize(&values, theirs)?.data()?);
                    Ok(())
                })
                .or_environment(|| "cannot quantise weights")
        })?;
        Ok(converted)
    }
}
