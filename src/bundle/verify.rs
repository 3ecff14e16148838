//! Checks a bundle, or a model on disk, against the digests that came with it.

use std::path::{Path, PathBuf};

use super::{SUMS, listed, unpack};
use crate::error::{Blame, Error, Result};
use crate::hub::{self, Watcher};
use crate::model::weights::Adapter;
use crate::model::{Gguf, ModelOptions, ModelSource, locate};

/// Verifies the bundle or model that `options` name, and returns a sentence that says what was
/// checked. Any mismatch is an error.
pub fn verify(options: &ModelOptions, watcher: &Watcher) -> Result<String> {
    let path = locate(&options.model, watcher)?;
    let mut head = [0; 4];
    if path.is_file()
        && std::fs::File::open(&path)
            .and_then(|mut file| std::io::Read::read_exact(&mut file, &mut head))
            .is_ok()
        && &head != b"GGUF"
    {
        let file =
            std::fs::File::open(&path).or_input(|| format!("cannot read {}", path.display()))?;
        return Ok(format!(
            "the bundle of {} is whole",
            unpack::read(&path, file, None, watcher)?.name
        ));
    }
    let expected = expected(&path);
    for (file, digest) in &expected {
        if !hub::has_digest(file, digest, watcher)? {
            return Err(Error::Environment(hub::damaged(file)));
        }
    }
    // An adapter cannot be opened without its model, so only its digests are checked.
    if Adapter::locate(&path).is_err() || expected.is_empty() {
        ModelSource::open(options, watcher)?.chat()?;
    }
    Ok(match expected.len() {
        0 => "its tensors and tokenizer are all there; it came with no digests, so their contents are unchecked".into(),
        count => format!("all {count} files match their digests"),
    })
}

/// Returns the expected digest of each file. The digests come from the bundle that the model was
/// unpacked from, or else from the file names in the Hub's cache.
fn expected(model: &Path) -> Vec<(PathBuf, String)> {
    let bundle = model.ancestors().take(3).find(|it| it.ends_with("model")).and_then(Path::parent);
    if let Some((folder, sums)) =
        bundle.and_then(|folder| Some((folder, std::fs::read_to_string(folder.join(SUMS)).ok()?)))
    {
        return listed(&sums).map(|(name, digest)| (folder.join(name), digest.into())).collect();
    }
    let inside = model.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let parts = match Gguf::open(model) {
        Ok(gguf) => gguf.parts.into_iter().map(|(path, _)| path).collect(),
        Err(_) => vec![model.into()],
    };
    inside
        .chain(parts)
        .filter(|file| file.is_file())
        .filter_map(|file| hub::name_in_cache(&file).map(|digest| (file, digest)))
        .collect()
}
