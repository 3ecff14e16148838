//! A private copy of the user's project, in which candidates are tested.
//!
//! Installed dependencies and huge ignored folders are linked, read-only, and caches are left out.
//! Everything else is copied, ignored or not, since tests need generated files too.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use tempfile::TempDir;

use crate::cancel::Cancel;
use crate::error::{Blame, Result};
use crate::sandbox::Sandbox;

/// An ignored folder above this size is linked.
const HUGE: u64 = 64 << 20;

/// What to do with each entry of a project, by relative path. Parents come before children.
pub struct Layout {
    root: PathBuf,
    entries: Vec<(PathBuf, Treatment)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    Folder,
    Copy,
    Symlink,
    Share,
}

impl Layout {
    pub fn survey(root: &Path, cancel: &Cancel) -> Result<Self> {
        let walk = WalkBuilder::new(root)
            .hidden(false)
            .require_git(false)
            .parents(false)
            .filter_entry(|entry| {
                entry.depth() == 0 || !(is_cache(entry.path()) || is_dependencies(entry.path()))
            })
            .build();
        let unignored: HashSet<PathBuf> = walk.flatten().map(ignore::DirEntry::into_path).collect();

        let mut entries = Vec::new();
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            cancel.check()?;
            let unreadable = || format!("cannot read {}", root.join(&folder).display());
            for entry in root.join(&folder).read_dir().or_input(unreadable)? {
                let entry = entry.or_input(unreadable)?;
                let (path, kind) = (entry.path(), entry.file_type().or_input(unreadable)?);
                let treatment = match kind {
                    _ if kind.is_symlink() => Treatment::Symlink,
                    _ if kind.is_dir() && is_dependencies(&path) => Treatment::Share,
                    _ if is_cache(&path) => continue,
                    _ if !unignored.contains(&path) && is_huge(&path) => Treatment::Share,
                    _ if kind.is_dir() => Treatment::Folder,
                    _ if kind.is_file() => Treatment::Copy,
                    _ => continue,
                };
                let relative = folder.join(entry.file_name());
                folders.extend((treatment == Treatment::Folder).then(|| relative.clone()));
                entries.push((relative, treatment));
            }
        }
        Ok(Self { root: root.into(), entries })
    }

    pub fn is_copied(&self, file: &Path) -> bool {
        self.entries.iter().any(|(path, treatment)| path == file && *treatment == Treatment::Copy)
    }

    /// The user's own folders, which tests may read in place.
    pub fn shared(&self) -> Vec<PathBuf> {
        let shared = self.entries.iter().filter(|(_, treatment)| *treatment == Treatment::Share);
        shared.map(|(path, _)| self.root.join(path)).collect()
    }

    pub fn copy(&self, sandbox: &Sandbox, cancel: &Cancel) -> Result<Workspace> {
        let scratch = sandbox.scratch()?;
        for (path, treatment) in &self.entries {
            cancel.check()?;
            let (from, to) = (self.root.join(path), scratch.path().join(path));
            let mounted = sandbox.can_mount();
            match treatment {
                Treatment::Folder => std::fs::create_dir(&to),
                Treatment::Copy => std::fs::copy(&from, &to).map(drop),
                // The sandbox mounts the original over this.
                Treatment::Share if mounted && from.is_dir() => std::fs::create_dir(&to),
                Treatment::Share if mounted => std::fs::write(&to, ""),
                Treatment::Share => symlink(&from, &to),
                Treatment::Symlink => {
                    from.read_link().and_then(|target| match target.strip_prefix(&self.root) {
                        Ok(inside) if !mounted => symlink(&scratch.path().join(inside), &to),
                        _ => symlink(&target, &to),
                    })
                }
            }
            .or_environment(|| {
                format!("cannot copy {} for testing; is there room in --work-dir?", from.display())
            })?;
        }
        Ok(Workspace { scratch })
    }
}

/// Version control, or output that would be stale in a copy.
fn is_cache(path: &Path) -> bool {
    [".git", ".hg", "__pycache__"].iter().any(|name| path.ends_with(name))
        || path.join("CACHEDIR.TAG").exists()
}

fn is_dependencies(path: &Path) -> bool {
    path.ends_with("node_modules")
        || ["pyvenv.cfg", "conda-meta"].iter().any(|mark| path.join(mark).exists())
}

fn is_huge(path: &Path) -> bool {
    let mut bytes = 0;
    WalkBuilder::new(path).standard_filters(false).build().flatten().any(|entry| {
        bytes += entry.metadata().map_or(0, |metadata| metadata.len());
        bytes > HUGE
    })
}

fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, link);
    #[cfg(not(unix))]
    Err(io::Error::new(io::ErrorKind::Unsupported, format!("{link:?} to {target:?}")))
}

pub struct Workspace {
    scratch: TempDir,
}

impl Workspace {
    pub fn path(&self) -> &Path {
        self.scratch.path()
    }

    /// Makes a file of the copy hold `contents`. One that does already keeps its time, so builds
    /// stay incremental.
    ///
    /// Earlier candidates could write here, and we are not confined: a file that has gone, or whose
    /// path now has a link in it, is an error.
    pub fn set(&self, file: &Path, contents: &[u8]) -> io::Result<()> {
        let path = self.path().join(file);
        if path.canonicalize()? != path || !path.is_file() {
            return Err(io::Error::other("a test replaced it"));
        }
        if std::fs::read(&path)? == contents { Ok(()) } else { replace(&path, contents) }
    }
}

/// Replaces a file's contents in one step, keeping its mode.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(contents)?;
    file.as_file().set_permissions(path.metadata()?.permissions())?;
    file.persist(path)?;
    Ok(())
}
