//! The confidence in a small edit that passes the tests, which is the estimated chance that it is right.
//!
//! It is a logistic regression on the signals that told right edits from wrong ones in packages that
//! were held out. `benches/right_patches.py` fits the weights, and docs/reviewing.md has its results.

use serde::Serialize;

const INTERCEPT: f64 = 3.0;
const LOGPROB_WEIGHT: f64 = 0.5;

/// What is known of a small edit that has passed the tests.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct EditEvidence {
    /// The chance of a fix that its proposer gave the edit.
    pub prior: f64,
    /// The chance that the bug is in the edit's window, relative to the other windows.
    pub window_weight: f64,
    /// The model's weighted log-probability of the new lines, if it can score text.
    pub logprob: Option<f64>,
}

impl EditEvidence {
    /// Returns `None` if the model has not scored the edit.
    pub fn confidence(&self) -> Option<f64> {
        let log_odds = INTERCEPT + LOGPROB_WEIGHT * self.logprob?;
        Some(1.0 / (1.0 + (-log_odds).exp()))
    }

    /// Says why the edit is not handed in, if its confidence is below `least`.
    pub fn doubt(&self, least: f64) -> Option<String> {
        let confidence = self.confidence().filter(|&it| it < least)?;
        Some(format!(
            "The model itself would hardly have written this edit, and only about {:.0} in 100 such edits are right.",
            (100.0 * confidence).max(1.0)
        ))
    }
}
