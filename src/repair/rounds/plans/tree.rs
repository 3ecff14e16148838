//! Self-Repair: programs, feedback on each that fails, and repairs from each feedback.

use super::{ProgramState, RoundPlan};
use crate::problem::Brief;
use crate::repair::Method;

pub struct SelfRepair;

impl RoundPlan for SelfRepair {
    fn quota(&self, method: &Method, _: &Brief, program: ProgramState) -> usize {
        match program {
            ProgramState { depth: 0, passed: false, unproven: false, notes, .. }
                if method.person =>
            {
                notes
            }
            ProgramState { depth: 0, passed: false, unproven: false, .. } => method.feedbacks,
            _ => 0,
        }
    }
}
