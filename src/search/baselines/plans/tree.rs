//! The Self-Repair strategy, which samples programs, then feedback on each one that fails, and then
//! repairs from each feedback.

use super::{ProgramState, RoundPlan};
use crate::problem::Brief;
use crate::search::Method;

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
