//! Random KV trees for tests, and plans that compute some of their nodes.

use std::ops::Range;

use fastrand::Rng;

use crate::ops::{Plan, Segment};

/// A forest whose nodes are numbered depth first.
pub struct Tree {
    runs: Vec<NodeRun>,
    /// The cache slot of each node. The slots are shuffled.
    slots: Vec<u32>,
}

/// A chain of nodes with no branching.
struct NodeRun {
    nodes: Range<usize>,
    position: usize,
    /// The first node that is neither in this run nor descended from it.
    end: usize,
}

impl Tree {
    /// Most runs are a few nodes long, and some span several tiles of keys.
    pub fn random(random: &mut Rng, size: usize) -> Self {
        let mut runs: Vec<NodeRun> = Vec::new();
        let mut path = Vec::<usize>::new();
        let mut first = 0;
        while first < size {
            let longest = [3, 3, 12, 12, 40, 200][random.usize(..6)];
            let nodes = first..size.min(first + random.usize(1..=longest));
            let climb = [0, 0, 0, 1, 1, 3][random.usize(..6)];
            path.truncate(path.len().saturating_sub(climb));
            let position = path.iter().map(|&run| runs[run].nodes.len()).sum();
            first = nodes.end;
            path.push(runs.len());
            runs.push(NodeRun { nodes, position, end: first });
            path.iter().for_each(|&run| runs[run].end = first);
        }
        let mut slots: Vec<_> = (0..size as u32).collect();
        random.shuffle(&mut slots);
        Self { runs, slots }
    }

    /// Returns up to `count` random nodes, in ascending order.
    pub fn pick(&self, random: &mut Rng, count: usize) -> Vec<usize> {
        let mut nodes = random.choose_multiple(0..self.slots.len(), count);
        nodes.sort();
        nodes
    }

    /// Returns a plan with a row for each of `nodes`, which must be in ascending order. Each row's
    /// token is the number of its node.
    pub fn plan(&self, nodes: &[usize]) -> Plan {
        let mut plan = Plan::default();
        let row = |node| nodes.partition_point(|&other| other < node);
        for run in &self.runs {
            let rows = row(run.nodes.start)..row(run.end);
            let Some(&deepest) = nodes[rows.clone()].last() else { continue };
            let keys = &self.slots[run.nodes.start..run.nodes.end.min(deepest + 1)];
            plan.segments.push(Segment {
                first_key: plan.keys.len() as u32,
                key_count: keys.len() as u32,
                position: run.position as u32,
                first_row: rows.start as u32,
                row_count: rows.len() as u32,
            });
            plan.keys.extend(keys);
            for &node in &nodes[rows.start..row(run.nodes.end)] {
                plan.tokens.push(node as u32);
                plan.positions.push((run.position + node - run.nodes.start) as u32);
                plan.slots.push(self.slots[node]);
            }
        }
        plan
    }
}
