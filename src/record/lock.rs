//! Keeps a second process from writing a run. The lock is on a file beside it, because on NFS a lock
//! on the run itself would shut out SQLite's own.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use same_file::Handle;

use crate::error::{Blame, Error, Result};

/// Held until it is dropped, or the process dies.
pub struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    /// `run` must exist, so that all its names lead to one lock.
    pub fn take(run: &Path) -> Result<Self> {
        let what = || format!("cannot lock {}", run.display());
        let path = run.canonicalize().or_environment(what)?.with_added_extension("lock");
        loop {
            let file =
                File::options().append(true).create(true).open(&path).or_environment(what)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    return Err(Error::Input(format!(
                        "another process is writing {}; wait for it, or give this one its own --run and --shard",
                        run.display()
                    )));
                }
                locked => locked.or_environment(what)?,
            }
            // The last holder may have removed the file between our opening it and locking it.
            if Handle::from_path(&path).ok() == file.try_clone().and_then(Handle::from_file).ok() {
                return Ok(Self { path, _file: file });
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.path);
    }
}
