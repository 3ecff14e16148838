//! Talks to the Hugging Face Hub through the `hf-hub` crate, and sorts its errors for the retry loop.
//! TLS trusts the system's certificates or those in `SSL_CERT_FILE`, and the usual proxy variables
//! are honoured.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::repository::RepoTreeEntry;
use hf_hub::{HFClient, HFError, HFRepository, RepoTypeModel, split_id};
use reqwest::header::HeaderMap;
use tokio::runtime::Runtime;

use super::digests::is_digest;
use super::retry::RequestError;
use super::{Repo, Watcher, is_inside, paths};
use crate::error::{Blame, Error, Result};

/// How long a connection may stay silent.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// Smaller files download too quickly for a progress bar to be useful.
const MIN_PROGRESS_BYTES: u64 = 16 << 20;
const NO_MIRROR: &str = "Check that HF_ENDPOINT is a mirror of the Hub";

pub struct Remote {
    runtime: Runtime,
    http: reqwest::Client,
    token: Option<String>,
    id: String,
    hub: HFRepository<RepoTypeModel>,
}

/// One file of a repository, at one commit.
pub struct RemoteFile {
    pub commit: String,
    pub name: String,
    pub size: u64,
    /// Git's hash of the file. For a file in LFS, it is the hash of the pointer that git holds instead.
    pub git_hash: String,
    pub is_in_lfs: bool,
    pub is_in_xet: bool,
}

/// The commit of a revision, and its files by name.
pub struct RepoListing {
    pub commit: String,
    pub files: BTreeMap<String, RemoteFile>,
}

impl Remote {
    pub fn new(repo: &Repo) -> Result<Self> {
        let failed = || "cannot set up a connection; check SSL_CERT_FILE and the proxy variables";
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let http = reqwest::Client::builder()
            .user_agent(concat!("restitch/", env!("CARGO_PKG_VERSION")))
            .read_timeout(READ_TIMEOUT)
            .build()
            .or_environment(failed)?;
        let token = paths::token();
        let hub =
            connect(&repo.id, &http, token.as_deref(), &paths::cache()).map_err(
                |error| match error {
                    HFError::Url(_) => Error::Input(
                        "HF_ENDPOINT is no address; give one that starts with https://".into(),
                    ),
                    error => Error::Environment(format!("{}: {error}", failed())),
                },
            )?;
        Ok(Self { runtime: runtime.or_environment(failed)?, http, token, id: repo.id.clone(), hub })
    }

    pub fn list(&self, revision: &str) -> Result<RepoListing, RequestError> {
        // The commit and the hashes become file names in the cache, so they must be valid digests.
        let commit = self.wait(self.hub.info().revision(revision).send())?.sha;
        let commit = commit.filter(|it| is_digest(it)).ok_or_else(|| {
            RequestError::Permanent(format!("the server gave no commit. {NO_MIRROR}"))
        })?;
        let entries: Vec<_> = self.wait(async {
            self.hub.list_tree().revision(&commit).recursive(true).send()?.try_collect().await
        })?;
        let file = |entry| match entry {
            RepoTreeEntry::File { oid, size, path, lfs, xet_hash, .. }
                if is_inside(&path) && is_digest(&oid) =>
            {
                let file = RemoteFile {
                    commit: commit.clone(),
                    name: path.clone(),
                    size,
                    git_hash: oid,
                    is_in_lfs: lfs.is_some(),
                    is_in_xet: xet_hash.is_some(),
                };
                Some((path, file))
            }
            _ => None,
        };
        Ok(RepoListing { files: entries.into_iter().filter_map(file).collect(), commit })
    }

    /// Extends `partial`, which holds the start of `file`, until it has at least `end` bytes.
    pub fn append(
        &self,
        file: &RemoteFile,
        partial: &Path,
        end: u64,
        watcher: &Watcher,
    ) -> Result<(), RequestError> {
        let mut out =
            File::options().append(true).create(true).open(partial).map_err(write_error)?;
        let mut done = out.metadata().map_err(write_error)?.len();
        if done >= end {
            return Ok(());
        }
        let request = self.hub.download_file_stream().filename(&file.name).revision(&file.commit);
        let range = (done > 0).then_some(done..file.size);
        let (length, mut body) = self.wait(request.maybe_range(range).send())?;
        // A server that cannot resume sends the whole file.
        if length == Some(file.size) {
            done = 0;
            out.set_len(0).map_err(write_error)?;
        }
        let progress = TransferProgress::new(file, watcher);
        while done < end && watcher.cancel.check().is_ok() {
            let bytes = self.wait(async { body.next().await.transpose() })?;
            let bytes = bytes
                .ok_or_else(|| connection_error(&io::Error::from(io::ErrorKind::UnexpectedEof)))?;
            out.write_all(&bytes).map_err(write_error)?;
            done += bytes.len() as u64;
            progress.report(done);
        }
        out.sync_all().map_err(write_error)
    }

    /// Downloads `file` in parallel pieces, into a cache of its own at `staging`, and returns its path.
    pub fn fetch_by_xet(
        &self,
        file: &RemoteFile,
        staging: &Path,
        watcher: &Watcher,
    ) -> Result<PathBuf, HFError> {
        let hub = connect(&self.id, &self.http, self.token.as_deref(), staging)?;
        let request = hub.download_file().filename(&file.name).revision(&file.commit);
        let request = request.progress(TransferProgress::new(file, watcher));
        Ok(self.runtime.block_on(request.send())?.canonicalize()?)
    }

    /// Adds `file` to its snapshot, and returns the link. `hf-hub` finds that the blob is in the cache
    /// already, so it transfers nothing.
    pub fn link(&self, file: &RemoteFile) -> Result<PathBuf, RequestError> {
        let request = self.hub.download_file().filename(&file.name).revision(&file.commit);
        self.wait(async {
            let linked = tokio::time::timeout(READ_TIMEOUT, request.send()).await;
            linked.map_err(io::Error::from)?
        })
    }

    fn wait<T>(
        &self,
        request: impl Future<Output = Result<T, HFError>>,
    ) -> Result<T, RequestError> {
        self.runtime.block_on(request).map_err(|error| self.classify(error))
    }

    fn classify(&self, error: HFError) -> RequestError {
        let busy = |status, delay| {
            let remedy = "Try again later, or set HF_TOKEN for a higher limit";
            RequestError::Transient(format!("the Hub answers {status}. {remedy}"), delay)
        };
        match error {
            HFError::RepoNotFound { .. }
            | HFError::RevisionNotFound { .. }
            | HFError::EntryNotFound { .. } => RequestError::NoResult,
            HFError::AuthRequired { context } | HFError::Forbidden { context } => {
                RequestError::Permanent(format!(
                    "the Hub answers {}. Check the spelling; if the model is gated or private, accept its terms on the Hub and set HF_TOKEN",
                    context.status
                ))
            }
            HFError::RateLimited { retry_after, context } => {
                busy(context.status, retry_after.or_else(|| self.ask_for_reset(&context.url)))
            }
            HFError::Http { context } => match context.status.as_u16() {
                404 => RequestError::NoResult,
                408 | 500.. => busy(context.status, None),
                _ => RequestError::Permanent(format!(
                    "the Hub answers {}. Check HF_ENDPOINT and any proxy",
                    context.status
                )),
            },
            HFError::Request { source, .. } => connection_error(&source),
            HFError::Io(error) if error.kind() == io::ErrorKind::TimedOut => {
                connection_error(&error)
            }
            HFError::Io(error) => write_error(error),
            error => RequestError::Permanent(format!("{error}. {NO_MIRROR}")),
        }
    }

    /// Asks again at an address that was refused, because `hf-hub` drops the header which says when
    /// the rate limit ends. The address may be that of a storage server, which must not get the token.
    fn ask_for_reset(&self, address: &str) -> Option<Duration> {
        let mut request = self.http.head(address);
        let is_hub = address.starts_with(&format!("{}/", self.hub.client().endpoint()));
        if let Some(token) = self.token.as_ref().filter(|_| is_hub) {
            request = request.bearer_auth(token);
        }
        reset_time(self.runtime.block_on(async { request.send().await }).ok()?.headers())
    }
}

/// The crate's own retries are turned off, because they are silent and end within seconds.
fn connect(
    id: &str,
    http: &reqwest::Client,
    token: Option<&str>,
    cache: &Path,
) -> Result<HFRepository<RepoTypeModel>, HFError> {
    let mut builder =
        HFClient::builder().client(http.clone()).cache_dir(cache).retry_max_attempts(0);
    if let Some(token) = token {
        builder = builder.token(token);
    }
    let (owner, name) = split_id(id);
    Ok(builder.build()?.model(owner, name))
}

struct TransferProgress {
    job: String,
    size: u64,
    watcher: Watcher,
}

impl TransferProgress {
    fn new(file: &RemoteFile, watcher: &Watcher) -> Self {
        Self {
            job: format!("downloading {}", file.name),
            size: file.size,
            watcher: watcher.clone(),
        }
    }

    fn report(&self, done: u64) {
        if self.size >= MIN_PROGRESS_BYTES {
            self.watcher.progress(&self.job, done, self.size);
        }
    }
}

impl ProgressHandler for TransferProgress {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::AggregateProgress {
                bytes_completed, ..
            }) => self.report(*bytes_completed),
            ProgressEvent::Download(DownloadEvent::Complete) => self.report(self.size),
            _ => {}
        }
    }
}

/// For example, `RateLimit: "resolvers";r=0;t=55` means that no requests remain for 55 seconds.
fn reset_time(headers: &HeaderMap) -> Option<Duration> {
    let fields = headers.get("ratelimit")?.to_str().ok()?.split([';', ',']);
    let value = |key| fields.clone().find_map(|it| it.trim().strip_prefix(key));
    value("t=").filter(|_| value("r=") == Some("0"))?.parse().ok().map(Duration::from_secs)
}

fn write_error(error: io::Error) -> RequestError {
    RequestError::Permanent(format!("{error}. Make room, or point HF_HOME at another disk"))
}

fn connection_error(error: &dyn std::error::Error) -> RequestError {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    let remedy = "Check the connection; behind a company's own certificate authority set SSL_CERT_FILE, and with no network use `restitch model unpack`";
    RequestError::Transient(format!("{root}. {remedy}"), None)
}
