//! Self-Debug: one growing conversation for each program.

use super::{ProgramState, RepairModes, RoundPlan};
use crate::problem::Brief;
use crate::repair::{Attempt, Method};

pub struct SelfDebug;

impl RoundPlan for SelfDebug {
    fn quota(&self, method: &Method, _: &Brief, program: ProgramState) -> usize {
        usize::from(!program.passed && program.depth < method.turns)
    }

    fn repair_modes(&self, method: &Method, program: ProgramState) -> RepairModes {
        RepairModes { reviewed: program.unproven, ..RepairModes::usual(method) }
    }

    /// With no tests, a program that runs has still to be reviewed.
    fn is_final(&self, brief: &Brief, _: &Attempt) -> bool {
        !brief.untested
    }
}
