//! A private copy of the user's project, in which candidates are tested.
//!
//! A copy is kept between runs, so that builds stay incremental. Before each run it is made to match
//! the project again, by a manifest of what was written: only what differs is touched. Confined code
//! has been writing here and we are not confined, so no link in it is ever followed.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::layout::{Layout, Treatment};
use crate::cancel::Cancel;
use crate::digest;
use crate::error::{Blame, Result};

/// The contents of the files in which a program differs from the project.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// Size, inode and time of last change, which no program can set.
type Stamp = (u64, u64, i64, i64);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Origin {
    Project(Stamp),
    /// By digest.
    Candidate(String),
    Link(PathBuf),
    /// A file for the sandbox to mount another over.
    MountPoint,
}

pub struct Workspace {
    folder: PathBuf,
    can_mount: bool,
    /// For each file and link, where it came from and its stamp once written.
    manifest: HashMap<PathBuf, (Origin, Stamp)>,
    /// Nothing has been built here yet.
    pub is_cold: bool,
    _lock: File,
}

impl Workspace {
    /// The first copy under `home` that no other worker or process holds.
    pub fn claim(home: &Path, can_mount: bool) -> Result<Self> {
        let claim = |number: usize| -> io::Result<Option<Self>> {
            let folder = home.join(format!("copy-{number}"));
            ["tree", "cache"].iter().try_for_each(|part| fs::create_dir_all(folder.join(part)))?;
            let _lock = File::create(folder.join("lock"))?;
            match _lock.try_lock() {
                Err(fs::TryLockError::WouldBlock) => return Ok(None),
                locked => locked?,
            }
            // Without a manifest that can be read, everything is copied again.
            let manifest: HashMap<_, _> =
                serde_json::from_slice(&fs::read(folder.join("manifest")).unwrap_or_default())
                    .unwrap_or_default();
            Ok(Some(Self {
                folder: folder.canonicalize()?,
                can_mount,
                is_cold: manifest.is_empty(),
                manifest,
                _lock,
            }))
        };
        let claimed =
            (0..).find_map(|number| claim(number).transpose()).expect("the numbers never end");
        claimed.or_environment(|| {
            format!(
                "cannot keep a copy for testing in {}; choose a folder with --work-dir",
                home.display()
            )
        })
    }

    pub fn tree(&self) -> PathBuf {
        self.folder.join("tree")
    }

    /// For compilers that keep their cache outside the project.
    pub fn cache(&self) -> PathBuf {
        self.folder.join("cache")
    }

    /// Makes the copy hold the project, with `program` in place of its files.
    pub fn fill(&mut self, layout: &Layout, program: &Files, cancel: &Cancel) -> Result<()> {
        let (tree, no_room) = (self.tree(), |path: &Path| {
            format!("cannot copy {} for testing; is there room in --work-dir?", path.display())
        });
        let written = self
            .prune(layout, program)
            .or_environment(|| format!("cannot tidy {}; delete it", tree.display()))?;
        let new_files = program
            .keys()
            .filter(|path| !layout.entries.contains_key(*path))
            .map(|path| (path, &Treatment::Copy { ignored: false }));
        for (path, &treatment) in layout.entries.iter().chain(new_files) {
            cancel.check()?;
            match self.place(
                &layout.root,
                path,
                treatment,
                program.get(path),
                written.contains_key(path),
            ) {
                // The user has deleted it since the survey.
                Err(error)
                    if error.kind() == io::ErrorKind::NotFound
                        && layout.root.join(path).symlink_metadata().is_err()
                        && !program.contains_key(path) => {}
                placed => placed.or_environment(|| no_room(path))?,
            }
        }
        Ok(())
    }

    /// Removes all that tests added or changed, bar build output. Returns the manifest as it was.
    fn prune(
        &mut self,
        layout: &Layout,
        program: &Files,
    ) -> io::Result<HashMap<PathBuf, (Origin, Stamp)>> {
        let (tree, written, mut folders) =
            (self.tree(), std::mem::take(&mut self.manifest), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            open_up(&tree.join(&folder))?;
            for entry in tree.join(&folder).read_dir()? {
                let entry = entry?;
                let (path, facts) = (folder.join(entry.file_name()), entry.metadata()?);
                let treatment = layout.entries.get(&path).copied();
                let is_wanted =
                    treatment.is_some() || program.keys().any(|file| file.starts_with(&path));
                match (written.get(&path), treatment) {
                    (_, Some(Treatment::Folder)) if facts.is_dir() => folders.push(path),
                    (_, Some(Treatment::Share)) if facts.is_dir() && self.can_mount => {}
                    (Some(known), _)
                        if is_wanted
                            && treatment != Some(Treatment::Folder)
                            && known.1 == stamp(&facts) =>
                    {
                        _ = self.manifest.insert(path, known.clone())
                    }
                    (None, _) if !is_wanted && layout.is_build_output(&path, facts.is_dir()) => {}
                    _ => remove(&entry.path(), &facts)?,
                }
            }
        }
        Ok(written)
    }

    fn place(
        &mut self,
        root: &Path,
        path: &Path,
        treatment: Treatment,
        contents: Option<&Vec<u8>>,
        was_written: bool,
    ) -> io::Result<()> {
        let (from, to) = (root.join(path), self.tree().join(path));
        let origin = match (treatment, contents) {
            (_, Some(contents)) => Origin::Candidate(digest::of_json(contents)),
            (Treatment::Folder, _) => return fs::create_dir_all(to),
            (Treatment::Share, _) if self.can_mount && from.is_dir() => {
                self.manifest.remove(path).map_or(Ok(()), |_| fs::remove_file(&to))?;
                return fs::create_dir_all(to);
            }
            (Treatment::Share, _) if self.can_mount => Origin::MountPoint,
            (Treatment::Share, _) => Origin::Link(from.clone()),
            (Treatment::Copy { .. }, _) => Origin::Project(stamp(&from.metadata()?)),
            (Treatment::Symlink, _) => {
                let target = from.read_link()?;
                Origin::Link(
                    target
                        .strip_prefix(root)
                        .ok()
                        .filter(|_| !self.can_mount)
                        .map_or(target.clone(), |inside| self.tree().join(inside)),
                )
            }
        };
        match self.manifest.get(path) {
            Some((known, _)) if *known == origin => return Ok(()),
            Some(_) => fs::remove_file(&to)?,
            None => {}
        }
        self.manifest.remove(path);
        match &origin {
            Origin::Link(target) => symlink(target, &to)?,
            Origin::MountPoint => fs::write(&to, "")?,
            Origin::Candidate(_) => {
                fs::create_dir_all(to.with_file_name(""))
                    .and_then(|()| fs::write(&to, contents.expect("it is the origin")))?;
                from.metadata()
                    .map_or(Ok(()), |facts| fs::set_permissions(&to, facts.permissions()))?;
            }
            Origin::Project(_) => {
                fs::copy(&from, &to)?;
                // Build tools go by time. A first copy keeps the order of the originals; any later one must be news.
                if self.is_cold && !was_written {
                    File::open(&to)?.set_modified(from.metadata()?.modified()?)?;
                }
            }
        }
        self.manifest.insert(path.into(), (origin, stamp(&to.symlink_metadata()?)));
        Ok(())
    }

    /// The first of `files` whose contents the last run changed.
    pub fn tampered<'a>(
        &self,
        root: &Path,
        mut files: impl Iterator<Item = &'a Path>,
    ) -> Option<&'a Path> {
        files.find(|file| {
            let (path, Some((Origin::Project(_), written))) =
                (self.tree().join(file), self.manifest.get(*file))
            else {
                return false;
            };
            match path.symlink_metadata() {
                Ok(facts) if stamp(&facts) == *written => false,
                Ok(facts) if facts.is_file() && facts.len() == written.0 => {
                    fs::read(path).ok() != fs::read(root.join(file)).ok()
                }
                _ => true,
            }
        })
    }
}

impl Drop for Workspace {
    /// If this fails or never happens, the stamps of an older manifest no longer match, which is safe.
    fn drop(&mut self) {
        let named: HashMap<_, _> =
            self.manifest.iter().filter(|(path, _)| path.to_str().is_some()).collect();
        _ = serde_json::to_vec(&named).map(|json| fs::write(self.folder.join("manifest"), json));
    }
}

/// Removes a file, a link or a whole folder, even one that a test made read-only.
pub fn remove(path: &Path, facts: &Metadata) -> io::Result<()> {
    if !facts.is_dir() {
        return fs::remove_file(path);
    }
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        open_up(&folder)?;
        folders.extend(
            folder
                .read_dir()?
                .flatten()
                .filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    fs::remove_dir_all(path)
}

#[cfg(unix)]
use os::{open_up, stamp, symlink};

#[cfg(unix)]
mod os {
    pub use std::os::unix::fs::symlink;
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    pub fn stamp(facts: &std::fs::Metadata) -> super::Stamp {
        (facts.len(), facts.ino(), facts.ctime(), facts.ctime_nsec())
    }

    pub fn open_up(folder: &std::path::Path) -> std::io::Result<()> {
        let mode = folder.metadata()?.mode();
        if mode & 0o700 == 0o700 {
            Ok(())
        } else {
            std::fs::set_permissions(folder, PermissionsExt::from_mode(mode | 0o700))
        }
    }
}

/// No sandbox starts on other systems, so no copy is made there.
#[cfg(not(unix))]
use os::{open_up, stamp, symlink};

#[cfg(not(unix))]
mod os {
    use std::io::{ErrorKind, Result};
    use std::path::Path;

    pub fn stamp(facts: &std::fs::Metadata) -> super::Stamp {
        (facts.len(), 0, 0, 0)
    }

    pub fn open_up(_: &Path) -> Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn symlink(_: &Path, link: &Path) -> Result<()> {
        open_up(link)
    }
}
