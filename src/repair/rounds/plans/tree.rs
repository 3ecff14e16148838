//! Self-Repair: programs, feedback on each that fails, and repairs from each feedback.

use super::{Plan, Standing};
use crate::problem::Brief;
use crate::repair::Method;

pub struct Tree;

impl Plan for Tree {
    fn quota(&self, method: &Method, _: &Brief, program: Standing) -> usize {
        match program {
            Standing { depth: 0, passed: false, unproven: false, notes, .. } if method.person => {
                notes
            }
            Standing { depth: 0, passed: false, unproven: false, .. } => method.feedbacks,
            _ => 0,
        }
    }
}
