//! The first step of a repair: running the tests on the code as given, and reading the source files
//! that bear on the result.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use super::request::{ProjectRequest, ResolvedRequest};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::localize::coverage::Coverage;
use crate::localize::files::ProjectFiles;
use crate::localize::index::SourceIndex;
use crate::localize::targets::{EditTargets, TargetLine};
use crate::localize::{suspects, test_code};
use crate::patch::Snapshot;
use crate::sandbox::Options;
use crate::source::Language;
use crate::testing::git::RecentChanges;
use crate::testing::suite::{Suite, TestRun};
use crate::testing::{git, output};
use crate::validate::oracle::Oracle;
use crate::workspace::roles;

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
    /// The file and line of each uncommitted change.
    pub(super) changes: Vec<(String, usize)>,
    /// The files that the user or the failure names, and that may be edited.
    pub(super) named_files: Vec<PathBuf>,
    pub(super) recent_changes: RecentChanges,
    pub(super) start: Instant,
}

impl Baseline {
    pub fn run(resolved: ResolvedRequest, options: &Options, cancel: &Cancel) -> Result<Self> {
        let start = Instant::now();
        let mut suite = Suite::new(resolved.suite_config(), options, cancel)?;
        let ResolvedRequest { request, places: EditTargets { files, folders, points }, .. } =
            resolved;
        let (oracle, baseline, coverage) =
            Oracle::learn(&suite, &request.only, request.is_fault_known, cancel)?;

        let root = suite.view.layout.root.clone();
        let diff = git::uncommitted_changes(&suite, cancel);
        let named = Vec::from_iter(files.iter().map(|it| it.path.clone()));
        let mut changes = suspects::changed_lines(&diff);
        changes.retain(|(file, _)| {
            Language::of(file.as_ref()).is_some() || named.iter().any(|it| it == file)
        });
        let failures = baseline.failures(None);
        let spectrum = coverage.as_ref().and_then(|it| it.spectrum(&oracle.wanted));
        let frames = output::frames(&failures);
        let ran =
            spectrum.iter().flat_map(|it| it.keys()).filter(|it| !roles::is_third_party(&root, it));
        let framed = frames.iter().flatten().map(|frame| frame.file.as_str());
        let changed = changes.iter().map(|(file, _)| file.as_str());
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
        let recent_changes = RecentChanges::new(&diff);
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
            changes,
            named_files,
            recent_changes,
            start,
        })
    }
}
