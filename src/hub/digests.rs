//! The SHA-256 of model files, which are too large to read for it at every start.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::{Watcher, cache_home};
use crate::digest;
use crate::error::{Blame, Result};

/// Reads the whole file.
pub fn digest(path: &Path, watcher: &Watcher) -> Result<String> {
    /// Smaller files are read before a bar could be.
    const WORTH_A_BAR: u64 = 256 << 20;
    let unreadable = || format!("cannot read {}", path.display());
    let mut file = File::open(path).or_environment(unreadable)?;
    let total = file.metadata().or_environment(unreadable)?.len();
    let job = format!("checking {}", path.file_name().unwrap_or_default().display());
    let (mut hash, mut buffer, mut done) = (Sha256::new(), vec![0; 1 << 20], 0);
    while let count @ 1.. = file.read(&mut buffer).or_environment(unreadable)? {
        watcher.cancel.check()?;
        hash.update(&buffer[..count]);
        done += count as u64;
        if total >= WORTH_A_BAR {
            watcher.progress(&job, done, total);
        }
    }
    Ok(digest::hex(hash))
}

/// Takes the word of the Hub's cache, which names large files by their digest, or else of our own
/// note from when a file of this place, size and time was last read.
pub fn known_digest(path: &Path, watcher: &Watcher) -> Result<String> {
    let facts = path
        .canonicalize()
        .and_then(|real| Ok((real.metadata()?.len(), real.metadata()?.modified()?, real)));
    let (size, modified, real) =
        facts.or_environment(|| format!("cannot read {}", path.display()))?;
    let is_digest =
        |text: &String| text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let name = real.file_name().map(|name| name.to_string_lossy().into_owned());
    if let Some(name) = name.filter(is_digest) {
        return Ok(name);
    }
    let key = digest::of_json(&format!("{real:?} {size} {modified:?}"));
    let note = cache_home().join("restitch/digests").join(key);
    if let Some(noted) = std::fs::read_to_string(&note).ok().filter(is_digest) {
        return Ok(noted);
    }
    let found = digest(path, watcher)?;
    // If the note cannot be written, the only cost is another reading.
    _ = std::fs::create_dir_all(note.with_file_name(""))
        .and_then(|()| std::fs::write(&note, &found));
    Ok(found)
}
