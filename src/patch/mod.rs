//! A change to some of the user's files.
//!
//! [`Patch`] is the one type for a change, from a search's first guess to what is written. A
//! [`Snapshot`] reads the project as a patch leaves it. `reply` and `rewrite` read a model's edits,
//! `guard` keeps it away from the tests, and `evasion` detects code that evades them. `saved` keeps
//! patches for later, `rejected` keeps those that the user turned down, and `apply` writes them.

mod apply;
pub mod evasion;
pub mod guard;
mod join;
mod minimise;
mod parse;
mod rejected;
pub mod reply;
pub mod rewrite;
mod saved;
mod snapshot;

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

pub use self::rejected::Rejection;
pub use self::saved::SavedPatches;
pub use self::snapshot::{FileSource, Snapshot};
use crate::source::{Edit, changed_words, diff};
use crate::workspace::view::Files;

/// The change to each file that differs from the code as given. The default changes nothing.
///
/// A search holds thousands of patches, so they share each file's old contents and own only their
/// edits.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<StoredChange>", into = "Vec<StoredChange>")]
pub struct Patch(BTreeMap<PathBuf, FileChange>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileChange {
    /// The old contents, or `None` for a new file.
    pub before: Option<Arc<[u8]>>,
    /// The edits of the old contents, in order.
    pub edits: Vec<Edit>,
    /// Only a patch that was written elsewhere deletes a file. Its edits remove all the contents.
    pub is_deleted: bool,
}

impl FileChange {
    /// Either version is `None` if the file does not exist. Returns `None` if the two are the same.
    fn new(before: Option<Arc<[u8]>>, after: Option<&[u8]>) -> Option<Self> {
        (before.as_deref() != after).then(|| Self {
            edits: Edit::between(before.as_deref().unwrap_or_default(), after.unwrap_or_default()),
            is_deleted: after.is_none(),
            before,
        })
    }

    /// The old contents, which are empty for a new file.
    pub fn old_text(&self) -> &[u8] {
        self.before.as_deref().unwrap_or_default()
    }

    /// The new contents.
    pub fn after(&self) -> Vec<u8> {
        Edit::apply(&self.edits, self.old_text())
    }

    /// The new contents, or `None` if the file is deleted.
    pub fn contents(&self) -> Option<Vec<u8>> {
        (!self.is_deleted).then(|| self.after())
    }
}

/// The old contents are left out, because they are long and the same throughout a search.
impl Hash for FileChange {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.edits.hash(state);
    }
}

impl Patch {
    /// The patch that turns the files that `read` returns into `files`.
    pub fn between(files: &Files, read: impl Fn(&Path) -> Option<Vec<u8>>) -> Self {
        let change = |(path, after): (&PathBuf, &Option<Vec<u8>>)| {
            Some((path.clone(), FileChange::new(read(path).map(Arc::from), after.as_deref())?))
        };
        Self(files.iter().filter_map(change).collect())
    }

    /// This patch, with a change from `before` to `after` in place of any that it has for `path`.
    pub fn with_file(&self, path: &Path, before: Option<&Arc<[u8]>>, after: &[u8]) -> Self {
        let mut patch = self.retaining(|other| other != path);
        patch.0.extend(FileChange::new(before.cloned(), Some(after)).map(|it| (path.into(), it)));
        patch
    }

    /// This patch, with only its changes to the files that are `kept`.
    pub fn retaining(&self, kept: impl Fn(&Path) -> bool) -> Self {
        let mut patch = self.clone();
        patch.0.retain(|path, _| kept(path));
        patch
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each changed file, in order of path.
    pub fn changes(&self) -> impl DoubleEndedIterator<Item = (&Path, &FileChange)> {
        self.0.iter().map(|(path, change)| (path.as_path(), change))
    }

    pub fn change(&self, path: &Path) -> Option<&FileChange> {
        self.0.get(path)
    }

    /// The changed files, as a sentence would name them.
    pub fn file_names(&self) -> String {
        match self.0.len() {
            count @ 4.. => format!("{count} files"),
            _ => Vec::from_iter(self.0.keys().map(|it| format!("`{}`", it.display()))).join(", "),
        }
    }

    /// The new contents of each changed file.
    pub fn files(&self) -> Files {
        self.changes().map(|(path, change)| (path.into(), change.contents())).collect()
    }

    /// The number of words that it removes or adds.
    pub fn changed_words(&self) -> usize {
        let of_file = |change: &FileChange| {
            let of_edit = |edit: &Edit| {
                let old = change.old_text()[edit.span.clone()].to_str_lossy();
                changed_words(&old, &edit.replacement.to_str_lossy())
            };
            change.edits.iter().map(of_edit).sum::<usize>()
        };
        self.0.values().map(of_file).sum()
    }

    /// The patch that undoes this one. It does not delete a file that this one creates.
    pub fn reversed(&self) -> Self {
        let existing = self.changes().filter(|(_, change)| change.before.is_some());
        existing.fold(Self::default(), |patch, (path, change)| {
            patch.with_file(path, change.contents().map(Arc::from).as_ref(), change.old_text())
        })
    }

    /// The name by which `restitch apply` finds it. It follows from the contents, so an ID can
    /// never come to mean another patch.
    pub fn id(&self) -> String {
        crate::digest::of_json(self)[..8].into()
    }

    pub fn diff(&self) -> Vec<u8> {
        self.changes()
            .flat_map(|(path, it)| diff(path, it.before.as_deref(), it.contents().as_deref()))
            .collect()
    }

    /// This patch with its paths relative to `folder`, if all its files are in that folder.
    pub fn within(&self, folder: &Path) -> Option<Self> {
        let moved = |(path, change): (&Path, &FileChange)| {
            Some((path.strip_prefix(folder).ok()?.into(), change.clone()))
        };
        self.changes().map(moved).collect::<Option<_>>().map(Self)
    }
}

/// The form in which one file's change is saved.
#[derive(Serialize, Deserialize)]
struct StoredChange {
    #[serde(with = "crate::text::any_path")]
    path: PathBuf,
    before: Option<Vec<u8>>,
    after: Option<Vec<u8>>,
}

impl From<Vec<StoredChange>> for Patch {
    fn from(changes: Vec<StoredChange>) -> Self {
        let change = |StoredChange { path, before, after }| {
            Some((path, FileChange::new(before.map(Arc::from), after.as_deref())?))
        };
        Self(changes.into_iter().filter_map(change).collect())
    }
}

impl From<Patch> for Vec<StoredChange> {
    fn from(patch: Patch) -> Self {
        let store = |(path, change): (&Path, &FileChange)| StoredChange {
            path: path.into(),
            before: change.before.as_deref().map(Vec::from),
            after: change.contents(),
        };
        patch.changes().map(store).collect()
    }
}
