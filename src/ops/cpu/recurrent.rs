//! Gated DeltaNet layers over the KV tree. [`RecurrentShape`] gives the formulas, and [`Recall`]
//! explains trails and folds.
//!
//! Heads are independent, so each task takes one key head and its value heads through the whole
//! plan.

use std::ops::Range;

use half::f16;
use rayon::prelude::*;

use super::cache_element::CacheElement;
use super::rows::{Rows, Strip};
use crate::ops::simd::{Isa, LANES, Lanes, Simd, reduce, vectorised};
use crate::ops::{NOTHING, Plan, Recall, RecurrentShape, RecurrentWeights, WINDOW};

/// The number of a state's columns that are processed at once. This many fit in registers on any
/// processor.
const BAND: usize = 2 * LANES;
type Band = [Lanes<f32>; 2];

/// A trace or state that has decayed below this factor is skipped. It is too small to change a sum,
/// and it would produce subnormal numbers, which are slow.
const NEGLIGIBLE_DECAY: f32 = 1e-12;

pub struct Recurrent {
    pub shape: RecurrentShape,
    pub weights: RecurrentWeights,
}

/// One layer's traces and states, for each key head. The system commits their pages only when they
/// are first written.
pub enum Memory {
    Full(Vec<HeadMemory<Lanes<f32>>>),
    Half(Vec<HeadMemory<Lanes<f16>>>),
}

pub struct HeadMemory<T> {
    /// `[trace][query, key, values]`, before the convolution.
    inputs: Vec<T>,
    /// `[trace][key, updates]`
    writes: Vec<T>,
    /// `[trace][value head]`
    decays: Vec<f32>,
    /// `[state][value head][band][key element]`
    states: Vec<Band>,
}

impl Memory {
    pub fn new(shape: RecurrentShape, traces: usize, states: usize, full: bool) -> Option<Self> {
        fn heads<T: CacheElement>(
            shape: RecurrentShape,
            traces: usize,
            states: usize,
        ) -> Option<Vec<HeadMemory<T>>> {
            let group = shape.group();
            let n = shape.dim / LANES;
            let head = |_| {
                Some(HeadMemory {
                    inputs: bytemuck::try_zeroed_vec(traces * (2 + group) * n).ok()?,
                    writes: bytemuck::try_zeroed_vec(traces * (1 + group) * n).ok()?,
                    decays: bytemuck::try_zeroed_vec(traces * group).ok()?,
                    states: bytemuck::try_zeroed_vec(states * group * shape.dim * shape.dim / BAND)
                        .ok()?,
                })
            };
            (0..shape.key_heads).map(head).collect()
        }
        if full {
            heads(shape, traces, states).map(Self::Full)
        } else {
            heads(shape, traces, states).map(Self::Half)
        }
    }
}

impl Recurrent {
    pub fn recur(
        &self,
        isa: Isa,
        plan: &Plan,
        input: &Rows,
        epsilon: f32,
        memory: &mut Memory,
        out: &mut Rows,
    ) {
        match memory {
            Memory::Full(heads) => self.recur_in(heads, isa, plan, input, epsilon, out),
            Memory::Half(heads) => self.recur_in(heads, isa, plan, input, epsilon, out),
        }
    }

    fn recur_in<T: CacheElement>(
        &self,
        memory: &mut [HeadMemory<T>],
        isa: Isa,
        plan: &Plan,
        input: &Rows,
        epsilon: f32,
        out: &mut Rows,
    ) {
        let shape @ RecurrentShape { key_heads, value_heads, dim, tiled } = self.shape;
        out.set_len(plan.rows());
        let mut rest = out.strip();
        let mut outs = Vec::from_iter((0..key_heads).map(|_| Vec::new()));
        for head in 0..value_heads {
            let key_head = if tiled { head % key_heads } else { head / shape.group() };
            outs[key_head].push((head, rest.take(dim)));
        }
        let tasks = memory.par_iter_mut().zip(outs).enumerate().with_max_len(1);
        tasks.for_each(|(key_head, (memory, outs))| {
            let values = outs.iter().map(|(head, _)| 2 * key_heads + head);
            let heads = [key_head, key_heads + key_head].into_iter().chain(values);
            let channels = heads.map(|head| head * dim..(head + 1) * dim).collect();
            let mut task = RecurrentTask { layer: self, plan, input, epsilon, channels, memory };
            vectorised!(isa, |simd| task.run(simd, outs));
        });
    }
}

/// The work of one thread: a key head and the value heads that share it.
struct RecurrentTask<'a, T> {
    layer: &'a Recurrent,
    plan: &'a Plan,
    input: &'a Rows,
    epsilon: f32,
    /// The positions in an input row of the head's query, its key and each of its values.
    channels: Vec<Range<usize>>,
    memory: &'a mut HeadMemory<T>,
}

impl<T: CacheElement> RecurrentTask<'_, T> {
    #[inline(always)]
    fn run<S: Simd>(&mut self, simd: S, mut outs: Vec<(usize, Strip<'_>)>) {
        let plan = self.plan;
        let shape = self.layer.shape;
        let dim = shape.dim;
        let n = shape.dim / LANES;
        let group = shape.group();
        for (window, row) in plan.windows.iter().zip(self.input.iter()) {
            let trace =
                self.memory.inputs[window[WINDOW - 1] as usize * (2 + group) * n..].chunks_mut(n);
            trace.zip(&self.channels).for_each(|(cached, at)| T::store(cached, &row[at.clone()]));
        }

        let mut mixed = vec![0.0; (2 + group) * dim];
        let mut readout = vec![0.0; dim];
        let mut overlaps = Vec::new();
        for recall in &plan.recalls {
            if recall.row == NOTHING {
                self.fold(simd, recall);
                continue;
            }
            let row = recall.row as usize;
            let window = plan.windows[recall.row as usize];
            let own = window[WINDOW - 1] as usize;
            self.convolve(simd, window, &mut mixed);
            let (query, rest) = mixed.split_at_mut(dim);
            let (key, values) = rest.split_at_mut(dim);
            normalise(query, 1.0 / (dim as f32).sqrt());
            normalise(key, 1.0);
            T::store(&mut self.memory.writes[own * (1 + group) * n..][..n], key);

            overlaps.clear();
            for &trace in &plan.trails[recall.trail()] {
                overlaps.push(overlap(simd, self.written(trace as usize, 0), key, query));
            }
            let [_, own_overlap] = overlap(simd, self.written(own, 0), key, query);

            for (member, ((head, out), update)) in
                outs.iter_mut().zip(values.chunks_mut(dim)).enumerate()
            {
                let (gates, logits) =
                    self.input.row(row)[shape.channels()..].split_at(shape.output_width());
                let RecurrentWeights { rates, biases, gains, .. } = &self.layer.weights;
                let decay = (rates[*head]
                    * softplus(logits[shape.value_heads + *head] + biases[*head]))
                .exp();
                self.memory.decays[own * group + member] = decay;

                let head_input = HeadInput {
                    key,
                    query,
                    overlaps: &overlaps,
                    decay,
                    strength: simd.sigmoid(logits[*head]),
                };
                self.read(simd, recall, member, &head_input, update, &mut readout);
                T::store(
                    &mut self.memory.writes[(own * (1 + group) + 1 + member) * n..][..n],
                    update,
                );
                readout.iter_mut().zip(&*update).for_each(|(x, update)| *x += own_overlap * update);

                let mean_square = reduce(&readout, 0.0, |x| x * x, |a, b| a + b) / dim as f32;
                let scale = 1.0 / (mean_square + self.epsilon).sqrt();
                let parts = readout.iter().zip(gains).zip(&gates[*head * dim..]);
                for (out, ((x, gain), &gate)) in out.row(row).iter_mut().zip(parts) {
                    *out = x * scale * gain * gate * simd.sigmoid(gate);
                }
            }
        }
    }

    /// Returns a trace's key if `part` is 0, and otherwise the update of value head `part - 1`.
    #[inline(always)]
    fn written(&self, trace: usize, part: usize) -> &[T] {
        let n = self.layer.shape.dim / LANES;
        let group = self.channels.len() - 2;
        &self.memory.writes[(trace * (1 + group) + part) * n..][..n]
    }

    /// Returns the range of `states` that holds one value head's part of a state.
    #[inline(always)]
    fn state(&self, state: u32, member: usize) -> Range<usize> {
        let len = self.layer.shape.dim.pow(2) / BAND;
        let group = self.channels.len() - 2;
        let start = (state as usize * group + member) * len;
        start..start + len
    }

    /// Sets `mixed` to the SiLU of each channel's weighted sum over the window.
    #[inline(always)]
    fn convolve<S: Simd>(&self, simd: S, window: [u32; WINDOW], mixed: &mut [f32]) {
        let shape = self.layer.shape;
        let width = mixed.len() / LANES;
        mixed.fill(0.0);
        let taps = self.layer.weights.convolution.chunks(shape.channels());
        for (trace, weights) in window.into_iter().zip(taps).filter(|(trace, _)| *trace != NOTHING)
        {
            let inputs = self.memory.inputs[trace as usize * width..].chunks(shape.dim / LANES);
            for ((sums, inputs), at) in mixed.chunks_mut(shape.dim).zip(inputs).zip(&self.channels)
            {
                let weights = weights[at.clone()].as_chunks().0;
                for ((sum, input), weight) in
                    sums.as_chunks_mut().0.iter_mut().zip(inputs).zip(weights)
                {
                    *sum = simd.store(simd.mul_add(
                        input.load(simd),
                        simd.load(weight),
                        simd.load(sum),
                    ));
                }
            }
        }
        mixed.iter_mut().for_each(|x| *x *= simd.sigmoid(*x));
    }

    /// Replaces `value` with the row's update. Sets `readout` to the product of the query and the
    /// decayed state, which does not yet include that update.
    #[inline(always)]
    fn read<S: Simd>(
        &self,
        simd: S,
        recall: &Recall,
        member: usize,
        head_input: &HeadInput<'_>,
        value: &mut [f32],
        readout: &mut [f32],
    ) {
        let dim = value.len();
        let group = self.channels.len() - 2;
        let trail = self.plan.trails[recall.trail()].iter().zip(head_input.overlaps);
        let mut terms = [(&[][..], [0.0; 2]); Recall::LONGEST_TRAIL];
        let mut count = 0;
        let mut total_decay = head_input.decay;
        for (&trace, overlaps) in trail.rev() {
            if total_decay < NEGLIGIBLE_DECAY {
                break;
            }
            terms[count] = (
                self.written(trace as usize, 1 + member),
                [overlaps[0] * total_decay, overlaps[1] * total_decay],
            );
            count += 1;
            total_decay *= self.memory.decays[trace as usize * group + member];
        }
        let has_state = recall.state != NOTHING && total_decay >= NEGLIGIBLE_DECAY;

        let bands =
            value.as_chunks_mut::<BAND>().0.iter_mut().zip(readout.as_chunks_mut::<BAND>().0);
        for (band, (value, readout)) in bands.enumerate() {
            // The state's product with the key, and its product with the query.
            let mut found = [[simd.splat(0.0); 2]; 2];
            if has_state {
                let state = &self.memory.states[self.state(recall.state, member)][band * dim..];
                for ((line, &key), &query) in state.iter().zip(head_input.key).zip(head_input.query)
                {
                    add_outer(
                        simd,
                        &mut found,
                        [key, query],
                        [simd.load(&line[0]), simd.load(&line[1])],
                    );
                }
                scale_all(simd, &mut found, total_decay);
            }
            for &(update, weights) in &terms[..count] {
                add_outer(
                    simd,
                    &mut found,
                    weights,
                    [update[2 * band].load(simd), update[2 * band + 1].load(simd)],
                );
            }
            let recalled = [simd.store(found[0][0]), simd.store(found[0][1])];
            for (value, recalled) in value.iter_mut().zip(recalled.as_flattened()) {
                *value = head_input.strength * (*value - recalled);
            }
            readout
                .copy_from_slice([simd.store(found[1][0]), simd.store(found[1][1])].as_flattened());
        }
    }

    /// Applies a trail to a state, as one matrix product for each value head.
    #[inline(always)]
    fn fold<S: Simd>(&mut self, simd: S, recall: &Recall) {
        let dim = self.layer.shape.dim;
        let group = self.channels.len() - 2;
        let trail = &self.plan.trails[recall.trail()];
        // Gather the keys, newest first. The padding stops a column's elements from competing for
        // the same sets of the CPU's cache.
        let mut keys = Vec::with_capacity(trail.len() * (dim + LANES));
        let stride = dim + LANES;
        for &trace in trail.iter().rev() {
            for vector in self.written(trace as usize, 0) {
                keys.extend(simd.store(vector.load(simd)));
            }
            keys.extend([0.0; LANES]);
        }
        let mut updates = Vec::with_capacity(trail.len());
        for (member, band) in
            (0..group).flat_map(|member| (0..dim / BAND).map(move |band| (member, band)))
        {
            let mut total_decay = 1.0;
            updates.clear();
            for &trace in trail.iter().rev() {
                if total_decay < NEGLIGIBLE_DECAY {
                    break;
                }
                let update = &self.written(trace as usize, 1 + member)[2 * band..];
                let weight = simd.splat(total_decay);
                updates.push([
                    simd.mul(update[0].load(simd), weight),
                    simd.mul(update[1].load(simd), weight),
                ]);
                total_decay *= self.memory.decays[trace as usize * group + member];
            }
            let from = (recall.state != NOTHING && total_decay >= NEGLIGIBLE_DECAY)
                .then(|| self.state(recall.state, member));
            let into = self.state(recall.into, member).start + band * dim;
            for first in (0..dim).step_by(2) {
                let mut sums = [[simd.splat(0.0); 2]; 2];
                if let Some(from) = &from {
                    for (sums, line) in
                        sums.iter_mut().zip(&self.memory.states[from.start + band * dim + first..])
                    {
                        *sums = [simd.load(&line[0]), simd.load(&line[1])];
                    }
                    scale_all(simd, &mut sums, total_decay);
                }
                for (&update, key) in updates.iter().zip(keys.chunks_exact(stride)) {
                    add_outer(simd, &mut sums, [key[first], key[first + 1]], update);
                }
                for (sums, line) in sums.iter().zip(&mut self.memory.states[into + first..]) {
                    *line = [simd.store(sums[0]), simd.store(sums[1])];
                }
            }
        }
    }
}

/// One row's inputs to one value head.
struct HeadInput<'a> {
    key: &'a [f32],
    query: &'a [f32],
    /// The dot products of each key in the trail with `key` and with `query`.
    overlaps: &'a [[f32; 2]],
    decay: f32,
    strength: f32,
}

/// The dot products of `cached` with `key` and with `query`.
#[inline(always)]
fn overlap<S: Simd, T: CacheElement>(
    simd: S,
    cached: &[T],
    key: &[f32],
    query: &[f32],
) -> [f32; 2] {
    let mut with_key = simd.splat(0.0);
    let mut with_query = simd.splat(0.0);
    for ((cached, key), query) in cached.iter().zip(key.as_chunks().0).zip(query.as_chunks().0) {
        let cached = cached.load(simd);
        with_key = simd.mul_add(cached, simd.load(key), with_key);
        with_query = simd.mul_add(cached, simd.load(query), with_query);
    }
    let [with_key, with_query, ..] = simd.sums([with_key, with_query, with_key, with_query]);
    [with_key, with_query]
}

/// `sums[i] += weights[i] * band`.
#[inline(always)]
fn add_outer<S: Simd>(simd: S, sums: &mut [[S::F32; 2]; 2], weights: [f32; 2], band: [S::F32; 2]) {
    for i in 0..2 {
        for half in 0..2 {
            sums[i][half] = simd.mul_add(simd.splat(weights[i]), band[half], sums[i][half]);
        }
    }
}

#[inline(always)]
fn scale_all<S: Simd>(simd: S, sums: &mut [[S::F32; 2]; 2], factor: f32) {
    for sum in sums.as_flattened_mut() {
        *sum = simd.mul(*sum, simd.splat(factor));
    }
}

#[inline(always)]
fn normalise(head: &mut [f32], length: f32) {
    let scale = length / (reduce(head, 0.0, |x| x * x, |a, b| a + b) + 1e-6).sqrt();
    head.iter_mut().for_each(|x| *x *= scale);
}

fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}
