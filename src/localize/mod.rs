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
mod line_errors;
pub mod locations;
mod names;
pub mod ranked;
pub mod ranking;
mod reaching;
mod scope;
pub mod suspects;
pub mod targets;
pub mod test_code;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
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
use crate::testing::git::History;
use crate::testing::suite::Suite;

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
    history: History,
    /// How often each name occurs other than in the head of a function that has it.
    name_uses: OnceLock<HashMap<String, isize>>,
    points: Vec<TargetLine>,
    hint: String,
}

impl Localizer {
    pub fn new(
        index: Arc<SourceIndex>,
        history: History,
        points: Vec<TargetLine>,
        hint: String,
    ) -> Self {
        let calls = CallGraph::new(&index);
        let exposure = calls.exposure(&index);
        let localizer = Self {
            index,
            coverage: None,
            ranking: None,
            is_fault_known: false,
            calls,
            load_time_calls: Vec::new(),
            exposure,
            history,
            name_uses: OnceLock::new(),
            points,
            hint,
        };
        Self { load_time_calls: localizer.load_time_calls(), ..localizer }
    }

    /// Measures which lines the `failing` tests run. The probe has traced some runners during the
    /// baseline already, but the others need a run of their own.
    pub fn measure_coverage(
        &mut self,
        suite: &Suite,
        failure: &Verdict,
        failing: &BTreeSet<String>,
        is_slow: bool,
        cpu: Duration,
        cancel: &Cancel,
    ) -> Result<()> {
        if self.coverage.is_none()
            && !self.is_fault_known
            && !failure.outcome.is_static()
            && failure.outcome != Outcome::Timeout
        {
            let file = self
                .failing_test(&failure.trace)
                .map(|(file, _)| self.index.0[file].path.as_path());
            self.coverage =
                Coverage::measure(suite, &self.index, (failing, file), is_slow, cpu, cancel)?;
        }
        Ok(())
    }

    /// Reads the last commits that touched the files which the `failing` tests ran.
    pub fn read_commits(&mut self, suite: &Suite, failing: &BTreeSet<String>, cancel: &Cancel) {
        let spectrum =
            self.coverage.as_ref().and_then(|it| it.spectrum(failing)).unwrap_or_default();
        let is_source = |path: &&PathBuf| self.index.file(path).is_some_and(|it| !it.marks.is_test);
        let ran = Vec::from_iter(spectrum.keys().filter(is_source).map(PathBuf::as_path));
        self.history.add_commits(suite, &ran, cancel);
    }
}
