//! Matrix products: ours for the common formats on x86, candle's for the rest.

#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

mod blocks;
mod inputs;
mod panels;

use candle_core::quantized::{GgmlDType, QMatMul};
use candle_core::{Device, Module, Tensor};
use half::{bf16, f16};

use self::blocks::{Block, Q4K, Q6K, Q8};
use self::panels::Panels;
use super::rows::{Rows, Strip};
use super::simd::{Dot, Isa, Lanes};
use crate::error::{Blame, Result};
use crate::ops::Stored;

/// Weights of one type that can multiply rows.
trait Product: Send + Sync {
    fn outputs(&self) -> usize;
    fn multiply(&self, input: &Rows, out: Strip<'_>) -> Result<()>;
}

/// Weights `[outputs, inputs]`, in one part for each run of outputs that share a type.
pub struct Matrix(Vec<Box<dyn Product>>);

impl Matrix {
    pub fn new(isa: Isa, parts: Vec<Stored>) -> Result<Self> {
        let products = Stored::stack(parts).into_iter().map(|part| match isa {
            Isa::Portable(_) => Candle::boxed(&part),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(simd) => fastest(simd, &part),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(simd) => fastest(simd, &part),
            #[cfg(target_arch = "x86_64")]
            Isa::Vnni(simd) => fastest(simd, &part),
        });
        products.collect::<Result<_>>().map(Self)
    }

    pub fn multiply(&self, input: &Rows, out: &mut Rows) -> Result<()> {
        out.set_len(input.len());
        if input.len() == 0 {
            return Ok(());
        }
        let mut rest = out.strip();
        self.0.iter().try_for_each(|part| part.multiply(input, rest.take(part.outputs())))
    }
}

fn fastest<S: Dot + 'static>(simd: S, stored: &Stored) -> Result<Box<dyn Product>> {
    fn ours<S: Dot + 'static, B: Block>(simd: S, stored: &Stored) -> Result<Box<dyn Product>> {
        Ok(Box::new(Panels::<S, B>::new(simd, stored)?))
    }
    match stored.dtype {
        _ if !stored.columns.is_multiple_of(32) => Candle::boxed(stored),
        GgmlDType::Q4K => ours::<S, Q4K>(simd, stored),
        GgmlDType::Q6K => ours::<S, Q6K>(simd, stored),
        GgmlDType::Q8_0 => ours::<S, Q8>(simd, stored),
        GgmlDType::BF16 => ours::<S, [Lanes<bf16>; 32]>(simd, stored),
        GgmlDType::F16 => ours::<S, [Lanes<f16>; 32]>(simd, stored),
        GgmlDType::F32 => ours::<S, [Lanes<f32>; 32]>(simd, stored),
        _ => Candle::boxed(stored),
    }
}

struct Candle {
    weights: QMatMul,
    outputs: usize,
}

impl Candle {
    fn boxed(stored: &Stored) -> Result<Box<dyn Product>> {
        let weights = QMatMul::from_qtensor(stored.to_candle(0..stored.rows, &Device::Cpu)?);
        let weights = weights.or_environment(|| "cannot load weights")?;
        Ok(Box::new(Self { weights, outputs: stored.rows }))
    }
}

impl Product for Candle {
    fn outputs(&self) -> usize {
        self.outputs
    }

    fn multiply(&self, input: &Rows, mut out: Strip<'_>) -> Result<()> {
        let product =
            Tensor::from_slice(input.values(), (input.len(), input.width()), &Device::Cpu)
                .and_then(|input| self.weights.forward(&input)?.to_vec2::<f32>())
                .or_environment(|| "a matrix product failed")?;
        for (row, values) in product.iter().enumerate() {
            out.row(row).copy_from_slice(values);
        }
        Ok(())
    }
}
