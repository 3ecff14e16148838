//! Takes a candidate through the tests and the further checks, with the cheapest first.
//!
//! [`Validator::test`] decides whether a candidate is plausible. [`Validator::verify`] minimises a
//! plausible patch and runs every further check on it.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::flakiness::RepeatOutcome;
use super::oracle::candidate_cpu;
use super::patch_coverage::PatchCoverage;
use super::{PatchEvidence, Validator};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::patch::Patch;
use crate::problem::{Outcome, Verdict};
use crate::sandbox::End;
use crate::source::clip;
use crate::sync::lock;
use crate::testing::invocation::Invocation;
use crate::testing::probe::TracedTests;
use crate::testing::run::TestRun;
use crate::workspace::view::Files;

/// A focused run, which has only the failing tests, may take this many times as long as earlier
/// ones did. It always gets `LEAST_CPU`.
const SLOWER: u32 = 6;
const LEAST_CPU: Duration = Duration::from_secs(5);
/// The CPU time for a last try of a candidate that has run out of time.
const PATIENT_CPU: Duration = Duration::from_secs(30);

impl Validator {
    /// Runs the failing tests first, and others only if `program` fixes one of them.
    pub fn test(&self, program: &Patch, cancel: &Cancel) -> Result<Verdict> {
        self.refusal(program).map_or_else(|| self.run_tests(program, cancel), Ok)
    }

    /// As [`test`](Self::test), but returns `None` where that would run the whole command.
    pub fn test_in_part(&self, program: &Patch, cancel: &Cancel) -> Result<Option<Verdict>> {
        self.refusal(program).map_or_else(|| self.judge_by_few(program, cancel), |it| Ok(Some(it)))
    }

    /// The verdict on a program that is refused without being tested.
    fn refusal(&self, program: &Patch) -> Option<Verdict> {
        let why = self.silencing(program).or_else(|| self.rejection(program))?;
        Some(Verdict::fail(Outcome::NoCode, why))
    }

    /// Says why `patch` is refused, if the user has turned it down.
    fn rejection(&self, patch: &Patch) -> Option<String> {
        let rejection = self.rejections.iter().find(|it| it.covers(patch))?;
        Some(format!("The user has rejected this patch. {}", rejection.reason).trim_end().into())
    }

    /// Returns the verdict on `program`, if some of the tests are enough for one.
    fn judge_by_few(&self, program: &Patch, cancel: &Cancel) -> Result<Option<Verdict>> {
        let Some((run, tried)) = self.run_few(&program.files(), cancel)? else { return Ok(None) };
        match self.quick_rejection(program, &run, tried) {
            None if self.oracle.is_slow => self.test_nearby(program, &run, cancel),
            rejection => Ok(rejection),
        }
    }

    fn run_tests(&self, program: &Patch, cancel: &Cancel) -> Result<Verdict> {
        if let Some(verdict) = self.judge_by_few(program, cancel)? {
            return Ok(verdict);
        }
        let verdict = self.test_whole(program, cancel)?;
        if let (Some(warm), Some(progress)) = (&self.warm, &verdict.progress) {
            warm.learn(&self.suite, &progress.broken, cancel)?;
        }
        Ok(verdict)
    }

    /// Runs the whole suite on a program that a shortcut or the time limit has rejected.
    pub fn retest(&self, program: &Patch, is_patient: bool, cancel: &Cancel) -> Result<Verdict> {
        let cpu = if is_patient { PATIENT_CPU.max(self.cpu()) } else { self.cpu() };
        let run = self.suite.run(&self.suite.command.words, &program.files(), cpu, cancel)?;
        let verdict = self.judge(&run, program);
        // On a slow suite a partial fix is retested too, although no shortcut has rejected it.
        let is_better = verdict.progress.is_some() && verdict.improves_on(&self.failure);
        if verdict.passed() || is_better && !self.oracle.is_slow {
            self.shortcuts_mislead.store(true, Ordering::Relaxed);
            let mut cpu = lock(&self.cpu);
            *cpu = candidate_cpu(&self.suite, run.elapsed).max(*cpu);
        }
        Ok(Verdict { is_provisional: !is_patient && self.may_need_more_time(&run), ..verdict })
    }

    pub(super) fn cpu(&self) -> Duration {
        *lock(&self.cpu)
    }

    /// Whether a timeout may be the limit's fault. The limit is based on tests that failed, perhaps
    /// long before their end. A limit that the user set is final.
    fn may_need_more_time(&self, run: &TestRun) -> bool {
        run.end == End::Timeout
            && self.baseline.end != End::Timeout
            && self.suite.options.timeout.is_none()
    }

    pub fn run_whole(&self, program: &Files, cancel: &Cancel) -> Result<TestRun> {
        self.suite.run(&self.suite.command.words, program, self.cpu(), cancel)
    }

    pub fn test_whole(&self, program: &Patch, cancel: &Cancel) -> Result<Verdict> {
        let run = self.run_whole(&program.files(), cancel)?;
        let is_provisional = self.may_need_more_time(&run) && self.cpu() < PATIENT_CPU;
        Ok(Verdict { is_provisional, ..self.judge(&run, program) })
    }

    /// Runs a few tests, if there is a quick way to do that. Returns the run, and the ids of the
    /// failing tests that it tried.
    fn run_few(
        &self,
        program: &Files,
        cancel: &Cancel,
    ) -> Result<Option<(TestRun, &BTreeSet<String>)>> {
        if self.shortcuts_mislead.load(Ordering::Relaxed) {
            return Ok(None);
        } else if let Some(warm) = &self.warm
            && let Some(run) = warm.run(&self.suite, program, cancel)?
        {
            return Ok(Some((run, &warm.failing)));
        }
        Ok(self.run_focused(program, cancel)?.map(|run| (run, &self.oracle.wanted)))
    }

    /// The share of the tests that pass if `broken` more of them fail than in the baseline.
    pub(super) fn share_without(&self, broken: usize) -> f64 {
        let lost = broken as f64 / self.oracle.before.required.len().max(1) as f64;
        (self.failure.share - lost).max(0.0)
    }

    /// Returns a verdict if a run of a few tests shows that `patch` is no better. The verdict may be
    /// provisional, because those tests may depend on others that run first.
    fn quick_rejection(
        &self,
        patch: &Patch,
        run: &TestRun,
        tried: &BTreeSet<String>,
    ) -> Option<Verdict> {
        let failed = run.results.failed();
        let broken: BTreeSet<_> = &failed - &self.baseline.results.failed();
        let is_lost = run.end == End::Timeout || run.has_compile_error();
        if run.is_green() || !(is_lost || failed.is_superset(tried) || !broken.is_empty()) {
            return None;
        }
        let share = if is_lost { 0.0 } else { self.share_without(broken.len()) };
        let is_provisional = match run.end {
            End::Timeout => self.may_need_more_time(run),
            _ => {
                !run.has_compile_error()
                    && run.results.tests.len() < self.baseline.results.tests.len()
            }
        };
        let verdict = self.localizer.locate(self.oracle.judge_part(run), patch);
        // A test that gets past one error and fails at the next shows progress.
        let is_rejected = !broken.is_empty() || !verdict.mends_errors_of(&self.failure);
        is_rejected.then_some(Verdict { share, is_provisional, ..verdict })
    }

    /// Runs only the failing tests, if they can be selected. The first such run shows how long a
    /// candidate takes to build, and later runs get a tighter time limit.
    pub(super) fn run_focused(&self, program: &Files, cancel: &Cancel) -> Result<Option<TestRun>> {
        let Some(words) = &self.oracle.focused else { return Ok(None) };
        let usual = *lock(&self.focused_time);
        let cpu = usual
            .map_or(self.oracle.cpu, |usual| LEAST_CPU.max(SLOWER * usual).min(self.oracle.cpu));
        let run = self.suite.run(words, program, cpu, cancel)?;
        if run.results.has_runner && !run.results.is_unfinished {
            *lock(&self.focused_time) = usual.max(Some(run.elapsed));
        }
        Ok(Some(run))
    }

    pub(super) fn passes_check(&self, program: &Files, cancel: &Cancel) -> Result<bool> {
        let Some(check) = &self.check else { return Ok(true) };
        match self.suite.run(check, program, 20 * self.cpu(), cancel)? {
            TestRun { end: End::Exited(126 | 127), output, .. } => {
                Err(Error::Environment(format!(
                    "--check cannot run; check its spelling and PATH. It said:\n{}",
                    clip(&output, 600)
                )))
            }
            run => Ok(run.end == End::Exited(0)),
        }
    }

    /// Verifies a program that has passed the tests once. This runs the user's `--check`, minimises
    /// the patch, and runs the remaining checks on the result.
    pub fn verify(&self, patch: &Patch, cancel: &Cancel) -> Result<Verdict> {
        if !self.passes_check(&patch.files(), cancel)? {
            return Ok(fails_check());
        }
        let minimised =
            self.minimise(patch, |it| Ok(self.run_tests(it, cancel)?.passed()), cancel)?;
        let verdict = self.accept(patch, &minimised, cancel)?;
        let has_new_tests = self.oracle.is_slow && self.remember_broken(&verdict);
        if verdict.passed() || !verdict.doubts.is_empty() || minimised == *patch {
            return Ok(verdict);
        }
        // Minimising may have removed a line that is needed, by a test that is flaky or was left out.
        match verdict.outcome {
            _ if has_new_tests && !self.run_tests(&minimised, cancel)?.passed() => {
                match self.run_tests(patch, cancel)? {
                    whole if whole.passed() => self.verify(patch, cancel),
                    whole => Ok(whole),
                }
            }
            Outcome::NoCode => Ok(verdict),
            _ if self.oracle.is_slow => self.accept(patch, patch, cancel),
            Outcome::WrongAnswer if self.flakiness.is_flaky() => self.accept(patch, patch, cancel),
            _ => Ok(verdict),
        }
    }

    /// The patch that [`verify`](Self::verify) is likely to run the whole command on.
    pub fn minimise_in_part(&self, patch: &Patch, cancel: &Cancel) -> Result<Patch> {
        let passes = |it: &Patch| Ok(self.judge_by_few(it, cancel)?.is_some_and(|it| it.passed()));
        self.minimise(patch, passes, cancel)
    }

    fn minimise(
        &self,
        patch: &Patch,
        passes: impl Fn(&Patch) -> Result<bool>,
        cancel: &Cancel,
    ) -> Result<Patch> {
        let removed = self.removed_statements(&patch.files());
        patch.minimise(|smaller| {
            let files = &smaller.files();
            // Leaving out a new line must not turn a replacement into a removal.
            Ok(self.removed_statements(files).is_subset(&removed)
                && self.silencing(smaller).is_none()
                && passes(smaller)?
                && self.passes_check(files, cancel)?)
        })
    }

    /// As [`verify`](Self::verify), for a patch that someone else wrote. It is not minimised.
    pub fn verify_as_written(&self, patch: &Patch, cancel: &Cancel) -> Result<Verdict> {
        match self.silencing(patch) {
            Some(doubt) => Ok(Verdict::doubtful(vec![doubt])),
            None if !self.passes_check(&patch.files(), cancel)? => Ok(fails_check()),
            None => self.accept(patch, patch, cancel),
        }
    }

    /// Records `patch` as verified, unless it is a duplicate, was rejected, is doubtful, passed by chance, or
    /// fails from a clean start.
    fn accept(&self, program: &Patch, patch: &Patch, cancel: &Cancel) -> Result<Verdict> {
        let is_among = |patches: &[(Patch, Patch)]| patches.iter().any(|(_, it)| it == patch);
        let repeated =
            || Verdict::fail(Outcome::NoCode, "It comes to a patch that has been found already.");
        if is_among(&lock(&self.patches)) {
            return Ok(repeated());
        } else if let Some(why) = self.rejection(patch) {
            return Ok(Verdict::fail(Outcome::NoCode, why));
        }
        let files = &patch.files();
        if let Some(doubt) = self.doubt(files, cancel)? {
            return Ok(Verdict::doubtful(vec![doubt]));
        }
        let (run, coverage) = match self.run_last_checks(patch, cancel)? {
            ControlFlow::Continue(found) => found,
            ControlFlow::Break(lucky) => return Ok(lucky),
        };
        let verdict = self.judge(&run, patch);
        if !verdict.passed() {
            let progress = verdict.progress.filter(|_| self.oracle.is_slow);
            return Ok(Verdict { progress, ..verdict });
        } else if let Some(doubt) = self.doubtful_skip(files, &run) {
            return Ok(Verdict::doubtful(vec![doubt]));
        }
        self.has_counted.store(!run.results.tests.is_empty(), Ordering::Relaxed);
        let coverage =
            coverage.map_or_else(|| self.patch_coverage(patch, Some(&run), cancel), Ok)?;
        let evidence = PatchEvidence { tests: verdict.progress.clone(), coverage };
        lock(&self.evidence).insert(patch.clone(), evidence);
        let mut patches = lock(&self.patches);
        if is_among(&patches) {
            return Ok(repeated());
        }
        patches.push((program.clone(), patch.clone()));
        Ok(verdict)
    }

    /// Rules out luck, and runs the whole command from a clean start. A slow suite's run starts at
    /// once, and the patch's coverage is measured meanwhile. Breaks with a verdict if it may be luck.
    fn run_last_checks(
        &self,
        patch: &Patch,
        cancel: &Cancel,
    ) -> Result<ControlFlow<Verdict, (TestRun, Option<PatchCoverage>)>> {
        let (files, is_slow, last_run) = (&patch.files(), self.oracle.is_slow, &cancel.child());
        let check = || -> Result<_> {
            Ok(match self.verdict_if_lucky(files, cancel)? {
                Some(verdict) => ControlFlow::Break(verdict),
                None => ControlFlow::Continue(
                    is_slow.then(|| self.patch_coverage(patch, None, cancel)).transpose()?,
                ),
            })
        };
        let check_or_stop = || {
            let checked = check();
            if !matches!(checked, Ok(ControlFlow::Continue(_))) {
                last_run.cancel();
            }
            checked
        };
        let run = || match self.take_run_ahead(patch, last_run)? {
            Some(run) => Ok(run),
            None => self.run_clean(files, self.traces_last_run(), last_run),
        };
        let (checked, run) = if is_slow {
            self.suite.run_both(check_or_stop, run)
        } else {
            (check_or_stop(), run())
        };
        Ok(match checked? {
            ControlFlow::Continue(coverage) => ControlFlow::Continue((run?, coverage)),
            ControlFlow::Break(verdict) => ControlFlow::Break(verdict),
        })
    }

    /// Repeats the failing tests, and returns a verdict unless that rules out luck.
    fn verdict_if_lucky(&self, program: &Files, cancel: &Cancel) -> Result<Option<Verdict>> {
        Ok(match self.repeat(program, cancel)? {
            RepeatOutcome::Convincing => None,
            RepeatOutcome::Flaky => Some(Verdict {
                message: "The tests passed only by luck: they are flaky, and still fail some of the time.".into(),
                outcome: Outcome::WrongAnswer,
                progress: None,
                ..self.failure.clone()
            }),
            RepeatOutcome::Inconclusive => Some(Verdict::doubtful(vec![
                "The tests seldom fail without it, so they may pass by luck.".into(),
            ])),
        })
    }

    /// Runs the whole command with no cache. Tracing may upset a test that looks at the clock or the
    /// stack, so a traced run that fails is repeated without it.
    fn run_clean(&self, program: &Files, is_traced: bool, cancel: &Cancel) -> Result<TestRun> {
        let trace = is_traced.then_some(TracedTests::Failing(&self.oracle.wanted));
        let plain = Invocation::new(&self.suite.command.words, program, self.cpu());
        match self.suite.run_with(&Invocation { trace, is_clean: true, ..plain }, cancel)? {
            run if is_traced && !self.oracle.judge(&run).passed() => {
                self.run_clean(program, false, cancel)
            }
            run => Ok(run),
        }
    }
}

fn fails_check() -> Verdict {
    let message = "The tests pass, but a further check fails. Make the code right for every input.";
    Verdict { share: Verdict::ALL_BUT_A_CHECK, ..Verdict::fail(Outcome::WrongAnswer, message) }
}
