//! Prevents two processes from writing the same run. The lock is on a separate file beside the run
//! file, because on NFS a lock on the run file itself would conflict with SQLite's own locks.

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
    /// Takes the lock, or fails if another process holds it. `run` must exist, so that its path can
    /// be canonicalised and every path to it leads to the same lock file.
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
