//! Downloads a model into the Hugging Face cache. It uses the same file names and locks as the
//! Python client, so the two can share the cache. A file gets its final name only after its digest
//! has been checked.
//!
//! The `hf-hub` crate is not used, because version 1.0.0 has no part that a resuming client could
//! be built on:
//!
//! - Its cached download restarts a broken file, checks no digest, and gives up on another
//!   process's lock after ten seconds.
//! - Its metadata request and its ranged stream follow every redirect, so they lose the headers
//!   that hold a large file's digest and its Xet hash.
//! - It ignores the `RateLimit` header and a `~` in a path, and a build with no network code could
//!   not get the cache's paths from it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::digests::blob_has_digest;
use super::remote::{Remote, RemoteFile, RepoListing, connection_error};
use super::retry::{RequestError, Retry};
use super::{
    LICENCE_FILES, Preflight, REQUIRED, Repo, SHARD_INDEX, Watcher, cache, quants, read_json,
    weight_files,
};
use crate::error::{Blame, Error, Result};

const OPTIONAL: [&str; 3] = ["generation_config.json", "chat_template.jinja", SHARD_INDEX];
/// Smaller files download too quickly for a progress bar to be useful.
const MIN_PROGRESS_BYTES: u64 = 16 << 20;
/// The header of a GGUF file fits in this many bytes, even with a vocabulary of 250,000 tokens.
const HEADER: u64 = 32 << 20;

/// The location of one file in the cache. It holds a lock, so no other process writes the file
/// while this value exists.
struct Blob {
    info: RemoteFile,
    path: PathBuf,
    partial: PathBuf,
    _lock: File,
}

struct Download<'a> {
    repo: &'a Repo,
    remote: Remote,
    watcher: &'a Watcher,
    /// The repository's folder in the cache.
    root: PathBuf,
}

/// Downloads a model and returns its path. The work runs on a separate thread, because a blocking
/// read or lock cannot be cancelled.
pub(super) fn fetch(
    repo: &Repo,
    preflight: Arc<dyn Preflight>,
    watcher: &Watcher,
) -> Result<PathBuf> {
    let job = (repo.clone(), watcher.clone());
    watcher.cancel.wait_for(move || {
        let (repo, watcher) = &job;
        let remote = Remote::new(repo)?;
        let root = cache().join(repo.folder());
        Download { repo, remote, watcher, root }.all(&*preflight)
    })
}

fn write_error(error: io::Error) -> RequestError {
    RequestError::Permanent(format!("{error}. Make room, or point HF_HOME at another disk"))
}

impl Retry for Download<'_> {
    const MAX_ATTEMPTS: u32 = 4;
    const MAX_DELAY: Duration = Duration::from_secs(300);

    /// Only the first sentence is shown, because the rest is advice for when all attempts fail.
    fn retry_notice(&self, reason: &str) -> String {
        reason.split(". ").next().unwrap_or_default().into()
    }

    fn final_error(&self, reason: &str, _: bool) -> Error {
        self.download_error(reason)
    }
}

impl Download<'_> {
    fn all(&self, preflight: &dyn Preflight) -> Result<PathBuf> {
        let (commit, path) = match &self.repo.tag {
            Some(tag) => self.gguf(tag, preflight)?,
            None => self.safetensors(preflight)?,
        };
        if self.repo.revision != commit {
            let refs = self.root.join("refs");
            fs::create_dir_all(&refs)
                .and_then(|()| fs::write(refs.join(&self.repo.revision), &commit))
                .or_environment(|| self.unwritable())?;
        }
        Ok(path)
    }

    /// Downloads the GGUF model that `tag` names. Returns the commit and the path of the model's
    /// first file.
    fn gguf(&self, tag: &str, preflight: &dyn Preflight) -> Result<(String, PathBuf)> {
        let listing = self.retry(self.watcher, || self.remote.list(&self.repo.revision))?;
        let RepoListing { commit, files } = listing.ok_or_else(|| {
            self.download_error("there is no such repository. Check the spelling")
        })?;
        let parts = quants::select(files.iter().map(String::as_str), tag);
        let parts = parts.map_err(|why| self.download_error(&why))?;
        let not_found = |part| {
            self.download_error(&format!("{part} is listed, but not served. Try again later"))
        };
        for &part in &parts {
            let blob = self.blob(&commit, part)?.ok_or_else(|| not_found(part))?;
            if !blob.path.exists() {
                self.fill(&commit, part, &blob, HEADER)?.ok_or_else(|| not_found(part))?;
                let verdict = preflight.gguf(&blob.partial);
                verdict
                    .inspect_err(|_| _ = fs::remove_file(&blob.partial))
                    .or_environment(|| self.refusal())?;
            }
        }
        for &part in &parts {
            self.file(&commit, part)?.ok_or_else(|| not_found(part))?;
        }
        let first = self.root.join("snapshots").join(&commit).join(parts[0]);
        Ok((commit, first))
    }

    /// Downloads a safetensors model, and returns the commit and the snapshot folder. The weights
    /// are fetched last, so a snapshot that has its weights is complete.
    fn safetensors(&self, preflight: &dyn Preflight) -> Result<(String, PathBuf)> {
        let not_found = |file: &str| {
            let id = &self.repo.id;
            self.download_error(&format!("there is no {file}. Check the spelling, and that the repository has tokenizer.json and safetensors weights; if it has GGUF files, name one, as in {id}:Q4_K_M"))
        };
        let first =
            self.retry(self.watcher, || self.remote.info(&self.repo.revision, REQUIRED[0]))?;
        let commit = first.ok_or_else(|| not_found(REQUIRED[0]))?.commit;
        let snapshot = self.root.join("snapshots").join(&commit);
        let require = |file: &str| self.file(&commit, file)?.ok_or_else(|| not_found(file));
        require(REQUIRED[0])?;
        preflight
            .config(&read_json(&snapshot.join(REQUIRED[0]))?)
            .or_environment(|| self.refusal())?;
        REQUIRED.into_iter().try_for_each(require)?;
        OPTIONAL.into_iter().try_for_each(|file| self.file(&commit, file).map(drop))?;
        preflight.folder(&snapshot).or_environment(|| self.refusal())?;
        // Errors are ignored here, because some mirrors refuse these files and a model runs without
        // them.
        LICENCE_FILES.into_iter().for_each(|file| _ = self.file(&commit, file));
        weight_files(&snapshot)?.iter().try_for_each(|file| require(file))?;
        Ok((commit, snapshot))
    }

    fn download_error(&self, why: &str) -> Error {
        Error::Environment(format!("cannot download {}: {why}", self.repo))
    }

    fn refusal(&self) -> String {
        format!("cannot run {}, so its weights are not downloaded; choose another model", self.repo)
    }

    fn unwritable(&self) -> String {
        format!("cannot write in {}; point HF_HOME at another folder", self.root.display())
    }

    fn blob(&self, commit: &str, name: &str) -> Result<Option<Blob>> {
        let Some(info) = self.retry(self.watcher, || self.remote.info(commit, name))? else {
            return Ok(None);
        };
        let blobs = self.root.join("blobs");
        let locks = cache().join(".locks").join(self.repo.folder());
        let lock = fs::create_dir_all(&blobs)
            .and_then(|()| fs::create_dir_all(&locks))
            .and_then(|()| File::create(locks.join(format!("{}.lock", info.digest))))
            .or_environment(|| self.unwritable())?;
        if lock.try_lock().is_err() {
            self.watcher.note(format!("waiting for another process to download {name}"));
            lock.lock().or_environment(|| self.unwritable())?;
        }
        let path = blobs.join(&info.digest);
        Ok(Some(Blob { info, partial: path.with_extension("incomplete"), path, _lock: lock }))
    }

    fn file(&self, commit: &str, name: &str) -> Result<Option<()>> {
        let link = self.root.join("snapshots").join(commit).join(name);
        let what = || self.unwritable();
        if link.exists() {
            return Ok(Some(()));
        }
        let Some(blob) = self.blob(commit, name)? else { return Ok(None) };
        if !blob.path.exists() {
            // A partial file from an earlier process may be damaged, so after a wrong digest the
            // download starts from scratch once.
            for is_last in [false, true] {
                let Some(()) = self.fill(commit, name, &blob, u64::MAX)? else { return Ok(None) };
                if blob_has_digest(&blob.partial, &link, &blob.info.digest, self.watcher)? {
                    break;
                }
                fs::remove_file(&blob.partial).or_environment(what)?;
                if is_last {
                    return Err(self.download_error(&format!("{name} arrived twice with a wrong digest, and was discarded. Check any proxy or mirror, and try again")));
                }
            }
            fs::rename(&blob.partial, &blob.path).or_environment(what)?;
        }
        if !link.exists() {
            _ = fs::remove_file(&link);
            fs::create_dir_all(link.with_file_name(""))
                .and_then(|()| link_blob(&link, &blob.path, name))
                .or_environment(what)?;
        }
        Ok(Some(()))
    }

    /// Extends a blob's partial file until it has `most` bytes or is complete.
    fn fill(&self, commit: &str, name: &str, blob: &Blob, most: u64) -> Result<Option<()>> {
        let length = || blob.partial.metadata().map_or(0, |info| info.len());
        self.retry_while_progressing(self.watcher, length, || {
            self.append(commit, name, blob, most.min(blob.info.size))
        })
    }

    fn append(&self, commit: &str, name: &str, blob: &Blob, end: u64) -> Result<(), RequestError> {
        let Blob { info, partial, .. } = blob;
        let mut file =
            File::options().append(true).create(true).open(partial).map_err(write_error)?;
        let length = file.metadata().map_err(write_error)?.len();
        if length >= end {
            return Ok(());
        }
        let (mut done, body) = self.remote.get(commit, name, length)?;
        let mut buffer = vec![0; 1 << 20];
        file.set_len(done).map_err(write_error)?;
        let mut body = body.take(end - done);
        while done < end && self.watcher.cancel.check().is_ok() {
            let count = body
                .read(&mut buffer)
                .and_then(|count| {
                    if count > 0 { Ok(count) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
                })
                .map_err(|error| connection_error(&error))?;
            file.write_all(&buffer[..count]).map_err(write_error)?;
            done += count as u64;
            if info.size >= MIN_PROGRESS_BYTES {
                self.watcher.progress(&format!("downloading {name}"), done, info.size);
            }
        }
        file.sync_all().map_err(write_error)
    }
}

/// Links a file in a snapshot to its blob. The link is relative, so that the cache can be moved.
#[cfg(unix)]
fn link_blob(link: &Path, blob: &Path, name: &str) -> io::Result<()> {
    let up = "../".repeat(1 + Path::new(name).components().count());
    std::os::unix::fs::symlink(
        Path::new(&up).join("blobs").join(blob.file_name().unwrap_or_default()),
        link,
    )
}

#[cfg(not(unix))]
fn link_blob(link: &Path, blob: &Path, _: &str) -> io::Result<()> {
    fs::hard_link(blob, link)
}
