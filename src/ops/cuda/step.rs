//! Converts a plan to the form that the kernels read. It is padded to one of a few shapes, so that
//! graphs can be reused, and packed into one array for a single upload.
//!
//! A padding row goes through the model like any other, but stores no key and attends to none.

use bytemuck::cast_slice;

use super::attention::Work;
use crate::ops::{Draw, Plan};

const NO_SLOT: u32 = u32::MAX;

/// The padded size of a step. A step's commands depend on nothing else, so this is the key for its
/// graph.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub rows: usize,
    pub outputs: usize,
}

impl Shape {
    pub fn of(plan: &Plan) -> Self {
        let rows = padded(plan.rows());
        let outputs = match plan.outputs.len() {
            0 => 0,
            count => count.next_power_of_two().clamp(8, rows),
        };
        Self { rows, outputs }
    }
}

/// Rounds a row count up so that it divides into batches of 128 and at most one smaller batch of a
/// size that has a kernel.
pub fn padded(rows: usize) -> usize {
    rows.next_multiple_of(match rows {
        ..=8 => 8,
        9..=64 => 16,
        65..=256 => 32,
        _ => 64,
    })
}

/// Packs a plan as the `Step` of kernels/step.cuh: first the offset and length of each list, and
/// then the lists.
pub fn pack(plan: &Plan, shape: Shape, work: &Work) -> Vec<u32> {
    let pad = |values: &[u32], filler| {
        let mut values = values.to_vec();
        values.resize(shape.rows, filler);
        values
    };
    let mut outputs = plan.outputs.clone();
    outputs.extend(outputs.len() as u32..shape.outputs as u32);
    let tokens = pad(&plan.tokens, 0);
    let positions = pad(&plan.positions, 0);
    let slots = pad(&plan.slots, NO_SLOT);
    let nucleus_starts = nucleus_starts(plan);

    fn list<T: bytemuck::Pod>(items: &[T]) -> (&[u32], usize) {
        (cast_slice(items), items.len())
    }
    let lists = [
        list(&tokens),
        list(&positions),
        list(&slots),
        list(&outputs),
        list(&work.keys),
        list(&work.visits),
        list(&work.tasks),
        list(&work.merge_starts),
        list(&work.merges),
        list(&plan.draws),
        list(&plan.biases),
        list(&nucleus_starts),
        list(&plan.windows),
        list(&plan.recalls),
        list(&plan.trails),
    ];
    let mut words = vec![0; 2 * lists.len()];
    for (index, (items, count)) in lists.into_iter().enumerate() {
        words.resize(words.len().next_multiple_of(4), 0);
        words[2 * index] = 4 * (words.len() - 2 * index) as u32;
        words[2 * index + 1] = count as u32;
        words.extend(items);
    }
    words
}

/// Returns the start of each run of draws that differ only in their random keys, followed by the
/// end of the last run.
fn nucleus_starts(plan: &Plan) -> Vec<u32> {
    let nucleus = |draw: &Draw| (draw.output, draw.temperature, draw.top_p);
    let alike = |a: &Draw, b: &Draw| {
        nucleus(a) == nucleus(b) && plan.biases[a.biases()] == plan.biases[b.biases()]
    };
    let mut starts = vec![0];
    for run in plan.draws.chunk_by(alike) {
        starts.push(starts[starts.len() - 1] + run.len() as u32);
    }
    starts
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn steps_of_up_to_512_rows_take_few_shapes_and_each_has_a_product_kernel() {
        let mut heights = HashSet::new();
        for rows in 1..=512 {
            let plan = Plan { tokens: vec![0; rows], outputs: vec![0; rows], ..Plan::default() };
            let shape = Shape::of(&plan);
            assert!(rows <= shape.outputs && shape.outputs <= shape.rows);
            assert!([0, 8, 16, 32, 48, 64, 96].contains(&(shape.rows % 128)));
            heights.insert(shape.rows);
        }
        assert_eq!(heights.len(), 15);
    }
}
