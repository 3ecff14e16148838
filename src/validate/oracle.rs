//! The test oracle, which decides whether a run of the tests is a pass.
//!
//! It learns from the baseline which tests must be fixed, which must keep passing, and how long
//! they may take.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::baseline_runs::{BaselineRuns, Repetition, wanted};
use super::comparison::BaselineResults;
use crate::error::Result;
use crate::problem::{FailureTrace, LineErrors, Outcome, Progress, Verdict};
use crate::sandbox::End;
use crate::source::clip;
use crate::sync::cores;
use crate::testing::output;
use crate::testing::run::TestRun;
use crate::testing::suite::Suite;

const LEAST_CPU: Duration = Duration::from_secs(5);
/// A suite that is quicker than this is always run whole.
const WORTH_FOCUSING: Duration = Duration::from_secs(1);

pub struct Oracle {
    /// A runner is known to report each test.
    pub counts_tests: bool,
    pub before: BaselineResults,
    /// Files of the tests that the tests themselves write.
    generated: BTreeSet<PathBuf>,
    /// The ids of the failing tests that a patch must fix.
    pub wanted: BTreeSet<String>,
    /// The user chose `wanted` with `--only`, so other tests may go on failing.
    pub is_partial: bool,
    /// The CPU time that a candidate's tests may take.
    pub cpu: Duration,
    /// How long the tests take when nothing has to be built.
    pub elapsed: Duration,
    /// The command for only the failing tests, if that is worth running first.
    pub focused: Option<Vec<OsString>>,
    /// The suite is slow, and its failing tests fail alone too. The whole command is then run on a
    /// patch only as its last check.
    pub is_slow: bool,
    /// Two runs of the code as given differed.
    pub is_flaky: bool,
    /// A second run of the code as given failed as the first did.
    pub has_failed_twice: bool,
    /// What the user should know.
    pub notes: Vec<String>,
}

impl Oracle {
    /// Learns from the runs of the code as given. `only` is the user's `--only`.
    pub fn learn(suite: &Suite, runs: &BaselineRuns, only: &[String]) -> Result<Self> {
        let BaselineRuns { run, repetition, elapsed, .. } = runs;
        let results = &run.results;
        let wanted = wanted(run, only)?;
        let mut before = BaselineResults::of(results, suite.command.may_stop_early());
        // An id that holds a random value or an address will never be seen again.
        if let Repetition::WholeCommand { ids: Some(ids), .. } = repetition {
            before.required = &before.required & ids;
        }
        let is_repeated = !matches!(repetition, Repetition::NotNeeded);
        let is_flaky = matches!(repetition, Repetition::WholeCommand { is_flaky: true, .. });
        let is_worth_focusing = is_repeated
            && (*elapsed > WORTH_FOCUSING || suite.command.builds())
            && !results.passed().is_empty()
            && wanted.is_disjoint(&before.unloaded);
        let usual_time = if run.end == End::Timeout { Duration::ZERO } else { *elapsed };
        Ok(Self {
            counts_tests: !results.tests.is_empty() || suite.command.is_python_runner(),
            before,
            generated: run.tampered.clone(),
            focused: suite.command.focused(&wanted).filter(|_| is_worth_focusing),
            wanted,
            is_partial: !only.is_empty(),
            cpu: candidate_cpu(suite, usual_time),
            elapsed: *elapsed,
            is_slow: matches!(repetition, Repetition::FailingTests),
            is_flaky,
            has_failed_twice: is_repeated && !is_flaky,
            notes: notes(suite, run, is_flaky),
        })
    }

    /// The verdict on a run of the whole suite.
    pub fn judge(&self, run: &TestRun) -> Verdict {
        let progress = self.progress(run);
        let is_enough = |it: &Progress| it.breaks_nothing() && it.fixed.is_superset(&self.wanted);
        let verdict = match &progress {
            Some(progress) if self.is_partial && is_enough(progress) => Verdict::pass(),
            _ => self.judge_part(run),
        };
        Verdict { progress, ..verdict }
    }

    /// Compares a run with the baseline. Returns `None` unless the run finished and its tests have
    /// ids.
    fn progress(&self, run: &TestRun) -> Option<Progress> {
        let results = &run.results;
        let is_comparable = results.has_runner
            && !results.is_unfinished
            && !self.before.failed.is_empty()
            && self.tampered(run).is_none()
            && matches!(run.end, End::Exited(_));
        is_comparable.then(|| self.before.progress(results))
    }

    fn tampered<'a>(&'a self, run: &'a TestRun) -> Option<&'a PathBuf> {
        run.tampered.difference(&self.generated).next()
    }

    /// The verdict on a run that may have left tests out. It has no comparison with the baseline.
    pub fn judge_part(&self, run: &TestRun) -> Verdict {
        let failed = &run.results.failed() - &(&self.before.failed - &self.wanted);
        let failures = run.failures(Some(&failed));
        let lines = if run.is_green() { Vec::new() } else { run.line_errors(&failed) };
        let kinds = lines.iter().filter(|it| it.is_diagnostic()).map(|it| it.kind);
        let diagnostics = kinds.clone().count();
        match self.outcome(run, output::excerpt(&failures), kinds.min()) {
            verdict if verdict.passed() => verdict,
            verdict => {
                let stacks = match diagnostics > failures.len() {
                    true => lines.iter().map(|it| it.frames.clone()).collect(),
                    false => output::frames(&failures),
                };
                let errors = output::distinct_errors(&failures);
                let lines = LineErrors { errors: lines, ..LineErrors::default() };
                Verdict {
                    diagnostics,
                    trace: FailureTrace { failed, stacks, errors, lines },
                    ..verdict
                }
            }
        }
    }

    /// The reason, if there is one, why a run that seems to pass does not count.
    fn shortfall(&self, run: &TestRun, passed: &BTreeSet<String>) -> Option<String> {
        let before = &self.before;
        let results = &run.results;
        match before.first_missing(results) {
            Some(id) => Some(format!("The test `{id}` was skipped, or the program exited early.")),
            None => (results.is_unfinished
                || self.counts_tests && passed.is_empty()
                || !before.failed.is_empty() && before.progress(results).fixed.is_empty())
            .then(|| "Some tests were skipped, or the program exited early.".into()),
        }
    }

    /// `diagnosed` is the most basic kind of diagnostic that the run has.
    fn outcome(&self, run: &TestRun, shown: String, diagnosed: Option<Outcome>) -> Verdict {
        let passed = run.results.passed();
        let (outcome, message) = match run.end {
            _ if let Some(file) = self.tampered(run) => {
                return Verdict::fail(
                    Outcome::Error,
                    format!("The code changed {}, which is part of the tests.", file.display()),
                );
            }
            _ if run.is_green() => match self.shortfall(run, &passed) {
                Some(why) => (Outcome::Error, why),
                None => return Verdict::pass(),
            },
            End::Exited(_) if let Some(kind) = diagnosed => (kind, shown),
            End::Exited(_) if run.has_compile_error() => (Outcome::SyntaxError, shown),
            End::Exited(_)
                if ["assert", "expect", "want"]
                    .iter()
                    .any(|sign| shown.to_lowercase().contains(sign)) =>
            {
                (Outcome::WrongAnswer, shown)
            }
            End::Exited(_) if !shown.is_empty() => (Outcome::Error, shown),
            end => {
                let (outcome, hint) = match end {
                    End::Timeout => (Outcome::Timeout, " Look for a loop that never ends."),
                    End::Memory => (Outcome::Memory, ""),
                    End::OutputLimit => (Outcome::OutputLimit, ""),
                    _ => (Outcome::Error, ""),
                };
                (outcome, format!("{shown}\nThe test command {end}.{hint}").trim().to_owned())
            }
        };
        let all = self.before.required.len().max(passed.len() + run.results.failed().len()).max(1);
        Verdict {
            share: passed.len().min(all - 1) as f64 / all as f64,
            ..Verdict::fail(outcome, message)
        }
    }
}

/// What the user should know about how their tests ran.
fn notes(suite: &Suite, run: &TestRun, is_flaky: bool) -> Vec<String> {
    let mut notes = Vec::from_iter(suite.variables.notes());
    let layout = &suite.view.layout;
    let outside = layout.tops.iter().filter(|it| !layout.root.starts_with(it));
    let outside = Vec::from_iter(outside.map(|it| it.display().to_string())).join(", ");
    if !outside.is_empty() {
        notes
            .push(format!("the tests also see what the project leads to: {}", clip(&outside, 300)));
    }
    if run.copying > Duration::from_secs(1) {
        notes.push(format!(
            "copying the project took {:.1} s; the copy is kept for next time",
            run.copying.as_secs_f64()
        ));
    }
    if run.end == End::Timeout {
        notes.push("the tests ran out of time, which is taken for the bug; if they are only slow, raise --timeout".into());
    }
    if is_flaky {
        notes.push("the tests are flaky: two runs of the same code differ, so a patch will take more runs to verify".into());
    }
    notes
}

/// The CPU time for a later run of the tests, given how long they took.
pub fn candidate_cpu(suite: &Suite, elapsed: Duration) -> Duration {
    // A baseline that stopped at a compile error says nothing of how long a build takes.
    let least = if suite.command.builds() { 12 * LEAST_CPU } else { LEAST_CPU };
    least.max(elapsed * 4 * cores() as u32)
}
