//! Writes a model or an adapter into a bundle, and records the digest of each file as it goes.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

use super::{BundleManifest, FORMAT, HashingWriter, MANIFEST, SUMS};
use crate::digest::hex;
use crate::error::{Blame, Error, Result};
use crate::hub::{self, CONFIG_FILES, LICENCE_FILES, SHARD_INDEX, Watcher, catalogue};
use crate::model::weights::Adapter;
use crate::model::{ModelOptions, ModelSource};

const QUANTISED: &str = "quantised.safetensors";
const NO_ROOM: &str = "cannot write the bundle; is there room?";

struct Packer<'a> {
    tar: tar::Builder<&'a File>,
    sums: String,
    watcher: &'a Watcher,
}

/// Packs the model that `options` name into the file `to`. The bundle is written under a temporary
/// name, so `to` appears only when it is complete.
pub fn pack(options: &ModelOptions, to: &Path, watcher: &Watcher) -> Result<BundleManifest> {
    if to.exists() {
        return Err(Error::Input(format!(
            "{} exists; remove it, or name another file",
            to.display()
        )));
    }
    let folder = std::path::absolute(to).map(|path| path.with_file_name(""));
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let file = folder
        .and_then(|folder| builder.tempfile_in(folder))
        .or_input(|| format!("cannot write {}", to.display()))?;
    let mut packer =
        Packer { tar: tar::Builder::new(file.as_file()), sums: String::new(), watcher };
    let manifest = match Adapter::locate(options.model.as_ref()) {
        Ok(folder) => packer.adapter(&folder, name_of(&options.model))?,
        Err(_) => packer.model(options)?,
    };
    packer.text(SUMS, &packer.sums.clone())?;
    let Packer { tar, .. } = { packer };
    tar.into_inner().and_then(File::sync_all).or_environment(|| NO_ROOM)?;
    file.persist(to).or_environment(|| NO_ROOM).map(|_| manifest)
}

fn name_of(model: &str) -> String {
    let real =
        Path::new(model).canonicalize().map_or(model.into(), |path| path.display().to_string());
    let name = hub::short_name(&real);
    if name.is_empty() { "model".into() } else { name }
}

/// Returns the text for the bundle's `LICENSE`: the model's own licence file if it has one, and
/// otherwise the standard text of the licence that the catalogue names.
fn licence(model: &Path, manifest: &BundleManifest, watcher: &Watcher) -> String {
    let own = LICENCE_FILES
        .iter()
        .filter(|name| name.starts_with("LICENSE"))
        .find_map(|name| std::fs::read_to_string(model.join(name)).ok());
    own.unwrap_or_else(|| match manifest.licence.as_deref() {
        Some("Apache-2.0") => include_str!("../../LICENSE-APACHE").into(),
        named => {
            watcher.note("the model has no licence file, so the bundle has none; see its publisher's page before passing it on".into());
            format!("This model came with no licence file. Its licence is {}.\n", named.unwrap_or("not known"))
        }
    })
}

impl Packer<'_> {
    fn model(&mut self, options: &ModelOptions) -> Result<BundleManifest> {
        let watcher = self.watcher;
        let source = ModelSource::open(options, watcher)?;
        source.chat()?;
        let path = source.path().to_owned();
        let entry = catalogue::entry(&options.model);
        if source.converts() && !path.is_dir() {
            return Err(Error::Input(
                "a GGUF file is packed as it is; drop --quant, or quantise it with llama.cpp first"
                    .into(),
            ));
        }
        let manifest = BundleManifest {
            format: FORMAT,
            name: name_of(&options.model),
            licence: entry.map(|entry| entry.licence.clone()),
            precision: source.precision(),
        };
        self.text(MANIFEST, &format!("{:#}\n", serde_json::json!(manifest)))?;
        self.text("LICENSE", &licence(&path, &manifest, watcher))?;
        let index = (!source.converts()).then_some(SHARD_INDEX);
        let beside =
            CONFIG_FILES.into_iter().chain(LICENCE_FILES).chain(index).map(|name| path.join(name));
        beside.filter(|file| file.is_file()).try_for_each(|file| self.file(&path, &file))?;
        if source.converts() {
            let index = serde_json::json!({ "weight_map": { "all": QUANTISED } });
            self.text(&format!("model/{SHARD_INDEX}"), &index.to_string())?;
            self.add(&format!("model/{QUANTISED}"), 0, |out| source.write_converted(out, watcher))?;
        } else {
            source.weight_files().iter().try_for_each(|file| self.file(&path, file))?;
        }
        Ok(manifest)
    }

    /// Packs an adapter's two files and its licence files. The checkpoint and the other files of a
    /// training folder are left out.
    fn adapter(&mut self, folder: &Path, name: String) -> Result<BundleManifest> {
        let manifest = BundleManifest {
            format: FORMAT,
            name,
            licence: None,
            precision: BundleManifest::ADAPTER.into(),
        };
        self.text(MANIFEST, &format!("{:#}\n", serde_json::json!(manifest)))?;
        let terms =
            LICENCE_FILES.into_iter().map(|name| folder.join(name)).filter(|file| file.is_file());
        Adapter::files(folder)
            .into_iter()
            .chain(terms)
            .try_for_each(|file| self.file(folder, &file))?;
        Ok(manifest)
    }

    fn add(
        &mut self,
        name: &str,
        size: u64,
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Regular);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        let entry = self.tar.append_writer(&mut header, name).or_environment(|| NO_ROOM)?;
        let mut out = HashingWriter::new(entry, format!("packing {name}"), size, self.watcher);
        let written = write(&mut out);
        self.watcher.cancel.check().and(written)?;
        self.sums += &format!("{}  {name}\n", hex(out.hash));
        out.inner.finish().or_environment(|| NO_ROOM)
    }

    fn text(&mut self, name: &str, text: &str) -> Result<()> {
        self.add(name, 0, |out| out.write_all(text.as_bytes()).or_environment(|| NO_ROOM))
    }

    /// Adds one of the model's files. A file from the Hub's cache is first checked against its
    /// known digest, because the bundle would otherwise give a corrupted file a new, matching
    /// digest.
    fn file(&mut self, model: &Path, path: &Path) -> Result<()> {
        if let Some(digest) = hub::name_in_cache(path)
            && !hub::has_digest(path, &digest, self.watcher)?
        {
            return Err(Error::Environment(hub::damaged(path)));
        }
        // Ollama stores GGUF files without an extension, so such a file gets a standard name.
        let name: PathBuf = match path.strip_prefix(model) {
            Ok(inside) if model.is_dir() => inside.into(),
            _ if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gguf")) => {
                path.file_name().unwrap_or_default().into()
            }
            _ => "model.gguf".into(),
        };
        let file = File::open(path).or_environment(|| hub::missing(path))?;
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        self.add(&format!("model/{}", name.display()), size, |out| {
            io::copy(&mut BufReader::with_capacity(1 << 20, file), out)
                .map(drop)
                .or_environment(|| NO_ROOM)
        })
    }
}
