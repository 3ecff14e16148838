//! The test runners, one in each file.
//!
//! A runner's file says how to recognise its command, how to make it run only some tests, how to
//! read its results and how to measure its coverage. To add a runner, write such a file and list it
//! in [`RUNNERS`]. If the runner needs a flag before it writes a report, `probe` must pass that
//! flag.

mod cargo;
mod ctest;
mod go;
mod gradle;
mod jest;
pub mod junit;
mod maven;
pub mod node;
mod pytest;
mod summaries;
mod tap;
pub mod tape;
mod unittest;

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use regex::Regex;

use super::line_counts::{Counts, Resolve};
use super::probe::report;
use super::results::{Results, TestOutcome, TestResult};
use crate::text::regex;

/// Every runner. The order decides which is asked first about a command or a project, and the order
/// in which their results are read from the console.
pub const RUNNERS: &[Runner] = &[
    pytest::RUNNER,
    unittest::RUNNER,
    ctest::RUNNER,
    cargo::RUNNER,
    go::RUNNER,
    node::RUNNER,
    jest::RUNNER,
    maven::RUNNER,
    gradle::RUNNER,
    junit::RUNNER,
    tape::RUNNER,
    tap::RUNNER,
];

/// What is known of one test runner. Each runner sets the fields that apply to it, and takes the
/// rest from [`Runner::DEFAULT`].
#[derive(Debug, Clone, Copy)]
pub struct Runner {
    /// Whether a command line starts this runner directly, and not through a script.
    pub is_command: fn(&str) -> bool,
    /// The command to suggest, if the project at this root seems to use this runner.
    pub usual_command: fn(&Path) -> Option<UsualCommand>,
    /// What to add to a command so that it runs only some tests.
    pub select: Option<SelectTests>,
    /// The extension of its report files, and the function that reads one.
    pub report: Option<(&'static str, ResultsReader)>,
    /// Reads its results from the console. This is tried on the output of every command.
    pub read_console: Option<ResultsReader>,
    /// Matches a line that it prints as a test ends. The group `name` names the test, and the group
    /// `failed` takes part in the match if the test failed.
    pub result_line: Option<fn() -> &'static Regex>,
    pub coverage: Option<CoverageTool>,
    /// The probe can report the lines that each of its tests runs.
    pub is_traced: bool,
    /// It runs in Python, so a warm interpreter can repeat its tests.
    pub is_python: bool,
    /// It goes on to the remaining tests after one has failed.
    pub runs_every_test: bool,
}

impl Runner {
    const DEFAULT: Self = Self {
        is_command: |_| false,
        usual_command: |_| None,
        select: None,
        report: None,
        read_console: None,
        result_line: None,
        coverage: None,
        is_traced: false,
        is_python: false,
        runs_every_test: true,
    };
}

/// A test command, and the file that suggests it.
pub type UsualCommand = (&'static str, &'static str);

/// Adds what one report, or the console, says to the results.
pub type ResultsReader = fn(&str, &mut Results);

/// Takes the words of a command, and the tests to select.
pub type SelectTests = fn(&[OsString], &SelectedTests<'_>) -> Selection;

pub struct SelectedTests<'a> {
    pub ids: &'a BTreeSet<String>,
    /// Their [bare names](super::results::bare_name), without repeats.
    pub names: Vec<&'a str>,
}

/// Words to insert into a command, and the index at which they go.
pub struct Selection {
    pub at: usize,
    pub words: Vec<String>,
}

/// How to make a toolchain count the times that each line runs.
#[derive(Debug, Clone, Copy)]
pub struct CoverageTool {
    /// The environment variable that is set to the folder for the reports.
    pub variable: &'static str,
    /// Changes a command so that it writes its reports to that folder.
    pub instrument: fn(&mut Vec<OsString>, &Path),
    /// Adds the counts of one report.
    pub read: fn(&mut Counts, &str, Resolve<'_>),
}

/// A regular expression that matches any of `names`.
fn any_of(names: &[&str]) -> String {
    let special = regex!(r"[\\^$.|?*+()\[\]{}]");
    Vec::from_iter(names.iter().map(|name| special.replace_all(name, r"\$0"))).join("|")
}

/// Whether the file `name` in `root` can be read and contains `wanted`.
pub fn file_contains(root: &Path, name: &str, wanted: &str) -> bool {
    crate::text::read(&root.join(name), crate::text::WRITTEN_MIB)
        .is_ok_and(|it| it.contains(wanted))
}

/// The result that one line of the console announces, if it announces one.
pub fn result_of_line(line: &str) -> Option<TestResult> {
    let found = RUNNERS.iter().find_map(|it| it.result_line?().captures(line))?;
    let outcome = found.name("failed").map_or(TestOutcome::Passed, |_| TestOutcome::Failed);
    Some(TestResult::new(&found["name"], outcome))
}

/// The results of every runner that a command started. `reports` are the names and texts of the
/// report files, in the order that they were written.
pub fn read_results(reports: &[(PathBuf, String)], console: &str) -> Results {
    let mut results = Results::default();
    let is = |path: &Path, extension: &str| path.extension().is_some_and(|it| it == extension);
    for (path, text) in reports {
        let readers = RUNNERS.iter().filter_map(|it| it.report);
        for (extension, read) in readers.chain([("probe", report::read as ResultsReader)]) {
            if is(path, extension) {
                read(text, &mut results);
            }
        }
    }
    report::attach_traces(&mut results);
    let mut console_readers = Vec::from_iter(RUNNERS.iter().filter_map(|it| it.read_console));
    // A runner that writes TAP to a file prints it too, and its tests must not be counted twice.
    if !reports.iter().any(|(path, _)| is(path, "tap") || is(path, "tape")) {
        console_readers.push(tap::read);
    }
    for read in console_readers {
        // A failing test may quote the output of a runner that it has started itself.
        let quotes = |test: &TestResult| {
            let mut quoted = Results::default();
            read(&test.message, &mut quoted);
            quoted.has_runner
        };
        if !results.tests.iter().filter(|it| !it.message.is_empty()).any(quotes) {
            read(console, &mut results);
        }
    }
    if !results.has_runner {
        summaries::read(console, &mut results);
    }
    let gives_up = regex!(r"(?m)^Bail out!|^panic: |^\[INFO\] .* \.* ?SKIPPED$|^!+ stopping after");
    results.stopped_early |= results.sessions.is_empty() && gives_up.is_match(console);
    let mut counts = HashMap::<_, usize>::new();
    for test in &mut results.tests {
        let count = counts.entry(test.id.clone()).or_default();
        *count += 1;
        if *count > 1 {
            test.id += &format!(" #{count}");
        }
    }
    results
}

#[cfg(test)]
mod tests;
