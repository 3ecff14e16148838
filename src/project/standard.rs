//! What a candidate must do to pass, learned from the tests' runs on the code as given.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::time::Duration;

use super::coverage::Coverage;
use super::index::File;
use super::runner::{self, Tally};
use super::suite::{Run, Suite, Watch};
use super::workspace::Files;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::problem::{Outcome, Progress, Trail, Verdict};
use crate::sandbox::End;
use crate::source::{Grammar, clip};

const LEAST_CPU: Duration = Duration::from_secs(5);
/// For each core, since nothing is known yet of how long the tests take.
const BASELINE_CPU: Duration = Duration::from_secs(60);
/// A suite that is quicker than this is always run whole.
const WORTH_FOCUSING: Duration = Duration::from_secs(1);
/// How often a patch must pass where the tests are flaky.
const FLAKY_PASSES: usize = 5;

pub struct Standard {
    /// The tests that ran, all of which must pass. `None` where the runner gives no count, and exit
    /// status decides.
    pub expected: Option<usize>,
    /// Their names, where the runner names those that pass.
    names: BTreeSet<String>,
    /// The ids of the tests that fail on the code as given, and of those that pass if they are named.
    failed: BTreeSet<String>,
    passed: Option<BTreeSet<String>>,
    tally: Option<Tally>,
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
    /// How many clean runs a patch must pass.
    pub passes: usize,
    /// What the user should know.
    pub notes: Vec<String>,
}

impl Standard {
    /// Runs the tests as given, and if they fail again, to see the lines that they run. Returns
    /// the first run too. `only` holds parts of the ids of the failures that matter.
    pub fn learn(
        suite: &Suite,
        only: &[String],
        cancel: &Cancel,
    ) -> Result<(Self, Run, Option<Coverage>)> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u32;
        let run_as_given = |watch: Watch<'_>| {
            suite.run(&suite.command.words, &Files::new(), BASELINE_CPU * cores, watch, cancel)
        };
        let (run, mut coverage) = (run_as_given(Watch::Outcomes)?, None);
        check_that_tests_ran(&run)?;
        let report = &run.report;
        let counted = report.tally.is_some() || suite.command.always_tallies();
        let mut standard = Self {
            expected: counted.then(|| run.ran().max(1)),
            names: report.passed.as_ref().map(|passed| passed | &report.failed).unwrap_or_default(),
            failed: run.failed(),
            passed: run.passed(),
            tally: report.tally,
            wanted: wanted(&run, only)?,
            is_partial: !only.is_empty(),
            cpu: LEAST_CPU,
            elapsed: run.elapsed,
            focused: None,
            passes: 1,
            notes: Vec::from_iter(
                suite.sandbox.denial_hint(&run.output).filter(|_| run.end != End::Exited(0)),
            ),
        };
        if run.copying > Duration::from_secs(1) {
            standard.notes.push(format!(
                "copying the project took {:.1} s; the copy is kept for next time",
                run.copying.as_secs_f64()
            ));
        }
        // A baseline that stopped at a compile error says nothing of how long a build takes.
        let least = if suite.command.builds() { 12 * LEAST_CPU } else { LEAST_CPU };
        if run.end == End::Timeout {
            standard.cpu = least;
            standard.notes.push("the tests ran out of time, which is taken for the bug; if they are only slow, raise --timeout".into());
        } else if run.end != End::Exited(0) {
            let differs = |again: &Run| (again.end, again.failed()) != (run.end, run.failed());
            let mut again = run_as_given(Watch::Lines(&standard.failed))?;
            coverage = again.observed.as_ref().and_then(Coverage::of_tests);
            let is_traced = again.observed.is_some();
            // Tracing may upset a test that watches the clock or the stack. Any other difference
            // would show in a plain run only by chance, so that run must not clear it.
            let is_flaky = differs(&again)
                && (!is_traced || again.failed().len() < standard.failed.len() || {
                    again = run_as_given(Watch::Outcomes)?;
                    differs(&again)
                });
            let elapsed = again.elapsed.min(run.elapsed);
            standard.cpu = least.max(elapsed * 4 * cores);
            standard.elapsed = elapsed;
            if is_flaky {
                standard.passes = FLAKY_PASSES;
                standard.notes.push(format!("the tests are flaky: two runs of the same code differ. A patch must pass {FLAKY_PASSES} times in a row, and may still prove nothing"));
            } else if (elapsed > WORTH_FOCUSING || suite.command.builds())
                && report.tally.is_some_and(|tally| tally.passed > 0)
            {
                standard.focused = suite.command.focused(&standard.wanted);
            }
        }
        Ok((standard, run, coverage))
    }

    /// The verdict on a run of the whole suite.
    pub fn judge(&self, run: &Run) -> Verdict {
        let progress = self.progress(run);
        let is_enough = |it: &Progress| it.broken.is_empty() && it.fixed.is_superset(&self.wanted);
        let verdict = match &progress {
            Some(progress) if self.is_partial && is_enough(progress) => Verdict::pass(),
            _ => self.judge_part(run),
        };
        Verdict { progress, ..verdict }
    }

    /// `None` unless the run came to its end, and the tests can be told apart.
    fn progress(&self, run: &Run) -> Option<Progress> {
        let (failed, passed) = (run.failed(), run.passed());
        let has_ended = run.observed.is_some() || run.report.tally.is_some();
        if !has_ended
            || self.failed.is_empty()
            || run.tampered.is_some()
            || !matches!(run.end, End::Exited(_))
        {
            return None;
        }
        let (fixed, broken) = match (&self.passed, passed) {
            (Some(before), Some(now)) => (&self.failed & &now, before - &now),
            _ => {
                // Only the count shows that a test which no longer fails was not skipped.
                let (fixed, broken) = (&self.failed - &failed, &failed - &self.failed);
                let (before, now) = (self.tally?.passed, run.report.tally?.passed);
                (now + broken.len() >= before + fixed.len()).then_some((fixed, broken))?
            }
        };
        Some(Progress { still_failing: &failed - &broken, fixed, broken })
    }

    /// The verdict on a run, with nothing said of the tests that it left out.
    pub fn judge_part(&self, run: &Run) -> Verdict {
        let failed = &run.failed() - &(&self.failed - &self.wanted);
        let output =
            if self.is_partial { &runner::only(&run.output, &failed) } else { &run.output };
        match self.outcome(run, output) {
            verdict if verdict.passed() => verdict,
            verdict => {
                Verdict { trail: Trail { failed, stacks: runner::frames(output) }, ..verdict }
            }
        }
    }

    fn outcome(&self, run: &Run, output: &str) -> Verdict {
        let (tally, shown) = (run.report.tally, runner::excerpt(output));
        let (passed, skipped) = (
            tally.map_or(0, |tally| tally.passed),
            run.report.passed.as_ref().and_then(|passed| self.names.difference(passed).next()),
        );
        let (outcome, message) = match (run.end, self.expected) {
            _ if let Some(file) = &run.tampered => {
                return Verdict::fail(
                    Outcome::Error,
                    format!("The code changed {}, which is part of the tests.", file.display()),
                );
            }
            (End::Exited(0), Some(expected)) if passed < expected || skipped.is_some() => {
                let which = skipped.map_or(
                    format!("Only {passed} of {expected} tests passed: the rest were"),
                    |name| format!("The test `{name}` was"),
                );
                (Outcome::Error, format!("{which} skipped, or the program exited early."))
            }
            (End::Exited(0), _) if tally.is_none_or(|tally| tally.failed == 0) => {
                return Verdict::pass();
            }
            (End::Exited(_), _) if runner::is_syntax_error(&run.output) => {
                (Outcome::SyntaxError, shown)
            }
            (End::Exited(_), _)
                if ["assert", "expect", "want"]
                    .iter()
                    .any(|sign| shown.to_lowercase().contains(sign)) =>
            {
                (Outcome::WrongAnswer, shown)
            }
            (End::Exited(_), _) if !shown.is_empty() => (Outcome::Error, shown),
            (end, _) => {
                let (outcome, hint) = match end {
                    End::Timeout => (Outcome::Timeout, " Look for a loop that never ends."),
                    End::Memory => (Outcome::Memory, ""),
                    End::OutputLimit => (Outcome::OutputLimit, ""),
                    _ => (Outcome::Error, ""),
                };
                (outcome, format!("{shown}\nThe test command {end}.{hint}").trim().to_owned())
            }
        };
        let all = self.expected.unwrap_or(1).max(tally.map_or(0, Tally::ran));
        Verdict {
            share: passed.min(all - 1) as f64 / all as f64,
            ..Verdict::fail(outcome, message)
        }
    }

    /// Proves that the copy is what gets tested, by breaking `files` in it. A kept copy of a compiled
    /// project has proved that before, and would be rebuilt for nothing.
    pub fn check_canary(
        &self,
        suite: &Suite,
        baseline: &Run,
        files: &[&File],
        cancel: &Cancel,
    ) -> Result<()> {
        let is_code = |file: &&&File| {
            Grammar::of(&file.path)
                .is_some_and(|it| baseline.was_cold || it == Grammar::Python || it.is_script())
        };
        let canary = |file: &&File| (file.path.clone(), b"restitch_canary ) ( ;\n".to_vec());
        let broken: Files = files.iter().filter(is_code).map(canary).collect();
        if broken.is_empty() || baseline.output.trim().is_empty() || baseline.end == End::Timeout {
            return Ok(());
        }
        let run = suite.run(&suite.command.words, &broken, self.cpu, Watch::Outcomes, cancel)?;
        let gist = |run: &Run| {
            (
                run.end,
                run.report.tally,
                runner::excerpt(&run.output).replace(|c: char| c.is_ascii_hexdigit(), ""),
            )
        };
        if gist(&run) != gist(baseline) {
            return Ok(());
        }
        Err(Error::Environment(format!(
            "the tests do the same when {} is broken on purpose, so no patch could be verified. They may import an installed copy \
             (use `pip install -e`), run a stale build (put the build in the command), or fail before they reach the code:\n{}",
            Vec::from_iter(broken.keys().map(|path| path.display().to_string())).join(" or "),
            runner::excerpt(&baseline.output)
        )))
    }
}

/// The failures that `only` picks, or with no `only` all of them. A whole id or name picks just
/// that test, though others may contain it.
fn wanted(run: &Run, only: &[String]) -> Result<BTreeSet<String>> {
    let (failed, mut wanted) = (run.failed(), BTreeSet::new());
    if only.is_empty() || run.end == End::Exited(0) {
        return Ok(failed);
    }
    for part in only {
        let is_whole = |id: &&String| *id == part || runner::bare_name(id) == part;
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

fn check_that_tests_ran(run: &Run) -> Result<()> {
    let said = clip(run.output.trim(), 600);
    let why = match (run.end, runner::missing_module(&run.output)) {
        (_, Some(module)) => {
            format!("the test command needs the Python module {module}; install it")
        }
        (End::Exited(126 | 127), _) if run.report.tally.is_none() => {
            format!("the test command cannot run; check its spelling and PATH. It said:\n{said}")
        }
        _ if run.report.tally.is_some_and(|tally| tally.ran() == 0) => {
            format!("the test command ran no tests; check it and -C. It said:\n{said}")
        }
        _ => return Ok(()),
    };
    Err(Error::Environment(why))
}
