//! The folder that holds all the scratch folders of a process. It is removed on exit or, if the
//! process was killed and left it behind, by a later run.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::os;
use crate::error::{Blame, Error, Result};

/// It has only letters, because some benchmarks' tests expect no other characters in their own path.
const PREFIX: &str = "restitch";
/// A marker file that is written after the folder is locked. A folder that has the marker but is
/// not locked belongs to a process that has died.
const MARK: &str = "scratch-of-a-run";

pub struct Root {
    pub path: PathBuf,
    _lock: File,
}

impl Root {
    /// Creates and locks the folder. Also removes any that killed processes have left in
    /// `work_dir`.
    pub fn make(work_dir: Option<&Path>) -> Result<Self> {
        let parent = work_dir.map_or_else(std::env::temp_dir, Into::into);
        let what =
            || format!("cannot work in {}; choose a folder with --work-dir", parent.display());
        fs::create_dir_all(&parent).or_environment(what)?;
        let parent = parent.canonicalize().or_environment(what)?;
        if os::is_noexec(&parent) {
            return Err(Error::Environment(format!(
                "{} is mounted noexec, so compiled tests cannot run there; choose another folder with \
                 --work-dir",
                parent.display()
            )));
        }
        for other in super::listing::children(&parent) {
            let is_scratch =
                super::listing::name(&other).starts_with(PREFIX) && other.join(MARK).exists();
            if is_scratch && File::open(&other).is_ok_and(|it| it.try_lock().is_ok()) {
                _ = remove(&other);
            }
        }
        let path = os::private_dir(&parent, PREFIX)?.keep();
        let root = Self { _lock: File::open(&path).or_environment(what)?, path };
        // Where folders cannot be locked, as on NFS, no marker is written, so that another process
        // never takes this folder for an abandoned one.
        if root._lock.try_lock().is_ok() {
            fs::write(root.path.join(MARK), "").or_environment(what)?;
        }
        Ok(root)
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        _ = remove(&self.path);
    }
}

/// Removes a file, a symlink or a whole folder, even one that a test made read-only. It never
/// follows a symlink.
pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(facts) if facts.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            os::open_up(path)?;
            path.read_dir()?.try_for_each(|entry| remove(&entry?.path()))?;
            fs::remove_dir(path)
        }),
        _ => fs::remove_file(path),
    }
}
