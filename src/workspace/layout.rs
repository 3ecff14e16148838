//! Lists the files that the tests may see.
//!
//! Those are the project's whole repository, and whatever its links, manifests and Python
//! environments refer to.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use super::discovery;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::sandbox::{Confinement, Sandbox};

/// An ignored folder that is above either limit is assumed to hold data.
const BULK_BYTES: u64 = 1 << 30;
const BULK_COUNT: usize = 20_000;
/// A folder with more entries than this is probably a home folder or a disk, given by mistake.
const MOST_ENTRIES: usize = 1_000_000;

/// The files and folders that the tests see. Every path is absolute, and has no link in it unless
/// its field says so.
#[derive(Default)]
pub struct Layout {
    /// The project's root. Only files below it may be edited.
    pub root: PathBuf,
    /// Where the tests run: the root, or a folder in it.
    pub cwd: PathBuf,
    /// The top-level folders and files that the tests see. None is inside another.
    pub tops: BTreeSet<PathBuf>,
    /// The paths by which links lead out of one of the `tops`. These may contain links.
    pub routes: BTreeSet<PathBuf>,
    /// The files that no ignore rule covers.
    pub sources: Vec<PathBuf>,
    /// The files of the code as given that are not on disk, such as those that a task's bug adds.
    pub added: Vec<PathBuf>,
    /// The Python environments, which have a `pyvenv.cfg` or come from conda.
    pub environments: Vec<PathBuf>,
    /// Folders of data, too large to copy.
    pub bulk: BTreeSet<PathBuf>,
    /// Restitch's own folders, which the user may have put inside the project.
    pub ours: Vec<PathBuf>,
    /// Some folder belongs to another user or group, which a user namespace cannot stand in for.
    pub has_other_owners: bool,
    /// The folders that were not searched: version control, dependencies, caches and bulk data.
    closed: HashSet<PathBuf>,
}

impl Layout {
    pub fn survey(
        root: &Path,
        cwd: &Path,
        home: &Path,
        sandbox: &Sandbox,
        cancel: &Cancel,
    ) -> Result<Self> {
        let ours = [home, sandbox.scratch_root()].iter().flat_map(|it| it.canonicalize()).collect();
        let mut layout = Self { root: root.into(), cwd: cwd.into(), ours, ..Self::default() };
        let top = discovery::top_of(root);
        let mut referenced = layout.enter(&top, cancel)?;
        if root.join("package.json").exists() {
            referenced.extend(discovery::hoisted(&top));
        }
        let active =
            ["VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT"].map(std::env::var_os);
        for environment in active.iter().flatten().map(|it| cwd.join(it)) {
            referenced.extend(discovery::editable_in(&environment));
            // Without a sandbox, only a copy keeps an installer from changing the environment.
            if *sandbox.confinement() == Confinement::None
                && environment.join("pyvenv.cfg").exists()
            {
                referenced.push(environment);
            }
        }
        let is_confined = *sandbox.confinement() != Confinement::None;
        while let Some(route) = referenced.pop() {
            let Ok(target) = route.canonicalize() else { continue };
            layout.routes.extend((!layout.holds(&route)).then_some(route));
            let is_tool = || (is_confined || !is_python(&target)) && sandbox.opens(&target);
            if !layout.holds(&target) && discovery::may_open(&target) && !is_tool() {
                referenced.extend(layout.enter(&target, cancel)?);
            }
        }
        let routes = std::mem::take(&mut layout.routes).into_iter();
        layout.routes =
            routes.filter(|it| it.canonicalize().is_ok_and(|it| layout.holds(&it))).collect();
        layout.sources.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        layout.sources.dedup();
        Ok(layout)
    }

    /// Adds `top` and its files, and returns the paths that it refers to.
    fn enter(&mut self, top: &Path, cancel: &Cancel) -> Result<Vec<PathBuf>> {
        self.tops.retain(|it| !it.starts_with(top));
        self.tops.insert(top.into());
        let is_first = self.root.starts_with(top);
        let mut unignored = HashSet::new();
        if is_first || !is_bulky(top) || top.join(".git").exists() {
            unignored.extend(self.unignored(top));
        }
        // What the repository ignores may still be a project, with rules of its own.
        if is_first && self.root != top {
            unignored.extend(self.unignored(&self.root));
        }
        let mut referenced = Vec::new();
        let mut folders = vec![top.to_owned()];
        let mut count = 0;
        while let Some(folder) = folders.pop() {
            cancel.check()?;
            if count > MOST_ENTRIES {
                return Err(Error::Input(format!(
                    "{} holds over {MOST_ENTRIES} files; give -C the project's own folder",
                    top.display()
                )));
            } else if !self.cwd.starts_with(&folder)
                && self.close(&folder, unignored.contains(&folder), &mut referenced)
            {
                continue;
            }
            // What the user cannot read, their tests cannot either.
            let Ok(entries) = folder.read_dir() else { continue };
            self.has_other_owners |= !is_own(&folder);
            if folder == top || self.root.starts_with(&folder) || folder.join("Cargo.toml").exists()
            {
                referenced.extend(discovery::named_by(&folder));
            }
            for entry in entries.flatten() {
                let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
                count += 1;
                if kind.is_symlink() {
                    referenced.extend(path.read_link().map(|target| folder.join(target)));
                    referenced.push(path);
                } else if kind.is_dir() {
                    folders.push(path);
                } else if kind.is_file() && unignored.contains(&path) && !path.ends_with(".git") {
                    self.sources.push(path);
                }
            }
        }
        Ok(referenced)
    }

    fn unignored(&self, top: &Path) -> Vec<PathBuf> {
        let ours = self.ours.clone();
        let is_open = move |entry: &ignore::DirEntry| {
            let path = entry.path();
            let is_dir = entry.file_type().is_some_and(|it| it.is_dir());
            entry.depth() == 0
                || !is_dir
                || !(is_cache(path) || is_dependencies(path) || ours.iter().any(|it| it == path))
        };
        let mut walk = WalkBuilder::new(top);
        walk.hidden(false).require_git(false).parents(false).filter_entry(is_open);
        walk.build().flatten().take(MOST_ENTRIES + 2).map(ignore::DirEntry::into_path).collect()
    }

    /// Whether `folder` holds no source and need not be searched. If so, this records it, and adds
    /// the paths that it refers to to `referenced`.
    fn close(&mut self, folder: &Path, is_unignored: bool, referenced: &mut Vec<PathBuf>) -> bool {
        let is = |names: &[&str]| names.iter().any(|name| folder.ends_with(name));
        if is_unignored && !self.tops.contains(folder) || is(&[".tox", ".nox"]) {
            return false;
        } else if is_python(folder) {
            referenced.extend(discovery::editable_in(folder));
            self.environments.push(folder.into());
        } else if is(&["node_modules"]) {
            let packages = walkdir::WalkDir::new(folder).min_depth(1).max_depth(2).into_iter();
            let listed = packages.filter_entry(|it| {
                !it.file_type().is_dir() || it.file_name().as_encoded_bytes().starts_with(b"@")
            });
            referenced.extend(
                listed.flatten().filter(|it| it.file_type().is_symlink()).map(|it| it.into_path()),
            );
        } else if is(&[".git", ".hg"]) || self.ours.iter().any(|it| it == folder) {
        } else if !is_unignored && is_bulky(folder) {
            let is_built = is(&["build", "target", "out", "dist"]) && !is_cache(folder);
            self.bulk.extend((!is_built).then(|| folder.into()));
        } else if !is_cache(folder) {
            return false;
        }
        self.closed.insert(folder.into());
        true
    }

    /// Whether the tests see `path`, which has no link in it.
    pub fn holds(&self, path: &Path) -> bool {
        self.tops.iter().any(|top| path.starts_with(top))
    }

    /// The project's own files, from its root.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.sources.iter().chain(&self.added).filter_map(|it| it.strip_prefix(&self.root).ok())
    }

    /// Whether a file, given from the root, lies among the project's source.
    pub fn may_edit(&self, file: &Path) -> bool {
        !self.root.join(file).ancestors().any(|it| self.closed.contains(it))
    }
}

/// Whether `folder` belongs to version control, or holds files that tools can make again.
fn is_cache(folder: &Path) -> bool {
    [".git", ".hg", "__pycache__"].iter().any(|name| folder.ends_with(name))
        || folder.join("CACHEDIR.TAG").exists()
        || folder.join(".rustc_info.json").exists()
}

fn is_dependencies(folder: &Path) -> bool {
    [".tox", ".nox", "node_modules"].iter().any(|name| folder.ends_with(name)) || is_python(folder)
}

fn is_python(folder: &Path) -> bool {
    ["pyvenv.cfg", "conda-meta"].iter().any(|mark| folder.join(mark).exists())
}

fn is_bulky(folder: &Path) -> bool {
    let mut bytes = 0;
    walkdir::WalkDir::new(folder).into_iter().flatten().enumerate().any(|(count, entry)| {
        bytes += entry.metadata().map_or(0, |metadata| metadata.len());
        bytes > BULK_BYTES || count > BULK_COUNT
    })
}

#[cfg(unix)]
fn is_own(folder: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let own = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    folder.metadata().is_ok_and(|it| (it.uid(), it.gid()) == own)
}

#[cfg(not(unix))]
fn is_own(_: &Path) -> bool {
    true
}
