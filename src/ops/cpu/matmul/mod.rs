//! Matrix products on the CPU. The common formats use our own kernels on x86-64, and everything
//! else uses candle's.

#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

mod blocks;
mod inputs;
mod panels;

use candle_core::quantized::QMatMul;
use candle_core::{Device, Module, Tensor};
use half::{bf16, f16};

use self::blocks::{Block, BlockOrder, IQ4NL, IQ4XS, Q4K, Q5K, Q6K, Q8};
use self::panels::Panels;
use super::rows::{Rows, Strip};
use crate::error::{Blame, Result};
use crate::ops::simd::{Dot, Isa, Lanes};
use crate::ops::{Dtype, Stored};

/// Matrices of one type and shape, each of which can multiply rows.
trait Product: Send + Sync {
    fn outputs(&self) -> usize;
    /// Multiplies by matrix number `index`.
    fn multiply(&self, index: usize, input: &Rows, out: Strip<'_>) -> Result<()>;
}

/// Weights `[outputs, inputs]`, in one part for each run of outputs that share a type.
pub struct Matrix(Vec<Box<dyn Product>>);

impl Matrix {
    pub fn new(isa: Isa, parts: Vec<Stored>) -> Result<Self> {
        let products = Stored::stack(parts).into_iter().map(|part| product(isa, &part, 1));
        products.collect::<Result<_>>().map(Self)
    }

    /// Loads `count` matrices together, so that small ones share huge pages. Each of `parts` holds
    /// the rows of all the matrices, one matrix after another.
    pub fn several(isa: Isa, parts: &[Stored], count: usize) -> Result<Self> {
        parts.iter().map(|part| product(isa, part, count)).collect::<Result<_>>().map(Self)
    }

    pub fn multiply(&self, input: &Rows, out: &mut Rows) -> Result<()> {
        self.multiply_by(0, input, out)
    }

    /// Multiplies by matrix `index` of those that [`several`](Self::several) loaded.
    pub fn multiply_by(&self, index: usize, input: &Rows, out: &mut Rows) -> Result<()> {
        out.set_len(input.len());
        if input.len() == 0 {
            return Ok(());
        }
        let mut rest = out.strip();
        self.0.iter().try_for_each(|part| part.multiply(index, input, rest.take(part.outputs())))
    }
}

fn product(isa: Isa, stored: &Stored, count: usize) -> Result<Box<dyn Product>> {
    match isa {
        _ if stored.dtype == Dtype::IQ3S => product(isa, &stored.convert(Dtype::Q6K)?, count),
        Isa::Portable(_) => Candle::boxed(stored, count),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2(simd) => fastest(simd, stored, count),
        #[cfg(target_arch = "x86_64")]
        Isa::AvxVnni(simd) => fastest(simd, stored, count),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512(simd) => fastest(simd, stored, count),
        #[cfg(target_arch = "x86_64")]
        Isa::Vnni(simd) => fastest(simd, stored, count),
    }
}

fn fastest<S: Dot + 'static>(simd: S, stored: &Stored, count: usize) -> Result<Box<dyn Product>> {
    fn ours<S: Dot + 'static, B: Block>(
        simd: S,
        stored: &Stored,
        count: usize,
    ) -> Result<Box<dyn Product>> {
        Ok(Box::new(Panels::<S, B>::new(simd, stored, count, BlockOrder::for_this_processor())?))
    }
    let make = match stored.dtype {
        _ if !stored.columns.is_multiple_of(32) => return Candle::boxed(stored, count),
        Dtype::Q4K => ours::<S, Q4K>,
        Dtype::Q5K => ours::<S, Q5K>,
        Dtype::Q6K => ours::<S, Q6K>,
        Dtype::Q8_0 => ours::<S, Q8>,
        Dtype::IQ4NL => ours::<S, IQ4NL>,
        Dtype::IQ4XS => ours::<S, IQ4XS>,
        Dtype::BF16 => ours::<S, [Lanes<bf16>; 32]>,
        Dtype::F16 => ours::<S, [Lanes<f16>; 32]>,
        Dtype::F32 => ours::<S, [Lanes<f32>; 32]>,
        _ => return Candle::boxed(stored, count),
    };
    make(simd, stored, count)
}

struct Candle {
    matrices: Vec<QMatMul>,
    outputs: usize,
}

impl Candle {
    fn boxed(stored: &Stored, count: usize) -> Result<Box<dyn Product>> {
        let outputs = stored.rows / count;
        let matrix = |index| {
            let weights = stored.to_candle(index * outputs..(index + 1) * outputs)?;
            QMatMul::from_qtensor(weights).or_environment(|| "cannot load weights")
        };
        Ok(Box::new(Self { matrices: (0..count).map(matrix).collect::<Result<_>>()?, outputs }))
    }
}

impl Product for Candle {
    fn outputs(&self) -> usize {
        self.outputs
    }

    fn multiply(&self, index: usize, input: &Rows, mut out: Strip<'_>) -> Result<()> {
        let product =
            Tensor::from_slice(input.values(), (input.len(), input.width()), &Device::Cpu)
                .and_then(|input| self.matrices[index].forward(&input)?.to_vec2::<f32>())
                .or_environment(|| "a matrix product failed")?;
        for (row, values) in product.iter().enumerate() {
            out.row(row).copy_from_slice(values);
        }
        Ok(())
    }
}
