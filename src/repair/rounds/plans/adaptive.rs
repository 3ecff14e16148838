//! Each round goes where a pass is likeliest.

use super::{Plan, Standing, Ways};
use crate::problem::{Brief, Outcome};
use crate::repair::Method;

pub struct Adaptive;

impl Plan for Adaptive {
    fn quota(&self, _: &Method, _: &Brief, program: Standing) -> usize {
        let is_open =
            !program.passed && !program.unproven && (program.depth == 0 || !program.redundant);
        if is_open { usize::MAX } else { 0 }
    }

    fn fresh(&self, _: &Method, _: &Brief) -> (usize, f64) {
        (usize::MAX, 0.5)
    }

    /// Models tend to repeat their own mistake, so only progress is preferred.
    fn promise(&self, program: Standing) -> f64 {
        match program.gain {
            _ if program.redundant => 0.01,
            gain if gain > 0.0 => 1.0 + 3.0 * gain,
            0.0 => 0.2,
            _ => 0.05,
        }
    }

    fn ways(&self, method: &Method, program: Standing) -> Ways {
        let explains_itself = matches!(program.outcome, Outcome::SyntaxError | Outcome::NoCode);
        Ways {
            direct: true,
            explained: method.has_feedback_stage() && !explains_itself,
            reviewed: false,
        }
    }

    fn is_free(&self) -> bool {
        true
    }
}
