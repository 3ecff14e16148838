//! A user's project as a [`Problem`]: some editable files, and a command that tests them.

mod editable;
mod runner;
mod suite;
mod suspects;
mod workspace;

use std::ffi::OsString;
use std::path::{Component, Path};
use std::time::Duration;

use bstr::ByteSlice;
pub use editable::Editable;
use suite::{Run, Suite};

use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::problem::{Brief, Candidate, Given, Listing, Outcome, Problem, Rewrite, Site, Verdict};
use crate::sandbox::{End, Options};
use crate::source::{Excerpt, Outline, clip};

/// A file up to this many bytes is shown whole.
const SHORT_FILE: usize = 3000;
const LEAST_CPU: Duration = Duration::from_secs(10);

pub struct Project {
    suite: Suite,
    /// The tests that ran on the code as given, all of which a candidate must pass. `None` where
    /// the runner gives no count, and exit status decides.
    expected: Option<usize>,
    /// The CPU time that a candidate's tests may take.
    cpu: Duration,
    baseline: Verdict,
    brief: Brief,
    pub baseline_seconds: f64,
    /// What the user should know about the baseline.
    pub notes: Vec<String>,
}

impl Project {
    /// Runs the tests on the code as given.
    pub fn open(
        editable: Editable,
        command: Vec<OsString>,
        options: &Options,
        cancel: &Cancel,
    ) -> Result<Self> {
        let suite = Suite::new(editable, command, options, cancel)?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u32;
        let run = suite.run(&Candidate::default(), Duration::from_secs(30) * cores, cancel)?;
        check_that_tests_ran(&run)?;

        let counted = run.tally.is_some() || runner::always_tallies(&suite.command);
        let expected = counted.then(|| run.tally.map_or(0, runner::Tally::ran).max(1));
        let mut notes = Vec::from_iter(
            suite.sandbox.denial_hint(&run.output).filter(|_| run.end != End::Exited(0)),
        );
        let mut cpu = LEAST_CPU.max(run.elapsed * 4 * cores);
        if run.end == End::Timeout {
            cpu = LEAST_CPU;
            notes.push("the tests ran out of time, which is taken for the bug; if they are only slow, raise --timeout".into());
        }
        let baseline_seconds = run.elapsed.as_secs_f64();
        let mut project = Self {
            suite,
            expected,
            cpu,
            baseline: Verdict::pass(),
            brief: Brief::default(),
            baseline_seconds,
            notes,
        };
        project.baseline = project.judge(&run);
        project.brief.given =
            vec![Given { verdict: Some(project.baseline.clone()), ..Given::default() }];
        Ok(project)
    }

    pub fn failure(&self) -> &Verdict {
        &self.baseline
    }

    pub fn editable(&self) -> &Editable {
        &self.suite.editable
    }

    /// Whether a pass rests on the runner's count of tests, not on exit status alone.
    pub fn counts_tests(&self) -> bool {
        self.expected.is_some()
    }

    fn judge(&self, run: &Run) -> Verdict {
        let passed = run.tally.map_or(0, |tally| tally.passed);
        let shown = self.with_test_source(runner::excerpt(&run.output));
        let (outcome, message) = match (run.end, self.expected) {
            (End::Exited(0), Some(expected)) if passed < expected => {
                let why = format!(
                    "Only {passed} of {expected} tests passed: the rest were skipped, or the program exited early."
                );
                (Outcome::Error, why)
            }
            (End::Exited(0), _) => return Verdict::pass(),
            (End::Exited(_), _) if !shown.is_empty() => {
                let any = |signs: &[&str]| signs.iter().any(|sign| shown.contains(sign));
                match () {
                    () if any(&["SyntaxError", "IndentationError", "could not compile"]) => {
                        (Outcome::SyntaxError, shown)
                    }
                    () if any(&["Assert", "assert"]) => (Outcome::WrongAnswer, shown),
                    () => (Outcome::Error, shown),
                }
            }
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
        let all = self.expected.unwrap_or(1).max(run.tally.map_or(0, runner::Tally::ran));
        Verdict { share: passed as f64 / all as f64, ..Verdict::fail(outcome, message) }
    }

    /// unittest shows one line of a failing test, which often has neither the input nor the call.
    fn with_test_source(&self, failure: String) -> String {
        let source = |(file, line): (&str, usize)| {
            let root = &self.editable().root;
            let inside =
                Path::new(file).components().all(|part| matches!(part, Component::Normal(_)));
            let path = root
                .join(file)
                .canonicalize()
                .ok()
                .filter(|path| inside && path.starts_with(root))?;
            let bytes = std::fs::read(path).ok()?;
            let at: usize = bytes.lines_with_terminator().take(line).map(<[u8]>::len).sum();
            let around = |range: &std::ops::Range<usize>| range.start < at && at <= range.end;
            let test = Outline::python(&bytes).functions.into_iter().find(|f| around(&f.range))?;
            test.name
                .starts_with("test")
                .then(|| Excerpt::function(&bytes, test.range).text_until(at))
        };
        let found = runner::python_frames(&failure).find_map(source);
        match found {
            Some(test) if test.lines().count() > 2 => format!("{}\n\n{failure}", clip(&test, 800)),
            _ => failure,
        }
    }
}

fn check_that_tests_ran(run: &Run) -> Result<()> {
    let said = clip(run.output.trim(), 600);
    let why = match (run.end, runner::missing_module(&run.output)) {
        (_, Some(module)) => {
            format!("the test command needs the Python module {module}; install it")
        }
        (End::Exited(126 | 127), _) if run.tally.is_none() => {
            format!("the test command cannot run; check its spelling and PATH. It said:\n{said}")
        }
        _ if run.tally.is_some_and(|tally| tally.ran() == 0) => {
            format!("the test command ran no tests; check it and -C. It said:\n{said}")
        }
        _ => return Ok(()),
    };
    Err(Error::Environment(why))
}

impl Problem for Project {
    fn brief(&self) -> &Brief {
        &self.brief
    }

    /// Files in order of suspicion: short ones whole, and of long ones the suspect functions.
    fn listings(&self, program: &Candidate, failure: &Verdict) -> Vec<Listing> {
        let mut listings = Vec::new();
        for site in self.sites(program, failure).into_iter().filter(|site| site.weight > 0.3) {
            let file = self.editable().files(program).find(|(path, _)| *path == site.path);
            let listing = match file {
                Some((path, bytes)) if bytes.len() <= SHORT_FILE => {
                    suspects::listing(path, Excerpt::whole(bytes).text())
                }
                _ => site.listing,
            };
            if !listings.contains(&listing) {
                listings.push(listing);
            }
        }
        listings
    }

    fn sites(&self, program: &Candidate, failure: &Verdict) -> Vec<Site> {
        suspects::sites(self.editable().files(program), &failure.message)
    }

    fn candidate(&self, program: &Candidate, rewrite: Rewrite<'_>) -> Option<Candidate> {
        let (_, fenced) = rewrite.reply.split_once("```").filter(|_| !rewrite.cut_off)?;
        let code = fenced.split_once('\n')?.1.rsplit_once("\n```")?.0;
        self.editable().rewrite(program, rewrite.site, code)
    }

    fn show(&self, candidate: &Candidate) -> String {
        String::from_utf8_lossy(&self.editable().diff(candidate)).into_owned()
    }

    /// A pass counts only if it happens again in a clean copy.
    fn check(&self, candidate: &Candidate, cancel: &Cancel) -> Result<Verdict> {
        match self.judge(&self.suite.run(candidate, self.cpu, cancel)?) {
            verdict if verdict.passed() => {
                Ok(self.judge(&self.suite.run_clean(candidate, self.cpu, cancel)?))
            }
            verdict => Ok(verdict),
        }
    }
}
