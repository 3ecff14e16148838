//! The times that files show to a build, so that a kept one is never taken for fresh.
//!
//! cargo builds again only what is newer than its last build. A file that goes back from a candidate
//! to the user's own text, or that the user has replaced with an older one, must therefore look new.
//! Each version is on record before a run can see it, so this holds however a run ends.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::files::stamp;
use super::{Cover, Covers, Files};
use crate::digest;

/// For each file, a digest of the version that the last run saw and, unless the file's own holds, its time.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Record(
    #[serde(with = "crate::text::any_path::keys")] HashMap<PathBuf, (String, Option<SystemTime>)>,
);

pub struct Ages {
    path: PathBuf,
    /// `None` if it cannot be read. Then no build can be trusted.
    record: Option<Record>,
}

impl Ages {
    pub fn read(path: PathBuf) -> Self {
        Self {
            record: serde_json::from_slice(&std::fs::read(&path).unwrap_or_default()).ok(),
            path,
        }
    }

    pub fn is_known(&self) -> bool {
        self.record.is_some()
    }

    /// The `program`'s files, and those of the `watched` ones that must look newer than they are.
    pub fn date(&mut self, mut program: Files, watched: &[PathBuf]) -> io::Result<Covers> {
        let (mut record, mut covers) = (Record::default(), Covers::new());
        let known = self.record.iter().flat_map(|it| it.0.keys()).filter(|_| !watched.is_empty());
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
                covers.insert(path.clone(), Cover::File(contents, time));
            }
            record.0.insert(path, (version, time));
        }
        // A command that builds nothing leaves the record of one that did as it is.
        if self.record.is_none() || !watched.is_empty() && self.record.as_ref() != Some(&record) {
            std::fs::write(&self.path, serde_json::to_vec(&record)?)?;
            self.record = Some(record);
        }
        Ok(covers)
    }
}

/// Now, but not within the second of the `original`: Python trusts bytecode by size and whole seconds.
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
