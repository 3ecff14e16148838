//! The Self-Debug strategy, which repairs each program repeatedly in one growing conversation.

use super::{ProgramState, RepairModes, RoundPlan};
use crate::problem::Brief;
use crate::search::{Attempt, Method};

pub struct SelfDebug;

impl RoundPlan for SelfDebug {
    fn quota(&self, method: &Method, _: &Brief, program: ProgramState) -> usize {
        usize::from(!program.passed && program.depth < method.turns)
    }

    fn repair_modes(&self, method: &Method, program: ProgramState) -> RepairModes {
        RepairModes { reviewed: program.unproven, ..RepairModes::usual(method) }
    }

    /// If the problem has no tests, a program that runs must still be reviewed by the model.
    fn is_final(&self, brief: &Brief, _: &Attempt) -> bool {
        !brief.untested
    }
}
