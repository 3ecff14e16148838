//! Holds a patch that was written elsewhere to the rules for a search's own patches.
//!
//! Such a patch may also change tests and settings. Its code is judged without those changes, so
//! they cannot help it to pass. The whole patch must then pass too.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::Serialize;

use super::{Baseline, PatchCoverage, Project, ProjectRequest};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::patch::Patch;
use crate::patch::guard::{alters_tests, only_test_edits, with_same_line_ends, without_test_edits};
use crate::problem::{Progress, Verdict};
use crate::sandbox::Options;
use crate::source::Language;
use crate::testing::git::committed_files;
use crate::testing::suite::{Suite, read_within};
use crate::workspace::roles;
use crate::workspace::view::Files;

pub enum PatchSource {
    /// A unified diff that has not been applied.
    Diff(Vec<u8>),
    /// The changes since the last commit, which the files hold already.
    Uncommitted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum VerifyStatus {
    Verified,
    /// The tests pass, and something else speaks against the patch.
    Doubtful,
    Rejected,
}

#[derive(Debug, Clone)]
pub struct VerifyReport {
    pub status: VerifyStatus,
    /// Why the patch is not verified, each as a sentence.
    pub reasons: Vec<String>,
    pub tests: Progress,
    pub warnings: Vec<String>,
    pub coverage: PatchCoverage,
    /// The folder in which the tests run, relative to the root.
    pub subfolder: PathBuf,
}

/// The files of a patch, sorted by what they are.
#[derive(Default)]
struct PatchParts {
    code: Files,
    tests: Files,
    /// The files whose existing tests it changes or deletes.
    altered_tests: Vec<PathBuf>,
    /// The files that it changes and that may decide what the tests check, such as `pytest.ini`.
    settings: Vec<PathBuf>,
}

impl PatchParts {
    fn new(files: &Files, baseline: &Baseline) -> Self {
        let is_named_by_tests = |path: &Path| {
            let mut tests = baseline.index.0.iter().filter(|it| it.marks.is_test);
            tests.any(|it| it.text().contains_str(roles::name(path)))
        };
        let mut parts = Self::default();
        for (path, new) in files {
            let file = baseline.file(path);
            let is_script = path.extension() == Some("sh".as_ref());
            let is_hidden = path.iter().any(|it| it.as_encoded_bytes().starts_with(b"."));
            let is_data = Language::of(path).is_none() && !file.marks.is_test;
            if roles::is_setting(path)
                || roles::is_tool_setting(path)
                || is_hidden
                || is_data && (is_script || is_named_by_tests(path))
            {
                parts.settings.push(path.clone());
                continue;
            }
            let new = new.as_ref().map(|it| with_same_line_ends(&file, it));
            let text = new.as_deref().unwrap_or_default();
            parts.altered_tests.extend(alters_tests(&file, text).then(|| path.clone()));
            if file.marks.is_test {
                parts.tests.insert(path.clone(), new.clone());
                continue;
            }
            parts.code.insert(path.clone(), new.as_ref().map(|it| without_test_edits(&file, it)));
            let with_tests = only_test_edits(&file, text);
            parts
                .tests
                .extend((with_tests != file.text()).then(|| (path.clone(), Some(with_tests))));
        }
        parts
    }
}

/// Runs the tests without the patch and with it, and says whether the patch can be trusted.
pub fn verify(
    request: ProjectRequest,
    source: &PatchSource,
    options: &Options,
    cancel: &Cancel,
) -> Result<VerifyReport> {
    let (base, files) = read_patch(&request, source, options, cancel)?;
    let mut request =
        ProjectRequest { base, patched_files: files.keys().cloned().collect(), ..request };
    // The tests that `--only` names may be among those that the patch adds.
    let defers_only = !request.only.is_empty() && files.keys().any(|it| roles::is_test_code(it));
    let only = if defers_only { Vec::new() } else { request.only.clone() };
    let mut baseline =
        Baseline::run(ProjectRequest { only, ..request.clone() }.resolve()?, options, cancel)?;
    let mut parts = PatchParts::new(&files, &baseline);
    let passing = &baseline.run.results.passed() & &baseline.oracle.before.required;
    let altered_tests = std::mem::take(&mut parts.altered_tests);
    if defers_only || baseline.run.is_green() && !parts.tests.is_empty() {
        // The patch's own tests are then what shows the bug.
        drop(baseline);
        request.base.extend(parts.tests);
        baseline = Baseline::run(request.resolve()?, options, cancel)?;
        parts = PatchParts::new(&files, &baseline);
    }
    parts.altered_tests = altered_tests;
    let project = Project::localized(baseline, cancel)?;
    project.judge_parts(&files, &parts, &passing, cancel)
}

/// Returns the files in which the code without the patch differs from the folder, and the files that
/// the patch changes.
fn read_patch(
    request: &ProjectRequest,
    source: &PatchSource,
    options: &Options,
    cancel: &Cancel,
) -> Result<(Files, Files)> {
    let resolved = request.clone().resolve()?;
    let root = &resolved.root;
    let (base, files, nothing) = match source {
        PatchSource::Diff(diff) => (
            Files::new(),
            apply_diff(diff, &resolved.cwd, root)?,
            "the patch changes nothing; check the file that holds it",
        ),
        PatchSource::Uncommitted => {
            let suite = Suite::new(resolved.suite_config(), options, cancel)?;
            let mut committed = committed_files(&suite, cancel)?;
            committed.retain(|path, old| *old != read_within(root, path));
            let now =
                committed.keys().map(|path| (path.clone(), read_within(root, path))).collect();
            (committed, now, "there are no uncommitted changes; give a diff instead")
        }
    };
    if files.is_empty() { Err(Error::Input(nothing.into())) } else { Ok((base, files)) }
}

/// A diff's paths may start where the tests run, as those of `fix` do, or at any folder up to the top
/// of the repository, as git's do.
fn apply_diff(diff: &[u8], cwd: &Path, root: &Path) -> Result<Files> {
    let repository = root.ancestors().find(|it| it.join(".git").exists()).unwrap_or(root);
    let from = |folder: &Path| {
        let patch = Patch::parse(diff, |path| read_within(folder, path))?;
        let rooted = |(path, new): (PathBuf, _)| match folder.join(&path).strip_prefix(root) {
            Ok(within) => Ok((within.to_owned(), new)),
            Err(_) => Err(format!("changes {}, which is outside the project", path.display())),
        };
        patch.files().into_iter().map(rooted).collect::<Result<Files, String>>()
    };
    let mut others = cwd.ancestors().skip(1).take_while(|it| it.starts_with(repository));
    from(cwd).or_else(|cause| others.find_map(|it| from(it).ok()).ok_or(cause)).map_err(|cause| {
        Error::Input(format!(
            "the patch {cause}. Check -C; if the patch is applied already, use --uncommitted"
        ))
    })
}

fn listed(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> String {
    Vec::from_iter(paths.into_iter().map(|it| it.as_ref().display().to_string())).join(", ")
}

impl Project {
    /// `files` is the whole patch. `passing` holds the tests that passed before any of it was applied.
    fn judge_parts(
        &self,
        files: &Files,
        parts: &PatchParts,
        passing: &BTreeSet<String>,
        cancel: &Cancel,
    ) -> Result<VerifyReport> {
        let validator = &self.validator;
        let [code, whole] =
            [&parts.code, files].map(|it| Patch::between(it, |path| validator.suite.read(path)));
        let mut verdict = validator.test_whole(&code, cancel)?;
        if verdict.is_provisional {
            verdict = validator.retest(&code, true, cancel)?;
        }
        let mut report = VerifyReport {
            status: VerifyStatus::Rejected,
            reasons: Vec::new(),
            tests: verdict.progress.clone().unwrap_or_else(|| self.progress_by_failures(&verdict)),
            warnings: Vec::new(),
            coverage: PatchCoverage::default(),
            subfolder: self.subfolder().into(),
        };
        let rejected =
            |reason: String, report| Ok(VerifyReport { reasons: vec![reason], ..report });

        let mut doubts = Vec::new();
        if whole != code {
            let run = validator.run_whole(&whole.files(), cancel)?;
            let with_tests = validator.oracle.judge(&run);
            if run.is_green() || with_tests.passed() {
                let missing = &(passing | &validator.oracle.wanted) - &run.results.passed();
                let mut lost =
                    missing.iter().filter(|it| !validator.oracle.before.unloaded.contains(*it));
                let is_lost =
                    !with_tests.passed() || !passing.is_subset(&validator.oracle.before.required);
                doubts.extend(
                    lost.find(|_| is_lost)
                        .map(|id| format!("With it, the test `{id}` no longer runs.")),
                );
                if !verdict.passed() && !parts.tests.is_empty() {
                    let files = listed(parts.tests.keys());
                    return rejected(
                        format!("It passes only because it changes the tests, in {files}."),
                        report,
                    );
                } else if !verdict.passed() {
                    doubts.push(format!("It passes only with its changes to {}, which may decide what the tests check.", listed(&parts.settings)));
                    return Ok(VerifyReport {
                        status: VerifyStatus::Doubtful,
                        reasons: doubts,
                        ..report
                    });
                }
            } else if verdict.passed() {
                let message = with_tests.message;
                return rejected(
                    format!(
                        "The tests fail once its changes to tests and settings are made.\n{message}"
                    ),
                    report,
                );
            }
        }
        if !verdict.passed() {
            return rejected(format!("The tests fail with it.\n{}", verdict.message), report);
        }
        if !parts.altered_tests.is_empty() {
            doubts.push(format!("It changes existing tests, in {}.", listed(&parts.altered_tests)));
        }
        if validator.failure.passed() {
            doubts.push("The tests pass without it too, so none of them shows that it is right. Add one that fails without it.".into());
        } else {
            let verdict = validator.verify_as_written(&code, cancel)?;
            if !verdict.passed() && verdict.doubts.is_empty() {
                return rejected(verdict.message, report);
            }
            doubts.extend(verdict.doubts);
        }
        report.status =
            if doubts.is_empty() { VerifyStatus::Verified } else { VerifyStatus::Doubtful };
        Ok(VerifyReport {
            reasons: doubts,
            warnings: self.warnings(&code),
            coverage: self.evidence_for(&code).coverage,
            ..report
        })
    }

    /// How the tests went, for a run that could not be compared with the baseline test by test.
    fn progress_by_failures(&self, verdict: &Verdict) -> Progress {
        let (before, now) = (&self.validator.oracle.wanted, &verdict.trace.failed);
        let still_failing = if verdict.passed() { BTreeSet::new() } else { before.clone() };
        Progress { still_failing, broken: now - before, ..Progress::default() }
    }
}
