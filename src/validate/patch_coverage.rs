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
use crate::testing::results::TestResult;
use crate::testing::suite::TestRun;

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

impl Validator {
    /// `run` is a traced run of the whole command on `patch`.
    pub(super) fn patch_coverage(
        &self,
        patch: &Patch,
        run: &TestRun,
        cancel: &Cancel,
    ) -> Result<PatchCoverage> {
        let changed = self.changed_lines(patch);
        let untested = |is_run: &dyn Fn(&ChangedLine<'_>) -> bool| {
            let lines = changed.iter().filter(|it| it.is_written && !is_run(it));
            Vec::from_iter(lines.map(|it| (it.path.to_owned(), it.line)))
        };
        let tests = &run.results.tests;
        if changed.is_empty() {
            return Ok(PatchCoverage::default());
        } else if tests.iter().any(|it| !it.lines.is_empty()) {
            let runs = |test: &TestResult, it: &ChangedLine<'_>| {
                test.lines
                    .get(it.path)
                    .is_some_and(|lines| lines.iter().any(|line| it.statement.contains(line)))
            };
            let running = tests.iter().filter(|test| changed.iter().any(|it| runs(test, it)));
            return Ok(PatchCoverage {
                tests: Some(running.map(|it| it.id.clone()).collect()),
                untested_lines: (run.elapsed < TRACED_FOR)
                    .then(|| untested(&|it| tests.iter().any(|test| runs(test, it)))),
            });
        }
        // Counters do not tell tests apart. They are used only if they worked on the code as given.
        let has_counters = self.localizer.coverage.as_ref().is_some_and(|it| !it.is_per_test());
        let tool = self.suite.command.runner.and_then(|it| it.coverage).filter(|_| has_counters);
        let Some(tool) = tool else { return Ok(PatchCoverage::default()) };
        let program = (self.suite.command.words.clone(), &patch.files());
        let counts =
            count_lines(&self.suite, &self.localizer.index, tool, program, self.cpu(), cancel)?;
        let is_run = |it: &ChangedLine<'_>| counts.get(&(it.path.into(), it.line)) != Some(&0);
        Ok(PatchCoverage {
            tests: None,
            untested_lines: (!counts.is_empty()).then(|| untested(&is_run)),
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
