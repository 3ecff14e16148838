//! Runs the tests on the code as given. That shows what fails, whether it fails again, and which lines
//! the tests run.
//!
//! A slow suite is run whole only once, and then only its failing tests are repeated. If the probe can
//! trace the runner, it traces a sample of the tests in that first run. Tracing can change a result, so
//! the tests are repeated without it. If the failing tests do not fail again, or if the suite is
//! quick, the whole command is repeated instead, and that run becomes the baseline.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::sync::mpsc::Sender;
use std::time::Duration;

use super::blame;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::localize::coverage::Coverage;
use crate::sandbox::End;
use crate::source::clip;
use crate::sync::cores;
use crate::testing::invocation::Invocation;
use crate::testing::probe::TracedTests;
use crate::testing::progress::Renewal;
use crate::testing::results::{TestOutcome, bare_name};
use crate::testing::run::TestRun;
use crate::testing::suite::Suite;
use crate::workspace::view::Files;

/// The CPU time for which the first run may make no progress, for each core. It is generous, because
/// nothing is known yet about how long the tests take.
const BASELINE_CPU: Duration = Duration::from_secs(60);
/// A suite is slow if its tests take longer than this, without any build.
const SLOW_SUITE: Duration = Duration::from_secs(5);

pub struct BaselineRuns {
    /// The run with which candidates are compared.
    pub run: TestRun,
    pub coverage: Option<Coverage>,
    pub repetition: Repetition,
    /// How long the tests take when nothing has to be built.
    pub elapsed: Duration,
}

/// What repeating the failure showed.
pub enum Repetition {
    /// The tests passed or ran out of time, so they were not repeated.
    NotNeeded,
    /// The suite is slow, and its failing tests failed again when they ran alone.
    FailingTests,
    /// The whole command was repeated. `ids` are those of its other run, if that one finished.
    WholeCommand { is_flaky: bool, ids: Option<BTreeSet<String>> },
}

pub struct BaselineRunner<'a> {
    pub suite: &'a Suite,
    /// The user's `--only`.
    pub only: &'a [String],
    pub needs_coverage: bool,
    pub cancel: &'a Cancel,
}

fn differ(first: &TestRun, second: &TestRun) -> bool {
    (first.end, first.results.failed()) != (second.end, second.results.failed())
}

impl BaselineRunner<'_> {
    /// If the suite is slow and other runs can go on beside it, `unfinished_run` is sent the first run
    /// as it stands soon after a test has failed.
    pub fn run(&self, unfinished_run: Option<&Sender<TestRun>>) -> Result<BaselineRuns> {
        let command = &self.suite.command;
        // A benchmark's search must not depend on timing, so its suite never counts as slow.
        let may_be_slow = command.can_select() && self.suite.task_setup.is_none();
        let is_traced = may_be_slow && self.can_trace();
        let given = &Files::new();
        let invocation = Invocation {
            renewal: Renewal::NewOutput,
            trace: is_traced.then_some(TracedTests::Sample),
            unfinished_run: unfinished_run
                .filter(|_| may_be_slow && self.suite.can_overlap_runs())
                .zip(Some(SLOW_SUITE)),
            ..Invocation::new(&command.words, given, baseline_cpu())
        };
        let first = self.suite.run_with(&invocation, self.cancel)?;
        if first.is_green() || first.end == End::Timeout {
            Ok(BaselineRuns::of_one(self.checked(first)?))
        } else if may_be_slow && let Some((_, coverage)) = self.repeat_failing_tests(&first)? {
            Ok(BaselineRuns::of_slow_suite(self.checked(first)?, coverage))
        } else if is_traced {
            self.repeat_traced_run(first)
        } else {
            self.repeat_plain_run(self.checked(first)?)
        }
    }

    /// Takes the tests that have ended in an unfinished `run` for the whole suite. Returns `None`
    /// unless those that failed also fail alone.
    pub fn after_unfinished_run(&self, mut run: TestRun) -> Result<Option<BaselineRuns>> {
        run.results.end_here();
        let Some((plain, coverage)) = self.repeat_failing_tests(&run)? else { return Ok(None) };
        run.results.copy_modules(&plain.results);
        Ok(Some(BaselineRuns::of_slow_suite(self.checked(run)?, coverage)))
    }

    fn can_trace(&self) -> bool {
        self.needs_coverage && self.suite.command.runner.is_some_and(|it| it.is_traced)
    }

    /// Fails if `--only` matches nothing in the run, or if the sandbox has caused its failure.
    fn checked(&self, run: TestRun) -> Result<TestRun> {
        blame::check(self.suite, &run, &wanted(&run, self.only)?)?;
        Ok(run)
    }

    /// Runs `words` after the `first` run. Most builds are not cached, so it may take as long.
    fn again(
        &self,
        first: &TestRun,
        words: &[OsString],
        trace: Option<TracedTests<'_>>,
    ) -> Result<TestRun> {
        let (given, cpu) = (&Files::new(), baseline_cpu().max(2 * first.elapsed * cores() as u32));
        let invocation =
            Invocation { renewal: Renewal::NewOutput, trace, ..Invocation::new(words, given, cpu) };
        self.suite.run_with(&invocation, self.cancel)
    }

    /// Runs `words` once as they are, and once with the failing tests traced if the probe can do that.
    fn plain_and_traced(
        &self,
        first: &TestRun,
        words: &[OsString],
    ) -> Result<(TestRun, Option<TestRun>)> {
        let failed = &first.results.failed();
        let trace = || self.again(first, words, Some(TracedTests::Failing(failed)));
        let (plain, traced) =
            self.suite.run_both(|| self.again(first, words, None), || self.can_trace().then(trace));
        Ok((plain?, traced.transpose()?))
    }

    /// Repeats only the failing tests of a slow suite, and returns that run and any coverage.
    /// Returns `None` if they cannot be selected, or do not fail as they did.
    fn repeat_failing_tests(&self, first: &TestRun) -> Result<Option<(TestRun, Option<Coverage>)>> {
        let results = &first.results;
        let failed = results.failed();
        let is_eligible = first.elapsed - first.building > SLOW_SUITE
            && !results.is_unfinished
            && !results.passed().is_empty()
            && results.tests.iter().all(|it| it.is_test || it.outcome != TestOutcome::Failed);
        let Some(words) = self.suite.command.focused(&failed).filter(|_| is_eligible) else {
            return Ok(None);
        };
        let (plain, traced) = self.plain_and_traced(first, &words)?;
        let coverage = |mut traced: TestRun| {
            let passing = results.tests.iter().filter(|it| it.outcome == TestOutcome::Passed);
            traced.results.tests.retain(|it| it.outcome == TestOutcome::Failed);
            traced.results.tests.extend(passing.cloned());
            Coverage::of_tests(&traced.results)
        };
        Ok((plain.results.failed() == failed).then(|| (plain, traced.and_then(coverage))))
    }

    fn repeat_traced_run(&self, first: TestRun) -> Result<BaselineRuns> {
        let (plain, traced) = self.plain_and_traced(&first, &self.suite.command.words)?;
        let plain = self.checked(plain)?;
        if plain.end == End::Timeout || plain.is_green() && first.results.failed().is_empty() {
            return Ok(BaselineRuns::of_one(plain));
        }
        let coverage = traced.and_then(|it| Coverage::of_tests(&it.results));
        if !plain.is_green() {
            return self.compare(plain, first, true, coverage);
        }
        // Either tracing made the tests fail, or they are flaky.
        match self.again(&plain, &self.suite.command.words, None)? {
            third if third.is_green() => Ok(BaselineRuns::of_one(plain)),
            third => self.compare(self.checked(third)?, plain, false, coverage),
        }
    }

    fn repeat_plain_run(&self, plain: TestRun) -> Result<BaselineRuns> {
        let failed = plain.results.failed();
        let trace = self.needs_coverage.then_some(TracedTests::Failing(&failed));
        let second = self.again(&plain, &self.suite.command.words, trace)?;
        let coverage = Coverage::of_tests(&second.results);
        let is_traced = !second.results.sessions.is_empty() || coverage.is_some();
        self.compare(plain, second, is_traced, coverage)
    }

    /// Finds out whether two runs of the whole command differ by chance. If the `other` one was
    /// traced and differs, it is repeated without tracing. If fewer tests failed in it, though,
    /// they are flaky, and a third run that happens to agree must not hide that.
    fn compare(
        &self,
        run: TestRun,
        mut other: TestRun,
        is_traced: bool,
        coverage: Option<Coverage>,
    ) -> Result<BaselineRuns> {
        let failures = |it: &TestRun| it.results.failed().len();
        if differ(&run, &other) && is_traced && failures(&other) >= failures(&run) {
            other = self.again(&run, &self.suite.command.words, None)?;
        }
        let ids = (!other.results.is_unfinished).then(|| other.results.ids(|_| true));
        let repetition = Repetition::WholeCommand { is_flaky: differ(&run, &other), ids };
        Ok(BaselineRuns { elapsed: run.elapsed.min(other.elapsed), run, coverage, repetition })
    }
}

impl BaselineRuns {
    fn of_slow_suite(run: TestRun, coverage: Option<Coverage>) -> Self {
        let elapsed = run.elapsed - run.building;
        Self { run, coverage, repetition: Repetition::FailingTests, elapsed }
    }

    fn of_one(run: TestRun) -> Self {
        Self { elapsed: run.elapsed, run, coverage: None, repetition: Repetition::NotNeeded }
    }
}

/// The CPU time for a first run of the tests.
pub fn baseline_cpu() -> Duration {
    BASELINE_CPU * cores() as u32
}

/// The failing tests that `only` selects, or all of them if it is empty. A complete id or name
/// selects just that test, even if other ids contain it.
pub(super) fn wanted(run: &TestRun, only: &[String]) -> Result<BTreeSet<String>> {
    let failed = run.results.failed();
    let mut wanted = BTreeSet::new();
    if only.is_empty() || run.is_green() {
        return Ok(failed);
    }
    for part in only {
        let is_whole = |id: &&String| *id == part || bare_name(id) == part;
        let mut picked: Vec<_> = failed.iter().filter(is_whole).collect();
        if picked.is_empty() {
            picked = failed.iter().filter(|id| id.contains(part)).collect();
        }
        if picked.is_empty() {
            return Err(Error::Input(match failed.is_empty() {
                true => "--only needs a runner that names its failing tests; narrow the test command itself".into(),
                false => format!("--only {part} matches no failing test; these fail:\n{}", clip(&Vec::from_iter(failed).join("\n"), 1200)),
            }));
        }
        wanted.extend(picked.into_iter().cloned());
    }
    Ok(wanted)
}
