//! Collects the work of one forward pass, and lays it out as a [`Plan`] for the model.
//!
//! A row is one token that goes through the model, and a draw is one token that is sampled from a
//! row's logits. A row belongs to a node of the KV tree and not to a branch, so branches that reach
//! the same node in the same step share its row.

use std::collections::HashMap;

use super::tree::{KvTree, Slot};
use crate::generation::Sampling;
use crate::ops::{Bias, Draw, Plan, Query, Segment};

/// The bias that restricts sampling to a few ids. It is far more than logits differ by, so the
/// weights of all other ids become 0, and it is small enough for an `f32` to keep the differences
/// among the allowed logits to about 0.0001.
const ALLOWED_BIAS: f32 = 1024.0;

#[derive(Default)]
pub struct Batch {
    /// The nodes to compute, each with what is needed from its logits.
    rows: HashMap<Slot, LogitUses>,
    draws: Vec<Draw>,
    biases: Vec<Bias>,
}

#[derive(Default)]
struct LogitUses {
    /// Indices into the batch's `draws`.
    draws: Vec<usize>,
    /// The branches that are scoring a given text, each with the token whose log-probability it
    /// needs.
    readers: Vec<(usize, u32)>,
}

/// The plan of a step, and the tables that map the plan's results back to branches.
pub struct StepLayout {
    pub plan: Plan,
    /// For each draw, in the order in which it was added, its index in the plan.
    pub draw_indices: Vec<usize>,
    /// For each of the plan's queries, the branch that asked for it. The queries of one branch are
    /// in the order of its tokens.
    pub readers: Vec<usize>,
}

impl Batch {
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    pub fn has_row(&self, slot: Slot) -> bool {
        self.rows.contains_key(&slot)
    }

    /// Adds a row for `slot`. Returns false if the batch already had one.
    pub fn add_row(&mut self, slot: Slot) -> bool {
        let before = self.rows.len();
        self.rows.entry(slot).or_default();
        self.rows.len() > before
    }

    /// Returns the number of draws so far, which is the index of the next.
    pub fn draws(&self) -> usize {
        self.draws.len()
    }

    /// Requests one token from the row of `slot` for each random key. If `allowed` is not empty,
    /// only those ids are sampled from.
    pub fn add_draws(
        &mut self,
        sampling: &Sampling,
        allowed: &[u32],
        slot: Slot,
        keys: impl Iterator<Item = u64>,
    ) {
        let first_bias = self.biases.len() as u32;
        self.biases.extend(sampling.biases.iter().map(|&(id, amount)| Bias { id, amount }));
        let amount = ALLOWED_BIAS * sampling.temperature.max(1.0);
        self.biases.extend(allowed.iter().map(|&id| Bias { id, amount }));
        let bias_count = self.biases.len() as u32 - first_bias;
        let temperature = sampling.temperature;
        let top_p = sampling.top_p;
        for key in keys {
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
    }

    /// Requests, on behalf of `branch`, the log-probability that `id` follows `slot`.
    pub fn add_query(&mut self, branch: usize, slot: Slot, id: u32) {
        self.rows.entry(slot).or_default().readers.push((branch, id));
    }

    /// Orders the rows depth first, so that the rows which attend to one segment of the tree are
    /// contiguous.
    pub fn lay_out(self, tree: &KvTree) -> StepLayout {
        enum Traversal {
            Open(Slot),
            Close(usize),
        }
        let roles = self.node_roles(tree);
        let needed = |parent| {
            tree.children(parent).filter(|&child| roles[child as usize] != NodeUse::Unread)
        };
        let mut plan = Plan::default();
        let mut draw_indices = vec![0; self.draws.len()];
        let mut readers = Vec::new();
        let mut visits: Vec<_> = needed(None).map(Traversal::Open).collect();
        while let Some(visit) = visits.pop() {
            let mut slot = match visit {
                Traversal::Open(slot) => slot,
                Traversal::Close(index) => {
                    plan.segments[index].row_count =
                        plan.rows() as u32 - plan.segments[index].first_row;
                    continue;
                }
            };
            let first_key = plan.keys.len() as u32;
            let first_row = plan.rows() as u32;
            let position = tree.position(slot);
            visits.push(Traversal::Close(plan.segments.len()));
            loop {
                plan.keys.push(slot);
                if roles[slot as usize] == NodeUse::Row {
                    self.lay_row(tree, slot, &mut plan, &mut draw_indices, &mut readers);
                }
                let mut children = needed(Some(slot));
                match (children.next(), children.next()) {
                    (Some(only), None) => slot = only,
                    _ => break visits.extend(needed(Some(slot)).map(Traversal::Open)),
                }
            }
            let key_count = plan.keys.len() as u32 - first_key;
            plan.segments.push(Segment { first_key, key_count, position, first_row, row_count: 0 });
        }
        plan.biases = self.biases;
        StepLayout { plan, draw_indices, readers }
    }

    /// Marks the rows of this step, and their ancestors, whose keys and values the rows attend to.
    fn node_roles(&self, tree: &KvTree) -> Vec<NodeUse> {
        let mut roles = vec![NodeUse::Unread; tree.extent()];
        for &row in self.rows.keys() {
            for slot in tree.ancestry(row) {
                if roles[slot as usize] != NodeUse::Unread {
                    break;
                }
                roles[slot as usize] = NodeUse::Read;
            }
            roles[row as usize] = NodeUse::Row;
        }
        roles
    }

    fn lay_row(
        &self,
        tree: &KvTree,
        slot: Slot,
        plan: &mut Plan,
        draw_indices: &mut [usize],
        readers: &mut Vec<usize>,
    ) {
        let uses = &self.rows[&slot];
        let output = plan.outputs.len() as u32;
        for &index in &uses.draws {
            draw_indices[index] = plan.draws.len();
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

/// Says whether a step ignores a node, reads its keys and values, or computes it.
#[derive(Clone, Copy, PartialEq)]
enum NodeUse {
    Unread,
    Read,
    Row,
}
