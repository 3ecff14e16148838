//! Reads a unified diff into a [`Patch`].

use std::path::{Component, Path};

use bstr::ByteVec;
use diffy::patch_set::{FileOperation, ParseOptions, PatchSet};

use super::Patch;
use crate::workspace::view::Files;

impl Patch {
    /// Applies a unified diff to the files that `read` returns. An error's text completes the
    /// sentence "The patch …".
    pub fn parse(diff: &str, read: impl Fn(&Path) -> Option<Vec<u8>>) -> Result<Self, String> {
        let mut files = Files::new();
        let diff = format!("{}\n", diff.trim_end_matches('\n'));
        if diff.trim().is_empty() {
            return Ok(Self::default());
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
}
