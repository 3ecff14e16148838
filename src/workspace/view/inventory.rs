//! Lists what a copy of the user's files must hold, and decides for each entry whether it is copied
//! or linked to.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::files::{Stamp, mode, stamp};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::workspace::layout::Layout;

/// If the sandbox protects the original, a file above this size is linked to instead of copied,
/// unless it is source.
const LARGEST_COPIED: u64 = 64 << 20;
/// A larger file is not searched for paths.
const LARGEST_RELOCATED: u64 = 4 << 20;

pub struct Inventory {
    /// Parents come before their children.
    pub order: Vec<PathBuf>,
    pub originals: HashMap<PathBuf, Original>,
    /// What is too large to copy, and is read in place.
    pub shared: Vec<PathBuf>,
}

pub enum Original {
    Folder {
        mode: u32,
    },
    File {
        stamp: Stamp,
        holds_paths: bool,
    },
    /// A link that reads as the user's does, or one to something shared.
    Link(PathBuf),
    /// A link to the copy of this path.
    LinkWithin(PathBuf),
    /// The file that has git borrow its objects from this folder, which it never changes.
    Alternates(PathBuf),
}

impl Inventory {
    /// `is_guarded` says that the tests can read an original without being able to write it.
    pub fn take(
        layout: &Layout,
        left_out: &BTreeSet<PathBuf>,
        is_guarded: bool,
        cancel: &Cancel,
    ) -> Result<Self> {
        let mut all = Self { order: Vec::new(), originals: HashMap::new(), shared: Vec::new() };
        // These are the build folders of CMake and Meson, where any text file may hold paths to the
        // source.
        let mut builds = Vec::new();
        for top in &layout.tops {
            for folder in Vec::from_iter(top.ancestors().skip(1)).into_iter().rev() {
                all.add(folder, Original::Folder { mode: 0o700 });
            }
            let mut walk = WalkDir::new(top).into_iter();
            while let Some(entry) = walk.next() {
                cancel.check()?;
                let Ok((facts, entry)) = entry.and_then(|it| Ok((it.metadata()?, it))) else {
                    continue;
                };
                let path = entry.path();
                let is_installed = || layout.environments.iter().any(|it| path.starts_with(it));
                let is_source = || {
                    layout
                        .sources
                        .binary_search_by(|it| it.as_os_str().cmp(path.as_os_str()))
                        .is_ok()
                };
                // pytest's bytecode would name the original in its tracebacks.
                let is_left_out = path.ends_with("__pycache__") && !is_installed()
                    || left_out.iter().chain(&layout.ours).any(|it| it == path);
                let is_large = layout.bulk.contains(path)
                    || facts.is_file() && facts.len() > LARGEST_COPIED && !is_source();
                if is_left_out {
                } else if is_guarded && is_large {
                    all.add(path, Original::Link(path.into()));
                    all.shared.push(path.into());
                } else if is_guarded && path.ends_with(".git/objects") && facts.is_dir() {
                    all.add(path, Original::Folder { mode: 0o755 });
                    all.add(&path.join("info"), Original::Folder { mode: 0o755 });
                    all.add(&path.join("info/alternates"), Original::Alternates(path.into()));
                    all.shared.push(path.into());
                } else if facts.is_dir() {
                    all.add(path, Original::Folder { mode: mode(&facts) | 0o700 });
                    builds.extend(
                        ["CMakeCache.txt", "meson-info"]
                            .iter()
                            .any(|it| path.join(it).exists())
                            .then(|| path.to_owned()),
                    );
                    continue;
                } else if facts.is_file() {
                    let is_built = builds.iter().any(|it| path.starts_with(it)) && !is_source();
                    let holds_paths = facts.len() <= LARGEST_RELOCATED
                        && (is_built || is_pointer(&entry, is_installed));
                    all.add(path, Original::File { stamp: stamp(&facts), holds_paths });
                } else if let Ok(target) = path.read_link() {
                    all.add(path, link(layout, path, target));
                }
                if facts.is_dir() {
                    walk.skip_current_dir();
                }
            }
        }
        Ok(all)
    }

    fn add(&mut self, path: &Path, original: Original) {
        if self.originals.insert(path.into(), original).is_none() {
            self.order.push(path.into());
        }
    }
}

/// Whether a tool has written absolute paths into this file.
fn is_pointer(entry: &DirEntry, is_installed: impl Fn() -> bool) -> bool {
    let name = entry.file_name().to_string_lossy();
    let folder = entry.path().with_file_name("");
    let is_pythons = || {
        folder.ends_with("bin")
            || folder.ends_with("site-packages")
                && (name.contains("editable")
                    || name.ends_with(".pth")
                    || name.ends_with(".egg-link"))
            || ["pyvenv.cfg", "direct_url.json", ".tox-info.json"].contains(&&*name)
    };
    folder.ends_with(".bin")
        || [".git", "gitdir", "commondir"].contains(&&*name)
        || is_pythons() && is_installed()
}

fn link(layout: &Layout, path: &Path, target: PathBuf) -> Original {
    let top = layout.tops.iter().find(|top| path.starts_with(top));
    match path.canonicalize() {
        Ok(real) if target.is_relative() && top.is_some_and(|top| real.starts_with(top)) => {
            Original::Link(target)
        }
        Ok(real) if layout.holds(&real) => Original::LinkWithin(real),
        // An environment's `python3` must lead on through its `python`, beside which lies its
        // configuration.
        Ok(real) if target.starts_with("..") => Original::Link(real),
        _ if layout.holds(&target) => Original::LinkWithin(target),
        _ => Original::Link(target),
    }
}
