//! Sets the modification times that a build sees, so that a cached build is never wrongly reused.
//!
//! cargo rebuilds only what is newer than its last build. A file must therefore look new when it
//! goes back from a candidate's text to the user's own, or when the user replaces it with an older
//! one. Each version is recorded before a run can see it, so this holds however a run ends.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::files::stamp;
use super::{Override, Overrides};
use crate::digest;

/// For each file, a digest of the version that the last run saw, and the time that it was given if
/// that was not its own.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct VersionRecord(
    #[serde(with = "crate::text::any_path::keys")] HashMap<PathBuf, (String, Option<SystemTime>)>,
);

pub struct Timestamps {
    path: PathBuf,
    /// This is `None` if the record cannot be read, in which case no cached build can be trusted.
    record: Option<VersionRecord>,
}

impl Timestamps {
    pub fn read(path: PathBuf) -> Self {
        Self {
            record: serde_json::from_slice(&std::fs::read(&path).unwrap_or_default()).ok(),
            path,
        }
    }

    pub fn is_known(&self) -> bool {
        self.record.is_some()
    }

    /// Gives a modification time to each file of `program`, and to each `watched` file that must
    /// look newer than it is.
    pub fn date(
        &mut self,
        mut program: HashMap<PathBuf, Vec<u8>>,
        watched: &[PathBuf],
    ) -> io::Result<Overrides> {
        let mut record = VersionRecord::default();
        let mut overrides = Overrides::new();
        let earlier = if watched.is_empty() { None } else { self.record.as_ref() };
        let known = earlier.into_iter().flat_map(|it| it.0.keys());
        for path in Vec::from_iter(program.keys().chain(watched).chain(known).cloned()) {
            let version = match (program.get(&path), path.metadata()) {
                _ if record.0.contains_key(&path) => continue,
                (Some(contents), _) => digest::of_json(contents),
                (None, Ok(facts)) => digest::of_json(&stamp(&facts)),
                (None, Err(_)) => continue,
            };
            let time = match self
                .record
                .as_ref()
                .filter(|it| !it.0.is_empty())
                .map(|it| it.0.get(&path))
            {
                Some(Some((seen, time))) if *seen == version => *time,
                _ if program.contains_key(&path) => Some(later_than(&path)),
                None => None,
                Some(_) => Some(SystemTime::now()),
            };
            if let Some(time) = time
                && let Some(contents) = program.remove(&path).or_else(|| std::fs::read(&path).ok())
            {
                overrides.insert(path.clone(), Override::File(contents, time));
            }
            record.0.insert(path, (version, time));
        }
        // A command that builds nothing leaves the record of one that did as it is.
        if self.record.is_none() || !watched.is_empty() && self.record.as_ref() != Some(&record) {
            std::fs::write(&self.path, serde_json::to_vec(&record)?)?;
            self.record = Some(record);
        }
        Ok(overrides)
    }
}

/// The current time, moved on if it is in the same second as the `original` file's. Python
/// validates bytecode by size and whole seconds.
fn later_than(original: &Path) -> SystemTime {
    let second =
        |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |it| it.as_secs());
    let now = SystemTime::now();
    match original.metadata().and_then(|it| it.modified()) {
        Ok(own) if second(own) == second(now) => {
            SystemTime::UNIX_EPOCH + Duration::from_secs(second(now) + 1)
        }
        _ => now,
    }
}
