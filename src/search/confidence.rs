//! The confidence in a small edit that passes the tests, which is the estimated chance that it is right.
//!
//! It is a logistic regression on the two signals that told right edits from wrong ones in packages that
//! were held out. `benches/patch_signals.py` fits the weights, and docs/reviewing.md has its results.

use crate::text::regex;

const INTERCEPT: f64 = 2.01;
const TESTED_WEIGHT: f64 = -0.88;
const NO_BRANCH_WEIGHT: f64 = 1.45;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Confidence {
    /// The number of candidates that the search had tested, this one included.
    tested: usize,
    adds_branch: bool,
}

impl Confidence {
    /// The confidence in replacing the lines `old` with `new`.
    pub fn of(old: &str, new: &str, tested: usize) -> Self {
        let branches = |code| regex!(r"\b(if|elif|except|catch)\b").find_iter(code).count();
        Self { tested, adds_branch: branches(new) > branches(old) }
    }

    pub fn chance(self) -> f64 {
        let log_odds = INTERCEPT
            + TESTED_WEIGHT * (self.tested as f64).ln()
            + NO_BRANCH_WEIGHT * f64::from(!self.adds_branch);
        1.0 / (1.0 + (-log_odds).exp())
    }

    /// Says in plain words why the edit is doubtful.
    pub fn reason(self) -> String {
        let branch = if self.adds_branch { ", and it adds a special case" } else { "" };
        format!(
            "It was guess number {}{branch}. About {:.0} in 100 such edits are right, and the others pass by accident.",
            self.tested,
            100.0 * self.chance()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_guess_and_a_new_branch_each_lower_the_confidence() {
        let chance = |new, tested| Confidence::of("if a:\n  b", new, tested).chance();
        let (plain, guarded) = ("if not a:\n  b", "if a:\n  b if c else d");
        assert!(chance(plain, 1) > 0.95 && chance(plain, 200) < 0.3);
        assert!(chance(guarded, 30) < 0.3 && chance(plain, 30) > 0.6);
    }
}
