//! A mixture of experts. Rows are grouped by expert, so a step reads each expert's weights once.

use rayon::prelude::*;

use super::matmul::Matrix;
use super::rows::Rows;
use super::simd::{Isa, Portable, Simd, vectorised};
use crate::error::Result;
use crate::ops::{ExpertShape, Stored};

pub struct Experts {
    shape: ExpertShape,
    gate_up: Matrix,
    down: Matrix,
}

/// One row's call on one expert.
struct Call {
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
        let mut calls = Vec::with_capacity(input.len() * self.shape.chosen);
        logits.iter().enumerate().for_each(|(row, logits)| self.route(row, logits, &mut calls));
        calls.sort_by_key(|call| call.expert);
        let groups = Vec::from_iter(calls.chunk_by(|a, b| a.expert == b.expert));
        let results = groups.par_iter().with_max_len(1).map(|calls| self.answer(isa, calls, input));
        let results: Vec<Rows> = results.collect::<Result<_>>()?;

        // A row sums its experts in their order, whichever other rows are in the step.
        let mut answers = Vec::from_iter(calls.iter().zip(results.iter().flat_map(Rows::iter)));
        answers.sort_by_key(|(call, _)| call.row);
        out.set_len(input.len());
        out.par_iter_mut().zip(answers.par_chunks(self.shape.chosen)).for_each(|(out, answers)| {
            match logits.row(answers[0].0.row).get(self.shape.count) {
                Some(&shared) => out.iter_mut().for_each(|out| *out *= Portable.sigmoid(shared)),
                None => out.fill(0.0),
            }
            vectorised!(isa, |_| {
                for (call, answer) in answers {
                    out.iter_mut()
                        .zip(*answer)
                        .for_each(|(out, value)| *out += call.weight * value);
                }
            });
        });
        Ok(())
    }

    fn route(&self, row: usize, logits: &[f32], calls: &mut Vec<Call>) {
        let ExpertShape { count, chosen, normalised, .. } = self.shape;
        let mut order = Vec::from_iter(0..count);
        order.select_nth_unstable_by(chosen - 1, |&a, &b| {
            logits[b].total_cmp(&logits[a]).then(a.cmp(&b))
        });
        let peak = order[..chosen].iter().map(|&expert| logits[expert]).fold(f32::MIN, f32::max);
        let odds = |expert: usize| (logits[expert] - peak).exp();
        let total: f32 =
            order[..if normalised { chosen } else { count }].iter().map(|&it| odds(it)).sum();
        calls.extend(order[..chosen].iter().map(|&expert| Call {
            expert,
            row,
            weight: odds(expert) / total,
        }));
    }

    /// One expert's result for each of its `calls`.
    fn answer(&self, isa: Isa, calls: &[Call], input: &Rows) -> Result<Rows> {
        let (expert, width) = (calls[0].expert, self.shape.width);
        let gathered = Vec::from_iter(calls.iter().map(|call| input.row(call.row))).concat();
        let mut rows = Rows::new(gathered, input.width());
        let [mut gate_up, mut gated] = [2 * width, width].map(|width| Rows::new(Vec::new(), width));
        self.gate_up.multiply_by(expert, &rows, &mut gate_up)?;
        super::gate(isa, &gate_up, &mut gated);
        self.down.multiply_by(expert, &gated, &mut rows)?;
        Ok(rows)
    }
}
