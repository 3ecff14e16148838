//! Finds out which tests run the lines that a patch writes, and which of those lines no test runs.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Validator;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::localize::coverage::count_lines;
use crate::patch::Patch;
use crate::source::{Language, statement_ranges};
use crate::testing::invocation::Invocation;
use crate::testing::probe::TracedTests;
use crate::testing::results::TestResult;
use crate::testing::run::TestRun;

/// After this long, the probe traces only the tests that failed before.
const TRACED_FOR: Duration = Duration::from_secs(20);

/// A field is `None` if it could not be measured. Only lines inside functions are considered, since
/// other code runs as its module loads, and so belongs to no test.
#[derive(Debug, Clone, Default)]
pub struct PatchCoverage {
    /// The ids of the tests that run some changed line.
    pub tests: Option<BTreeSet<String>>,
    /// The lines of the patched files that the patch wrote, and that no test runs.
    pub untested_lines: Option<Vec<(PathBuf, usize)>>,
}

/// A changed line, with the lines of the innermost statement that holds it. A tracer may report any
/// of those for the statement.
struct ChangedLine<'a> {
    path: &'a Path,
    line: usize,
    statement: RangeInclusive<usize>,
    /// It is false for the line that follows a deletion.
    is_written: bool,
}

/// The written lines among `changed` that are not run.
fn untested(
    changed: &[ChangedLine<'_>],
    is_run: impl Fn(&ChangedLine<'_>) -> bool,
) -> Vec<(PathBuf, usize)> {
    let lines = changed.iter().filter(|it| it.is_written && !is_run(it));
    lines.map(|it| (it.path.to_owned(), it.line)).collect()
}

fn traced_coverage(changed: &[ChangedLine<'_>], run: &TestRun) -> PatchCoverage {
    let tests = &run.results.tests;
    if tests.iter().all(|it| it.lines.is_empty()) {
        return PatchCoverage::default();
    }
    let runs = |test: &TestResult, it: &ChangedLine<'_>| {
        let lines = test.lines.get(it.path);
        lines.is_some_and(|lines| lines.iter().any(|line| it.statement.contains(line)))
    };
    let running = tests.iter().filter(|test| changed.iter().any(|it| runs(test, it)));
    PatchCoverage {
        tests: Some(running.map(|it| it.id.clone()).collect()),
        untested_lines: (run.elapsed < TRACED_FOR)
            .then(|| untested(changed, |it| tests.iter().any(|test| runs(test, it)))),
    }
}

impl Validator {
    /// Whether the last run of the whole command on a patch is traced. Nobody reviews the patches of
    /// a benchmark, and a slow suite has no other run that is free of tracing.
    pub(super) fn traces_last_run(&self) -> bool {
        self.suite.task_setup.is_none()
            && !self.oracle.is_slow
            && self.localizer.coverage.as_ref().is_some_and(|it| it.is_per_test())
    }

    /// `last_run` is the last run of the whole command on `patch`. A slow suite does without it.
    pub(super) fn patch_coverage(
        &self,
        patch: &Patch,
        last_run: Option<&TestRun>,
        cancel: &Cancel,
    ) -> Result<PatchCoverage> {
        let changed = self.changed_lines(patch);
        let is_reviewed = self.suite.task_setup.is_none() && !changed.is_empty();
        // A way of measuring is used only if it worked on the code as given.
        let Some(given) = self.localizer.coverage.as_ref().filter(|_| is_reviewed) else {
            return Ok(PatchCoverage::default());
        };
        let (files, is_slow) = (&patch.files(), self.oracle.is_slow);
        let words = self.oracle.focused.as_ref().filter(|_| is_slow);
        let words = words.unwrap_or(&self.suite.command.words);
        let coverage = match self.suite.command.runner.and_then(|it| it.coverage) {
            _ if given.is_per_test() => match last_run {
                Some(run) => traced_coverage(&changed, run),
                None => {
                    let trace = Some(TracedTests::Failing(&self.oracle.wanted));
                    let plain = Invocation::new(words, files, self.cpu());
                    let run = self.suite.run_with(&Invocation { trace, ..plain }, cancel)?;
                    traced_coverage(&changed, &run)
                }
            },
            Some(tool) => {
                let (index, cpu) = (&self.localizer.index, self.cpu());
                let counts = count_lines(&self.suite, index, tool, (words, files), cpu, cancel)?;
                let is_run =
                    |it: &ChangedLine<'_>| counts.get(&(it.path.into(), it.line)) != Some(&0);
                let untested_lines = (!counts.is_empty()).then(|| untested(&changed, is_run));
                PatchCoverage { tests: None, untested_lines }
            }
            None => PatchCoverage::default(),
        };
        // Only a slow suite's failing tests are measured, and other tests may run what they do not.
        Ok(match is_slow {
            true => PatchCoverage {
                tests: None,
                untested_lines: coverage.untested_lines.filter(Vec::is_empty),
            },
            false => coverage,
        })
    }

    fn changed_lines<'a>(&self, patch: &'a Patch) -> Vec<ChangedLine<'a>> {
        let snapshot = self.snapshot.with(patch);
        let mut changed = Vec::new();
        for (path, change) in patch.changes() {
            let Some((file, language)) = snapshot.file(path).zip(Language::of(path)) else {
                continue;
            };
            let statements = statement_ranges(language, file.text());
            let code = Vec::from_iter(file.bare_code().lines());
            let written = BTreeSet::from_iter(change.written_lines());
            for line in &written | &change.first_lines().collect() {
                let Some(first) = code.get(line - 1).and_then(|it| it.find(char::is_alphanumeric))
                else {
                    continue;
                };
                let at = file.offset(line) + first;
                let statement = statements.iter().rfind(|it| it.contains(&at));
                let function = file.outline.around(at).map(|it| &file.outline.functions[it]);
                if let Some((statement, function)) = statement.zip(function)
                    && function.range.start <= statement.start
                {
                    let statement = file.line_at(statement.start)..=file.line_at(statement.end - 1);
                    changed.push(ChangedLine {
                        path,
                        line,
                        statement,
                        is_written: written.contains(&line),
                    });
                }
            }
        }
        changed
    }
}
