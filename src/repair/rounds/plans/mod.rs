//! The strategies that rewrite whole functions, each as a small plan: which arms it opens.

mod adaptive;
mod chain;
mod edit;
mod resample;
mod tree;

use crate::problem::{Brief, Outcome};
use crate::repair::{Attempt, Method, Strategy};

/// What a plan needs to know of a tested program.
#[derive(Debug, Clone, Copy)]
pub struct ProgramState {
    /// How many repairs led to it.
    pub depth: usize,
    /// It passed real tests.
    pub passed: bool,
    /// It has no tests, and ran.
    pub unproven: bool,
    /// It holds no code, or an earlier path has the same.
    pub redundant: bool,
    /// The share of the tests that it passes beyond the best of the programs before it.
    pub gain: f64,
    /// What a person wrote about it.
    pub notes: usize,
    pub outcome: Outcome,
}

/// How leads may start from a program.
#[derive(Debug, Clone, Copy)]
pub struct RepairModes {
    /// Straight from the failure.
    pub direct: bool,
    /// With feedback.
    pub explained: bool,
    /// The model decides whether a rewrite is needed.
    pub reviewed: bool,
}

impl RepairModes {
    /// With feedback if the method has any, and otherwise without.
    fn usual(method: &Method) -> Self {
        let explained = method.has_feedback_stage();
        Self { direct: !explained, explained, reviewed: false }
    }
}

pub trait RoundPlan {
    /// How many leads may start from a program.
    fn quota(&self, method: &Method, brief: &Brief, program: ProgramState) -> usize;

    /// How many fresh programs may be drawn, and how likely each is to pass beside a first repair.
    fn fresh(&self, method: &Method, brief: &Brief) -> (usize, f64) {
        (if brief.given.is_empty() { method.programs } else { 0 }, 1.0)
    }

    /// How a program compares with a first one as a place to go on from.
    fn prior(&self, _: ProgramState) -> f64 {
        1.0
    }

    fn repair_modes(&self, method: &Method, _: ProgramState) -> RepairModes {
        RepairModes::usual(method)
    }

    /// Whether a pass is one that the search may stop at.
    fn is_final(&self, _: &Brief, _: &Attempt) -> bool {
        true
    }

    /// Whether only results bind it. It then writes one program before it mends any, never draws
    /// a known failure again, and drops a conversation that has outgrown the context.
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
