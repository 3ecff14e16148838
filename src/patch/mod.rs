//! A change to some of the user's files.
//!
//! A [`Patch`] holds each changed file's contents before and after. This module parses, prints and
//! minimises patches. `rewrite` makes a file's new contents from a model's reply, `evasion` detects
//! code that evades the tests, `saved` keeps patches for later, and `apply` writes them.

mod apply;
pub mod evasion;
pub mod rewrite;
mod saved;

use std::path::{Component, Path, PathBuf};

use bstr::ByteVec;
use diffy::patch_set::{FileOperation, ParseOptions, PatchSet};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::source::{Grammar, Hunks, diff, simplify};
use crate::workspace::view::Files;

pub use self::saved::SavedPatches;

/// The most hunks that minimising tries to remove, since each costs a run of the tests.
const MOST_HUNKS: usize = 24;
/// The most simpler versions that it tries after that.
const MOST_SIMPLIFICATIONS: usize = 12;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Patch(pub Vec<FileChange>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileChange {
    #[serde(with = "crate::text::any_path")]
    pub path: PathBuf,
    /// The old contents, or `None` for a new file.
    pub before: Option<Vec<u8>>,
    pub after: Vec<u8>,
}

impl Patch {
    /// Applies a unified diff to the files that `read` returns. An error's text completes the
    /// sentence "The patch …".
    pub fn parse(diff: &str, read: impl Fn(&Path) -> Option<Vec<u8>>) -> Result<Self, String> {
        let mut files = Files::new();
        let diff = format!("{}\n", diff.trim_end_matches('\n'));
        if diff.trim().is_empty() {
            return Ok(Self(Vec::new()));
        }
        for part in PatchSet::parse_bytes(diff.as_bytes(), ParseOptions::unidiff()) {
            let part = part.map_err(|error| format!("is not a unified diff: {error}"))?;
            let (name, is_new) = match part.operation().strip_prefix(1) {
                FileOperation::Modify { modified, .. } => (modified.into_owned(), false),
                FileOperation::Create(name) => (name.into_owned(), true),
                _ => return Err("deletes or moves a file, and may only change or add one".into()),
            };
            let path = name.into_path_buf_lossy();
            let unfit = |why: &str| format!("does not apply: {} {why}", path.display());
            if !path.components().all(|part| matches!(part, Component::Normal(_))) {
                return Err(unfit("is outside the project"));
            }
            let before = match files.remove(&path).or_else(|| read(&path)) {
                Some(_) if is_new => return Err(unfit("exists already")),
                None if !is_new => return Err(unfit("is not a file of the project")),
                before => before.unwrap_or_default(),
            };
            let after = part.patch().as_text().and_then(|it| diffy::apply_bytes(&before, it).ok());
            let after = after.ok_or_else(|| unfit("has other lines than it expects"))?;
            files.insert(path, after);
        }
        Ok(Self::between(&files, read))
    }

    /// The patch that turns the files that `read` returns into `files`.
    pub fn between(files: &Files, read: impl Fn(&Path) -> Option<Vec<u8>>) -> Self {
        let edit = |(path, after): (&PathBuf, &Vec<u8>)| FileChange {
            path: path.clone(),
            before: read(path),
            after: after.clone(),
        };
        Self(files.iter().map(edit).collect())
    }

    /// The patch that undoes this one. It does not delete a file that this one creates.
    pub fn reversed(&self) -> Self {
        let back = |FileChange { path, before, after }| {
            Some(FileChange { path, before: Some(after), after: before? })
        };
        Self(self.0.iter().cloned().filter_map(back).collect())
    }

    /// The name by which `restitch apply` finds it. It follows from the contents, so an ID can
    /// never come to mean another patch.
    pub fn id(&self) -> String {
        crate::digest::of_json(self)[..8].into()
    }

    pub fn diff(&self) -> Vec<u8> {
        self.0
            .iter()
            .flat_map(|edit| diff(&edit.path, edit.before.as_deref(), &edit.after))
            .collect()
    }

    /// This patch with its paths relative to `folder`, if all its files are in that folder.
    pub fn within(&self, folder: &Path) -> Option<Self> {
        let moved = |edit: &FileChange| {
            Some(FileChange { path: edit.path.strip_prefix(folder).ok()?.into(), ..edit.clone() })
        };
        self.0.iter().map(moved).collect::<Option<_>>().map(Self)
    }

    pub fn files(&self) -> Files {
        self.0.iter().map(|edit| (edit.path.clone(), edit.after.clone())).collect()
    }

    /// Minimises the patch. Each hunk, renaming, comment and line is undone in turn, and stays
    /// undone if the patch still `works`.
    pub fn minimise(&self, mut works: impl FnMut(&Files) -> Result<bool>) -> Result<Self> {
        let mut patch = self.without_idle_hunks(&mut works)?;
        let mut tried = Vec::new();
        while tried.len() < MOST_SIMPLIFICATIONS
            && let Some(simpler) =
                patch.simpler_versions().into_iter().find(|it| !tried.contains(it))
        {
            if works(&simpler.files())? {
                patch = simpler.clone();
            }
            tried.push(simpler);
        }
        Ok(patch)
    }

    fn simpler_versions(&self) -> Vec<Self> {
        let mut versions = Vec::new();
        for (index, FileChange { path, before, after }) in self.0.iter().enumerate() {
            let Some(before) = before else { continue };
            for after in simplify(Grammar::of(path), before, after) {
                let mut version = self.clone();
                version.0[index].after = after;
                versions.extend((version.0[index].after != *before).then_some(version));
            }
        }
        versions
    }

    fn without_idle_hunks(&self, mut works: impl FnMut(&Files) -> Result<bool>) -> Result<Self> {
        let hunks: Vec<_> = self
            .0
            .iter()
            .map(|edit| Hunks::between(edit.before.as_deref().unwrap_or_default(), &edit.after))
            .collect();
        let mut keep: Vec<_> = hunks.iter().map(|hunks| vec![true; hunks.count()]).collect();
        let with = |keep: &[Vec<bool>]| {
            let edits =
                self.0.iter().zip(&hunks).zip(keep).filter(|(_, keep)| keep.contains(&true));
            Self(
                edits
                    .map(|((edit, hunks), keep)| FileChange {
                        after: hunks.apply(keep),
                        ..edit.clone()
                    })
                    .collect(),
            )
        };
        let parts = hunks.iter().enumerate().filter(|(file, _)| self.0[*file].before.is_some());
        for (file, part) in parts
            .flat_map(|(file, hunks)| (0..hunks.count()).map(move |part| (file, part)))
            .rev()
            .take(MOST_HUNKS)
        {
            keep[file][part] = false;
            let smaller = with(&keep);
            keep[file][part] = smaller.0.is_empty() || !works(&smaller.files())?;
        }
        Ok(with(&keep))
    }
}
