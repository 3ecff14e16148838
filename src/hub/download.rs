//! Fetches a model from the Hub. The only network code, absent without the `hub` feature.
//! TLS trusts the system's certificates, or those in `SSL_CERT_FILE`.

use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError};

use super::{REQUIRED, Repo, SHARD_INDEX, Watcher, cache, weight_files};
use crate::error::{Error, Result};

const OPTIONAL: [&str; 3] = ["generation_config.json", "chat_template.jinja", SHARD_INDEX];

/// Downloads on a thread of its own, because the client cannot be interrupted.
pub(super) fn fetch(repo: &Repo, watcher: &Watcher) -> Result<PathBuf> {
    let (sender, receiver) = channel();
    let job = (repo.clone(), watcher.clone());
    std::thread::spawn(move || sender.send(fetch_files(&job.0, &job.1)));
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

/// Weights come last, so a snapshot that has them has everything.
fn fetch_files(repo: &Repo, watcher: &Watcher) -> Result<PathBuf> {
    let explain = |error| explain(repo, &error);
    let client = HFClient::builder().cache_dir(cache()).build_sync().map_err(explain)?;
    let (owner, name) = hf_hub::split_id(&repo.id);
    let remote = client.model(owner, name);
    let get = |file: &str| {
        let bar = Bar { job: format!("downloading {file}"), watcher: watcher.clone() };
        remote.download_file().filename(file).revision(&repo.revision).progress(bar).send()
    };
    let mut folder = PathBuf::new();
    for file in REQUIRED {
        folder = get(file).map_err(explain)?.with_file_name("");
    }
    for file in OPTIONAL {
        match get(file) {
            Ok(_) | Err(HFError::EntryNotFound { .. }) => {}
            Err(error) => return Err(explain(error)),
        }
    }
    for file in weight_files(&folder)? {
        watcher.cancel.check()?;
        get(&file).map_err(explain)?;
    }
    Ok(folder)
}

fn explain(repo: &Repo, error: &HFError) -> Error {
    let remedy = match error {
        HFError::RepoNotFound { .. } | HFError::RevisionNotFound { .. } => {
            "Check the spelling, or set HF_TOKEN if the model is private"
        }
        HFError::EntryNotFound { .. } => {
            "Check the spelling, and that the repository has tokenizer.json and safetensors weights"
        }
        HFError::AuthRequired { .. } | HFError::Forbidden { .. } => {
            "Check the spelling; if the model is gated, accept its terms on the Hub and set HF_TOKEN"
        }
        HFError::Io(_) => "Make room, or point HF_HOME at another disk",
        _ => {
            "Check the connection; behind a company's own certificate authority set SSL_CERT_FILE, \
             and with no network give --model a folder"
        }
    };
    let causes =
        std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let root = causes.skip(1).last().map_or(String::new(), |cause| format!(" ({cause})"));
    Error::Environment(format!("cannot download {}: {error}{root}. {remedy}", repo.id))
}

struct Bar {
    job: String,
    watcher: Watcher,
}

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        /// Smaller files are there before a bar could be read.
        const WORTH_A_BAR: u64 = 16 << 20;
        let (done, total) = match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) if files.len() == 1 => {
                (files[0].bytes_completed, files[0].total_bytes)
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress {
                bytes_completed,
                total_bytes,
                ..
            }) => (*bytes_completed, *total_bytes),
            _ => return,
        };
        if total >= WORTH_A_BAR {
            self.watcher.progress(&self.job, done, total);
        }
    }
}
