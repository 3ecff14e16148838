//! Takes a candidate through the tests and the further checks, with the cheapest first.
//!
//! [`Validator::test`] decides whether a candidate is plausible. [`Validator::verify`] minimises a
//! plausible patch and runs every further check on it.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Validator;
use super::flakiness::RepeatOutcome;
use super::oracle::candidate_cpu;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::patch::Patch;
use crate::problem::{Outcome, Verdict};
use crate::sandbox::End;
use crate::source::clip;
use crate::sync::lock;
use crate::testing::suite::{Invocation, TestRun};
use crate::workspace::view::Files;

/// A focused run, which has only the failing tests, may take this many times as long as earlier
/// ones did. It always gets `LEAST_CPU`.
const SLOWER: u32 = 6;
const LEAST_CPU: Duration = Duration::from_secs(5);
/// The CPU time for a last try of a candidate that has run out of time.
const PATIENT_CPU: Duration = Duration::from_secs(30);

impl Validator {
    /// Runs the failing tests first, and the whole suite only if `program` fixes one of them.
    pub fn test(&self, program: &Patch, cancel: &Cancel) -> Result<Verdict> {
        match self.silencing(program).or_else(|| self.rejection(program)) {
            Some(why) => Ok(Verdict::fail(Outcome::NoCode, why)),
            None => self.run_tests(program, cancel),
        }
    }

    /// Says why `patch` is refused, if the user has turned it down.
    fn rejection(&self, patch: &Patch) -> Option<String> {
        let rejection = self.rejections.iter().find(|it| it.covers(patch))?;
        Some(format!("The user has rejected this patch. {}", rejection.reason).trim_end().into())
    }

    fn run_tests(&self, program: &Patch, cancel: &Cancel) -> Result<Verdict> {
        if let Some(verdict) = self.reject_quickly(program, cancel)? {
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
        let run = self.suite.run(&self.suite.command.words, &program.files(), cpu, None, cancel)?;
        let verdict = self.judge(&run, program);
        if verdict.passed() || verdict.progress.is_some() && verdict.improves_on(&self.failure) {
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
        self.suite.run(&self.suite.command.words, program, self.cpu(), None, cancel)
    }

    pub fn test_whole(&self, program: &Patch, cancel: &Cancel) -> Result<Verdict> {
        let run = self.run_whole(&program.files(), cancel)?;
        let is_provisional = self.may_need_more_time(&run) && self.cpu() < PATIENT_CPU;
        Ok(Verdict { is_provisional, ..self.judge(&run, program) })
    }

    /// Runs a few tests, and returns a verdict if they show that `program` is no better. The
    /// verdict may be provisional, because those tests may depend on others that run first.
    fn reject_quickly(&self, patch: &Patch, cancel: &Cancel) -> Result<Option<Verdict>> {
        if self.shortcuts_mislead.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let program = &patch.files();
        let warm = self.warm.as_ref().map(|warm| warm.run(&self.suite, program, cancel));
        let (run, tried) =
            match (warm.transpose()?.flatten().zip(self.warm.as_ref()), &self.oracle.focused) {
                (Some((run, warm)), _) => (run, &warm.failing),
                (None, Some(words)) => {
                    (self.run_focused(words, program, cancel)?, &self.oracle.wanted)
                }
                (None, None) => return Ok(None),
            };
        let failed = run.results.failed();
        let broken: BTreeSet<_> = &failed - &self.baseline.results.failed();
        let is_lost = run.end == End::Timeout || run.has_compile_error();
        if run.is_green() || !(is_lost || failed.is_superset(tried) || !broken.is_empty()) {
            return Ok(None);
        }
        // The tests that were left out are assumed to have the same results as in the baseline.
        let lost = broken.len() as f64 / self.oracle.before.required.len().max(1) as f64;
        let share = if is_lost { 0.0 } else { (self.failure.share - lost).max(0.0) };
        let is_provisional = match run.end {
            End::Timeout => self.may_need_more_time(&run),
            _ => {
                !run.has_compile_error()
                    && run.results.tests.len() < self.baseline.results.tests.len()
            }
        };
        let verdict = self.localizer.locate(self.oracle.judge_part(&run), patch);
        // A test that gets past one error and fails at the next shows progress.
        let is_rejected = !broken.is_empty() || !verdict.mends_errors_of(&self.failure);
        Ok(is_rejected.then_some(Verdict { share, is_provisional, ..verdict }))
    }

    /// Runs only the failing tests. The first such run shows how long a candidate takes to build,
    /// and later runs get a tighter time limit.
    fn run_focused(
        &self,
        words: &[std::ffi::OsString],
        program: &Files,
        cancel: &Cancel,
    ) -> Result<TestRun> {
        let usual = *lock(&self.focused_time);
        let cpu = usual
            .map_or(self.oracle.cpu, |usual| LEAST_CPU.max(SLOWER * usual).min(self.oracle.cpu));
        let run = self.suite.run(words, program, cpu, None, cancel)?;
        if run.results.has_runner && !run.results.is_unfinished {
            *lock(&self.focused_time) = usual.max(Some(run.elapsed));
        }
        Ok(run)
    }

    pub(super) fn passes_check(&self, program: &Files, cancel: &Cancel) -> Result<bool> {
        let Some(check) = &self.check else { return Ok(true) };
        match self.suite.run(check, program, 20 * self.cpu(), None, cancel)? {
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
        let removed = self.removed_statements(&patch.files());
        let minimised = patch.minimise(|smaller| {
            let files = &smaller.files();
            // Leaving out a new line must not turn a replacement into a removal.
            Ok(self.removed_statements(files).is_subset(&removed)
                && self.silencing(smaller).is_none()
                && self.run_tests(smaller, cancel)?.passed()
                && self.passes_check(files, cancel)?)
        })?;
        let verdict = self.accept(patch, &minimised, cancel)?;
        // With flaky tests, minimising may have removed a line that is needed.
        if verdict.outcome == Outcome::WrongAnswer
            && self.flakiness.is_flaky()
            && minimised != *patch
        {
            return self.accept(patch, patch, cancel);
        }
        Ok(verdict)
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
        match self.repeat(files, cancel)? {
            RepeatOutcome::Convincing => {}
            RepeatOutcome::Flaky => {
                let message = "The tests passed only by luck: they are flaky, and still fail some of the time.";
                return Ok(Verdict {
                    message: message.into(),
                    outcome: Outcome::WrongAnswer,
                    progress: None,
                    ..self.failure.clone()
                });
            }
            RepeatOutcome::Inconclusive => {
                return Ok(Verdict::doubtful(vec![
                    "The tests seldom fail without it, so they may pass by luck.".into(),
                ]));
            }
        }
        // Nobody reviews the patches of a benchmark, so their coverage is not measured.
        let is_reviewed = self.suite.task_setup.is_none();
        let run =
            self.run_clean(files, is_reviewed && self.localizer.coverage.is_some(), cancel)?;
        let verdict = self.judge(&run, patch);
        if !verdict.passed() {
            return Ok(Verdict { progress: None, ..verdict });
        } else if let Some(doubt) = self.doubtful_skip(files, &run) {
            return Ok(Verdict::doubtful(vec![doubt]));
        }
        self.has_counted.store(!run.results.tests.is_empty(), Ordering::Relaxed);
        if is_reviewed {
            let coverage = self.patch_coverage(patch, &run, cancel)?;
            lock(&self.coverages).insert(patch.clone(), coverage);
        }
        let mut patches = lock(&self.patches);
        if is_among(&patches) {
            return Ok(repeated());
        }
        patches.push((program.clone(), patch.clone()));
        Ok(verdict)
    }

    /// Runs the whole command with no cache. Tracing may upset a test that looks at the clock or the
    /// stack, so a traced run that fails is repeated without it.
    fn run_clean(&self, program: &Files, may_trace: bool, cancel: &Cancel) -> Result<TestRun> {
        let is_traced = may_trace && self.localizer.coverage.iter().all(|it| it.is_per_test());
        let (words, trace) = (&self.suite.command.words, is_traced.then_some(&self.oracle.wanted));
        let invocation = Invocation { words, program, cpu: self.cpu(), trace, is_clean: true };
        match self.suite.run_with(&invocation, |_| {}, cancel)? {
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
