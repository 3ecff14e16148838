//! The confidence in a small edit that passes the tests, which is the estimated chance that it is right.
//!
//! The more edits a search tries, the likelier it is that one passes by accident. The confidence is a
//! logistic regression on that number. `benches/patch_signals.py` fits the weights, and
//! docs/reviewing.md says which other signals were measured.

const INTERCEPT: f64 = 3.0;
const TESTED_WEIGHT: f64 = -0.83;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Confidence {
    /// The guess's number, which is usually the count of candidates tested, this one included.
    pub(super) tested: usize,
}

impl Confidence {
    pub fn chance(self) -> f64 {
        let log_odds = INTERCEPT + TESTED_WEIGHT * (self.tested as f64).ln();
        1.0 / (1.0 + (-log_odds).exp())
    }

    /// Says in plain words why the edit is doubtful.
    pub fn reason(self) -> String {
        format!(
            "It was guess number {}. Of the guesses that pass so late, about {:.0} in 100 are right, and the others pass by accident.",
            self.tested,
            100.0 * self.chance()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::{Method, Strategy};

    #[test]
    fn by_default_only_the_first_29_guesses_are_handed_in() {
        let least = Method::for_project(Strategy::Forks).min_confidence;
        assert!(Confidence { tested: 29 }.chance() >= least);
        assert!(Confidence { tested: 30 }.chance() < least);
    }
}
