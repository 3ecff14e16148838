//! Fills the Hugging Face cache, with the names and locks that Python's client uses, so that the two
//! can share it. A file gets its name only once its digest is right.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::remote::{Facts, Failure, Remote, broken};
use super::{
    REQUIRED, Repo, SHARD_INDEX, TERMS, Vetting, Watcher, cache, has_digest, read_json,
    weight_files,
};
use crate::error::{Blame, Error, Result};

const OPTIONAL: [&str; 3] = ["generation_config.json", "chat_template.jinja", SHARD_INDEX];
/// Tries in a row that get no further.
const TRIES: u32 = 4;
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// Smaller files are there before a bar could be read.
const WORTH_A_BAR: u64 = 16 << 20;

struct Download<'a> {
    repo: &'a Repo,
    remote: Remote,
    watcher: &'a Watcher,
    /// The repository's folder in the cache.
    root: PathBuf,
}

/// Downloads on a thread of its own, because a read or a lock cannot be interrupted.
pub(super) fn fetch(repo: &Repo, vet: Vetting, watcher: &Watcher) -> Result<PathBuf> {
    let ((sender, receiver), job) = (channel(), (repo.clone(), watcher.clone()));
    std::thread::spawn(move || {
        let (repo, watcher) = &job;
        sender.send(Remote::new(repo).and_then(|remote| {
            Download { repo, remote, watcher, root: cache().join(repo.folder()) }.all(vet)
        }))
    });
    loop {
        match receiver.recv_timeout(Duration::from_millis(50)) {
            Ok(folder) => return folder,
            Err(RecvTimeoutError::Timeout) => watcher.cancel.check()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::Environment("the download stopped; try again".into()));
            }
        }
    }
}

fn no_room(error: io::Error) -> Failure {
    Failure::Lasting(format!("{error}. Make room, or point HF_HOME at another disk"))
}

impl Download<'_> {
    /// Weights come last, so a snapshot that has them has everything.
    fn all(&self, vet: Vetting) -> Result<PathBuf> {
        let lacking = |file: &str| {
            self.fault(&format!("there is no {file}. Check the spelling, and that the repository has tokenizer.json and safetensors weights; for a GGUF file, download it and give its path"))
        };
        let first = self.retry(&|| 0, || self.remote.facts(&self.repo.revision, REQUIRED[0]))?;
        let commit = first.ok_or_else(|| lacking(REQUIRED[0]))?.commit;
        let snapshot = self.root.join("snapshots").join(&commit);
        let require = |file: &str| self.file(&commit, file)?.ok_or_else(|| lacking(file));
        require(REQUIRED[0])?;
        vet(&read_json(&snapshot.join(REQUIRED[0]))?).or_environment(|| {
            format!(
                "cannot run {}, so its weights are not downloaded; choose another model",
                self.repo.id
            )
        })?;
        REQUIRED.into_iter().try_for_each(require)?;
        OPTIONAL.into_iter().try_for_each(|file| self.file(&commit, file).map(drop))?;
        // Some mirrors refuse these, and a model runs without them.
        TERMS.into_iter().for_each(|file| _ = self.file(&commit, file));
        weight_files(&snapshot)?.iter().try_for_each(|file| require(file))?;
        if self.repo.revision != commit {
            let refs = self.root.join("refs");
            fs::create_dir_all(&refs)
                .and_then(|()| fs::write(refs.join(&self.repo.revision), &commit))
                .or_environment(|| format!("cannot write {}", refs.display()))?;
        }
        Ok(snapshot)
    }

    fn fault(&self, why: &str) -> Error {
        Error::Environment(format!("cannot download {}: {why}", self.repo.id))
    }

    /// `None` if the Hub has no such thing. A try after which `progress` is higher is not counted.
    fn retry<T>(
        &self,
        progress: &dyn Fn() -> u64,
        work: impl Fn() -> Result<T, Failure>,
    ) -> Result<Option<T>> {
        let (mut failures, mut furthest) = (0, progress());
        loop {
            let outcome = work();
            self.watcher.cancel.check()?;
            failures = if progress() > furthest { 1 } else { failures + 1 };
            furthest = furthest.max(progress());
            match outcome {
                Ok(done) => return Ok(Some(done)),
                Err(Failure::Absent) => return Ok(None),
                Err(Failure::Passing(why, wait)) if failures < TRIES => {
                    let wait =
                        wait.unwrap_or(Duration::from_millis(250 << failures)).min(LONGEST_WAIT);
                    self.watcher.note(format!(
                        "{}; trying again in {:.1} s",
                        why.split(". ").next().unwrap_or_default(),
                        wait.as_secs_f64()
                    ));
                    std::thread::sleep(wait);
                }
                Err(Failure::Passing(why, _) | Failure::Lasting(why)) => {
                    return Err(self.fault(&why));
                }
            }
        }
    }

    fn file(&self, commit: &str, name: &str) -> Result<Option<()>> {
        let link = self.root.join("snapshots").join(commit).join(name);
        if link.exists() {
            return Ok(Some(()));
        }
        let Some(facts) = self.retry(&|| 0, || self.remote.facts(commit, name))? else {
            return Ok(None);
        };
        let (blob, lock) = (
            self.root.join("blobs").join(&facts.digest),
            cache().join(".locks").join(self.repo.folder()).join(format!("{}.lock", facts.digest)),
        );
        let (partial, what) = (blob.with_extension("incomplete"), || {
            format!("cannot write in {}; point HF_HOME at another folder", self.root.display())
        });
        [&link, &blob, &lock]
            .into_iter()
            .try_for_each(|path| fs::create_dir_all(path.with_file_name("")))
            .or_environment(what)?;
        let lock = File::create(lock).or_environment(what)?;
        if lock.try_lock().is_err() {
            self.watcher.note(format!("waiting for another process to download {name}"));
            lock.lock().or_environment(what)?;
        }
        if !blob.exists() {
            let length = || partial.metadata().map_or(0, |facts| facts.len());
            // What an earlier process left may be damaged, so a wrong digest gets one fresh start.
            for is_last in [false, true] {
                let Some(()) =
                    self.retry(&length, || self.append(commit, name, &facts, &partial))?
                else {
                    return Ok(None);
                };
                if has_digest(&partial, &facts.digest, self.watcher)? {
                    break;
                }
                fs::remove_file(&partial).or_environment(what)?;
                if is_last {
                    return Err(self.fault(&format!("{name} arrived twice with a wrong digest, and was discarded. Check any proxy or mirror, and try again")));
                }
            }
            fs::rename(&partial, &blob).or_environment(what)?;
        }
        if !link.exists() {
            _ = fs::remove_file(&link);
            point(&link, &blob, name).or_environment(what)?;
        }
        Ok(Some(()))
    }

    /// Adds the rest of a file to the part that is there.
    fn append(
        &self,
        commit: &str,
        name: &str,
        facts: &Facts,
        partial: &Path,
    ) -> Result<(), Failure> {
        let mut file = File::options().append(true).create(true).open(partial).map_err(no_room)?;
        let length = file.metadata().map_err(no_room)?.len();
        if length >= facts.size {
            return Ok(());
        }
        let ((mut done, body), mut buffer) =
            (self.remote.get(commit, name, length)?, vec![0; 1 << 20]);
        file.set_len(done).map_err(no_room)?;
        let mut body = body.take(facts.size - done);
        while done < facts.size && self.watcher.cancel.check().is_ok() {
            let count = body
                .read(&mut buffer)
                .and_then(|count| {
                    if count > 0 { Ok(count) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
                })
                .map_err(|error| broken(&error))?;
            file.write_all(&buffer[..count]).map_err(no_room)?;
            done += count as u64;
            if facts.size >= WORTH_A_BAR {
                self.watcher.progress(&format!("downloading {name}"), done, facts.size);
            }
        }
        file.sync_all().map_err(no_room)
    }
}

/// The link is relative, so that the cache can be moved.
#[cfg(unix)]
fn point(link: &Path, blob: &Path, name: &str) -> io::Result<()> {
    let up = "../".repeat(1 + Path::new(name).components().count());
    std::os::unix::fs::symlink(
        Path::new(&up).join("blobs").join(blob.file_name().unwrap_or_default()),
        link,
    )
}

#[cfg(not(unix))]
fn point(link: &Path, blob: &Path, _: &str) -> io::Result<()> {
    fs::hard_link(blob, link)
}
