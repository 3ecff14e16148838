//! The SHA-256 of model files, which are too large to read for it at every start.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::{Watcher, cache_home};
use crate::digest;
use crate::error::{Blame, Result};

/// Reads the whole file.
fn digest(path: &Path, watcher: &Watcher) -> Result<String> {
    hash(path, path, |_| Sha256::new(), watcher)
}

/// The Hub names a large file by its SHA-256, and a small one as git does.
pub fn has_digest(path: &Path, expected: &str, watcher: &Watcher) -> Result<bool> {
    blob_has_digest(path, path, expected, watcher)
}

/// The same for a blob, which the user knows by another `name`.
pub(super) fn blob_has_digest(
    blob: &Path,
    name: &Path,
    expected: &str,
    watcher: &Watcher,
) -> Result<bool> {
    let as_git = |size| sha1::Sha1::new().chain_update(format!("blob {size}\0"));
    let found = match expected.len() {
        40 => hash(blob, name, as_git, watcher)?,
        _ => hash(blob, name, |_| Sha256::new(), watcher)?,
    };
    Ok(found == expected)
}

pub(super) fn is_digest(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The digest by which the Hub's cache holds a file, if it does. That is the name of the
/// repository's blob, which may itself be a link into a store that names files in another way.
pub fn name_in_cache(path: &Path) -> Option<String> {
    const MOST_LINKS: usize = 40;
    let onward = |path: &PathBuf| Some(path.with_file_name("").join(path.read_link().ok()?));
    let links = std::iter::successors(Some(path.to_owned()), onward).take(MOST_LINKS);
    let mut blobs =
        links.filter(|path| path.parent().is_some_and(|folder| folder.ends_with("blobs")));
    Some(blobs.next()?.file_name()?.to_str()?.to_owned()).filter(|name| is_digest(name))
}

/// `start` is told the file's size.
fn hash<D: Digest>(
    path: &Path,
    name: &Path,
    start: impl FnOnce(u64) -> D,
    watcher: &Watcher,
) -> Result<String> {
    /// Smaller files are read before a bar could be.
    const MIN_PROGRESS_BYTES: u64 = 256 << 20;
    let unreadable = || format!("cannot read {}", path.display());
    let mut file = File::open(path).or_environment(unreadable)?;
    let total = file.metadata().or_environment(unreadable)?.len();
    let job = format!("checking {}", name.file_name().unwrap_or_default().display());
    let mut hash = start(total);
    let mut buffer = vec![0; 1 << 20];
    let mut done = 0;
    while let count @ 1.. = file.read(&mut buffer).or_environment(unreadable)? {
        watcher.cancel.check()?;
        hash.update(&buffer[..count]);
        done += count as u64;
        if total >= MIN_PROGRESS_BYTES {
            watcher.progress(&job, done, total);
        }
    }
    Ok(digest::hex(hash))
}

/// Takes the word of the Hub's cache, which names large files by their digest, or else of our own
/// note from when a file of this place, size and time was last read.
pub fn known_digest(path: &Path, watcher: &Watcher) -> Result<String> {
    let info = path
        .canonicalize()
        .and_then(|real| Ok((real.metadata()?.len(), real.metadata()?.modified()?, real)));
    let (size, modified, real) =
        info.or_environment(|| format!("cannot read {}", path.display()))?;
    if let Some(name) = name_in_cache(path).filter(|name| name.len() == 64) {
        return Ok(name);
    }
    let key = digest::of_json(&format!("{real:?} {size} {modified:?}"));
    let note = cache_home().join("restitch/digests").join(key);
    if let Some(noted) = std::fs::read_to_string(&note).ok().filter(|noted| is_digest(noted)) {
        return Ok(noted);
    }
    let found = digest(path, watcher)?;
    // If the note cannot be written, the only cost is another reading.
    _ = std::fs::create_dir_all(note.with_file_name(""))
        .and_then(|()| std::fs::write(&note, &found));
    Ok(found)
}
