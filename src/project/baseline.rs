//! The first step of a repair: running the tests on the code as given, and reading the source files
//! that bear on the result.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::request::{ProjectRequest, ResolvedRequest};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::localize::coverage::Coverage;
use crate::localize::files::ProjectFiles;
use crate::localize::index::SourceIndex;
use crate::localize::targets::{EditTargets, TargetLine};
use crate::localize::test_code;
use crate::patch::Snapshot;
use crate::sandbox::Options;
use crate::source::Language;
use crate::testing::git::History;
use crate::testing::output;
use crate::testing::run::TestRun;
use crate::testing::suite::Suite;
use crate::validate::baseline_runs::{BaselineRunner, BaselineRuns};
use crate::validate::oracle::Oracle;
use crate::workspace::roles;
use crate::workspace::source_file::SourceFile;

/// The result of running the tests on the code as given, with the source that bears on it.
pub struct Baseline {
    pub(crate) suite: Suite,
    pub(crate) oracle: Oracle,
    pub(crate) run: TestRun,
    pub(super) coverage: Option<Coverage>,
    pub(super) request: ProjectRequest,
    pub(crate) index: Arc<SourceIndex>,
    /// The code as given.
    pub(super) snapshot: Snapshot,
    pub(super) points: Vec<TargetLine>,
    pub(super) history: History,
    /// The files that the user or the failure names, and that may be edited.
    pub(super) named_files: Vec<PathBuf>,
    pub(super) start: Instant,
}

impl Baseline {
    pub fn run(resolved: ResolvedRequest, options: &Options, cancel: &Cancel) -> Result<Self> {
        let start = Instant::now();
        let suite = Suite::new(resolved.suite_config(), options, cancel)?;
        let runs = runner(&suite, &resolved.request, cancel)
            .run(resolved.request.unfinished_run.as_ref())?;
        Self::from_runs(resolved, (suite, runs), start, cancel)
    }

    /// A baseline of only the tests that have ended in an unfinished `run`. Returns `None` unless
    /// those that failed also fail alone.
    pub(super) fn of_unfinished_run(
        resolved: ResolvedRequest,
        run: TestRun,
        options: &Options,
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let start = Instant::now();
        let suite = Suite::new(resolved.suite_config(), options, cancel)?;
        let runs = runner(&suite, &resolved.request, cancel).after_unfinished_run(run)?;
        runs.map(|runs| Self::from_runs(resolved, (suite, runs), start, cancel)).transpose()
    }

    fn from_runs(
        resolved: ResolvedRequest,
        (mut suite, runs): (Suite, BaselineRuns),
        start: Instant,
        cancel: &Cancel,
    ) -> Result<Self> {
        let ResolvedRequest { request, places: EditTargets { files, folders, points }, .. } =
            resolved;
        let oracle = Oracle::learn(&suite, &runs, &request.only)?;
        let BaselineRuns { run: baseline, coverage, .. } = runs;

        let root = suite.view.layout.root.clone();
        let history = History::uncommitted(&suite, cancel);
        let named = Vec::from_iter(files.iter().map(|it| it.path.clone()));
        let failures = baseline.failures(None);
        let spectrum = coverage.as_ref().and_then(|it| it.spectrum(&oracle.wanted));
        let mut frames = output::frames(&failures);
        frames.extend(baseline.line_errors(&oracle.wanted).into_iter().map(|it| it.frames));
        let ran =
            spectrum.iter().flat_map(|it| it.keys()).filter(|it| !roles::is_third_party(&root, it));
        let framed = frames.iter().flatten().map(|frame| frame.file.as_str());
        let changed = history.0.iter().map(|it| &it.path).chain(&request.patched_files);
        let changed = changed.filter(|it| Language::of(it).is_some()).filter_map(|it| it.to_str());
        let pointed =
            BTreeSet::from_iter(framed.chain(changed).chain(ran.filter_map(|it| it.to_str())));
        let clues = format!("{} {:?} {}", output::excerpt(&failures), oracle.wanted, request.hint);
        let mut index =
            SourceIndex::gather(&suite, files, &folders, &Vec::from_iter(pointed), &clues)?;

        test_code::mark(&mut index, &suite, &baseline.results, &points);
        if let Some(file) = index.0.iter().find(|it| it.marks.is_test && named.contains(&it.path)) {
            return Err(file.refusal());
        }
        for file in index.0.iter().filter(|it| Language::of(&it.path).is_some()) {
            match file.marks.is_test {
                true => suite.guarded.insert(root.join(&file.path)),
                false => suite.guarded.remove(&root.join(&file.path)),
            };
        }
        let index = Arc::new(index);
        let is_unrestricted = named.is_empty() && folders.is_empty();
        let open_folders = if is_unrestricted { vec![PathBuf::new()] } else { folders };
        let said = format!("{clues} {}", request.spec);
        let files = ProjectFiles::new(&suite, index.clone(), open_folders, &said);
        let named_files = Vec::from_iter(named.into_iter().chain(files.named_data.iter().cloned()));
        let snapshot = Snapshot::new(Arc::new(files));
        Ok(Self {
            suite,
            oracle,
            run: baseline,
            coverage,
            request,
            index,
            snapshot,
            points,
            history,
            named_files,
            start,
        })
    }

    /// A file of the code as given, with its tests marked.
    pub fn file(&self, path: &Path) -> SourceFile {
        match self.index.file(path) {
            Some(file) => file.version(file.text().into()),
            None => SourceFile::new(path.into(), self.suite.read(path), true),
        }
    }
}

fn runner<'a>(
    suite: &'a Suite,
    request: &'a ProjectRequest,
    cancel: &'a Cancel,
) -> BaselineRunner<'a> {
    BaselineRunner { suite, only: &request.only, needs_coverage: !request.is_fault_known, cancel }
}
