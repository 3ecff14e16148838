//! The Self-Edit strategy, which edits every initial program once, whether or not it passes.

use super::{ProgramState, RoundPlan};
use crate::problem::Brief;
use crate::search::{Attempt, Method, Stage};

pub struct SelfEdit;

impl RoundPlan for SelfEdit {
    fn quota(&self, _: &Method, _: &Brief, program: ProgramState) -> usize {
        usize::from(program.depth == 0)
    }

    fn is_final(&self, _: &Brief, attempt: &Attempt) -> bool {
        attempt.stage != Stage::Program
    }
}
