//! A read-only view of a project's files, as some patch leaves them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bstr::ByteSlice;

use super::Patch;
use crate::workspace::source_file::SourceFile;

/// The files of the code as given. Paths start at the project's root.
pub trait FileSource: Send + Sync {
    /// The files that may be read, with the most relevant first.
    fn paths(&self) -> Vec<&Path>;
    /// Returns `None` if there is no such file, or if a model must not see it.
    fn file(&self, path: &Path) -> Option<&SourceFile>;
    /// Whether a patch may create this file.
    fn may_create(&self, path: &Path) -> bool;
    /// Whether the tests inside source files must be kept from a model, because some are hidden.
    fn hides_tests(&self) -> bool {
        false
    }
}

/// A program that consists of one file.
impl FileSource for SourceFile {
    fn paths(&self) -> Vec<&Path> {
        vec![&self.path]
    }

    fn file(&self, path: &Path) -> Option<&SourceFile> {
        (path == self.path).then_some(self)
    }

    fn may_create(&self, _: &Path) -> bool {
        false
    }
}

/// The code as given, with a patch laid over it. It is cheap to make and to clone, because a changed
/// file is parsed only when it is first read.
#[derive(Clone)]
pub struct Snapshot {
    given: Arc<dyn FileSource>,
    patch: Patch,
    changed: Arc<BTreeMap<PathBuf, OnceLock<SourceFile>>>,
}

impl Snapshot {
    pub fn new(given: Arc<dyn FileSource>) -> Self {
        Self { given, patch: Patch::default(), changed: Arc::default() }
    }

    /// The code as given with `patch` applied, in place of this snapshot's own patch.
    pub fn with(&self, patch: &Patch) -> Self {
        let changed = patch.changes().map(|(path, _)| (path.into(), OnceLock::new())).collect();
        Self { given: self.given.clone(), patch: patch.clone(), changed: Arc::new(changed) }
    }

    pub fn patch(&self) -> &Patch {
        &self.patch
    }

    /// A file as it is without the patch.
    pub fn given(&self, path: &Path) -> Option<&SourceFile> {
        self.given.file(path)
    }

    /// A file with its outline.
    pub fn file(&self, path: &Path) -> Option<&SourceFile> {
        let Some(change) = self.patch.change(path) else { return self.given(path) };
        Some(self.changed[path].get_or_init(|| match self.given(path) {
            Some(given) => given.version(change.after()),
            None => SourceFile::new(path.into(), Some(change.after()), true),
        }))
    }

    /// The text of a file. Unlike [`file`](Self::file), this parses nothing.
    pub fn read(&self, path: &Path) -> Option<Vec<u8>> {
        match self.patch.change(path) {
            Some(change) => Some(change.after()),
            None => Some(self.given(path)?.text().into()),
        }
    }

    /// The paths of all the files, with the most relevant first.
    pub fn paths(&self) -> Vec<&Path> {
        let mut seen = BTreeSet::new();
        let changed = self.patch.changes().map(|(path, _)| path);
        changed.chain(self.given.paths()).filter(|path| seen.insert(*path)).collect()
    }

    /// The files that hold `text`, with the most relevant first.
    pub fn grep<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a SourceFile> {
        let files = self.paths().into_iter().filter_map(|path| self.file(path));
        files.filter(move |file| file.text().contains_str(text))
    }

    pub fn may_create(&self, path: &Path) -> bool {
        self.given.may_create(path)
    }

    /// See [`FileSource::hides_tests`].
    pub fn hides_tests(&self) -> bool {
        self.given.hides_tests()
    }

    /// This snapshot's patch, with `text` as the contents of one file.
    pub fn patch_with(&self, path: &Path, text: &[u8]) -> Patch {
        self.patch.with_file(path, self.given(path).and_then(|it| it.bytes.as_ref()), text)
    }
}
