//! Grades patches for a benchmark task that is a project. This is the only code that reads the
//! results of a task's hidden tests, so no search may call it.

use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::patch::Patch;
use crate::patch::guard::{with_same_line_ends, without_test_edits};
use crate::problem::{Outcome, Verdict};
use crate::project::{Baseline, Project, ResolvedRequest};
use crate::sandbox::{End, Options};
use crate::testing::output;
use crate::testing::results::TestOutcome;
use crate::testing::run::TestRun;
use crate::testing::suite::Suite;
use crate::validate::oracle::Oracle;
use crate::workspace::view::Files;

/// A project with a task's bug applied and its tests run, so that any patch to it can be graded.
pub struct OpenTask {
    baseline: Baseline,
}

impl OpenTask {
    /// Runs the tests, and fails if the task is not valid.
    pub fn open(resolved: ResolvedRequest, options: &Options, cancel: &Cancel) -> Result<Self> {
        let task = Self { baseline: Baseline::run(resolved, options, cancel)? };
        task.check_setup()?;
        Ok(task)
    }

    /// Localizes the fault, so that the task can be searched.
    pub fn into_project(self, cancel: &Cancel) -> Result<Project> {
        Project::from_baseline(self.baseline, cancel)
    }

    fn check_setup(&self) -> Result<()> {
        let (Some(task_setup), TestRun { results, hidden, end, .. }) =
            (&self.baseline.suite.task_setup, &self.baseline.run)
        else {
            return Ok(());
        };
        // A bug may keep a file of tests from loading, or the run from getting that far.
        let ran_all = matches!(end, End::Exited(_))
            && !results.passed().is_empty()
            && results.tests.iter().all(|test| test.is_test);
        let unseen =
            task_setup.hidden_tests.iter().find(|id| hidden.iter().all(|it| it.id != **id));
        Err(Error::Input(match unseen {
            Some(id) if ran_all => format!("its command runs no test with the id `{id}`"),
            _ if self.baseline.run.is_green() => "no visible test fails with its bug in".into(),
            _ => return Ok(()),
        }))
    }

    /// Grades a diff against the code as given, by the visible and the hidden tests.
    pub fn score(&self, diff: &str, cancel: &Cancel) -> Result<Verdict> {
        let patch = match Patch::parse(diff.as_bytes(), |path| self.baseline.suite.read(path)) {
            Ok(patch) if patch.is_empty() => {
                return Ok(self.baseline.oracle.judge(&self.baseline.run));
            }
            Ok(patch) => patch,
            Err(cause) => return Ok(Verdict::fail(Outcome::NoCode, format!("The patch {cause}."))),
        };
        let mut files = Files::new();
        for (path, change) in patch.changes() {
            let file = self.baseline.file(path);
            if file.marks.is_test && change.before.is_none() {
                // Agents often leave a script of their own behind, which is no part of the fix.
                continue;
            } else if file.marks.is_test || change.is_deleted && file.has_tests() {
                let message =
                    format!("The patch changes {}, which is part of the tests.", path.display());
                return Ok(Verdict::fail(Outcome::Error, message));
            }
            let new = change.contents().map(|it| with_same_line_ends(&file, &it));
            files.insert(path.into(), new.map(|it| without_test_edits(&file, &it)));
        }
        grade_files(&self.baseline.suite, &self.baseline.oracle, &files, cancel)
    }

    /// The diff that removes the bug, but keeps any tests that came with it.
    pub fn reference_fix(&self) -> String {
        let patch = Patch::between(&self.baseline.suite.base, |path| {
            self.baseline.suite.read_original(path)
        });
        let patch = patch.retaining(|path| !self.baseline.file(path).marks.is_test);
        String::from_utf8_lossy(&patch.reversed().diff()).into()
    }
}

/// The verdict on a search's patch by the visible tests and then by the hidden ones.
pub fn grade_patch(project: &Project, patch: &Patch, cancel: &Cancel) -> Result<Verdict> {
    let validator = &project.validator;
    grade_files(&validator.suite, &validator.oracle, &patch.files(), cancel)
}

/// The verdict on `program` by the visible tests and then by the hidden ones.
fn grade_files(
    suite: &Suite,
    oracle: &Oracle,
    program: &Files,
    cancel: &Cancel,
) -> Result<Verdict> {
    let run = suite.run(&suite.command.words, program, oracle.cpu, cancel)?;
    let visible = oracle.judge(&run);
    let task_setup = &suite.task_setup;
    if !visible.passed() {
        return Ok(visible);
    }
    let Some(task_setup) = task_setup else { return Ok(visible) };
    let fail = |message: String| Ok(Verdict::fail(Outcome::WrongAnswer, message.trim_end()));
    for id in &task_setup.hidden_tests {
        match run.hidden.iter().find(|test| test.id == *id) {
            Some(test) if test.outcome == TestOutcome::Passed => {}
            Some(test) if test.outcome == TestOutcome::Failed => {
                let told = output::excerpt(&[&test.message]);
                return fail(format!("The hidden test `{id}` fails.\n{told}"));
            }
            _ => return fail(format!("The hidden test `{id}` did not run.")),
        }
    }
    let Some(line) = &task_setup.hidden_command else { return Ok(visible) };
    let words = ["sh", "-c", line].map(Into::into);
    let run = suite.run(&words, program, 20 * oracle.cpu, cancel)?;
    let told = output::excerpt(&run.failures(None));
    match run.end {
        End::Exited(0) if run.hidden.iter().all(|it| it.outcome != TestOutcome::Failed) => {
            Ok(visible)
        }
        End::Exited(126 | 127) => {
            Err(Error::Input(format!("its hidden command cannot run: {told}")))
        }
        _ => fail(format!("The hidden command fails.\n{told}")),
    }
}
