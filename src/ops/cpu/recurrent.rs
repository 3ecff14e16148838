//! Gated DeltaNet over the KV tree; [`RecurrentShape`] has the arithmetic.
//!
//! Heads never meet, so a task takes one key head with its value heads through the whole plan.

use std::ops::Range;

use half::f16;
use rayon::prelude::*;

use super::kept::Kept;
use super::rows::{Rows, Strip};
use super::simd::{Isa, LANES, Lanes, Simd, reduce, vectorised};
use crate::ops::{NOTHING, Plan, Recall, RecurrentShape, RecurrentWeights, WINDOW};

/// The columns of a state that are worked on at once, which fit in registers on any processor.
const BAND: usize = 2 * LANES;
type Band = [Lanes<f32>; 2];

/// What has decayed to less than this is not read. It could change no sum, and would lead to
/// subnormal numbers, which are slow.
const FORGOTTEN: f32 = 1e-12;

pub struct Recurrent {
    pub shape: RecurrentShape,
    pub weights: RecurrentWeights,
}

/// One layer's traces and states, by key head. Pages that nothing has used yet take no memory.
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
        fn heads<T: Kept>(
            shape: RecurrentShape,
            traces: usize,
            states: usize,
        ) -> Option<Vec<HeadMemory<T>>> {
            let (group, n) = (shape.group(), shape.dim / LANES);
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

    fn recur_in<T: Kept>(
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
        let (mut rest, mut outs) =
            (out.strip(), Vec::from_iter((0..key_heads).map(|_| Vec::new())));
        for head in 0..value_heads {
            let key_head = if tiled { head % key_heads } else { head / shape.group() };
            outs[key_head].push((head, rest.take(dim)));
        }
        let tasks = memory.par_iter_mut().zip(outs).enumerate().with_max_len(1);
        tasks.for_each(|(key_head, (memory, outs))| {
            let values = outs.iter().map(|(head, _)| 2 * key_heads + head);
            let heads = [key_head, key_heads + key_head].into_iter().chain(values);
            let channels = heads.map(|head| head * dim..(head + 1) * dim).collect();
            let mut task = Task { layer: self, plan, input, epsilon, channels, memory };
            vectorised!(isa, |simd| task.run(simd, outs));
        });
    }
}

/// One key head and its value heads.
struct Task<'a, T> {
    layer: &'a Recurrent,
    plan: &'a Plan,
    input: &'a Rows,
    epsilon: f32,
    /// Where its query, its key and each of its values lie in a row.
    channels: Vec<Range<usize>>,
    memory: &'a mut HeadMemory<T>,
}

impl<T: Kept> Task<'_, T> {
    #[inline(always)]
    fn run<S: Simd>(&mut self, simd: S, mut outs: Vec<(usize, Strip<'_>)>) {
        let (plan, shape) = (self.plan, self.layer.shape);
        let (dim, n, group) = (shape.dim, shape.dim / LANES, shape.group());
        for (window, row) in plan.windows.iter().zip(self.input.iter()) {
            let trace =
                self.memory.inputs[window[WINDOW - 1] as usize * (2 + group) * n..].chunks_mut(n);
            trace.zip(&self.channels).for_each(|(kept, at)| T::keep(kept, &row[at.clone()]));
        }

        let (mut mixed, mut reading) = (vec![0.0; (2 + group) * dim], vec![0.0; dim]);
        let mut overlaps = Vec::new();
        for recall in &plan.recalls {
            if recall.row == NOTHING {
                self.fold(simd, recall);
                continue;
            }
            let (row, window) = (recall.row as usize, plan.windows[recall.row as usize]);
            let own = window[WINDOW - 1] as usize;
            self.convolve(simd, window, &mut mixed);
            let (query, rest) = mixed.split_at_mut(dim);
            let (key, values) = rest.split_at_mut(dim);
            normalise(query, 1.0 / (dim as f32).sqrt());
            normalise(key, 1.0);
            T::keep(&mut self.memory.writes[own * (1 + group) * n..][..n], key);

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

                let probe = Probe {
                    key,
                    query,
                    overlaps: &overlaps,
                    decay,
                    strength: simd.sigmoid(logits[*head]),
                };
                self.read(simd, recall, member, &probe, update, &mut reading);
                T::keep(
                    &mut self.memory.writes[(own * (1 + group) + 1 + member) * n..][..n],
                    update,
                );
                reading.iter_mut().zip(&*update).for_each(|(x, update)| *x += own_overlap * update);

                let mean_square = reduce(&reading, 0.0, |x| x * x, |a, b| a + b) / dim as f32;
                let scale = 1.0 / (mean_square + self.epsilon).sqrt();
                let parts = reading.iter().zip(gains).zip(&gates[*head * dim..]);
                for (out, ((x, gain), &gate)) in out.row(row).iter_mut().zip(parts) {
                    *out = x * scale * gain * gate * simd.sigmoid(gate);
                }
            }
        }
    }

    /// A trace's key, for part 0, and then each value head's update.
    #[inline(always)]
    fn written(&self, trace: usize, part: usize) -> &[T] {
        let (n, group) = (self.layer.shape.dim / LANES, self.channels.len() - 2);
        &self.memory.writes[(trace * (1 + group) + part) * n..][..n]
    }

    /// Where one value head's part of a state lies.
    #[inline(always)]
    fn state(&self, state: u32, member: usize) -> Range<usize> {
        let (len, group) = (self.layer.shape.dim.pow(2) / BAND, self.channels.len() - 2);
        let start = (state as usize * group + member) * len;
        start..start + len
    }

    /// The silu of each channel's weighted sum over the window.
    #[inline(always)]
    fn convolve<S: Simd>(&self, simd: S, window: [u32; WINDOW], mixed: &mut [f32]) {
        let (shape, width) = (self.layer.shape, mixed.len() / LANES);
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

    /// Turns `value` into the row's update, and sets `reading` to what its query finds without that.
    #[inline(always)]
    fn read<S: Simd>(
        &self,
        simd: S,
        recall: &Recall,
        member: usize,
        probe: &Probe<'_>,
        value: &mut [f32],
        reading: &mut [f32],
    ) {
        let (dim, group) = (value.len(), self.channels.len() - 2);
        let trail = self.plan.trails[recall.trail()].iter().zip(probe.overlaps);
        let (mut terms, mut count) = ([(&[][..], [0.0; 2]); Recall::LONGEST_TRAIL], 0);
        let mut left = probe.decay;
        for (&trace, overlaps) in trail.rev() {
            if left < FORGOTTEN {
                break;
            }
            terms[count] = (
                self.written(trace as usize, 1 + member),
                [overlaps[0] * left, overlaps[1] * left],
            );
            count += 1;
            left *= self.memory.decays[trace as usize * group + member];
        }
        let has_state = recall.state != NOTHING && left >= FORGOTTEN;

        let bands =
            value.as_chunks_mut::<BAND>().0.iter_mut().zip(reading.as_chunks_mut::<BAND>().0);
        for (band, (value, reading)) in bands.enumerate() {
            // By the key and by the query.
            let mut found = [[simd.splat(0.0); 2]; 2];
            if has_state {
                let state = &self.memory.states[self.state(recall.state, member)][band * dim..];
                for ((line, &key), &query) in state.iter().zip(probe.key).zip(probe.query) {
                    add_outer(
                        simd,
                        &mut found,
                        [key, query],
                        [simd.load(&line[0]), simd.load(&line[1])],
                    );
                }
                scale_all(simd, &mut found, left);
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
                *value = probe.strength * (*value - recalled);
            }
            reading
                .copy_from_slice([simd.store(found[1][0]), simd.store(found[1][1])].as_flattened());
        }
    }

    /// Applies a trail to a state, as one matrix product for each value head.
    #[inline(always)]
    fn fold<S: Simd>(&mut self, simd: S, recall: &Recall) {
        let (dim, group) = (self.layer.shape.dim, self.channels.len() - 2);
        let trail = &self.plan.trails[recall.trail()];
        // Newest first. The padding spreads a column over the cache's sets.
        let (mut keys, stride) = (Vec::with_capacity(trail.len() * (dim + LANES)), dim + LANES);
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
            let mut left = 1.0;
            updates.clear();
            for &trace in trail.iter().rev() {
                if left < FORGOTTEN {
                    break;
                }
                let (update, weight) =
                    (&self.written(trace as usize, 1 + member)[2 * band..], simd.splat(left));
                updates.push([
                    simd.mul(update[0].load(simd), weight),
                    simd.mul(update[1].load(simd), weight),
                ]);
                left *= self.memory.decays[trace as usize * group + member];
            }
            let from = (recall.state != NOTHING && left >= FORGOTTEN)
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
                    scale_all(simd, &mut sums, left);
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

/// What one row asks of one value head.
struct Probe<'a> {
    key: &'a [f32],
    query: &'a [f32],
    /// Of each key of the trail, with those two.
    overlaps: &'a [[f32; 2]],
    decay: f32,
    strength: f32,
}

/// The dot products of `kept` with `key` and with `query`.
#[inline(always)]
fn overlap<S: Simd, T: Kept>(simd: S, kept: &[T], key: &[f32], query: &[f32]) -> [f32; 2] {
    let (mut with_key, mut with_query) = (simd.splat(0.0), simd.splat(0.0));
    for ((kept, key), query) in kept.iter().zip(key.as_chunks().0).zip(query.as_chunks().0) {
        let kept = kept.load(simd);
        with_key = simd.mul_add(kept, simd.load(key), with_key);
        with_query = simd.mul_add(kept, simd.load(query), with_query);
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
