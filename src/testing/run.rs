//! What one run of the tests did.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::output;
use super::results::{Results, TestOutcome, TestResult};
use crate::problem::LineError;
use crate::sandbox::End;

/// One run of the tests.
pub struct TestRun {
    pub end: End,
    /// Standard output, then standard error. Here and in the results, paths are relative to the
    /// project.
    pub output: String,
    pub results: Results,
    /// The results of a task's hidden tests, which are removed from every other field.
    pub hidden: Vec<TestResult>,
    /// The files of the tests that the run changed.
    pub tampered: BTreeSet<PathBuf>,
    /// The reports of the toolchain's coverage counters, if it had any.
    pub counters: Vec<String>,
    pub elapsed: Duration,
    /// The part of that time before the first test ended, if the command builds code.
    pub building: Duration,
    /// The time that it took to prepare the view.
    pub copying: Duration,
}

impl TestRun {
    /// Whether the tests pass, as a user would say.
    pub fn is_green(&self) -> bool {
        // A test that was cut off by the program's exit is marked as failed, but a user would not
        // see a failure.
        let is_left = |test: &TestResult| self.results.is_unfinished && test.message.is_empty();
        self.end == End::Exited(0)
            && self.results.tests.iter().all(|it| it.outcome != TestOutcome::Failed || is_left(it))
    }

    /// The text of each failure, or only of the tests in `only`. It comes from the console if no
    /// runner reported it, as when a build fails.
    pub fn failures(&self, only: Option<&BTreeSet<String>>) -> Vec<&str> {
        let failed = self.results.tests.iter().filter(|it| {
            it.outcome == TestOutcome::Failed && only.is_none_or(|ids| ids.contains(&it.id))
        });
        let told = Vec::from_iter(failed.map(|it| it.message.as_str()).filter(|it| !it.is_empty()));
        let is_untold = told.is_empty()
            || output::has_compile_error(&self.output) && !self.has_told_compile_error();
        if is_untold { output::failures(&self.output) } else { told }
    }

    /// The diagnostics of the run or, if it has none, the exceptions of the tests in `failed`.
    pub fn line_errors(&self, failed: &BTreeSet<String>) -> Vec<LineError> {
        let failures = self.failures(Some(failed));
        let has_tests = self.results.has_runner;
        // A test's own message may quote a diagnostic that it expected, so it is not searched.
        let is_from_tool = failed.is_empty() || self.has_compile_error();
        let mut errors =
            if is_from_tool { output::diagnostics(&self.output, has_tests) } else { Vec::new() };
        if errors.is_empty() {
            errors = output::exceptions(&failures);
        }
        errors
    }

    /// Whether its output, or any test's failure, holds `text`.
    pub fn says(&self, text: &str) -> bool {
        self.output.contains(text) || self.results.tests.iter().any(|it| it.message.contains(text))
    }

    /// Moves the tests with these ids to `hidden`, and makes the run look as if they did not exist.
    pub(super) fn hide(mut self, ids: &BTreeSet<String>) -> Self {
        self.hidden = self.results.tests.extract_if(.., |test| ids.contains(&test.id)).collect();
        if self.hidden.iter().any(|test| test.outcome == TestOutcome::Failed) {
            let failed = self.results.failed();
            if failed.is_empty()
                && matches!(self.end, End::Exited(_))
                && !self.results.is_unfinished
            {
                self.end = End::Exited(0);
            }
            self.output = failed.iter().map(|id| format!("FAIL: {id}\n")).collect();
        }
        self
    }

    fn has_told_compile_error(&self) -> bool {
        self.results.tests.iter().any(|it| output::has_compile_error(&it.message))
    }

    /// Whether no test could run, because the code does not parse or compile.
    pub fn did_not_compile(&self) -> bool {
        self.has_compile_error() && self.results.passed().is_empty()
    }

    pub fn has_compile_error(&self) -> bool {
        output::has_compile_error(&self.output) || self.has_told_compile_error()
    }
}
