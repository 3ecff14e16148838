//! A project whose tests have been run on the code as given, so that any version of it can be judged.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use super::coverage::Coverage;
use super::index::Index;
use super::order::{Accepted, Order};
use super::place::{Places, Point};
use super::results::TestOutcome;
use super::standard::Standard;
use super::suite::{Run, Suite};
use super::view::Files;
use super::{Patch, git, roles, runner, suspects, test_code};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::problem::{Outcome, Verdict};
use crate::sandbox::{End, Options};
use crate::source::Grammar;

/// What makes a task of a project.
#[derive(Debug, Clone, Default)]
pub struct Staging {
    /// A diff from the folder to the code as given. The folder is never written.
    pub bug: String,
    /// Tests that run with the others, and of which a search learns nothing.
    pub hidden_tests: BTreeSet<String>,
    /// A shell command that a right patch passes too.
    pub hidden_command: Option<String>,
}

pub struct Exam {
    pub(super) suite: Suite,
    pub(super) standard: Standard,
    pub(super) baseline: Run,
    pub(super) coverage: Option<Coverage>,
    pub(super) order: Order,
    pub(super) index: Index,
    pub(super) points: Vec<Point>,
    /// The file and line of each uncommitted change.
    pub(super) changes: Vec<(String, usize)>,
    pub(super) start: Instant,
}

impl Exam {
    pub fn open(accepted: Accepted, options: &Options, cancel: &Cancel) -> Result<Self> {
        let (start, mut suite) = (Instant::now(), Suite::new(&accepted, options, cancel)?);
        let Accepted { order, places: Places { files, folders, points }, .. } = accepted;
        let (standard, baseline, coverage) = Standard::learn(&suite, &order, cancel)?;

        let (root, diff) =
            (suite.view.layout.root.clone(), git::uncommitted_changes(&suite, cancel));
        let named = Vec::from_iter(files.iter().map(|it| it.path.clone()));
        let mut changes = suspects::changed_lines(&diff);
        changes.retain(|(file, _)| {
            Grammar::of(file.as_ref()).is_some() || named.iter().any(|it| it == file)
        });
        let (failures, spectrum) = (
            baseline.failures(None),
            coverage.as_ref().and_then(|it| it.spectrum(&standard.wanted)),
        );
        let frames = runner::frames(&failures);
        let ran =
            spectrum.iter().flat_map(|it| it.keys()).filter(|it| !roles::is_third_party(&root, it));
        let framed = frames.iter().flatten().map(|frame| frame.file.as_str());
        let changed = changes.iter().map(|(file, _)| file.as_str());
        let pointed =
            BTreeSet::from_iter(framed.chain(changed).chain(ran.filter_map(|it| it.to_str())));
        let clues = format!("{} {:?} {}", runner::excerpt(&failures), standard.wanted, order.hint);
        let mut index = Index::gather(&suite, files, &folders, &Vec::from_iter(pointed), &clues)?;

        test_code::mark(&mut index, &suite, &baseline.results, &points);
        if let Some(file) = index.0.iter().find(|it| it.marks.is_test && named.contains(&it.path)) {
            return Err(file.refusal());
        }
        for file in index.0.iter().filter(|it| Grammar::of(&it.path).is_some()) {
            match file.marks.is_test {
                true => suite.guarded.insert(root.join(&file.path)),
                false => suite.guarded.remove(&root.join(&file.path)),
            };
        }
        let exam =
            Self { suite, standard, baseline, coverage, order, index, points, changes, start };
        exam.check_staging().map(|()| exam)
    }

    /// Whether all of a file belongs to the tests.
    fn is_test(&self, path: &Path) -> bool {
        self.index.position(path).map_or(roles::is_test(path), |at| self.index.0[at].marks.is_test)
    }

    fn check_staging(&self) -> Result<()> {
        let (Some(staging), Run { results, hidden, end, .. }) =
            (&self.suite.staging, &self.baseline)
        else {
            return Ok(());
        };
        // A bug may keep a file of tests from loading, or the run from getting that far.
        let ran_all = matches!(end, End::Exited(_))
            && !results.passed().is_empty()
            && results.tests.iter().all(|test| test.is_test);
        let unseen = staging.hidden_tests.iter().find(|id| hidden.iter().all(|it| it.id != **id));
        Err(Error::Input(match unseen.filter(|_| ran_all) {
            Some(id) => format!("its command runs no test with the id `{id}`"),
            None if self.baseline.is_green() => "no visible test fails with its bug in".into(),
            None => return Ok(()),
        }))
    }

    /// The verdict by every test on a diff against the code as given.
    pub fn score(&self, diff: &str, cancel: &Cancel) -> Result<Verdict> {
        let patch = match Patch::parse(diff, |path| self.suite.read(path)) {
            Ok(patch) if patch.0.is_empty() => return Ok(self.standard.judge(&self.baseline)),
            Ok(patch) => patch,
            Err(cause) => return Ok(Verdict::fail(Outcome::NoCode, format!("The patch {cause}."))),
        };
        match patch.0.iter().find(|edit| self.is_test(&edit.path)) {
            Some(edit) => Ok(Verdict::fail(
                Outcome::Error,
                format!("The patch changes {}, which is part of the tests.", edit.path.display()),
            )),
            None => grade(&self.suite, &self.standard, &patch.files(), cancel),
        }
    }

    /// The diff that takes the bug out again, but leaves in any tests that came with it.
    pub fn undoing(&self) -> String {
        let mut patch = Patch::between(&self.suite.bug, |path| self.suite.read_original(path));
        patch.0.retain(|edit| !self.is_test(&edit.path));
        String::from_utf8_lossy(&patch.reversed().diff()).into()
    }
}

/// The verdict on `program` by the visible tests and then by the hidden ones.
pub fn grade(
    suite: &Suite,
    standard: &Standard,
    program: &Files,
    cancel: &Cancel,
) -> Result<Verdict> {
    let run = suite.run(&suite.command.words, program, standard.cpu, None, cancel)?;
    let (visible, staging) = (standard.judge(&run), &suite.staging);
    let Some(staging) = staging.as_ref().filter(|_| visible.passed()) else { return Ok(visible) };
    let fail = |message: String| Ok(Verdict::fail(Outcome::WrongAnswer, message.trim_end()));
    for id in &staging.hidden_tests {
        match run.hidden.iter().find(|test| test.id == *id) {
            Some(test) if test.outcome == TestOutcome::Passed => {}
            Some(test) if test.outcome == TestOutcome::Failed => {
                let told = runner::excerpt(&[&test.message]);
                return fail(format!("The hidden test `{id}` fails.\n{told}"));
            }
            _ => return fail(format!("The hidden test `{id}` did not run.")),
        }
    }
    let Some(line) = &staging.hidden_command else { return Ok(visible) };
    let words = ["sh", "-c", line].map(Into::into);
    let run = suite.run(&words, program, 20 * standard.cpu, None, cancel)?;
    let told = runner::excerpt(&run.failures(None));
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
