//! Reads a bundle. Its files are extracted into a staging folder, which is moved into place only
//! after every digest has been checked.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};

use super::{BundleManifest, FORMAT, HashingWriter, MANIFEST, SUMS, listed};
use crate::digest::hex;
use crate::error::{Blame, Error, Result};
use crate::hub::{self, Watcher};

const MAX_FILES: usize = 1000;
const MAX_TEXT_BYTES: u64 = 1 << 20;
const STAGING: &str = ".unpacking";

/// Unpacks the bundle at `path`. Returns its manifest and the folder that now holds it.
pub fn unpack(path: &Path, watcher: &Watcher) -> Result<(BundleManifest, PathBuf)> {
    let bundle = File::open(path).or_input(|| format!("cannot read {}", path.display()))?;
    let home = hub::unpacked_home();
    let no_room = || {
        format!(
            "cannot write in {}; make room, or point XDG_DATA_HOME at another disk",
            home.display()
        )
    };
    // The lock allows one unpacking at a time. Anything in the staging folder was therefore left by
    // a process that was killed, and can be removed.
    let _lock = fs::create_dir_all(&home)
        .and_then(|()| File::open(&home))
        .and_then(|folder| folder.lock().map(|()| folder))
        .or_environment(no_room)?;
    _ = fs::remove_dir_all(home.join(STAGING));
    let staging = tempfile::Builder::new()
        .prefix(STAGING)
        .rand_bytes(0)
        .tempdir_in(&home)
        .or_environment(no_room)?;
    let new = staging.path().join("new");
    let manifest = read(path, bundle, Some(&new), watcher)?;

    let folder = home.join(&manifest.name);
    if folder.exists() {
        if fs::read(folder.join(SUMS)).ok() != fs::read(new.join(SUMS)).ok() {
            return Err(Error::Input(format!(
                "another bundle has been unpacked as {}; delete that folder first",
                folder.display()
            )));
        }
        fs::rename(&folder, staging.path().join("old")).or_environment(no_room)?;
    }
    fs::rename(new, &folder).or_environment(no_room).map(|()| (manifest, folder))
}

/// Checks a whole bundle, and writes its files below `to` if that is given.
pub fn read(
    path: &Path,
    bundle: impl Read,
    to: Option<&Path>,
    watcher: &Watcher,
) -> Result<BundleManifest> {
    let refuse = |why: &dyn std::fmt::Display| {
        let why: String = why.to_string().chars().take(200).collect();
        Error::Input(format!(
            "{} is damaged, cut off or not a bundle ({why}); copy it again, or make it with `restitch model pack`",
            path.display()
        ))
    };
    let mut archive = tar::Archive::new(BufReader::with_capacity(1 << 20, bundle));
    let mut digests = BTreeMap::new();
    let mut manifest = None;
    let mut sums = Vec::new();
    for entry in archive.entries().map_err(|error| refuse(&error))? {
        let mut entry = entry.map_err(|error| refuse(&error))?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let size = entry.size();
        let is_text = [MANIFEST, SUMS].contains(&name.as_str());
        let is_inside =
            Path::new(&name).components().all(|part| matches!(part, Component::Normal(_)))
                && (is_text || name == "LICENSE" || name.starts_with("model/"));
        if !is_inside
            || !entry.header().entry_type().is_file()
            || digests.contains_key(&name)
            || digests.len() > MAX_FILES
            || is_text && size > MAX_TEXT_BYTES
        {
            return Err(refuse(&format!("it holds `{name}`")));
        }
        let mut text = Vec::new();
        if is_text {
            entry.read_to_end(&mut text).map_err(|error| refuse(&error))?;
        }
        let mut copy = |out: &mut dyn Write| {
            let mut out = HashingWriter::new(out, format!("checking {name}"), size, watcher);
            io::copy(&mut BufReader::with_capacity(1 << 20, text.chain(&mut entry)), &mut out)
                .map(|_| hex(out.hash))
        };
        let digest = match to.map(|to| to.join(&name)) {
            None => copy(&mut io::sink()),
            Some(target) => fs::create_dir_all(target.with_file_name(""))
                .and_then(|()| File::create_new(target))
                .and_then(|mut file| {
                    copy(&mut file).and_then(|digest| file.sync_all().map(|()| digest))
                }),
        };
        watcher.cancel.check()?;
        let digest = digest.or_environment(|| {
            format!("cannot unpack `{name}`; is there room? XDG_DATA_HOME chooses the disk")
        })?;
        match name.as_str() {
            MANIFEST => {
                manifest = Some(
                    parse(path, &text)
                        .unwrap_or_else(|| Err(refuse(&"its bundle.json cannot be read")))?,
                )
            }
            SUMS => sums = text,
            _ => {}
        }
        digests.insert(name, digest);
    }
    digests.remove(SUMS).ok_or_else(|| refuse(&"it has no SHA256SUMS"))?;
    let sums = String::from_utf8_lossy(&sums);
    let expected = BTreeMap::from_iter(listed(&sums));
    let mut names = expected.keys().copied().chain(digests.keys().map(String::as_str));
    match names.find(|name| expected.get(name).copied() != digests.get(*name).map(String::as_str)) {
        Some(name) => Err(refuse(&format!("`{name}` does not match its digest"))),
        None => manifest.ok_or_else(|| refuse(&"it has no bundle.json")),
    }
}

fn parse(path: &Path, json: &[u8]) -> Option<Result<BundleManifest>> {
    let json: serde_json::Value = serde_json::from_slice(json).ok()?;
    let format = json["format"].as_u64()?;
    if format != u64::from(FORMAT) {
        return Some(Err(Error::Input(format!(
            "{} has format {format}, and this release reads {FORMAT}; use a newer restitch",
            path.display()
        ))));
    }
    serde_json::from_value(json)
        .ok()
        .filter(|it: &BundleManifest| !it.name.is_empty() && hub::short_name(&it.name) == it.name)
        .map(Ok)
}
