//! Weights as files hold them: rows of floats or of GGML's quantised blocks.

use std::borrow::Cow;
use std::ops::Range;

use candle_core::quantized::{GgmlDType, QStorage, QTensor};
use candle_core::{Device, Tensor};
use rayon::prelude::*;

use crate::error::{Blame, Result};

/// A matrix in host memory, row after row. A vector is a matrix of one row.
#[derive(Debug, Clone)]
pub struct Stored {
    pub dtype: GgmlDType,
    pub rows: usize,
    /// A multiple of the type's block size.
    pub columns: usize,
    pub bytes: Vec<u8>,
}

impl Stored {
    pub fn from_f32(values: &[f32], columns: usize) -> Self {
        let bytes = bytemuck::cast_slice(values).to_vec();
        Self { dtype: GgmlDType::F32, rows: values.len() / columns, columns, bytes }
    }

    /// Joins neighbours of one type into taller matrices. All have the same columns.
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
        self.columns / self.dtype.block_size() * self.dtype.type_size()
    }

    pub fn row(&self, index: usize) -> &[u8] {
        &self.bytes[index * self.row_bytes()..][..self.row_bytes()]
    }

    /// Copies some rows into a candle tensor on `device`.
    pub fn to_candle(&self, rows: Range<usize>, device: &Device) -> Result<QTensor> {
        let bytes = &self.bytes[rows.start * self.row_bytes()..rows.end * self.row_bytes()];
        QStorage::from_data(Cow::Borrowed(bytes), device, self.dtype)
            .and_then(|storage| QTensor::new(storage, (rows.len(), self.columns)))
            .or_environment(|| "cannot load weights")
    }

    pub fn to_f32(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let values = self.to_candle(rows, &Device::Cpu)?.dequantize(&Device::Cpu);
        values.and_then(|v| v.flatten_all()?.to_vec1()).or_environment(|| "cannot expand weights")
    }

    /// The same weights in another type, converted on all cores a few rows at a time.
    pub fn convert(&self, dtype: GgmlDType) -> Result<Self> {
        const ROWS: usize = 16;
        let mut converted = Self { dtype, bytes: Vec::new(), ..*self };
        let row_bytes = converted.row_bytes();
        converted.bytes = vec![0; self.rows * row_bytes];
        converted.bytes.par_chunks_mut(ROWS * row_bytes).enumerate().try_for_each(|(i, out)| {
            let count = out.len() / row_bytes;
            let values = self.to_f32(i * ROWS..i * ROWS + count)?;
            Tensor::from_vec(values, (count, self.columns), &Device::Cpu)
                .and_then(|values| {
                    out.copy_from_slice(&QTensor::quantize(&values, dtype)?.data()?);
                    Ok(())
                })
                .or_environment(|| "cannot quantise weights")
        })?;
        Ok(converted)
    }
}
