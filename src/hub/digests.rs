//! Computes and checks the digests of model files. The files are too large to hash at every start,
//! so a digest is taken from the Hub's cache or from an earlier computation where possible.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::{Watcher, cache_home};
use crate::digest;
use crate::error::{Blame, Result};

/// Computes a file's SHA-256 by reading all of it.
fn digest(path: &Path, watcher: &Watcher) -> Result<String> {
    hash(path, path, |_| Sha256::new(), watcher)
}

/// Checks a file against a digest from the Hub, which is the SHA-256 for a large file and the git
/// blob hash for a small one.
pub fn has_digest(path: &Path, expected: &str, watcher: &Watcher) -> Result<bool> {
    Ok(content_digest(path, path, expected.len() != 40, watcher)? == expected)
}

/// Computes the digest by which the Hub's cache names a file. The progress bar shows `name`, which the
/// user would recognise.
pub(super) fn content_digest(
    path: &Path,
    name: &Path,
    is_in_lfs: bool,
    watcher: &Watcher,
) -> Result<String> {
    match is_in_lfs {
        true => hash(path, name, |_| Sha256::new(), watcher),
        false => hash(path, name, git_hasher, watcher),
    }
}

fn git_hasher(size: u64) -> sha1::Sha1 {
    sha1::Sha1::new().chain_update(format!("blob {size}\0"))
}

/// Git's hash of the pointer that stands for a file in LFS. The pointer holds the file's SHA-256, so
/// its hash identifies the file as well as that does.
#[cfg(feature = "hub")]
pub(super) fn lfs_pointer_hash(sha256: &str, size: u64) -> String {
    let pointer =
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n");
    digest::hex(git_hasher(pointer.len() as u64).chain_update(pointer))
}

pub(super) fn is_digest(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Returns the digest under which the Hub's cache stores a file, if the file is in that cache. The
/// digest is the name of the first link target in a `blobs` folder. Links are not followed further,
/// because the blob may itself link into a store that names files differently.
pub fn name_in_cache(path: &Path) -> Option<String> {
    const MOST_LINKS: usize = 40;
    let onward = |path: &PathBuf| Some(path.with_file_name("").join(path.read_link().ok()?));
    let links = std::iter::successors(Some(path.to_owned()), onward).take(MOST_LINKS);
    let mut blobs =
        links.filter(|path| path.parent().is_some_and(|folder| folder.ends_with("blobs")));
    Some(blobs.next()?.file_name()?.to_str()?.to_owned()).filter(|name| is_digest(name))
}

/// Hashes the file at `path`. `start` creates the hasher, and is given the file's size.
fn hash<D: Digest>(
    path: &Path,
    name: &Path,
    start: impl FnOnce(u64) -> D,
    watcher: &Watcher,
) -> Result<String> {
    /// Smaller files are hashed too quickly for a progress bar to be useful.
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

/// Returns a file's SHA-256, without reading the file if possible. The Hub's cache names large
/// files by their digest. For other files, the digest is cached under a key made of the path, size
/// and modification time.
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
    // A failure to cache the digest is ignored, because it only means hashing the file again next
    // time.
    _ = std::fs::create_dir_all(note.with_file_name(""))
        .and_then(|()| std::fs::write(&note, &found));
    Ok(found)
}
