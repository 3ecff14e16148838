//! A mixture of experts. Rows are grouped by expert, so a step reads each expert's weights once.

use rayon::prelude::*;

use super::matmul::Matrix;
use super::rows::Rows;
use crate::error::Result;
use crate::ops::simd::{Isa, Portable, Simd, vectorised};
use crate::ops::{ExpertShape, Stored};

pub struct Experts {
    shape: ExpertShape,
    gate_up: Matrix,
    down: Matrix,
}

/// The assignment of one row to one expert.
struct Assignment {
    expert: usize,
    row: usize,
    weight: f32,
}

impl Experts {
    pub fn new(isa: Isa, shape: ExpertShape, matrices: &[Stored; 3]) -> Result<Self> {
        let several = |parts| Matrix::several(isa, parts, shape.count);
        Ok(Self { shape, gate_up: several(&matrices[..2])?, down: several(&matrices[2..])? })
    }

    pub fn mix(&self, isa: Isa, logits: &Rows, input: &Rows, out: &mut Rows) -> Result<()> {
        let mut assignments = Vec::with_capacity(input.len() * self.shape.chosen);
        logits
            .iter()
            .enumerate()
            .for_each(|(row, logits)| self.route(row, logits, &mut assignments));
        assignments.sort_by_key(|assignment| assignment.expert);
        let groups = Vec::from_iter(assignments.chunk_by(|a, b| a.expert == b.expert));
        let results = groups
            .par_iter()
            .with_max_len(1)
            .map(|assignments| self.run_expert(isa, assignments, input));
        let results: Vec<Rows> = results.collect::<Result<_>>()?;

        // Each row adds its results in order of expert, so that its rounding does not depend on the
        // other rows in the step.
        let mut by_row =
            Vec::from_iter(assignments.iter().zip(results.iter().flat_map(Rows::iter)));
        by_row.sort_by_key(|(assignment, _)| assignment.row);
        out.set_len(input.len());
        out.par_iter_mut().zip(by_row.par_chunks(self.shape.chosen)).for_each(|(out, by_row)| {
            match logits.row(by_row[0].0.row).get(self.shape.count) {
                Some(&shared) => out.iter_mut().for_each(|out| *out *= Portable.sigmoid(shared)),
                None => out.fill(0.0),
            }
            vectorised!(isa, |_| {
                for (assignment, result) in by_row {
                    out.iter_mut()
                        .zip(*result)
                        .for_each(|(out, value)| *out += assignment.weight * value);
                }
            });
        });
        Ok(())
    }

    fn route(&self, row: usize, logits: &[f32], assignments: &mut Vec<Assignment>) {
        let ExpertShape { count, chosen, normalised, .. } = self.shape;
        let mut order = Vec::from_iter(0..count);
        order.select_nth_unstable_by(chosen - 1, |&a, &b| {
            logits[b].total_cmp(&logits[a]).then(a.cmp(&b))
        });
        let maximum = order[..chosen].iter().map(|&expert| logits[expert]).fold(f32::MIN, f32::max);
        let unnormalised = |expert: usize| (logits[expert] - maximum).exp();
        let total: f32 = order[..if normalised { chosen } else { count }]
            .iter()
            .map(|&it| unnormalised(it))
            .sum();
        assignments.extend(order[..chosen].iter().map(|&expert| Assignment {
            expert,
            row,
            weight: unnormalised(expert) / total,
        }));
    }

    /// Runs one expert on the rows that are assigned to it.
    fn run_expert(&self, isa: Isa, assignments: &[Assignment], input: &Rows) -> Result<Rows> {
        let expert = assignments[0].expert;
        let width = self.shape.width;
        let gathered =
            Vec::from_iter(assignments.iter().map(|assignment| input.row(assignment.row))).concat();
        let mut rows = Rows::new(gathered, input.width());
        let [mut gate_up, mut gated] = [2 * width, width].map(|width| Rows::new(Vec::new(), width));
        self.gate_up.multiply_by(expert, &rows, &mut gate_up)?;
        super::gate(isa, &gate_up, &mut gated);
        self.down.multiply_by(expert, &gated, &mut rows)?;
        Ok(rows)
    }
}
