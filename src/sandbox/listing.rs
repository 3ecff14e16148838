//! Lists folders and names their entries, for callers that skip whatever cannot be read.

use std::path::{Path, PathBuf};

/// Returns the paths in a folder, or nothing if it cannot be read.
pub(super) fn children(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Returns the last part of a path, or an empty string if it has none or is not UTF-8.
pub(super) fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
