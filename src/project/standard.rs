//! What a candidate must do to pass, learned from the tests' runs on the code as given.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::time::Duration;

use super::index::File;
use super::runner::{self, Tally};
use super::suite::{Run, Suite};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::problem::{Candidate, Outcome, Verdict};
use crate::sandbox::End;
use crate::source::{Grammar, clip};

const LEAST_CPU: Duration = Duration::from_secs(10);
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
    /// The CPU time that a candidate's tests may take.
    pub cpu: Duration,
    /// The command for only the failing tests, if that is worth running first.
    pub focused: Option<Vec<OsString>>,
    /// How many clean runs a patch must pass.
    pub passes: usize,
    /// What the user should know.
    pub notes: Vec<String>,
}

impl Standard {
    /// Runs the tests as given, twice if they fail. Returns the first run too.
    pub fn learn(suite: &Suite, cancel: &Cancel) -> Result<(Self, Run)> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u32;
        let run_as_given =
            || suite.run(&suite.command.words, &Candidate::default(), BASELINE_CPU * cores, cancel);
        let run = run_as_given()?;
        check_that_tests_ran(&run)?;
        let report = &run.report;
        let counted = report.tally.is_some() || suite.command.always_tallies();
        let mut standard = Self {
            expected: counted.then(|| report.tally.map_or(0, Tally::ran).max(1)),
            names: report.passed.as_ref().map(|passed| passed | &report.failed).unwrap_or_default(),
            cpu: LEAST_CPU,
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
        let least = if suite.command.builds() { 6 * LEAST_CPU } else { LEAST_CPU };
        if run.end == End::Timeout {
            standard.cpu = least;
            standard.notes.push("the tests ran out of time, which is taken for the bug; if they are only slow, raise --timeout".into());
        } else if run.end != End::Exited(0) {
            let again = run_as_given()?;
            standard.cpu = least.max(again.elapsed * 4 * cores);
            if (again.end, &again.report.failed) != (run.end, &report.failed) {
                standard.passes = FLAKY_PASSES;
                standard.notes.push(format!("the tests are flaky: two runs of the same code differ. A patch must pass {FLAKY_PASSES} times in a row, and may still prove nothing"));
            } else if again.elapsed > WORTH_FOCUSING
                && report.tally.is_some_and(|tally| tally.passed > 0)
            {
                standard.focused = suite.command.focused(&report.failed);
            }
        }
        Ok((standard, run))
    }

    pub fn judge(&self, run: &Run) -> Verdict {
        let (tally, shown) = (run.report.tally, runner::excerpt(&run.output));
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
        let broken = Candidate(
            files
                .iter()
                .filter(is_code)
                .map(|file| (file.path.clone(), b"restitch_canary ) ( ;\n".to_vec()))
                .collect(),
        );
        if broken.0.is_empty() || baseline.output.trim().is_empty() || baseline.end == End::Timeout
        {
            return Ok(());
        }
        let run = suite.run(&suite.command.words, &broken, self.cpu, cancel)?;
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
            Vec::from_iter(broken.0.keys().map(|path| path.display().to_string())).join(" or "),
            runner::excerpt(&baseline.output)
        )))
    }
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
