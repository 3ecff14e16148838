//! Tests a candidate for a slow suite, without running the whole command.
//!
//! A candidate that does better on the failing tests gets some of the passing tests that reach its
//! code. If it fixes all the failing tests and breaks none of those, it is plausible. The whole command
//! is left for its verification.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Validator;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::patch::Patch;
use crate::problem::{Progress, Verdict};
use crate::sandbox::End;
use crate::sync::lock;
use crate::testing::invocation::Invocation;
use crate::testing::results::TestOutcome;
use crate::testing::run::TestRun;
use crate::workspace::view::Files;

/// The nearby tests may take this share of the suite's time, but they get at least `LEAST_TIME`.
const TIME_SHARE: f64 = 0.03;
const LEAST_TIME: Duration = Duration::from_secs(1);
const MOST_TESTS: usize = 100;
/// The most tests that are remembered from one run of the whole command.
const MOST_REMEMBERED: usize = 3;

/// What earlier candidates have shown about the passing tests.
#[derive(Default)]
pub struct NearbyTests {
    /// Tests that a run of the whole command has found broken. Every candidate gets them.
    broken: BTreeSet<String>,
    /// Tests that pass on the code as given when they run without the others, and tests that do not.
    independent: BTreeSet<String>,
    dependent: BTreeSet<String>,
}

impl Validator {
    /// The ids of the passing tests that `patch` gets.
    fn nearby_tests(&self, patch: &Patch) -> BTreeSet<String> {
        let passing = self.baseline.results.tests.iter();
        let passing = passing.filter(|it| it.outcome == TestOutcome::Passed);
        let mut seconds_left = self.nearby_time().as_secs_f64();
        let reaching = self.localizer.tests_reaching(patch, passing).into_iter().filter(|it| {
            let fits = it.seconds <= seconds_left;
            seconds_left -= if fits { it.seconds } else { 0.0 };
            fits
        });
        let ids = BTreeSet::from_iter(reaching.take(MOST_TESTS).map(|it| it.id.clone()));
        let known = lock(&self.nearby);
        &(&ids | &known.broken) - &known.dependent
    }

    fn nearby_time(&self) -> Duration {
        self.oracle.elapsed.mul_f64(TIME_SHARE).max(LEAST_TIME)
    }

    /// The wall-clock limit for the nearby tests, given how long a run of the failing tests took.
    fn nearby_limit(&self, failing_run: &TestRun) -> Duration {
        self.nearby_time() + LEAST_TIME + failing_run.elapsed - failing_run.building
    }

    /// Remembers what a run of the whole command has found broken. Returns whether any of it is new.
    pub(super) fn remember_broken(&self, verdict: &Verdict) -> bool {
        let broken = verdict.progress.iter().flat_map(|it| &it.broken).take(MOST_REMEMBERED);
        let known = &mut lock(&self.nearby).broken;
        broken.filter(|id| known.insert((*id).clone())).count() > 0
    }

    /// Judges a patch that no test of the `quick` run has rejected. Returns `None` if some failing test
    /// gives no result, since only the whole command can measure its progress then.
    pub(super) fn test_nearby(
        &self,
        patch: &Patch,
        quick: &TestRun,
        cancel: &Cancel,
    ) -> Result<Option<Verdict>> {
        let (files, wanted) = (&patch.files(), &self.oracle.wanted);
        let has_all = |run: &&TestRun| {
            !run.results.is_unfinished
                && run.results.ids(|it| it.outcome != TestOutcome::Skipped).is_superset(wanted)
        };
        let focused = if has_all(&quick) { None } else { self.run_focused(files, cancel)? };
        let Some(of_failing) = focused.iter().chain([quick]).find(has_all) else { return Ok(None) };
        if let Some(words) = self.suite.command.focused(&self.nearby_tests(patch)) {
            let wall = Some(self.nearby_limit(quick));
            let invocation = Invocation { wall, ..Invocation::new(&words, files, self.cpu()) };
            let run = self.suite.run_with(&invocation, cancel)?;
            let broken = self.broken_in(&run, cancel)?;
            if broken > 0 {
                let verdict = self.localizer.locate(self.oracle.judge_part(&run), patch);
                return Ok(Some(Verdict { share: self.share_without(broken), ..verdict }));
            }
        }
        let fixed = wanted & &of_failing.results.passed();
        let still_failing = &self.oracle.before.failed - &fixed;
        let progress = Progress { fixed, still_failing, ..Progress::default() };
        Ok(Some(match progress.fixed == *wanted {
            true => Verdict { progress: Some(progress), ..Verdict::pass() },
            false => self.partial_fix(patch, of_failing, progress),
        }))
    }

    /// The verdict on a patch that has fixed only some of the failing tests in `run`. It is provisional,
    /// because the others may pass once the whole suite runs.
    fn partial_fix(&self, patch: &Patch, run: &TestRun, progress: Progress) -> Verdict {
        let gained = progress.fixed.len() as f64 / self.oracle.before.required.len() as f64;
        Verdict {
            share: self.failure.share + gained,
            progress: Some(Progress { may_hide_breaks: true, ..progress }),
            is_provisional: true,
            ..self.localizer.locate(self.oracle.judge_part(run), patch)
        }
    }

    /// Counts the tests that a run of a few tests has found broken. A test may fail only because
    /// another one did not run before it, so each is tried once on the code as given too.
    fn broken_in(&self, run: &TestRun, cancel: &Cancel) -> Result<usize> {
        if run.end == End::Timeout {
            return Ok(0);
        }
        let failed = &run.results.failed() & &self.baseline.results.passed();
        let unknown = {
            let known = lock(&self.nearby);
            &(&failed - &known.independent) - &known.dependent
        };
        if let Some(words) = self.suite.command.focused(&unknown) {
            let passed =
                self.suite.run(&words, &Files::new(), self.cpu(), cancel)?.results.passed();
            let mut known = lock(&self.nearby);
            known.dependent.extend(&unknown - &passed);
            known.independent.extend(passed);
        }
        Ok(failed.intersection(&lock(&self.nearby).independent).count())
    }
}
