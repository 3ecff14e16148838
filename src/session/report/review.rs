//! The facts about a patch that help a person to review it.

use std::collections::BTreeSet;
use std::path::Path;

use bstr::ByteSlice;
use serde::Serialize;

use crate::patch::Patch;
use crate::project::PatchCoverage;
use crate::run::relative_path;

/// Paths are relative to the folder in which the tests run. A field is `None` if it was not measured.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Review {
    /// The estimated chance that the patch is right, if it is a small edit.
    pub confidence: Option<f64>,
    /// The tests that run some changed line.
    pub tests: Option<BTreeSet<String>>,
    /// The lines of the patched files that the patch wrote, and that no test runs.
    pub untested_lines: Option<Vec<FileLine>>,
    /// How each other patch that passes the tests differs from this one.
    pub rivals: Vec<Vec<Difference>>,
}

#[derive(Debug, Clone, Serialize)]
pub struct FileLine {
    pub file: String,
    pub line: usize,
}

/// A place in the patched files where a rival has other code. Either text may be empty.
#[derive(Debug, Clone, Serialize)]
pub struct Difference {
    #[serde(flatten)]
    pub place: FileLine,
    pub ours: String,
    pub theirs: String,
}

impl FileLine {
    fn new(path: &Path, line: usize, test_folder: &Path) -> Self {
        Self { file: relative_path(test_folder, path).to_string_lossy().into(), line }
    }
}

impl Review {
    pub fn new(coverage: PatchCoverage, test_folder: &Path) -> Self {
        let places = |lines: Vec<(_, _)>| {
            let place =
                |(path, line): (std::path::PathBuf, usize)| FileLine::new(&path, line, test_folder);
            lines.into_iter().map(place).collect()
        };
        Self {
            confidence: None,
            tests: coverage.tests,
            untested_lines: coverage.untested_lines.map(places),
            rivals: Vec::new(),
        }
    }

    pub fn add_rival(&mut self, patch: &Patch, rival: &Patch, test_folder: &Path) {
        let undone =
            patch.changes().map(|(path, it)| (path.into(), it.before.as_deref().map(Vec::from)));
        let theirs = undone.chain(rival.files()).collect();
        let ours = |path: &Path| match patch.change(path) {
            Some(change) => change.contents(),
            None => rival.change(path)?.before.as_deref().map(Vec::from),
        };
        let mut differences = Vec::new();
        for (path, change) in Patch::between(&theirs, ours).changes() {
            for edit in &change.edits {
                let (above, old) = change.old_text()[..edit.span.end].split_at(edit.span.start);
                let [ours, theirs] =
                    [old, &edit.replacement].map(|it| it.trim().to_str_lossy().into());
                let place = FileLine::new(path, 1 + above.lines().count(), test_folder);
                differences.push(Difference { place, ours, theirs });
            }
        }
        self.rivals.push(differences);
    }
}
