//! What a candidate must do to pass, learned from the tests' runs on the code as given.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::blame;
use super::comparison::Before;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::localize::coverage::Coverage;
use crate::problem::{Outcome, Progress, Trail, Verdict};
use crate::sandbox::End;
use crate::source::clip;
use crate::testing::output;
use crate::testing::results::bare_name;
use crate::testing::suite::{Run, Suite};
use crate::workspace::view::Files;

const LEAST_CPU: Duration = Duration::from_secs(5);
/// For each core, since nothing is known yet of how long the tests take.
const BASELINE_CPU: Duration = Duration::from_secs(60);
/// A suite that is quicker than this is always run whole.
const WORTH_FOCUSING: Duration = Duration::from_secs(1);

pub struct Standard {
    /// A runner is known to report each test.
    pub counts_tests: bool,
    pub before: Before,
    /// Files of the tests that the tests themselves write.
    generated: BTreeSet<PathBuf>,
    /// The failures that a patch must mend.
    pub wanted: BTreeSet<String>,
    /// The user has picked those, and the others may go on failing.
    pub is_partial: bool,
    /// The CPU time that a candidate's tests may take.
    pub cpu: Duration,
    /// How long the tests take when nothing has to be built.
    pub elapsed: Duration,
    /// The command for only the failing tests, if that is worth running first.
    pub focused: Option<Vec<OsString>>,
    /// Two runs of the code as given differed.
    pub is_flaky: bool,
    /// A second run of the code as given failed as the first did.
    pub has_failed_twice: bool,
    /// What the user should know.
    pub notes: Vec<String>,
}

impl Standard {
    /// Runs the tests as given, and if they fail again, to see the lines that they run. Returns
    /// the first run too.
    pub fn learn(
        suite: &Suite,
        only: &[String],
        is_fault_known: bool,
        cancel: &Cancel,
    ) -> Result<(Self, Run, Option<Coverage>)> {
        let (words, given) = (&suite.command.words, &Files::new());
        let (run, mut coverage) = (suite.run(words, given, baseline_cpu(), None, cancel)?, None);
        // Most builds are not kept, and take as long again.
        let cpu = baseline_cpu().max(2 * run.elapsed * cores());
        let run_as_given =
            |trace: Option<&BTreeSet<String>>| suite.run(words, given, cpu, trace, cancel);
        let (results, wanted) = (&run.results, wanted(&run, only)?);
        blame::check(suite, &run, &wanted)?;
        let mut standard = Self {
            counts_tests: !results.tests.is_empty() || suite.command.is_python_runner(),
            before: Before::of(results, suite.command.may_stop_early()),
            generated: run.tampered.clone(),
            wanted,
            is_partial: !only.is_empty(),
            cpu: LEAST_CPU,
            elapsed: run.elapsed,
            focused: None,
            is_flaky: false,
            has_failed_twice: false,
            notes: suite.variables.notes().collect(),
        };
        let layout = &suite.view.layout;
        let outside = layout.tops.iter().filter(|it| !layout.root.starts_with(it));
        let outside = Vec::from_iter(outside.map(|it| it.display().to_string())).join(", ");
        standard.notes.extend((!outside.is_empty()).then(|| {
            format!("the tests also see what the project leads to: {}", clip(&outside, 300))
        }));
        if run.copying > Duration::from_secs(1) {
            standard.notes.push(format!(
                "copying the project took {:.1} s; the copy is kept for next time",
                run.copying.as_secs_f64()
            ));
        }
        if run.end == End::Timeout {
            standard.cpu = candidate_cpu(suite, Duration::ZERO);
            standard.notes.push("the tests ran out of time, which is taken for the bug; if they are only slow, raise --timeout".into());
        } else if !run.is_green() {
            let differs =
                |again: &Run| (again.end, again.results.failed()) != (run.end, results.failed());
            let mut again =
                run_as_given(Some(&standard.before.failed).filter(|_| !is_fault_known))?;
            coverage = Coverage::of_tests(&again.results);
            let is_traced = !again.results.sessions.is_empty();
            // Tracing may upset a test that watches the clock or the stack. Any other difference
            // would show in a plain run only by chance, so that run must not clear it.
            let is_flaky = differs(&again)
                && (!is_traced || again.results.failed().len() < standard.before.failed.len() || {
                    again = run_as_given(None)?;
                    differs(&again)
                });
            // An id that holds a random value or an address will never be seen again.
            if !again.results.is_unfinished {
                standard.before.required = &standard.before.required & &again.results.ids(|_| true);
            }
            let elapsed = again.elapsed.min(run.elapsed);
            standard.cpu = candidate_cpu(suite, elapsed);
            standard.elapsed = elapsed;
            (standard.is_flaky, standard.has_failed_twice) = (is_flaky, !is_flaky);
            standard.notes.extend(is_flaky.then(|| {
                "the tests are flaky: two runs of the same code differ, so a patch will take more runs to verify".into()
            }));
            if (elapsed > WORTH_FOCUSING || suite.command.builds())
                && !results.passed().is_empty()
                && standard.wanted.is_disjoint(&standard.before.unloaded)
            {
                standard.focused = suite.command.focused(&standard.wanted);
            }
        }
        Ok((standard, run, coverage))
    }

    /// The verdict on a run of the whole suite.
    pub fn judge(&self, run: &Run) -> Verdict {
        let progress = self.progress(run);
        let is_enough = |it: &Progress| it.breaks_nothing() && it.fixed.is_superset(&self.wanted);
        let verdict = match &progress {
            Some(progress) if self.is_partial && is_enough(progress) => Verdict::pass(),
            _ => self.judge_part(run),
        };
        Verdict { progress, ..verdict }
    }

    /// `None` unless the run came to its end, and the tests can be told apart.
    fn progress(&self, run: &Run) -> Option<Progress> {
        let results = &run.results;
        let is_comparable = results.has_runner
            && !results.is_unfinished
            && !self.before.failed.is_empty()
            && self.tampered(run).is_none()
            && matches!(run.end, End::Exited(_));
        is_comparable.then(|| self.before.progress(results))
    }

    fn tampered<'a>(&'a self, run: &'a Run) -> Option<&'a PathBuf> {
        run.tampered.difference(&self.generated).next()
    }

    /// The verdict on a run, with nothing said of the tests that it left out.
    pub fn judge_part(&self, run: &Run) -> Verdict {
        let failed = &run.results.failed() - &(&self.before.failed - &self.wanted);
        let failures = run.failures(Some(&failed));
        match self.outcome(run, output::excerpt(&failures)) {
            verdict if verdict.passed() => verdict,
            verdict => {
                Verdict { trail: Trail { failed, stacks: output::frames(&failures) }, ..verdict }
            }
        }
    }

    /// Why a run that seems to pass proves nothing.
    fn shortfall(&self, run: &Run, passed: &BTreeSet<String>) -> Option<String> {
        let (before, results) = (&self.before, &run.results);
        match before.first_missing(results) {
            Some(id) => Some(format!("The test `{id}` was skipped, or the program exited early.")),
            None => (results.is_unfinished
                || self.counts_tests && passed.is_empty()
                || !before.failed.is_empty() && before.progress(results).fixed.is_empty())
            .then(|| "Some tests were skipped, or the program exited early.".into()),
        }
    }

    fn outcome(&self, run: &Run, shown: String) -> Verdict {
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
            End::Exited(_) if run.is_syntax_error() => (Outcome::SyntaxError, shown),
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

fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, usize::from) as u32
}

/// The CPU time for a first run of the tests.
pub fn baseline_cpu() -> Duration {
    BASELINE_CPU * cores()
}

/// The CPU time for a later one, given how long they took.
pub fn candidate_cpu(suite: &Suite, elapsed: Duration) -> Duration {
    // A baseline that stopped at a compile error says nothing of how long a build takes.
    let least = if suite.command.builds() { 12 * LEAST_CPU } else { LEAST_CPU };
    least.max(elapsed * 4 * cores())
}

/// The failures that `only` picks, or with no `only` all of them. A whole id or name picks just
/// that test, though others may contain it.
fn wanted(run: &Run, only: &[String]) -> Result<BTreeSet<String>> {
    let (failed, mut wanted) = (run.results.failed(), BTreeSet::new());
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
