//! Self-Edit: one edit of every program, whether or not it passes.

use super::{Plan, Standing};
use crate::problem::Brief;
use crate::repair::{Attempt, Method, Stage};

pub struct Edit;

impl Plan for Edit {
    fn quota(&self, _: &Method, _: &Brief, program: Standing) -> usize {
        usize::from(program.depth == 0)
    }

    fn is_final(&self, _: &Brief, attempt: &Attempt) -> bool {
        attempt.stage != Stage::Program
    }
}
