//! Relative paths, for output that must not depend on where a project lies.

use std::path::{Path, PathBuf};

/// Returns the path that leads from `folder` to `target`. Both must be absolute, or relative to the
/// same folder. The result is empty if they are equal.
pub fn relative_path(folder: &Path, target: &Path) -> PathBuf {
    let shared = folder.iter().zip(target).take_while(|(a, b)| a == b).count();
    let up = folder.iter().skip(shared).map(|_| "..".as_ref());
    up.chain(target.iter().skip(shared)).collect()
}
