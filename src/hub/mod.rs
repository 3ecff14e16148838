//! Resolves a model's name to its files on this machine, and downloads them from the Hugging Face
//! Hub if necessary. Downloads go to the standard Hugging Face cache, and a model that is already
//! there is used without any network access.

pub mod catalogue;
mod digests;
#[cfg(feature = "hub")]
mod download;
mod paths;
mod quants;
#[cfg(feature = "hub")]
mod remote;
#[cfg(feature = "hub")]
pub mod retry;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

pub use self::digests::{has_digest, known_digest, name_in_cache};
use self::paths::cache;
pub use self::paths::{cache_home, is_switched_on, unpacked_home};
use crate::cancel::Cancel;
use crate::error::{Blame, Error, Result};

const WEIGHTS: &str = "model.safetensors";
pub const SHARD_INDEX: &str = "model.safetensors.index.json";
const REQUIRED: [&str; 3] = ["config.json", "tokenizer.json", "tokenizer_config.json"];
/// The files other than the weights that affect a model's output.
pub const CONFIG_FILES: [&str; 5] = [
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "generation_config.json",
    "chat_template.jinja",
];

/// The files that state a model's licence and terms of use.
pub const LICENCE_FILES: [&str; 6] =
    ["LICENSE", "LICENSE.txt", "LICENSE.md", "NOTICE", "USE_POLICY.md", "README.md"];

/// A report on the progress of loading a model.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loading {
    /// Something that the user should know, such as a choice made for them.
    Note(String),
    /// Part of a long job is done.
    Progress {
        /// What is being done, in a few words.
        job: String,
        /// Bytes done.
        done: u64,
        /// Bytes in all.
        total: u64,
    },
}

/// Receives progress reports while a model loads, and can cancel the loading.
#[derive(Clone)]
pub struct Watcher {
    /// The callback for reports. It may be called from any thread.
    pub report: Arc<dyn Fn(Loading) + Send + Sync>,
    /// Stops the loading.
    pub cancel: Cancel,
}

impl Default for Watcher {
    fn default() -> Self {
        Self { report: Arc::new(drop), cancel: Cancel::default() }
    }
}

impl Watcher {
    pub(crate) fn note(&self, text: String) {
        (self.report)(Loading::Note(text));
    }

    pub(crate) fn progress(&self, job: &str, done: u64, total: u64) {
        (self.report)(Loading::Progress { job: job.to_owned(), done, total });
    }
}

/// A Hub repository at one revision.
#[derive(Debug, Clone)]
struct Repo {
    id: String,
    revision: String,
    /// Selects one of the repository's GGUF models. If it is `None`, the safetensors weights are
    /// used.
    tag: Option<String>,
}

/// Returns the folder or GGUF file that `model` names, if it is on this machine. The name may be a
/// path, an unpacked bundle, or a model in the Hub's cache. An installed model of the catalogue
/// takes precedence over a path of the same name, so that a folder in a cloned project cannot
/// impersonate it.
pub fn on_disk(model: &str) -> Option<PathBuf> {
    let path = existing(model.into());
    let installed = installed(model);
    let is_in_catalogue = catalogue::CATALOGUE.iter().any(|entry| entry.name == model);
    if is_in_catalogue { installed.or(path) } else { path.or(installed) }
}

/// The unpacked bundle or the snapshot in the cache that has this name.
pub fn installed(model: &str) -> Option<PathBuf> {
    let repo = Repo::named(model);
    let is_name = !model.contains('/') || repo.is_some();
    let unpacked = existing(unpacked_home().join(short_name(model)).join("model"));
    if is_name && unpacked.is_some() { unpacked } else { repo?.cached() }
}

fn existing(path: PathBuf) -> Option<PathBuf> {
    path.exists().then(|| lone_gguf(&path).unwrap_or(path))
}

/// Returns the name under which a model is packed and unpacked as a bundle.
pub fn short_name(model: &str) -> String {
    let name = catalogue::entry(model).map_or(model, |entry| &entry.name).to_lowercase();
    let name =
        name.trim_end_matches('/').rsplit('/').next().unwrap_or_default().trim_end_matches(".gguf");
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "-")
        .trim_matches(['.', '-'])
        .into()
}

/// Returns the GGUF file in `folder`, if the folder holds exactly one GGUF model and no
/// `config.json`. For a split model, this is the first part.
fn lone_gguf(folder: &Path) -> Option<PathBuf> {
    let is_first = |name: String| {
        quants::split(&name).is_some_and(|(_, parts)| parts == 1 || name.contains("-00001-of-"))
    };
    if folder.join("config.json").exists() {
        return None;
    }
    let files = folder.read_dir().ok()?.flatten();
    let [file] = Vec::from_iter(
        files.filter(|file| is_first(file.file_name().to_string_lossy().to_lowercase())),
    )
    .try_into()
    .ok()?;
    Some(file.path())
}

/// Checks that run on the first files of a download, so that a model which could not be run is
/// refused before its weights are fetched. Each error says why.
#[cfg_attr(not(feature = "hub"), expect(dead_code, reason = "only a download is vetted"))]
pub trait Preflight: Send + Sync {
    /// Checks the contents of `config.json`.
    fn config(&self, json: &serde_json::Value) -> Result<(), String>;
    /// Checks a folder that has all of a model's files except its weights.
    fn folder(&self, folder: &Path) -> Result<(), String>;
    /// Checks a file that holds the first bytes of a GGUF file.
    fn gguf(&self, start: &Path) -> Result<(), String>;
}

/// Finds the folder or GGUF file that `model` names, downloading it if need be.
#[cfg_attr(not(feature = "hub"), expect(unused_variables, reason = "only a download is vetted"))]
pub fn locate(
    model: &str,
    offline: bool,
    preflight: Arc<dyn Preflight>,
    watcher: &Watcher,
) -> Result<PathBuf> {
    if let Some(path) = on_disk(model) {
        return Ok(path);
    }
    let Some(repo) = Repo::named(model) else {
        return Err(Error::Environment(format!(
            "there is no model `{model}`. Give --model a folder, a .gguf file, a Hugging Face id (owner/name, or owner/name:Q4_K_M) or one of: {}",
            catalogue::names()
        )));
    };
    #[cfg(feature = "hub")]
    if !offline {
        let terms = catalogue::entry(model).map(|entry| {
            format!(
                " ({}, {})",
                bytesize::ByteSize(entry.weight_bytes).display().si(),
                entry.licence
            )
        });
        watcher.note(format!(
            "downloading {}{} to {}",
            repo,
            terms.unwrap_or_default(),
            cache().display()
        ));
        return download::fetch(&repo, preflight, watcher);
    }
    watcher.cancel.check()?;
    let why =
        if offline { "--offline or HF_HUB_OFFLINE is set" } else { "this build cannot download" };
    Err(Error::Environment(format!(
        "{repo} is not in {}, and {why}. Run `restitch model pack` on a connected machine and `restitch model unpack` here, or give --model its folder",
        cache().display()
    )))
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Whether a name that came from a download stays within the model's folder.
fn is_inside(file: &str) -> bool {
    Path::new(file).components().all(|part| matches!(part, Component::Normal(_)))
}

impl std::fmt::Display for Repo {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.id)?;
        self.tag.iter().try_for_each(|tag| write!(out, ":{tag}"))
    }
}

impl Repo {
    fn named(model: &str) -> Option<Self> {
        if let Some(entry) = catalogue::entry(model) {
            let revision = entry.revision.clone().unwrap_or("main".into());
            return Some(Self { id: entry.repo.clone(), revision, tag: None });
        }
        let (id, tag) = model.split_once(':').map_or((model, None), |(id, tag)| (id, Some(tag)));
        // Ollama's users are used to writing `hf.co/` before the id.
        let id = id.strip_prefix("hf.co/").unwrap_or(id);
        let (owner, name) = id.split_once('/')?;
        let is_id =
            [owner, name].into_iter().chain(tag).all(is_name) && quants::split(id).is_none();
        is_id.then(|| Self { id: id.into(), revision: "main".into(), tag: tag.map(Into::into) })
    }

    /// Returns the name of the repository's folder in the cache.
    fn folder(&self) -> String {
        format!("models--{}", self.id.replace('/', "--"))
    }

    /// Finds a complete copy of the model in the cache. It prefers the pinned revision, and falls
    /// back to the main branch.
    fn cached(&self) -> Option<PathBuf> {
        let root = cache().join(self.folder());
        let mut snapshots = [&self.revision, "main"].into_iter().map(|revision| {
            let commit = std::fs::read_to_string(root.join("refs").join(revision));
            root.join("snapshots").join(commit.as_deref().unwrap_or(revision).trim())
        });
        let Some(tag) = &self.tag else { return snapshots.find(|folder| is_whole(folder)) };
        // Downloading another GGUF file of the repository may move the branch to a newer commit, so
        // older snapshots are searched too.
        let older = root.join("snapshots").read_dir().into_iter().flatten().flatten();
        snapshots.chain(older.map(|it| it.path())).find_map(|folder| first_part(&folder, tag))
    }
}

fn is_whole(snapshot: &Path) -> bool {
    weight_files(snapshot).is_ok_and(|weights| {
        let mut files = weights.iter().map(String::as_str).chain(REQUIRED);
        files.all(|file| snapshot.join(file).exists())
    })
}

fn first_part(snapshot: &Path, tag: &str) -> Option<PathBuf> {
    let files = walkdir::WalkDir::new(snapshot).into_iter().flatten();
    let files = Vec::from_iter(files.map(|it| it.into_path()).filter(|path| path.is_file()));
    let names = files.iter().filter_map(|path| path.strip_prefix(snapshot).ok()?.to_str());
    Some(snapshot.join(quants::select(names, tag).ok()?[0]))
}

/// The names of the safetensors files that make up the model in `folder`.
pub fn weight_files(folder: &Path) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct ShardIndex {
        weight_map: BTreeMap<String, String>,
    }
    let path = folder.join(SHARD_INDEX);
    if !path.exists() {
        return Ok([WEIGHTS.to_owned()].into());
    }
    let files: BTreeSet<_> = read_json::<ShardIndex>(&path)?.weight_map.into_values().collect();
    match files.iter().find(|file| !is_inside(file)) {
        Some(file) => Err(Error::Environment(format!(
            "{} names `{file}`, outside its folder; download the model again",
            path.display()
        ))),
        None => Ok(files),
    }
}

/// Reads one of a model's JSON files.
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let file = std::fs::File::open(path).or_environment(|| missing(path))?;
    let text = std::io::BufReader::new(encoding_rs_io::DecodeReaderBytes::new(file));
    serde_json::from_reader(text).or_environment(|| damaged(path))
}

pub fn missing(path: &Path) -> String {
    format!(
        "cannot open {}; a model's folder needs {} and its .safetensors files",
        path.display(),
        REQUIRED.join(", ")
    )
}

pub fn damaged(path: &Path) -> String {
    // In the Hub's cache the path is a link to a blob. The message names the blob, because deleting
    // only the link would bring the same bytes back.
    let file = if path.is_symlink() { path.canonicalize().ok() } else { None };
    let file = file.map_or("it".to_owned(), |file| file.display().to_string());
    format!("{} is cut off or damaged; delete {file} and download it again", path.display())
}
