//! Self-Debug: one growing conversation for each program.

use super::{Plan, Standing, Ways};
use crate::problem::Brief;
use crate::repair::{Attempt, Method};

pub struct Chain;

impl Plan for Chain {
    fn quota(&self, method: &Method, _: &Brief, program: Standing) -> usize {
        usize::from(!program.passed && program.depth < method.turns)
    }

    fn ways(&self, method: &Method, program: Standing) -> Ways {
        Ways { reviewed: program.unproven, ..Ways::usual(method) }
    }

    /// With no tests, a program that runs has still to be reviewed.
    fn is_final(&self, brief: &Brief, _: &Attempt) -> bool {
        !brief.untested
    }
}
