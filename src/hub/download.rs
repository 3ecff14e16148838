//! Downloads a model into the Hugging Face cache, which Python's client shares.
//!
//! `hf-hub` lists the files, transfers them and links them into the cache. This module adds what that
//! crate lacks: it resumes a broken transfer, waits for another process's lock for as long as it
//! takes, and gives a file its final name only after its digest has been checked.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::digests::{content_digest, lfs_pointer_hash};
use super::remote::{Remote, RemoteFile, RepoListing};
use super::retry::Retry;
use super::{
    LICENCE_FILES, Preflight, REQUIRED, Repo, SHARD_INDEX, Watcher, cache, is_switched_on,
    name_in_cache, quants, read_json, weight_files,
};
use crate::error::{Blame, Error, Result};

const OPTIONAL: [&str; 3] = ["generation_config.json", "chat_template.jinja", SHARD_INDEX];
/// The header of a GGUF file fits in this many bytes, even with a vocabulary of 250,000 tokens.
const HEADER: u64 = 32 << 20;

/// A file that is on its way into the cache. No other process writes it while this value exists.
struct PartialFile<'a> {
    remote: &'a RemoteFile,
    path: PathBuf,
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
        let listing = self.retry(self.watcher, || self.remote.list(&self.repo.revision))?;
        let listing = listing.ok_or_else(|| {
            self.download_error("there is no such repository. Check the spelling")
        })?;
        let path = match &self.repo.tag {
            Some(tag) => self.gguf(&listing, tag, preflight)?,
            None => self.safetensors(&listing, preflight)?,
        };
        // The branch moves last, so that it never names a snapshot that is incomplete.
        if self.repo.revision != listing.commit {
            let refs = self.root.join("refs");
            fs::create_dir_all(&refs)
                .and_then(|()| fs::write(refs.join(&self.repo.revision), &listing.commit))
                .or_environment(|| self.unwritable())?;
        }
        Ok(path)
    }

    /// Downloads the GGUF model that `tag` names, and returns the path of its first file.
    fn gguf(&self, listing: &RepoListing, tag: &str, preflight: &dyn Preflight) -> Result<PathBuf> {
        let parts = quants::select(listing.files.keys().map(String::as_str), tag);
        let parts = parts.map_err(|why| self.download_error(&why))?;
        for &part in &parts {
            let partial = self.lock(&listing.files[part])?;
            if self.cached_blob(partial.remote).is_none() {
                self.fill(&partial, HEADER)?;
                let verdict = preflight.gguf(&partial.path);
                verdict
                    .inspect_err(|_| _ = fs::remove_file(&partial.path))
                    .or_environment(|| self.refusal())?;
            }
        }
        parts.iter().try_for_each(|&part| self.file(&listing.files[part]))?;
        Ok(self.snapshot(&listing.commit).join(parts[0]))
    }

    /// Downloads a safetensors model, and returns the snapshot folder. The weights are fetched last,
    /// so a snapshot that has its weights is complete.
    fn safetensors(&self, listing: &RepoListing, preflight: &dyn Preflight) -> Result<PathBuf> {
        let require = |name: &str| {
            let id = &self.repo.id;
            self.file(listing.files.get(name).ok_or_else(|| {
                self.download_error(&format!("there is no {name}. Check the spelling, and that the repository has tokenizer.json and safetensors weights; if it has GGUF files, name one, as in {id}:Q4_K_M"))
            })?)
        };
        let if_listed = |name: &str| listing.files.get(name).map_or(Ok(()), |it| self.file(it));
        let snapshot = self.snapshot(&listing.commit);
        require(REQUIRED[0])?;
        preflight
            .config(&read_json(&snapshot.join(REQUIRED[0]))?)
            .or_environment(|| self.refusal())?;
        REQUIRED.into_iter().try_for_each(require)?;
        OPTIONAL.into_iter().try_for_each(if_listed)?;
        preflight.folder(&snapshot).or_environment(|| self.refusal())?;
        // Errors are ignored here, because some mirrors refuse these files and a model runs without
        // them.
        LICENCE_FILES.into_iter().for_each(|name| _ = if_listed(name));
        weight_files(&snapshot)?.iter().try_for_each(|name| require(name))?;
        Ok(snapshot)
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.root.join("snapshots").join(commit)
    }

    fn download_error(&self, why: &str) -> Error {
        Error::Environment(format!("cannot download {}: {why}", self.repo))
    }

    fn not_served(&self, file: &RemoteFile) -> Error {
        self.download_error(&format!("{} is listed, but not served. Try again later", file.name))
    }

    fn refusal(&self) -> String {
        format!("cannot run {}, so its weights are not downloaded; choose another model", self.repo)
    }

    fn unwritable(&self) -> String {
        format!("cannot write in {}; point HF_HOME at another folder", self.root.display())
    }

    fn lock<'f>(&self, remote: &'f RemoteFile) -> Result<PartialFile<'f>> {
        let blobs = self.root.join("blobs");
        let locks = cache().join(".locks").join(self.repo.folder());
        // `hf-hub` takes the lock that is named after the digest alone, so this one has another name.
        let lock = fs::create_dir_all(&blobs)
            .and_then(|()| fs::create_dir_all(&locks))
            .and_then(|()| File::create(locks.join(format!("{}.restitch.lock", remote.git_hash))))
            .or_environment(|| self.unwritable())?;
        if lock.try_lock().is_err() {
            self.watcher.note(format!("waiting for another process to download {}", remote.name));
            lock.lock().or_environment(|| self.unwritable())?;
        }
        let path = blobs.join(format!("{}.restitch.incomplete", remote.git_hash));
        Ok(PartialFile { remote, path, _lock: lock })
    }

    /// The name of the blob in the cache that holds `file`, if there is one.
    fn cached_blob(&self, file: &RemoteFile) -> Option<String> {
        let blobs = self.root.join("blobs").read_dir().ok()?.flatten();
        let mut names =
            blobs.filter(|it| it.path().exists()).flat_map(|it| it.file_name().into_string());
        names.find(|name| is_digest_of(file, name))
    }

    fn file(&self, file: &RemoteFile) -> Result<()> {
        if self.snapshot(&file.commit).join(&file.name).exists() {
            return Ok(());
        }
        let partial = self.lock(file)?;
        let digest = self.cached_blob(file).map_or_else(|| self.transfer(&partial), Ok)?;
        let link = self.retry(self.watcher, || self.remote.link(file))?;
        let link = link.ok_or_else(|| self.not_served(file))?;
        // If the server names the file otherwise, `hf-hub` has fetched a copy that is not checked.
        if name_in_cache(&link).is_some_and(|name| name != digest) {
            fs::remove_file(link).or_environment(|| self.unwritable())?;
            return Err(self.download_error(&format!("{} is served with another digest than it is listed with. Check any proxy or mirror", file.name)));
        }
        Ok(())
    }

    /// Completes a file, checks it and makes it a blob. Returns the blob's name.
    fn transfer(&self, partial: &PartialFile<'_>) -> Result<String> {
        let PartialFile { remote: file, path, .. } = partial;
        let what = || self.unwritable();
        // Xet cannot resume, so it is not used once more than a GGUF header has arrived.
        if file.is_in_xet && partial.length() <= HEADER && !is_switched_on("HF_HUB_DISABLE_XET") {
            self.try_xet(partial);
        }
        // A partial file from an earlier process may be damaged, so after a wrong digest the download
        // starts from scratch once.
        for _ in 0..2 {
            self.fill(partial, u64::MAX)?;
            let digest = content_digest(path, Path::new(&file.name), file.is_in_lfs, self.watcher)?;
            if is_digest_of(file, &digest) {
                fs::rename(path, path.with_file_name(&digest)).or_environment(what)?;
                return Ok(digest);
            }
            fs::remove_file(path).or_environment(what)?;
        }
        Err(self.download_error(&format!("{} arrived twice with a wrong digest, and was discarded. Check any proxy or mirror, and try again", file.name)))
    }

    /// A firewall that lets the Hub through may still block Xet's servers, so a failure is only noted.
    fn try_xet(&self, partial: &PartialFile<'_>) {
        let staging = self.root.join(format!("{}.xet", partial.remote.git_hash));
        let fetched = self.remote.fetch_by_xet(partial.remote, &staging, self.watcher);
        if let Err(error) = fetched.and_then(|it| Ok(fs::rename(it, &partial.path)?)) {
            self.watcher.note(format!("cannot use Xet, so a plain download follows: {error}"));
        }
        _ = fs::remove_dir_all(staging);
    }

    /// Extends a partial file until it has `most` bytes or is complete.
    fn fill(&self, partial: &PartialFile<'_>, most: u64) -> Result<()> {
        let PartialFile { remote: file, path, .. } = partial;
        let append = || self.remote.append(file, path, most.min(file.size), self.watcher);
        let filled = self.retry_while_progressing(self.watcher, || partial.length(), append)?;
        filled.ok_or_else(|| self.not_served(file))
    }
}

impl PartialFile<'_> {
    fn length(&self) -> u64 {
        self.path.metadata().map_or(0, |info| info.len())
    }
}

/// `hf-hub` does not pass on the SHA-256 that the Hub lists for a file in LFS, so such a file is checked
/// through its pointer.
fn is_digest_of(file: &RemoteFile, digest: &str) -> bool {
    file.git_hash
        == if file.is_in_lfs { lfs_pointer_hash(digest, file.size) } else { digest.into() }
}
