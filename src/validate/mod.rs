//! Deciding whether a patch may be handed in.
//!
//! `oracle` learns from the `baseline_runs` what a passing run must show, and `blame` and `canary`
//! make sure that the tests can judge a patch at all. `verify` then takes each candidate through
//! the tests and through every further check.

pub mod baseline_runs;
pub mod blame;
pub mod canary;
pub mod comparison;
pub mod doubts;
pub mod flakiness;
mod nearby;
pub mod oracle;
pub mod patch_coverage;
mod runs_ahead;
mod silencing;
pub mod verify;

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use self::flakiness::Flakiness;
use self::nearby::NearbyTests;
use self::oracle::Oracle;
use self::patch_coverage::PatchCoverage;
use self::runs_ahead::RunsAhead;
use self::silencing::DiagnosedLines;
use crate::localize::Localizer;
use crate::patch::{Patch, Rejection, Snapshot};
use crate::problem::{Progress, Verdict};
use crate::sync::lock;
use crate::testing::run::TestRun;
use crate::testing::suite::Suite;
use crate::testing::warm::WarmTests;

/// What the last checks showed of a verified patch.
#[derive(Debug, Clone, Default)]
pub struct PatchEvidence {
    /// How each test went, if the runner names them.
    pub tests: Option<Progress>,
    /// What the tests run of the patch. Its paths start at the root.
    pub coverage: PatchCoverage,
}

/// Tests candidates, and keeps the patches that it has verified. Several threads use it at once.
pub struct Validator {
    pub suite: Suite,
    pub oracle: Oracle,
    localizer: Arc<Localizer>,
    /// The code as given.
    pub snapshot: Snapshot,
    /// The user's `--check` command.
    check: Option<Vec<OsString>>,
    /// The run of the tests on the code as given.
    pub baseline: TestRun,
    /// The verdict on that run.
    pub failure: Verdict,
    pub warm: Option<WarmTests>,
    /// The longest that a run of only the failing tests has taken.
    focused_time: Mutex<Option<Duration>>,
    /// Set once a shortcut has rejected a candidate that fixes a test. No shortcut is taken after
    /// that.
    shortcuts_mislead: AtomicBool,
    /// The CPU time for the whole command. It grows if the tests turn out slower once they pass.
    cpu: Mutex<Duration>,
    pub flakiness: Flakiness,
    /// Set once a patch has been verified test by test. A baseline that does not compile cannot
    /// show whether that is possible.
    has_counted: AtomicBool,
    diagnosed: Mutex<DiagnosedLines>,
    /// Each verified candidate, with the patch that it was minimised to.
    patches: Mutex<Vec<(Patch, Patch)>>,
    /// What the last checks showed of each of those patches.
    evidence: Mutex<HashMap<Patch, PatchEvidence>>,
    nearby: Mutex<NearbyTests>,
    runs_ahead: RunsAhead,
    /// The patches that must not be offered.
    pub rejections: Vec<Rejection>,
}

impl Validator {
    /// `check` is a shell command that a patch must pass besides the tests.
    pub fn new(
        suite: Suite,
        oracle: Oracle,
        localizer: Arc<Localizer>,
        snapshot: Snapshot,
        baseline: TestRun,
        failure: Verdict,
        check: Option<String>,
    ) -> Self {
        let mut diagnosed = DiagnosedLines::default();
        diagnosed.add(&failure.trace.lines);
        Self {
            diagnosed: diagnosed.into(),
            cpu: oracle.cpu.into(),
            flakiness: Flakiness::new(oracle.is_flaky),
            suite,
            oracle,
            localizer,
            snapshot,
            check: check.map(|line| ["sh".into(), "-c".into(), line.into()].into()),
            baseline,
            failure,
            warm: None,
            focused_time: Mutex::default(),
            shortcuts_mislead: AtomicBool::default(),
            has_counted: AtomicBool::default(),
            patches: Mutex::default(),
            evidence: Mutex::default(),
            nearby: Mutex::default(),
            runs_ahead: RunsAhead::default(),
            rejections: Vec::new(),
        }
    }

    /// Whether a pass rests on the runner's results, and not on the exit status alone.
    pub fn counts_tests(&self) -> bool {
        self.oracle.counts_tests || self.has_counted.load(Ordering::Relaxed)
    }

    /// The verified candidates and their patches, in the order that they were found.
    pub fn patches(&self) -> Vec<(Patch, Patch)> {
        lock(&self.patches).clone()
    }

    pub fn evidence_for(&self, verified: &Patch) -> PatchEvidence {
        lock(&self.evidence).get(verified).cloned().unwrap_or_default()
    }

    /// The verdict on a run of the whole suite, with the places of its errors.
    fn judge(&self, run: &TestRun, program: &Patch) -> Verdict {
        let verdict = self.localizer.locate(self.oracle.judge(run), program);
        lock(&self.diagnosed).add(&verdict.trace.lines);
        verdict
    }
}
