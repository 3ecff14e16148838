//! The rows and draws of one step, and their layout as a [`Plan`].
//!
//! A row belongs to a node of the tree, not to a branch. Branches that reach one node in one step
//! therefore share its row, which is all there is to twins.

use std::collections::HashMap;

use super::tree::{Slot, Tree};
use crate::generation::Sampling;
use crate::ops::{Bias, Draw, Plan, Query, Segment};

#[derive(Default)]
pub struct Batch {
    /// For each node to compute, what is wanted of its logits.
    rows: HashMap<Slot, Uses>,
    draws: Vec<Draw>,
    biases: Vec<Bias>,
}

#[derive(Default)]
struct Uses {
    /// Indices of draws.
    draws: Vec<usize>,
    /// Branches that are reading, each with the id that it has next.
    readers: Vec<(usize, u32)>,
}

/// A step as the model runs it, and whose results are whose.
pub struct Layout {
    pub plan: Plan,
    /// Each draw's place in the plan.
    pub places: Vec<usize>,
    /// The branch that asked each of the plan's queries. A branch's are in the order of its ids.
    pub readers: Vec<usize>,
}

impl Batch {
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    pub fn has_row(&self, slot: Slot) -> bool {
        self.rows.contains_key(&slot)
    }

    /// Returns whether the row is new.
    pub fn add_row(&mut self, slot: Slot) -> bool {
        let before = self.rows.len();
        self.rows.entry(slot).or_default();
        self.rows.len() > before
    }

    /// Asks for a token from each of `slots` with its key, and returns the index of the first draw.
    pub fn add_draws(
        &mut self,
        sampling: &Sampling,
        draws: impl Iterator<Item = (Slot, u64)>,
    ) -> usize {
        let first_bias = self.biases.len() as u32;
        let bias_count = sampling.biases.len() as u32;
        self.biases.extend(sampling.biases.iter().map(|&(id, amount)| Bias { id, amount }));
        let first = self.draws.len();
        let temperature = sampling.temperature;
        let top_p = sampling.top_p;
        for (slot, key) in draws {
            self.rows.entry(slot).or_default().draws.push(self.draws.len());
            self.draws.push(Draw {
                key,
                output: 0,
                temperature,
                top_p,
                first_bias,
                bias_count,
                padding: 0,
            });
        }
        first
    }

    /// Asks, for `branch`, how likely `id` is to follow `slot`.
    pub fn add_query(&mut self, branch: usize, slot: Slot, id: u32) {
        self.rows.entry(slot).or_default().readers.push((branch, id));
    }

    /// Lays the step out depth first.
    pub fn lay_out(self, tree: &Tree) -> Layout {
        enum Visit {
            Open(Slot),
            Close(usize),
        }
        let marks = self.mark(tree);
        let needed =
            |parent| tree.children(parent).filter(|&child| marks[child as usize] != Mark::Unread);
        let mut plan = Plan::default();
        let mut places = vec![0; self.draws.len()];
        let mut readers = Vec::new();
        let mut visits: Vec<_> = needed(None).map(Visit::Open).collect();
        while let Some(visit) = visits.pop() {
            let mut slot = match visit {
                Visit::Open(slot) => slot,
                Visit::Close(index) => {
                    plan.segments[index].row_count =
                        plan.rows() as u32 - plan.segments[index].first_row;
                    continue;
                }
            };
            let first_key = plan.keys.len() as u32;
            let first_row = plan.rows() as u32;
            let position = tree.position(slot);
            visits.push(Visit::Close(plan.segments.len()));
            loop {
                plan.keys.push(slot);
                if marks[slot as usize] == Mark::Row {
                    self.lay_row(tree, slot, &mut plan, &mut places, &mut readers);
                }
                let mut children = needed(Some(slot));
                match (children.next(), children.next()) {
                    (Some(only), None) => slot = only,
                    _ => break visits.extend(needed(Some(slot)).map(Visit::Open)),
                }
            }
            let key_count = plan.keys.len() as u32 - first_key;
            plan.segments.push(Segment { first_key, key_count, position, first_row, row_count: 0 });
        }
        plan.biases = self.biases;
        Layout { plan, places, readers }
    }

    fn mark(&self, tree: &Tree) -> Vec<Mark> {
        let mut marks = vec![Mark::Unread; tree.extent()];
        for &row in self.rows.keys() {
            for slot in tree.ancestry(row) {
                if marks[slot as usize] != Mark::Unread {
                    break;
                }
                marks[slot as usize] = Mark::Read;
            }
            marks[row as usize] = Mark::Row;
        }
        marks
    }

    fn lay_row(
        &self,
        tree: &Tree,
        slot: Slot,
        plan: &mut Plan,
        places: &mut [usize],
        readers: &mut Vec<usize>,
    ) {
        let uses = &self.rows[&slot];
        let output = plan.outputs.len() as u32;
        for &index in &uses.draws {
            places[index] = plan.draws.len();
            plan.draws.push(Draw { output, ..self.draws[index] });
        }
        for &(branch, id) in &uses.readers {
            readers.push(branch);
            plan.queries.push(Query { output, id });
        }
        if !uses.draws.is_empty() || !uses.readers.is_empty() {
            plan.outputs.push(plan.rows() as u32);
        }
        plan.tokens.push(tree.token(slot));
        plan.positions.push(tree.position(slot));
        plan.slots.push(slot);
    }
}

/// A node's part in a step.
#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unread,
    Read,
    Row,
}
