//! The adaptive strategy, which spends each round on the programs and locations where a pass is
//! likeliest.

use super::{ProgramState, RepairModes, RoundPlan};
use crate::problem::{Brief, Outcome};
use crate::search::Method;

pub struct Adaptive;

impl RoundPlan for Adaptive {
    fn quota(&self, _: &Method, _: &Brief, program: ProgramState) -> usize {
        let is_open =
            !program.passed && !program.unproven && (program.depth == 0 || !program.redundant);
        if is_open { usize::MAX } else { 0 }
    }

    fn fresh(&self, _: &Method, _: &Brief) -> (usize, f64) {
        (usize::MAX, 0.5)
    }

    /// Models tend to repeat their own mistakes, so a repaired program is favoured only if it
    /// passes more tests.
    fn prior(&self, program: ProgramState) -> f64 {
        match program.gain {
            _ if program.redundant => 0.01,
            gain if gain > 0.0 => 1.0 + 3.0 * gain,
            0.0 => 0.2,
            _ => 0.05,
        }
    }

    fn repair_modes(&self, method: &Method, program: ProgramState) -> RepairModes {
        let explains_itself = program.outcome.is_static() || program.outcome == Outcome::NoCode;
        RepairModes {
            direct: true,
            explained: method.has_feedback_stage() && !explains_itself,
            reviewed: false,
        }
    }

    fn is_adaptive(&self) -> bool {
        true
    }
}
