//! Fault localization: finding the code that is most likely to hold the bug.
//!
//! `index` reads the source that bears on a failure, and `test_code` marks which of it belongs to
//! the tests. `suspects` scores the rest from coverage, the call graph and tracebacks. `ranked`
//! turns the best suspects into the locations that a search may edit, and `context` chooses the
//! code that a model reads before it writes a whole patch.

pub mod calls;
mod computed_once;
mod context;
pub mod coverage;
mod errors;
pub mod files;
pub mod helpers;
pub mod index;
pub mod locations;
pub mod ranked;
pub mod ranking;
pub mod suspects;
pub mod targets;
pub mod test_code;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use self::calls::{CallGraph, Reach};
use self::computed_once::LoadTimeCall;
use self::coverage::Coverage;
use self::index::SourceIndex;
use self::ranking::Ranking;
use self::targets::TargetLine;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::problem::{Outcome, Verdict};
use crate::testing::suite::Suite;

/// If there are more tests than this, only a sample of them is followed through the call graph.
const MOST_TESTS: usize = 3000;

/// The evidence for fault localization that stays the same from one failure to the next.
pub struct Localizer {
    pub index: Arc<SourceIndex>,
    pub coverage: Option<Coverage>,
    /// A learned ranker that reweighs the suspects, if the user gave one.
    pub ranking: Option<Ranking>,
    /// The caller has the fix, so every function near the failure is listed as a suspect.
    pub is_fault_known: bool,
    calls: CallGraph,
    load_time_calls: Vec<LoadTimeCall>,
    /// For each function, the likelihood that a test reaches it, summed over all tests.
    exposure: Reach,
    /// The file and first line of each uncommitted change.
    changes: Vec<(usize, usize)>,
    points: Vec<TargetLine>,
    hint: String,
}

impl Localizer {
    pub fn new(
        index: Arc<SourceIndex>,
        changes: &[(String, usize)],
        points: Vec<TargetLine>,
        hint: String,
    ) -> Self {
        let calls = CallGraph::new(&index);
        let mut exposure = Reach::new();
        let tests: Vec<_> = index.nodes().filter(|&node| index.function(node).is_test).collect();
        let stride = tests.len().div_ceil(MOST_TESTS).max(1);
        for (node, likelihood) in
            tests.into_iter().step_by(stride).flat_map(|test| calls.reach([test]))
        {
            *exposure.entry(node).or_default() += likelihood * stride as f64;
        }
        let changes = changes
            .iter()
            .filter_map(|(file, line)| Some((index.position(file.as_ref())?, *line)))
            .collect();
        let localizer = Self {
            index,
            coverage: None,
            ranking: None,
            is_fault_known: false,
            calls,
            load_time_calls: Vec::new(),
            exposure,
            changes,
            points,
            hint,
        };
        Self { load_time_calls: localizer.load_time_calls(), ..localizer }
    }

    /// Measures which lines the `failing` tests run. The probe has traced some runners during the
    /// baseline already, but the others need runs of their own.
    pub fn measure_coverage(
        &mut self,
        suite: &Suite,
        failure: &Verdict,
        failing: &BTreeSet<String>,
        cpu: Duration,
        cancel: &Cancel,
    ) -> Result<()> {
        if self.coverage.is_none()
            && !self.is_fault_known
            && !matches!(failure.outcome, Outcome::SyntaxError | Outcome::Timeout)
        {
            let file = self
                .failing_test(&failure.trace)
                .map(|(file, _)| self.index.0[file].path.as_path());
            self.coverage = Coverage::measure(suite, &self.index, failing, file, cpu, cancel)?;
        }
        Ok(())
    }
}
