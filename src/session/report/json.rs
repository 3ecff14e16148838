//! The JSON form of a report. docs/fixing.md is the contract for these keys.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::{Serialize, Serializer};

use super::{FixReport, FixStatus, Review, Verification};
use crate::generation::Cost;
use crate::problem::{Outcome, Verdict};
use crate::search::Pace;

#[derive(Serialize)]
struct ReportJson<'a> {
    status: &'static str,
    /// The first of `patches`.
    diff: Option<Cow<'a, str>>,
    patches: Vec<Cow<'a, str>>,
    ids: Vec<String>,
    explanation: Option<&'a str>,
    review: Option<&'a Review>,
    lead: Option<LeadJson<'a>>,
    tests: Option<TestsJson<'a>>,
    also_passing: &'a [String],
    warnings: &'a [String],
    verified_by: Option<&'static str>,
    resident: bool,
    pace: Option<Pace>,
    changed_lines: usize,
    free_lines: usize,
    attempts: usize,
    cost: Cost,
}

#[derive(Serialize)]
struct LeadJson<'a> {
    diff: &'a str,
    explanation: &'a str,
    outcome: Outcome,
    message: &'a str,
    share: f64,
    reasons: &'a [String],
    failures_before: usize,
    failures_after: usize,
}

#[derive(Serialize)]
struct TestsJson<'a> {
    fixed: &'a BTreeSet<String>,
    still_failing: &'a BTreeSet<String>,
}

impl Serialize for FixReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let diffs = Vec::from_iter(self.patches.iter().map(|it| String::from_utf8_lossy(&it.diff)));
        let json = ReportJson {
            status: match self.status {
                FixStatus::AlreadyPassing => "already_passing",
                FixStatus::Fixed => "fixed",
                FixStatus::NotFixed(_) => "not_fixed",
            },
            diff: diffs.first().cloned(),
            patches: diffs,
            ids: self.patches.iter().map(|it| it.patch.id()).collect(),
            explanation: self.patches.first().and_then(|it| it.explanation.as_deref()),
            review: self.patches.first().map(|it| &it.review),
            lead: self.lead.as_ref().map(|lead| LeadJson {
                diff: &lead.diff,
                explanation: &lead.explanation,
                outcome: lead.verdict.outcome,
                message: &lead.verdict.message,
                share: lead.verdict.share,
                reasons: &lead.verdict.doubts,
                failures_before: self.baseline.as_ref().map_or(0, Verdict::failures),
                failures_after: if lead.verdict.doubts.is_empty() {
                    lead.verdict.failures()
                } else {
                    0
                },
            }),
            tests: self
                .tests
                .as_ref()
                .map(|it| TestsJson { fixed: &it.fixed, still_failing: &it.still_failing }),
            also_passing: &self.also_passing,
            warnings: self.warnings().next().unwrap_or_default(),
            verified_by: self.verification.map(|verification| match verification {
                Verification::AllTests
                | Verification::ChosenTests
                | Verification::ChosenAndEarlierTests => "tests",
                Verification::ExitStatus => "exit_status",
            }),
            resident: self.is_model_resident,
            pace: self.pace,
            changed_lines: self.changed_lines,
            free_lines: self.free_lines,
            attempts: self.attempts,
            cost: self.cost,
        };
        json.serialize(serializer)
    }
}
