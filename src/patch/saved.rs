//! The patches that `fix` keeps for `apply`. Each `fix` that comes to an end writes a file of its
//! own, so one never replaces the patches of another.

use std::fs;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Patch;
use crate::error::{Blame, Error, Result};
use crate::workspace::store::{Store, files_in, nearby_roots, now, place};

const FORMAT: u32 = 1;
const FOLDER: &str = "patches";
/// A project keeps the patches of this many runs of `fix`.
const RUNS_KEPT: usize = 20;

/// What one `fix` found.
#[derive(Serialize, Deserialize)]
struct Found {
    format: u32,
    /// The times at which it began and ended, in nanoseconds since 1970.
    began: u64,
    ended: u64,
    verified: Vec<Patch>,
    lead: Option<Patch>,
    /// If a later `fix` may go on from the lead, a digest of the task that it must have.
    #[serde(default)]
    task: Option<String>,
}

/// Reads a file of the store, unless its `format` is above `newest`.
pub(super) fn read_versioned<T: DeserializeOwned>(path: &Path, newest: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let what = || format!("cannot read the patches in {}; delete that file", path.display());
    let json = fs::read(path).or_environment(what)?;
    if serde_json::from_slice::<Version>(&json).or_environment(what)?.format > newest {
        let path = path.display();
        return Err(Error::Environment(format!("a newer restitch wrote {path}; use that one")));
    }
    serde_json::from_slice(&json).or_environment(what)
}

/// Adds a file to a folder of the store, whole or not at all. Its name sorts after the earlier ones.
pub(super) fn write_new(folder: &Path, value: &impl Serialize) -> Result<()> {
    let write = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec(value)?)?;
        draft.as_file().sync_data()?;
        draft.persist(folder.join(format!("{:020}-{}.json", now(), std::process::id())))?;
        Ok(())
    };
    write()
        .or_environment(|| format!("cannot keep the patch in {}; use the diff", folder.display()))
}

impl Found {
    fn read(path: &Path) -> Result<Self> {
        read_versioned(path, FORMAT)
    }

    /// The command that writes its best patch, and the files which that changes.
    fn offer(&self) -> Option<String> {
        let patch = self.verified.first().or(self.lead.as_ref())?;
        let flag = if self.verified.is_empty() { "--lead " } else { "" };
        let files = Vec::from_iter(patch.changes().map(|(path, _)| path.to_string_lossy()));
        Some(format!("\n  `restitch apply {flag}{}` changes {}", patch.id(), files.join(", ")))
    }
}

impl Store {
    /// The lead of the project's last `fix`, if that had this `task` and made progress on it.
    pub fn unfinished_lead(&self, task: &str) -> Option<Patch> {
        let found = Found::read(&files_in(&self.folder.join(FOLDER), "json").pop()?).ok()?;
        found.lead.filter(|_| found.task.as_deref() == Some(task))
    }

    /// Writes a patch into the files under `root`, unless the user has rejected it.
    pub fn apply(&self, patch: &Patch, root: &Path) -> Result<()> {
        match self.rejections()?.into_iter().find(|(_, it)| it.covers(patch)) {
            Some((file, _)) => Err(Error::Input(format!(
                "you rejected the patch {}; to take that back, delete {}",
                patch.id(),
                file.display()
            ))),
            None => patch.apply(root),
        }
    }

    /// Keeps the verified patches of the `fix` that opened this store, and its best other attempt.
    pub fn save(
        &self,
        verified: &[Patch],
        lead: Option<&Patch>,
        task: Option<String>,
    ) -> Result<()> {
        let folder = self.folder.join(FOLDER);
        let ended = now();
        let verified = verified.to_vec();
        let lead = lead.cloned();
        let found = Found { format: FORMAT, began: self.opened, ended, verified, lead, task };
        write_new(&folder, &found)?;
        let files = files_in(&folder, "json");
        files.iter().rev().skip(RUNS_KEPT).for_each(|old| _ = fs::remove_file(old));
        Ok(())
    }
}

/// What each `fix` found in the project that holds a folder, with the root that its paths start
/// at. The latest is first.
pub struct SavedPatches(Vec<(PathBuf, Found)>);

impl SavedPatches {
    pub fn read(home: &Path, folder: &Path) -> Result<Self> {
        let mut all = Vec::new();
        for root in nearby_roots(folder, |root| place(home, root).join(FOLDER).is_dir()) {
            for path in files_in(&Store::open(home, root)?.folder.join(FOLDER), "json") {
                all.push((root.to_owned(), Found::read(&path)?));
            }
        }
        all.sort_by_key(|(_, found)| std::cmp::Reverse(found.ended));
        Ok(Self(all))
    }

    /// The patch with this ID, and its root. One that is not verified needs `allows_lead`.
    pub fn with_id(&self, id: &str, allows_lead: bool) -> Result<(&Path, &Patch)> {
        let among = |patches: fn(&Found) -> &[Patch]| {
            self.0.iter().find_map(|(root, found)| {
                let patch = patches(found).iter().find(|it| it.id().eq_ignore_ascii_case(id))?;
                Some((root.as_path(), patch))
            })
        };
        match (among(|found| &found.verified), among(|found| found.lead.as_slice())) {
            (Some(verified), _) => Ok(verified),
            (None, Some(lead)) if allows_lead => Ok(lead),
            (None, Some(_)) => Err(Error::Input(format!(
                "{id} is only a lead, which is not verified; `restitch apply --lead {id}` writes it"
            ))),
            (None, None) => {
                Err(self.refusal(&format!("this project has no patch {id}; check the ID and -C")))
            }
        }
    }

    /// The verified patch with this number of the last `fix`, and its root.
    pub fn last_verified(&self, number: NonZeroUsize) -> Result<(&Path, &Patch)> {
        let (root, Found { verified, lead, .. }) = self.last()?;
        let why = match (verified.get(number.get() - 1), verified.len()) {
            (Some(patch), _) => return Ok((root, patch)),
            (None, 0) if lead.is_some() => {
                "this project's last `restitch fix` left only a lead, which is not verified; `apply --lead` writes that".into()
            }
            (None, 0) => "this project's last `restitch fix` left no patch; run it again".into(),
            (None, count) => format!("--candidate {number}: the last `restitch fix` found {count}"),
        };
        Err(self.refusal(&why))
    }

    /// The lead of the last `fix`, and its root.
    pub fn last_lead(&self) -> Result<(&Path, &Patch)> {
        let (root, found) = self.last()?;
        let none =
            "this project's last `restitch fix` left no lead; drop --lead if it found a patch";
        found.lead.as_ref().map(|lead| (root, lead)).ok_or_else(|| self.refusal(none))
    }

    /// The patch that the last `fix` showed first, whether it was verified or a lead, and its root.
    pub fn last_shown(&self) -> Result<(&Path, &Patch)> {
        let (root, found) = self.last()?;
        let none = "this project's last `restitch fix` left no patch to reject; drop --reject";
        let patch = found.verified.first().or(found.lead.as_ref());
        patch.map(|it| (root, it)).ok_or_else(|| Error::Input(none.into()))
    }

    /// The `fix` that ended last. If another ended while it ran, the user may mean either one.
    fn last(&self) -> Result<(&Path, &Found)> {
        match &self.0[..] {
            [] => Err(Error::Input(
                "`restitch fix` has left no patch and no lead for this project; run it, or check -C"
                    .into(),
            )),
            [(_, last), (_, other), ..] if other.ended > last.began => Err(self.refusal(
                "two runs of `restitch fix` overlapped here, so nothing was applied; give the ID that yours printed",
            )),
            [(root, last), ..] => Ok((root, last)),
        }
    }

    /// An error that goes on to list the latest patches.
    fn refusal(&self, why: &str) -> Error {
        let mut offers = Vec::from_iter(self.0.iter().filter_map(|(_, found)| found.offer()));
        offers.dedup();
        offers.truncate(5);
        let heading = if offers.is_empty() { "" } else { ". These are kept, the latest first:" };
        Error::Input(format!("{why}{heading}{}", offers.concat()))
    }
}
