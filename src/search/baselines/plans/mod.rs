//! The strategies that rewrite whole functions. Each implements [`RoundPlan`], which says which
//! programs are repaired, how often, and with what feedback.

mod adaptive;
mod chain;
mod edit;
mod resample;
mod tree;

use crate::problem::{Brief, Outcome};
use crate::search::{Attempt, Method, Strategy};

/// The facts about a tested program that a plan uses.
#[derive(Debug, Clone, Copy)]
pub struct ProgramState {
    /// The number of repairs that led to the program.
    pub depth: usize,
    /// Whether the problem has tests and the program passed them.
    pub passed: bool,
    /// Whether the problem has no tests and the program ran without an error.
    pub unproven: bool,
    /// Whether the attempt holds no code, or the same code as an earlier attempt.
    pub redundant: bool,
    /// The fraction of the tests that the program passes, minus the best fraction in earlier
    /// rounds.
    pub gain: f64,
    /// The number of feedbacks that a person wrote about the program.
    pub notes: usize,
    pub outcome: Outcome,
}

/// The ways in which a program may be repaired.
#[derive(Debug, Clone, Copy)]
pub struct RepairModes {
    /// Whether a repair may follow the failure directly.
    pub direct: bool,
    /// Whether a repair may follow a separate feedback.
    pub explained: bool,
    /// Whether the model first decides if a rewrite is needed.
    pub reviewed: bool,
}

impl RepairModes {
    /// Repairs follow feedback if the method has a feedback stage, and follow the failure directly
    /// otherwise.
    fn usual(method: &Method) -> Self {
        let explained = method.has_feedback_stage();
        Self { direct: !explained, explained, reviewed: false }
    }
}

pub trait RoundPlan {
    /// Returns how many rollouts may start from a program.
    fn quota(&self, method: &Method, brief: &Brief, program: ProgramState) -> usize;

    /// Returns how many new programs may be sampled, and their chance of passing relative to a
    /// first repair.
    fn fresh(&self, method: &Method, brief: &Brief) -> (usize, f64) {
        (if brief.given.is_empty() { method.programs } else { 0 }, 1.0)
    }

    /// Returns the chance that repairing this program succeeds, relative to repairing an initial
    /// program.
    fn prior(&self, _: ProgramState) -> f64 {
        1.0
    }

    fn repair_modes(&self, method: &Method, _: ProgramState) -> RepairModes {
        RepairModes::usual(method)
    }

    /// Whether the search may stop at this passing attempt.
    fn is_final(&self, _: &Brief, _: &Attempt) -> bool {
        true
    }

    /// Whether the strategy adapts to results instead of following a published procedure. If so, it
    /// starts with a single program, avoids sampling known failures, and restarts a conversation
    /// that has outgrown the context.
    fn is_adaptive(&self) -> bool {
        false
    }
}

pub fn of(strategy: Strategy) -> &'static dyn RoundPlan {
    match strategy {
        Strategy::Adaptive | Strategy::Forks => &adaptive::Adaptive,
        Strategy::Tree => &tree::SelfRepair,
        Strategy::Chain => &chain::SelfDebug,
        Strategy::Edit => &edit::SelfEdit,
        Strategy::Resample => &resample::Resample,
    }
}
