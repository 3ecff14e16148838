//! The test case for each kernel. The sizes deliberately do not fill whole tiles, so that the edge
//! handling is tested. Shapes repeat with new data, so that a backend which records graphs also
//! replays them.

use fastrand::Rng;
use half::bf16;

use super::Tree;
use crate::error::Result;
use crate::ops::Dtype::{self, BF16, IQ3S, IQ4NL, IQ4XS, Q4K, Q5K, Q6K, Q8_0};
use crate::ops::{
    AttentionShape, Backend, Bias, CacheType, Draw, Heads, Plan, Query, RecurrentShape, Stored,
};

/// The values that a backend produced for one case.
pub struct CaseOutput {
    pub name: String,
    pub kind: Tolerance,
    pub values: Vec<f32>,
}

/// How closely two backends must agree on a case.
#[derive(Clone, Copy)]
pub enum Tolerance {
    Exact,
    /// The values are computed in f32 on every device.
    Precise,
    Rounded,
    Quantised,
    /// One quantised product takes the results of two others, so their errors compound.
    Chained,
    Draws,
}

/// Runs every case. `frequency_scale` multiplies the RoPE frequencies. It is 1, except in the test
/// which shows that a check can fail.
pub fn run<B: Backend>(
    make: &impl Fn() -> Result<B>,
    frequency_scale: f32,
) -> Result<Vec<CaseOutput>> {
    let mut results = Vec::new();
    let mut case = |name: String, kind, work: &dyn Fn(KernelCase<B>) -> Result<_>| {
        let random = Rng::with_seed(results.len() as u64);
        let values = work(KernelCase { backend: make()?, random, outputs: Vec::new() })?;
        results.push(CaseOutput { name, kind, values });
        Ok(())
    };
    for dtype in [BF16, Q8_0, Q6K, Q5K, Q4K, IQ4NL, IQ4XS] {
        let kind = if dtype == BF16 { Tolerance::Rounded } else { Tolerance::Quantised };
        let columns = if dtype.block_size() == 256 { 1024 } else { 864 };
        case(format!("embedding, {dtype:?}"), Tolerance::Exact, &|t| t.embed(dtype))?;
        case(format!("product, {dtype:?}"), kind, &|t| t.project(&[dtype], columns, false))?;
    }
    let mixed = [Q4K, Q4K, IQ3S, BF16];
    case("product, mixed".into(), Tolerance::Quantised, &|t| t.project(&mixed, 256, true))?;
    case("add and norm".into(), Tolerance::Rounded, &KernelCase::add_norm)?;
    case("gate".into(), Tolerance::Rounded, &KernelCase::gate)?;
    case("output gate".into(), Tolerance::Rounded, &|it| it.combine(B::attenuate))?;
    case("adapter's sum".into(), Tolerance::Rounded, &|it| it.combine(B::add))?;
    for (dtypes, shared) in
        [([Q4K, Q5K, Q6K], false), ([IQ4XS, IQ4NL, Q8_0], true), ([BF16; 3], true)]
    {
        let kind = if dtypes[0] == BF16 { Tolerance::Rounded } else { Tolerance::Chained };
        case(format!("experts, {dtypes:?}"), kind, &|t| t.mix_experts(dtypes, shared))?;
    }
    for (tiled, order) in [(false, "grouped"), (true, "tiled")] {
        let shape = RecurrentShape { key_heads: 2, value_heads: 4, dim: 128, tiled };
        case(format!("recurrence, {order} heads"), Tolerance::Rounded, &|t| t.recur(shape))?;
    }
    case("keeping outputs".into(), Tolerance::Exact, &KernelCase::keep_outputs)?;
    for (queries, kv, dim) in [(2, 2, 128), (8, 1, 128), (6, 2, 64), (3, 1, 256)] {
        let name = format!("attention, {queries}/{kv} heads of {dim}");
        let heads = Heads { queries, kv, dim };
        if queries > kv {
            let name = format!("{name}, 8-bit cache");
            case(name, Tolerance::Quantised, &|t| {
                t.attend(&shape(heads, frequency_scale), CacheType::Bytes, 150)
            })?;
        }
        case(name, Tolerance::Rounded, &|t| {
            t.attend(&shape(heads, frequency_scale), CacheType::Floats, 421)
        })?;
        case(
            format!("biases and norms, {queries}/{kv} heads of {dim}"),
            Tolerance::Rounded,
            &|t| t.adjust_heads(heads),
        )?;
    }
    let unrotated = shape(Heads { queries: 4, kv: 1, dim: 128 }, 0.0);
    case("positionless attention".into(), Tolerance::Rounded, &|t| {
        t.attend(&unrotated, CacheType::Floats, 421)
    })?;
    case("log-probabilities".into(), Tolerance::Precise, &|t| t.logprobs(false))?;
    case("likeliest ids".into(), Tolerance::Draws, &|t| t.logprobs(true))?;
    case("sampling".into(), Tolerance::Draws, &KernelCase::sample)?;
    case("FAN layer".into(), Tolerance::Rounded, &KernelCase::fan)?;
    Ok(results)
}

fn shape(heads: Heads, frequency_scale: f32) -> AttentionShape {
    let frequency = |i| frequency_scale * 1e4f32.powf(-2.0 * i as f32 / heads.dim as f32);
    AttentionShape { heads, frequencies: (0..heads.dim / 2).map(frequency).collect(), scale: 0.1 }
}

/// One case in progress: a new backend, a seeded generator and the outputs that are recorded so
/// far.
pub(super) struct KernelCase<B> {
    pub backend: B,
    pub random: Rng,
    pub outputs: Vec<f32>,
}

impl<B: Backend> KernelCase<B> {
    /// Returns random values within `±bound`. They are exact in bf16, so that all backends get the
    /// same inputs.
    pub fn values(&mut self, count: usize, bound: f32) -> Vec<f32> {
        let value = |_| bf16::from_f32(bound * (2.0 * self.random.f32() - 1.0)).to_f32();
        (0..count).map(value).collect()
    }

    pub fn fill(&mut self, rows: &mut B::Rows, count: usize, bound: f32) -> Result<()> {
        let values = self.values(count, bound);
        self.backend.write(rows, &values)
    }

    pub fn record(&mut self, rows: &B::Rows, count: usize) -> Result<()> {
        self.backend.read(rows, count).map(|values| self.outputs.extend(values))
    }

    /// Returns random weights. Every 16 have their own range, so that a kernel which uses the wrong
    /// scale gives a wrong result.
    pub fn weights(&mut self, dtype: Dtype, rows: usize, columns: usize) -> Result<Stored> {
        if dtype.candle().is_none() {
            return Ok(Stored::random_codes(dtype, rows, columns, 0.4, self.random.u64(..)));
        }
        let mut values = Vec::new();
        while values.len() < rows * columns {
            let spread = 0.1 + self.random.f32();
            values.extend(self.values(16, spread));
        }
        Stored::from_f32(&values, columns).convert(dtype)
    }

    /// A plan of `rows` rows, whose tokens are all different and below 128.
    pub fn plan(&mut self, rows: usize) -> Plan {
        let tree = Tree::random(&mut self.random, 128);
        tree.plan(&tree.pick(&mut self.random, rows))
    }

    fn embed(mut self, dtype: Dtype) -> Result<Vec<f32>> {
        let weights = self.weights(dtype, 128, 512)?;
        let table = self.backend.table(weights)?;
        let mut out = self.backend.precise_rows(512)?;
        for rows in [5, 7] {
            let plan = self.plan(rows);
            self.backend.step(&plan, |ops| ops.embed(&plan, &table, 2.0, &mut out))?;
            self.record(&out, rows)?;
        }
        Ok(self.outputs)
    }

    fn project(mut self, dtypes: &[Dtype], columns: usize, precise: bool) -> Result<Vec<f32>> {
        let each = if dtypes.len() == 1 { 393 } else { 72 };
        let parts = dtypes.iter().map(|&dtype| self.weights(dtype, each, columns));
        let parts = parts.collect::<Result<_>>()?;
        let matrix = self.backend.matrix(parts)?;
        let mut input = self.backend.rows(columns)?;
        let allocate = if precise { B::precise_rows } else { B::rows };
        let mut out = allocate(&mut self.backend, each * dtypes.len())?;
        for rows in [1, 8, 13, 30, 41, 64, 70, 100] {
            let plan = self.plan(rows);
            self.fill(&mut input, rows * columns, 1.0)?;
            self.backend.step(&plan, |ops| ops.project(&matrix, &input, &mut out))?;
            self.record(&out, rows)?;
        }
        Ok(self.outputs)
    }

    fn add_norm(mut self) -> Result<Vec<f32>> {
        const WIDTH: usize = 8208;
        let weight = self.values(WIDTH, 2.0);
        let weight = self.backend.vector(weight)?;
        let mut x = self.backend.precise_rows(WIDTH)?;
        let mut delta = self.backend.rows(WIDTH)?;
        let mut out = self.backend.rows(WIDTH)?;
        for (rows, adds) in [(3, true), (9, false)] {
            let plan = self.plan(rows);
            self.fill(&mut x, rows * WIDTH, 1.0)?;
            self.fill(&mut delta, rows * WIDTH, 1.0)?;
            let delta = adds.then_some(&delta);
            // The epsilon is large, so that a kernel which ignores it fails.
            self.backend.step(&plan, |ops| ops.add_norm(&mut x, delta, &weight, 0.25, &mut out))?;
            self.record(&x, rows)?;
            self.record(&out, rows)?;
        }
        Ok(self.outputs)
    }

    fn adjust_heads(mut self, heads: Heads) -> Result<Vec<f32>> {
        let bias = self.values(heads.qkv_width(), 1.0);
        let gains = self.values(2 * heads.dim, 2.0);
        let bias = self.backend.vector(bias)?;
        let gains = self.backend.vector(gains)?;
        let mut qkv = self.backend.rows(heads.qkv_width())?;
        let attention = self.backend.attention(&shape(heads, 1.0))?;
        for (rows, bias, gains) in [(3, Some(&bias), None), (9, None, Some(&gains))] {
            let plan = self.plan(rows);
            self.fill(&mut qkv, rows * heads.qkv_width(), 1.0)?;
            self.backend
                .step(&plan, |ops| ops.adjust_heads(&attention, &mut qkv, bias, gains, 0.25))?;
            self.record(&qkv, rows)?;
        }
        Ok(self.outputs)
    }

    fn fan(mut self) -> Result<Vec<f32>> {
        const WIDTH: usize = 2072;
        const GIVEN: usize = WIDTH - 520;
        let bias = self.values(GIVEN, 1.0);
        let plan = self.plan(5);
        let mut input = self.backend.precise_rows(GIVEN)?;
        let mut out = self.backend.rows(WIDTH)?;
        let bias = self.backend.vector(bias)?;
        self.fill(&mut input, 5 * GIVEN, 4.0)?;
        self.backend.step(&plan, |ops| ops.fan(&input, &bias, &mut out))?;
        self.record(&out, 5).map(|()| self.outputs)
    }

    fn gate(mut self) -> Result<Vec<f32>> {
        const WIDTH: usize = 2072;
        let mut gate_up = self.backend.rows(2 * WIDTH)?;
        let mut out = self.backend.rows(WIDTH)?;
        let plan = self.plan(5);
        self.fill(&mut gate_up, 5 * 2 * WIDTH, 6.0)?;
        self.backend.step(&plan, |ops| ops.gate(&gate_up, &mut out))?;
        self.record(&out, 5).map(|()| self.outputs)
    }

    fn combine(
        mut self,
        operation: fn(&mut B, &B::Rows, &mut B::Rows) -> Result<()>,
    ) -> Result<Vec<f32>> {
        const WIDTH: usize = 2072;
        let mut gates = self.backend.rows(WIDTH)?;
        let mut rows = self.backend.rows(WIDTH)?;
        let plan = self.plan(5);
        self.fill(&mut gates, 5 * WIDTH, 6.0)?;
        self.fill(&mut rows, 5 * WIDTH, 1.0)?;
        self.backend.step(&plan, |ops| operation(ops, &gates, &mut rows))?;
        self.record(&rows, 5).map(|()| self.outputs)
    }

    fn keep_outputs(mut self) -> Result<Vec<f32>> {
        const WIDTH: usize = 1048;
        let mut both = [self.backend.rows(WIDTH)?, self.backend.precise_rows(WIDTH)?];
        for count in [0, 3, 19, 29, 40] {
            let mut outputs = self.random.choose_multiple(0..40, count);
            outputs.sort();
            let plan = Plan { outputs, ..self.plan(40) };
            both.iter_mut().try_for_each(|rows| self.fill(rows, 40 * WIDTH, 1.0))?;
            self.backend.step(&plan, |ops| {
                both.iter_mut().try_for_each(|rows| ops.keep_outputs(&plan, rows))
            })?;
            both.iter().try_for_each(|rows| self.record(rows, count))?;
        }
        Ok(self.outputs)
    }

    /// Fills the cache for a whole tree in chunks, as a prefill does. It then recomputes scattered
    /// nodes, as decoding does.
    fn attend(
        mut self,
        shape: &AttentionShape,
        held_as: CacheType,
        size: usize,
    ) -> Result<Vec<f32>> {
        let heads = shape.heads;
        let attention = self.backend.attention(shape)?;
        let mut cache = self.backend.cache(&attention, size, held_as)?;
        let mut qkv = self.backend.rows(heads.qkv_width())?;
        let mut out = self.backend.rows(heads.queries * heads.dim)?;
        for _ in 0..2 {
            let tree = Tree::random(&mut self.random, size);
            let mut steps: Vec<_> = Vec::from_iter(0..size).chunks(123).map(Vec::from).collect();
            steps.extend([1, 2, 27, 90].map(|rows| tree.pick(&mut self.random, rows)));
            for plan in steps.iter().map(|nodes| tree.plan(nodes)) {
                // The range is wide enough for a few keys to dominate the softmax, so that a wrong
                // key is not averaged away.
                self.fill(&mut qkv, plan.rows() * heads.qkv_width(), 2.0)?;
                self.backend.step(&plan, |ops| {
                    ops.rotate_and_store(&plan, &attention, &mut qkv, &mut cache)?;
                    ops.attend(&plan, &attention, &qkv, &cache, &mut out)
                })?;
                self.record(&out, plan.rows())?;
            }
        }
        Ok(self.outputs)
    }

    /// Records the most likely ids if `ids` is true, and otherwise their log-probabilities. The
    /// logits include ties.
    fn logprobs(mut self, ids: bool) -> Result<Vec<f32>> {
        const VOCABULARY: usize = 9001;
        let mut logits = self.backend.precise_rows(VOCABULARY)?;
        for count in [1, 7u32] {
            let query =
                |index| Query { output: index % 3, id: self.random.u32(..VOCABULARY as u32) };
            let queries = (0..count).map(query).collect();
            let mut values = self.values(3 * VOCABULARY, 1.0);
            values.iter_mut().for_each(|value| *value = 12.0 * value.powi(15));
            values[2 * VOCABULARY - 1] = 13.0;
            self.backend.write(&mut logits, &values)?;
            for answer in self.backend.logprobs(&Plan { queries, ..Plan::default() }, &logits)? {
                match ids {
                    true => self.outputs.extend(answer.ids.map(|id| id as f32)),
                    false => {
                        self.outputs.extend([answer.logprob].into_iter().chain(answer.logprobs))
                    }
                }
            }
        }
        Ok(self.outputs)
    }

    /// The logits take few distinct values, so there are ties for the maximum and at the edge of
    /// each nucleus.
    fn sample(mut self) -> Result<Vec<f32>> {
        const VOCABULARY: usize = 9001;
        let mut logits = self.backend.precise_rows(VOCABULARY)?;
        let settings = [
            (0.0, 0.9, 0),
            (0.0, 1.0, 3),
            (1.0, 1.0, 0),
            (0.8, 0.95, 3),
            (0.3, 0.5, 0),
            (2.0, 1e-3, 0),
        ];
        for draw_count in [40, 90] {
            let mut plan = Plan { outputs: vec![0, 1], ..self.plan(2) };
            let boosted = self.random.u32(..VOCABULARY as u32);
            let biases = [(boosted, 16.0), (7, f32::NEG_INFINITY), (boosted, 12.0)];
            plan.biases = biases.map(|(id, amount)| Bias { id, amount }).into();
            for output in 0..2 {
                for (temperature, top_p, bias_count) in settings {
                    let first_bias = 0;
                    let padding = 0;
                    plan.draws.extend((0..draw_count).map(|_| {
                        let key = self.random.u64(..);
                        Draw { key, output, temperature, top_p, first_bias, bias_count, padding }
                    }));
                }
            }
            let mut values = self.values(2 * VOCABULARY, 1.0);
            values.iter_mut().for_each(|value| *value = 12.0 * value.powi(15));
            values[boosted as usize] = -12.0;
            self.backend.write(&mut logits, &values)?;
            let ids = self.backend.step(&plan, |ops| ops.sample(&plan, &logits))?;
            self.outputs.extend(ids.into_iter().map(|id| id as f32));
        }
        Ok(self.outputs)
    }
}
