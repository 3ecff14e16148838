//! A view that uses overlay mounts. The kernel shows the user's own folders, and writes every
//! change to a separate upper layer.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::files::{is_opaque, make_folders, mode, set_mode, whiteout};
use super::{Override, Overrides, Visitor};
use crate::sandbox::{Overlay, remove};
use crate::workspace::layout::Layout;

pub struct OverlayLayer {
    folder: PathBuf,
    overlays: Vec<Overlay>,
}

/// The changes that return a mounted layer to the user's files.
#[derive(Default)]
pub struct Rollback {
    pub remove: Vec<PathBuf>,
    /// The files to write, by absolute path.
    pub write: BTreeMap<PathBuf, Vec<u8>>,
}

impl OverlayLayer {
    pub fn new(layout: &Layout, folder: &Path) -> Self {
        let overlay = |(number, top): (usize, &PathBuf)| Overlay {
            at: top.clone(),
            upper: folder.join(format!("upper-{number}")),
            work: folder.join(format!("work-{number}")),
        };
        let overlays =
            layout.tops.iter().filter(|it| it.is_dir()).enumerate().map(overlay).collect();
        Self { folder: folder.into(), overlays }
    }

    pub fn overlays(&self) -> Vec<Overlay> {
        self.overlays.clone()
    }

    /// Makes it show the user's tree as it is.
    pub fn clear(&self) -> io::Result<()> {
        remove(&self.folder)?;
        for Overlay { at, upper, work } in &self.overlays {
            [upper, work].into_iter().try_for_each(std::fs::create_dir_all)?;
            set_mode(upper, mode(&at.metadata()?) | 0o700)?;
        }
        Ok(())
    }

    pub(super) fn fill(&self, overrides: &Overrides) -> io::Result<()> {
        self.clear()?;
        for Overlay { at, upper, .. } in &self.overlays {
            for (path, replacement) in overrides {
                let Ok(within) = path.strip_prefix(at) else { continue };
                let to = upper.join(within);
                make_folders(upper, to.parent().unwrap_or(upper), Some(at))?;
                match replacement {
                    Override::Absent => whiteout(&to)?,
                    _ => replacement.write(&to, path)?,
                }
            }
        }
        Ok(())
    }

    /// Each entry of the layer, with the path that it covers.
    fn entries(&self) -> impl Iterator<Item = (PathBuf, walkdir::DirEntry)> {
        self.overlays.iter().flat_map(|Overlay { at, upper, .. }| {
            let entries = WalkDir::new(upper).min_depth(1).into_iter().flatten();
            entries.filter_map(move |it| Some((at.join(it.path().strip_prefix(upper).ok()?), it)))
        })
    }

    pub(super) fn sweep(&self, visit: Visitor<'_>) -> io::Result<()> {
        for (path, entry) in self.entries() {
            if entry.file_type().is_file() {
                visit(&path, Some(entry.path()));
            } else if !entry.file_type().is_dir() {
                visit(&path, None);
            }
        }
        remove(&self.folder)
    }

    /// The changes that would undo the last run. They must be made by the process that holds the
    /// mount, because a mounted layer may be changed only through it. Returns `None` if one of the
    /// user's files was deleted, which only a new mount can undo.
    pub fn rollback(&self) -> Option<Rollback> {
        let mut rollback = Rollback::default();
        for (path, entry) in self.entries() {
            let kind = entry.file_type();
            match path.symlink_metadata() {
                _ if rollback.remove.last().is_some_and(|it| path.starts_with(it)) => {}
                Err(_) => rollback.remove.push(path),
                Ok(own) if own.is_dir() && kind.is_dir() && !is_opaque(entry.path()) => {}
                Ok(own) if own.is_file() && kind.is_file() => {
                    _ = rollback.write.insert(path.clone(), std::fs::read(path).ok()?);
                }
                Ok(_) => return None,
            }
        }
        Some(rollback)
    }
}
