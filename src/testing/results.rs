//! The results of a test run: each test's id, outcome and message, in one form for every runner.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::objects::LiveObjects;
use crate::text::regex;

/// The lines that ran in each file, counted from 1.
pub type CoveredLines = BTreeMap<PathBuf, Vec<usize>>;

#[derive(Debug, Clone, Default)]
pub struct Results {
    pub tests: Vec<TestResult>,
    /// How each of Python's runners was started.
    pub sessions: Vec<PythonSession>,
    /// The id and lines of each test that a worker has traced, until they are attached to `tests`.
    pub traces: Vec<(String, CoveredLines)>,
    pub objects: LiveObjects,
    /// Some runner has reported, even if it found no test.
    pub has_runner: bool,
    /// Some runner started but did not finish.
    pub is_unfinished: bool,
    /// Some runner ended normally, but left tests out after a failure.
    pub stopped_early: bool,
    /// Some runner passes any test whose process exits with 0, however early.
    pub trusts_exit_status: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct TestResult {
    pub id: String,
    pub outcome: TestOutcome,
    /// If this is false, the entry is a file that failed to load or a class that failed to set up.
    /// A run in which that succeeds has no such entry.
    pub is_test: bool,
    /// The runner's text for its failure, with the traceback.
    pub message: String,
    pub file: String,
    /// The files of the project that define it, where the runner says.
    pub sources: Vec<PathBuf>,
    /// The start of its exception.
    pub error: String,
    pub seconds: f64,
    pub lines: CoveredLines,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestOutcome {
    Passed,
    Failed,
    #[default]
    Skipped,
}

/// How a Python runner was started, so that a warm interpreter can start it in the same way.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PythonSession {
    runner: String,
    pub executable: String,
    arguments: Vec<String>,
    /// Python's search path.
    path: Vec<String>,
    #[serde(default)]
    pub(super) modules: Vec<String>,
}

impl TestResult {
    pub(super) fn new(id: impl Into<String>, outcome: TestOutcome) -> Self {
        Self { id: id.into(), outcome, is_test: true, ..Self::default() }
    }

    /// Sets the message of a failed test, headed by its id.
    pub(super) fn with_message(self, text: &str) -> Self {
        let is_told = self.outcome == TestOutcome::Failed && !text.trim().is_empty();
        let message = if is_told {
            format!("FAIL: {}\n{}", self.id, text.trim_matches('\n'))
        } else {
            String::new()
        };
        Self { message, ..self }
    }
}

impl Results {
    pub fn ids(&self, is_meant: impl Fn(&TestResult) -> bool) -> BTreeSet<String> {
        self.tests.iter().filter(|it| is_meant(it)).map(|it| it.id.clone()).collect()
    }

    pub fn passed(&self) -> BTreeSet<String> {
        self.ids(|it| it.outcome == TestOutcome::Passed)
    }

    pub fn failed(&self) -> BTreeSet<String> {
        self.ids(|it| it.outcome == TestOutcome::Failed)
    }

    /// Makes the results of a run that is still going on look like those of a run that has ended.
    pub fn end_here(&mut self) {
        self.is_unfinished = false;
        // A test that has not ended is marked as failed, and has no message.
        self.tests.retain(|it| it.outcome != TestOutcome::Failed || !it.message.is_empty());
    }

    /// Takes from `other` the modules that Python's runners imported, which they report at their end.
    pub fn copy_modules(&mut self, other: &Self) {
        for (session, other) in self.sessions.iter_mut().zip(&other.sessions) {
            session.modules.clone_from(&other.modules);
        }
    }

    /// Adds tests with made-up names, for a runner that only counts the tests that pass.
    pub(super) fn add_unnamed(&mut self, passed: usize) {
        // The tests control this count, so it is capped to keep them from exhausting memory.
        let names = (1..=passed.min(100_000)).map(|number| format!("unnamed test {number}"));
        self.tests.extend(names.map(|it| TestResult::new(it, TestOutcome::Passed)));
    }
}

/// A test's own name, without its module, class, suite or parameters.
pub fn bare_name(test: &str) -> &str {
    let test = regex!(r" #\d+$").find(test).map_or(test, |it| &test[..it.start()]);
    let plain = regex!(r"^[^\s\[]+::\w+(?<more>[\[(].*)$|^(Test|Example|Fuzz)\w*(?<sub>/\S*)$")
        .captures(test);
    let test = plain
        .and_then(|it| it.name("more").or(it.name("sub")))
        .map_or(test, |it| &test[..it.start()]);
    let last = test.rsplit("::").next().unwrap_or(test);
    let last = last.rsplit_once(".rs - ").map_or(last, |(_, item)| item);
    if last.contains(' ') { last } else { last.rsplit('.').next().unwrap_or(last) }
}
