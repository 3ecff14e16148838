//! What a user asks to have repaired.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::index::File;
use crate::error::{Blame, Result};

/// What the user asks for.
#[derive(Debug, Clone, Default)]
pub struct Order {
    pub dir: PathBuf,
    /// What may be edited. With none, any source that is not a test.
    pub files: Vec<PathBuf>,
    pub command: Vec<OsString>,
    /// A shell command that a winner must pass too.
    pub check: Option<String>,
    pub spec: String,
    pub hint: String,
    /// Where copies are kept between runs.
    pub home: PathBuf,
}

/// An [`Order`] whose files have been read and accepted.
pub struct Accepted {
    pub root: PathBuf,
    pub(super) order: Order,
    pub(super) named: Vec<File>,
}

impl Order {
    pub fn accept(self) -> Result<Accepted> {
        let root = project_root(&self.dir)?;
        let mut named: Vec<_> = self
            .files
            .iter()
            .map(|file| File::named(&root, file, !self.spec.is_empty()))
            .collect::<Result<_>>()?;
        named.sort_by(|a, b| a.path.cmp(&b.path));
        named.dedup_by(|a, b| a.path == b.path);
        Ok(Accepted { root, order: self, named })
    }
}

pub fn project_root(dir: &Path) -> Result<PathBuf> {
    dir.read_dir()
        .and_then(|_| dir.canonicalize())
        .or_input(|| format!("cannot enter -C {}", dir.display()))
}
