//! The CPU backend. Activations are f32, and vector instructions are chosen at run time.

mod attention;
mod cache_element;
pub mod ceilings;
mod experts;
mod logprobs;
mod matmul;
mod memory;
mod recurrent;
mod rows;
mod sample;

use std::sync::Arc;

use rayon::ThreadPool;
use rayon::prelude::*;

use self::attention::Cache;
use self::experts::Experts;
pub use self::matmul::Matrix;
pub use self::memory::total_memory;
use self::recurrent::{Memory, Recurrent};
pub use self::rows::Rows;
pub use super::simd::Isa;
use super::simd::{Simd, reduce, vectorised};
use super::{
    AttentionShape, Backend, CacheType, ExpertShape, Heads, Logprobs, Plan, RecurrentShape,
    RecurrentWeights, Stored,
};
use crate::error::{Error, Result};

pub struct Cpu {
    isa: Isa,
    threads: Arc<ThreadPool>,
    full_cache: bool,
    /// There is one entry for each distinct set of RoPE frequencies among the layers.
    ropes: Vec<Rope>,
    sampled: Vec<u32>,
}

struct Rope {
    frequencies: Vec<f32>,
    /// This step's `[row][sine, cosine][frequency]`, shared by all heads and layers that use it.
    rotations: Vec<f32>,
}

pub struct Attention {
    heads: Heads,
    scale: f32,
    /// An index into [`Cpu::ropes`].
    rope: usize,
}

impl Cpu {
    /// The cache holds f32 if `full_cache`, and otherwise f16.
    pub fn new(isa: Isa, threads: Arc<ThreadPool>, full_cache: bool) -> Self {
        Self { isa, threads, full_cache, ropes: Vec::new(), sampled: Vec::new() }
    }
}

fn gate(isa: Isa, gate_up: &Rows, out: &mut Rows) {
    out.set_len(gate_up.len());
    out.par_iter_mut().enumerate().for_each(|(row, out)| {
        let (gate, up) = gate_up.row(row).split_at(out.len());
        vectorised!(isa, |simd| {
            for ((out, gate), up) in out.iter_mut().zip(gate).zip(up) {
                *out = gate / (1.0 + simd.exp(-gate)) * up;
            }
        });
    });
}

fn no_room() -> Error {
    Error::Environment("not enough memory for the KV cache; lower --kv-memory".into())
}

impl Backend for Cpu {
    type Table = Stored;
    type Matrix = Matrix;
    type Vector = Vec<f32>;
    type Rows = Rows;
    type Attention = Attention;
    type Cache = Cache;
    type Recurrent = Recurrent;
    type Memory = Memory;
    type Experts = Experts;

    /// Matrix products reach full speed well below this, and a longer step would only delay
    /// cancellation.
    fn max_rows(&self) -> usize {
        128
    }

    fn cheap_rows(&self) -> usize {
        6
    }

    fn cache_element_bytes(&self) -> usize {
        if self.full_cache { 4 } else { 2 }
    }

    /// A quarter of the machine's memory, which leaves room for the weights and the tests.
    fn spare_memory(&self) -> Result<u64> {
        Ok(total_memory() / 4)
    }

    fn table(&mut self, weights: Stored) -> Result<Stored> {
        Ok(weights)
    }

    fn matrix(&mut self, parts: Vec<Stored>) -> Result<Matrix> {
        self.threads.install(|| Matrix::new(self.isa, parts))
    }

    fn vector(&mut self, values: Vec<f32>) -> Result<Vec<f32>> {
        Ok(values)
    }

    fn rows(&mut self, width: usize) -> Result<Rows> {
        Ok(Rows::new(Vec::new(), width))
    }

    fn attention(&mut self, shape: &AttentionShape) -> Result<Attention> {
        let known = self.ropes.iter().position(|rope| rope.frequencies == shape.frequencies);
        let rope = known.unwrap_or_else(|| {
            self.ropes.push(Rope { frequencies: shape.frequencies.clone(), rotations: Vec::new() });
            self.ropes.len() - 1
        });
        Ok(Attention { heads: shape.heads, scale: shape.scale, rope })
    }

    fn cache(&mut self, attention: &Attention, slots: usize, held_as: CacheType) -> Result<Cache> {
        Cache::new(attention.heads, slots, held_as, self.full_cache).ok_or_else(no_room)
    }

    fn recurrent(&mut self, shape: RecurrentShape, weights: RecurrentWeights) -> Result<Recurrent> {
        Ok(Recurrent { shape, weights })
    }

    fn memory(&mut self, layer: &Recurrent, traces: usize, states: usize) -> Result<Memory> {
        Memory::new(layer.shape, traces, states, self.full_cache).ok_or_else(no_room)
    }

    fn experts(&mut self, shape: ExpertShape, matrices: [Stored; 3]) -> Result<Experts> {
        self.threads.install(|| Experts::new(self.isa, shape, &matrices))
    }

    /// The whole pass runs inside the thread pool, so that its threads do not go to sleep between
    /// operations.
    fn step(
        &mut self,
        plan: &Plan,
        pass: impl FnOnce(&mut Self) -> Result<()> + Send,
    ) -> Result<Vec<u32>> {
        for Rope { frequencies, rotations } in &mut self.ropes {
            rotations.clear();
            for &position in &plan.positions {
                let angles = frequencies.iter().map(|frequency| position as f32 * frequency);
                rotations.extend(angles.clone().map(f32::sin).chain(angles.map(f32::cos)));
            }
        }
        Arc::clone(&self.threads).install(|| pass(self))?;
        Ok(std::mem::take(&mut self.sampled))
    }

    fn embed(&mut self, plan: &Plan, table: &Stored, scale: f32, out: &mut Rows) -> Result<()> {
        out.set_len(plan.rows());
        out.par_iter_mut().zip(&plan.tokens).try_for_each(|(out, &token)| {
            let values = table.to_f32(token as usize..token as usize + 1)?;
            out.iter_mut().zip(values).for_each(|(out, value)| *out = scale * value);
            Ok(())
        })
    }

    fn add_norm(
        &mut self,
        residual: &mut Rows,
        delta: Option<&Rows>,
        weight: &Vec<f32>,
        epsilon: f32,
        out: &mut Rows,
    ) -> Result<()> {
        out.set_len(residual.len());
        residual.par_iter_mut().zip(out.par_iter_mut()).enumerate().for_each(|(row, (x, out))| {
            vectorised!(self.isa, |_| {
                for (x, delta) in x.iter_mut().zip(delta.map_or(&[][..], |delta| delta.row(row))) {
                    *x += delta;
                }
                let mean_square = reduce(x, 0.0, |x| x * x, |a, b| a + b) / x.len() as f32;
                let scale = 1.0 / (mean_square + epsilon).sqrt();
                for ((out, x), weight) in out.iter_mut().zip(&*x).zip(weight) {
                    *out = x * scale * weight;
                }
            });
        });
        Ok(())
    }

    fn project(&mut self, matrix: &Matrix, input: &Rows, out: &mut Rows) -> Result<()> {
        matrix.multiply(input, out)
    }

    fn adjust_heads(
        &mut self,
        attention: &Attention,
        qkv: &mut Rows,
        bias: Option<&Vec<f32>>,
        gains: Option<&Vec<f32>>,
        epsilon: f32,
    ) -> Result<()> {
        let Heads { queries, kv, dim } = attention.heads;
        qkv.par_iter_mut().for_each(|row| {
            row.iter_mut().zip(bias.into_iter().flatten()).for_each(|(x, bias)| *x += bias);
            let Some(gains) = gains else { return };
            for (index, head) in row.chunks_exact_mut(dim).take(queries + kv).enumerate() {
                let scale =
                    1.0 / (head.iter().map(|x| x * x).sum::<f32>() / dim as f32 + epsilon).sqrt();
                head.iter_mut()
                    .zip(&gains[if index < queries { 0 } else { dim }..])
                    .for_each(|(x, gain)| *x *= scale * gain);
            }
        });
        Ok(())
    }

    fn rotate_and_store(
        &mut self,
        plan: &Plan,
        attention: &Attention,
        qkv: &mut Rows,
        cache: &mut Cache,
    ) -> Result<()> {
        let Heads { queries, kv, dim } = attention.heads;
        let rotations = &self.ropes[attention.rope].rotations;
        qkv.par_iter_mut().zip(rotations.par_chunks(dim)).for_each(|(row, rotations)| {
            let (sines, cosines) = rotations.split_at(dim / 2);
            for head in row.chunks_exact_mut(dim).take(queries + kv) {
                let (front, back) = head.split_at_mut(dim / 2);
                for ((x, y), (sin, cos)) in
                    front.iter_mut().zip(back).zip(sines.iter().zip(cosines))
                {
                    (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
                }
            }
        });
        cache.store(attention.heads, &plan.slots, qkv);
        Ok(())
    }

    fn attend(
        &mut self,
        plan: &Plan,
        attention: &Attention,
        qkv: &Rows,
        cache: &Cache,
        out: &mut Rows,
    ) -> Result<()> {
        cache.attend(self.isa, attention.heads, attention.scale, plan, qkv, out);
        Ok(())
    }

    fn gate(&mut self, gate_up: &Rows, out: &mut Rows) -> Result<()> {
        gate(self.isa, gate_up, out);
        Ok(())
    }

    fn fan(&mut self, input: &Rows, bias: &Vec<f32>, out: &mut Rows) -> Result<()> {
        let periodic = out.width() - input.width();
        out.set_len(input.len());
        out.par_iter_mut().enumerate().for_each(|(index, out)| {
            let sums = input.row(index).iter().zip(bias).map(|(x, bias)| x + bias);
            out[periodic..].iter_mut().zip(sums).for_each(|(out, sum)| *out = sum);
            (0..periodic)
                .for_each(|at| (out[periodic + at], out[at]) = out[periodic + at].sin_cos());
        });
        Ok(())
    }

    fn add(&mut self, delta: &Rows, rows: &mut Rows) -> Result<()> {
        rows.par_iter_mut().enumerate().for_each(|(index, row)| {
            row.iter_mut().zip(delta.row(index)).for_each(|(x, delta)| *x += delta);
        });
        Ok(())
    }

    fn attenuate(&mut self, gates: &Rows, rows: &mut Rows) -> Result<()> {
        rows.par_iter_mut().enumerate().for_each(|(index, row)| {
            vectorised!(self.isa, |simd| {
                row.iter_mut()
                    .zip(gates.row(index))
                    .for_each(|(x, &gate)| *x *= simd.sigmoid(gate));
            });
        });
        Ok(())
    }

    fn recur(
        &mut self,
        plan: &Plan,
        layer: &Recurrent,
        input: &Rows,
        epsilon: f32,
        memory: &mut Memory,
        out: &mut Rows,
    ) -> Result<()> {
        layer.recur(self.isa, plan, input, epsilon, memory, out);
        Ok(())
    }

    fn mix_experts(
        &mut self,
        experts: &Experts,
        logits: &Rows,
        input: &Rows,
        out: &mut Rows,
    ) -> Result<()> {
        experts.mix(self.isa, logits, input, out)
    }

    fn keep_outputs(&mut self, plan: &Plan, rows: &mut Rows) -> Result<()> {
        rows.keep(&plan.outputs);
        Ok(())
    }

    fn sample(&mut self, plan: &Plan, logits: &Rows) -> Result<()> {
        self.sampled = sample::sample(self.isa, plan, logits);
        Ok(())
    }

    fn logprobs(&mut self, plan: &Plan, logits: &Rows) -> Result<Vec<Logprobs>> {
        Ok(self.threads.install(|| logprobs::logprobs(self.isa, &plan.queries, logits)))
    }

    fn read(&mut self, rows: &Rows, count: usize) -> Result<Vec<f32>> {
        Ok(rows.values()[..count * rows.width()].to_vec())
    }

    fn write(&mut self, rows: &mut Rows, values: &[f32]) -> Result<()> {
        *rows = Rows::new(values.to_vec(), rows.width());
        Ok(())
    }
}
