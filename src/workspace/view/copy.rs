//! A view by copying, for hosts that cannot mount. The file system clones a file where it can.
//!
//! A copy is kept, with a manifest of what was written. A file stays only if both it and its
//! original are as the manifest says, so a stale or lost manifest costs time and nothing else.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::files::{Stamp, below, make_folders, mode, open_up, set_mode, stamp, symlink};
use super::inventory::{Inventory, Original};
use super::{Override, Overrides, Visitor};
use crate::cancel::Cancel;
use crate::sandbox::remove;
use crate::workspace::layout::Layout;

/// For each plain copy of a file, the stamps of the original and of the copy.
#[derive(Default, Serialize, Deserialize)]
struct Manifest(#[serde(with = "crate::text::any_path::keys")] HashMap<PathBuf, (Stamp, Stamp)>);

pub struct TreeCopy {
    pub tree: PathBuf,
    saved_at: PathBuf,
    manifest: Manifest,
    is_saved: bool,
    /// The paths that the last sweep left in place. It is `None` once a run may have changed them.
    present: Option<HashSet<PathBuf>>,
}

impl TreeCopy {
    pub fn read(tree: PathBuf, saved_at: PathBuf) -> Self {
        let manifest = serde_json::from_slice(&fs::read(&saved_at).unwrap_or_default());
        Self {
            tree,
            saved_at,
            manifest: manifest.unwrap_or_default(),
            is_saved: true,
            present: None,
        }
    }

    pub fn fill(
        &mut self,
        layout: &Layout,
        inventory: &Inventory,
        overrides: &Overrides,
        cancel: &Cancel,
    ) -> io::Result<()> {
        if self.present.is_none() {
            self.sweep(inventory, &mut |_, _| {})?;
        }
        let present = self.present.take().unwrap_or_default();
        let mut files = Vec::new();
        for path in inventory
            .order
            .iter()
            .filter(|it| !present.contains(*it) && !overrides.contains_key(*it))
        {
            let to = below(&self.tree, path);
            match &inventory.originals[path] {
                Original::Folder { mode } => {
                    fs::create_dir(&to).and_then(|()| set_mode(&to, *mode))?
                }
                Original::File { stamp, holds_paths } => {
                    files.push((path, to, *stamp, *holds_paths))
                }
                Original::Alternates(objects) => {
                    fs::write(to, objects.as_os_str().as_encoded_bytes())?
                }
                link => symlink(self.target(link).unwrap_or_default(), to)?,
            }
        }
        let copy = |(path, to, original, holds_paths): (&PathBuf, PathBuf, Stamp, bool)| {
            cancel.check().map_err(io::Error::other)?;
            // It has been deleted since, or the user cannot read it either.
            let Ok(mut from) = File::open(path) else { return Ok(None) };
            let facts = from.metadata()?;
            let mut file = File::create_new(&to)?;
            match holds_paths.then(|| fs::read(path)).transpose()?.filter(|it| !it.contains(&0)) {
                Some(text) => {
                    io::Write::write_all(&mut file, &relocate(&text, layout, &self.tree))?
                }
                None => _ = io::copy(&mut from, &mut file)?,
            }
            file.set_permissions(facts.permissions()).and(file.set_modified(facts.modified()?))?;
            Ok(Some((path.clone(), (original, stamp(&file.metadata()?)))))
        };
        let copied: io::Result<Vec<_>> = files.into_par_iter().map(copy).collect();
        for (path, stamps) in copied?.into_iter().flatten() {
            self.is_saved = false;
            self.manifest.0.insert(path, stamps);
        }
        for (path, replacement) in overrides {
            let to = below(&self.tree, path);
            self.manifest.0.remove(path);
            make_folders(&self.tree, &to.with_file_name(""), None).and_then(|()| remove(&to))?;
            Override::write(replacement, &to, path)?;
        }
        Ok(())
    }

    fn target(&self, link: &Original) -> Option<PathBuf> {
        match link {
            Original::Link(target) => Some(target.clone()),
            Original::LinkWithin(path) => Some(below(&self.tree, path)),
            _ => None,
        }
    }

    /// Removes all that is not a true copy of something in the `inventory`.
    pub fn sweep(&mut self, inventory: &Inventory, visit: Visitor<'_>) -> io::Result<()> {
        make_folders(&self.tree.with_file_name(""), &self.tree, None)?;
        open_up(&self.tree, &self.tree.metadata()?)?;
        let mut present = HashSet::from(["/".into()]);
        let mut folders = vec![PathBuf::from("/")];
        let mut strays = Vec::new();
        while !folders.is_empty() {
            let lists: io::Result<Vec<_>> =
                folders.par_drain(..).map(|it| self.examine(&it, inventory)).collect();
            for (path, is_true, is_dir) in lists?.into_iter().flatten() {
                folders.extend((is_true && is_dir).then(|| path.clone()));
                if is_true { _ = present.insert(path) } else { strays.push(path) }
            }
        }
        for stray in strays.iter().map(|it| below(&self.tree, it)) {
            let files =
                walkdir::WalkDir::new(&stray).follow_root_links(false).into_iter().flatten();
            for file in files.filter(|it| it.file_type().is_file()) {
                let path = Path::new("/")
                    .join(file.path().strip_prefix(&self.tree).unwrap_or(file.path()));
                self.manifest.0.remove(&path);
                visit(&path, Some(file.path()));
            }
            remove(&stray)?;
        }
        self.manifest
            .0
            .extract_if(|path, _| !present.contains(path))
            .for_each(|(path, _)| visit(&path, None));
        self.present = Some(present);
        Ok(())
    }

    /// Each entry of a folder's copy, whether it is as it should be, and whether it is a folder.
    fn examine(
        &self,
        folder: &Path,
        inventory: &Inventory,
    ) -> io::Result<Vec<(PathBuf, bool, bool)>> {
        let examine = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            let facts = entry.metadata()?;
            let is_true = match inventory.originals.get(&path) {
                Some(Original::Folder { mode: wanted }) => {
                    if facts.is_dir() && mode(&facts) != *wanted {
                        set_mode(&entry.path(), *wanted)?;
                    }
                    facts.is_dir()
                }
                Some(Original::File { stamp: original, .. }) => {
                    self.manifest.0.get(&path) == Some(&(*original, stamp(&facts)))
                }
                Some(link) => {
                    facts.is_symlink() && entry.path().read_link().ok() == self.target(link)
                }
                None => false,
            };
            Ok((path, is_true, facts.is_dir()))
        };
        below(&self.tree, folder).read_dir()?.map(examine).collect()
    }
}

impl Drop for TreeCopy {
    fn drop(&mut self) {
        if !self.is_saved {
            _ = serde_json::to_vec(&self.manifest).map(|json| fs::write(&self.saved_at, json));
        }
    }
}

/// `text` with `tree` before each absolute path into the view.
pub fn relocate(text: &[u8], layout: &Layout, tree: &Path) -> Vec<u8> {
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.-~".contains(byte) || *byte > 127;
    let mut starts = Vec::new();
    for top in layout.tops.iter().map(|it| it.as_os_str().as_encoded_bytes()) {
        starts.extend(text.find_iter(top).filter(|&at| {
            // A compiler's flag, as in `-I/usr/include`, has no gap before its path.
            let is_flag = matches!(text[..at], [.., b'-', b'A'..=b'Z']);
            let is_start =
                is_flag || !text[..at].last().is_some_and(|it| is_name(it) || *it == b'}');
            is_start && !text.get(at + top.len()).is_some_and(is_name)
        }));
    }
    starts.sort_unstable();
    let ends = starts.iter().copied().chain([text.len()]);
    let parts =
        [0].into_iter().chain(starts.iter().copied()).zip(ends).map(|(from, to)| &text[from..to]);
    bstr::join(tree.as_os_str().as_encoded_bytes(), parts)
}
