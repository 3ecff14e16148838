//! The baseline strategy, which samples independent programs and repairs none of them.

use super::{ProgramState, RepairModes, RoundPlan};
use crate::problem::Brief;
use crate::search::Method;

pub struct Resample;

impl RoundPlan for Resample {
    /// If there is no problem statement to write from, each sample is a rewrite of the given code.
    fn quota(&self, method: &Method, brief: &Brief, program: ProgramState) -> usize {
        if brief.blank.is_none() && program.depth == 0 { method.programs } else { 0 }
    }

    fn fresh(&self, method: &Method, _: &Brief) -> (usize, f64) {
        (method.programs, 1.0)
    }

    fn repair_modes(&self, _: &Method, _: ProgramState) -> RepairModes {
        RepairModes { direct: true, explained: false, reviewed: false }
    }
}
