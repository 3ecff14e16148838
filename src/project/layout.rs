//! What a project holds, and what a copy for testing does with each entry.
//!
//! Installed dependencies and huge ignored folders are shared, read-only, and caches are left out.
//! Everything else is copied, ignored or not, since tests need generated files too.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use ignore::gitignore::Gitignore;

use crate::cancel::Cancel;
use crate::error::{Blame, Error, Result};

/// An ignored folder above either size is shared.
const HUGE_BYTES: u64 = 64 << 20;
const HUGE_COUNT: usize = 20_000;
/// More than this is a home folder or a disk, given by mistake.
const MOST_ENTRIES: usize = 1_000_000;

pub struct Layout {
    pub root: PathBuf,
    /// By relative path, so parents come before their children.
    pub entries: BTreeMap<PathBuf, Treatment>,
    /// The user's own folders, which tests may read in place.
    pub shared: Vec<PathBuf>,
    ignored: Gitignore,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Treatment {
    Folder,
    /// Only a file that no ignore rule covers may be edited unasked.
    Copy {
        ignored: bool,
    },
    Symlink,
    Share,
}

impl Layout {
    /// `can_mount` says whether the copy will appear at the original's path.
    pub fn survey(root: &Path, can_mount: bool, cancel: &Cancel) -> Result<Self> {
        let is_own = |entry: &ignore::DirEntry| {
            entry.depth() == 0
                || !entry.file_type().is_some_and(|it| it.is_dir())
                || !(is_cache(entry.path()) || is_dependencies(entry.path()))
        };
        let walk = WalkBuilder::new(root)
            .hidden(false)
            .require_git(false)
            .parents(false)
            .filter_entry(is_own)
            .build();
        let unignored: HashSet<PathBuf> =
            walk.flatten().take(MOST_ENTRIES + 2).map(ignore::DirEntry::into_path).collect();

        let mut layout = Self {
            root: root.into(),
            entries: BTreeMap::new(),
            shared: Vec::new(),
            ignored: Gitignore::new(root.join(".gitignore")).0,
        };
        // With each folder, whether it lists packages.
        let mut folders = vec![(PathBuf::new(), false)];
        while let Some((folder, lists_packages)) = folders.pop() {
            cancel.check()?;
            if layout.entries.len() > MOST_ENTRIES {
                return Err(Error::Input(format!(
                    "{} holds over {MOST_ENTRIES} files; give -C the project's own folder",
                    root.display()
                )));
            }
            let unreadable = || format!("cannot read {}", root.join(&folder).display());
            for entry in root.join(&folder).read_dir().or_input(unreadable)? {
                let entry = entry.or_input(unreadable)?;
                let (path, kind, name) =
                    (entry.path(), entry.file_type().or_input(unreadable)?, entry.file_name());
                // A workspace's own packages are links in node_modules, and must lead into the copy.
                let opens = kind.is_dir()
                    && !can_mount
                    && (name == "node_modules"
                        || lists_packages && name.to_string_lossy().starts_with('@'));
                let ignored = !unignored.contains(&path);
                let treatment = match kind {
                    _ if kind.is_symlink() => Treatment::Symlink,
                    _ if opens => Treatment::Folder,
                    _ if lists_packages || kind.is_dir() && is_dependencies(&path) => {
                        Treatment::Share
                    }
                    _ if name == ".git" || kind.is_dir() && is_cache(&path) => continue,
                    _ if ignored && is_huge(&path) => Treatment::Share,
                    _ if kind.is_dir() => Treatment::Folder,
                    _ if kind.is_file() => Treatment::Copy { ignored },
                    _ => continue,
                };
                layout.shared.extend(
                    (!lists_packages && (opens || treatment == Treatment::Share)).then_some(path),
                );
                folders
                    .extend((treatment == Treatment::Folder).then(|| (folder.join(&name), opens)));
                layout.entries.insert(folder.join(name), treatment);
            }
        }
        Ok(layout)
    }

    /// The project's own files.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.entries
            .iter()
            .filter(|(_, it)| **it == Treatment::Copy { ignored: false })
            .map(|(path, _)| path.as_path())
    }

    /// Whether something that tests left in a copy is worth keeping for the next build.
    pub fn is_build_output(&self, path: &Path, is_dir: bool) -> bool {
        let is_usual =
            is_dir && ["target", "build", ".gradle"].iter().any(|name| path.ends_with(name));
        !path.ends_with("__pycache__")
            && (is_usual || self.ignored.matched(path, is_dir).is_ignore())
    }
}

/// Version control, or output that would be stale in a copy.
fn is_cache(folder: &Path) -> bool {
    [".git", ".hg", "__pycache__"].iter().any(|name| folder.ends_with(name))
        || folder.join("CACHEDIR.TAG").exists()
        || folder.join(".rustc_info.json").exists()
}

fn is_dependencies(folder: &Path) -> bool {
    folder.ends_with("node_modules")
        || ["pyvenv.cfg", "conda-meta"].iter().any(|mark| folder.join(mark).exists())
}

fn is_huge(path: &Path) -> bool {
    let mut bytes = 0;
    WalkBuilder::new(path).standard_filters(false).build().flatten().enumerate().any(
        |(count, entry)| {
            bytes += entry.metadata().map_or(0, |metadata| metadata.len());
            bytes > HUGE_BYTES || count > HUGE_COUNT
        },
    )
}
