//! Saves and loads a ranker. The file is in safetensors format, with a format number and the
//! [`RankerConfig`] as JSON in its metadata.
//!
//! Format 1 also fixes the input features, the sizes of the encoders, and the names of their
//! tensors.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use candle_core::Device;
use safetensors::SafeTensors;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Ranker, RankerConfig};
use crate::error::{Blame, Error, Result};
use crate::hub::Watcher;
use crate::learn::Tensors;
use crate::learn::custom_backward::values;
use crate::model::ModelOptions;

const FORMAT: u64 = 1;
const KEY: &str = "restitch.ranker";

/// Maps a ranker's file, and returns its bytes and its JSON metadata.
fn read(path: &Path) -> Result<(memmap2::Mmap, Value)> {
    let unreadable = || format!("cannot read the ranker {}", path.display());
    let file = std::fs::File::open(path).or_input(unreadable)?;
    // SAFETY: the mapping is valid while the file is unchanged. It is used only briefly, and `save`
    // replaces a ranker by renaming a new file, never by writing in place.
    let bytes = unsafe { memmap2::Mmap::map(&file) }.or_input(unreadable)?;
    let header = SafeTensors::read_metadata(&bytes).ok();
    let header_json =
        header.and_then(|(_, it)| serde_json::from_str(it.metadata().as_ref()?.get(KEY)?).ok());
    header_json.map(|header_json| (bytes, header_json)).ok_or_else(|| {
        Error::Input(format!(
            "{} is not a whole ranker; `restitch train ranker` makes one",
            path.display()
        ))
    })
}

impl Ranker {
    /// Loads a ranker. The language model of a graph encoder must already be on disk, because
    /// opening a file should never start a download.
    pub fn open(path: &Path, options: &ModelOptions, watcher: &Watcher) -> Result<Self> {
        let (bytes, header_json) = read(path)?;
        let name = path.display();
        if header_json["format"] != FORMAT {
            return Err(Error::Input(format!(
                "{name} is of format {}; upgrade restitch, or train it again",
                header_json["format"]
            )));
        }
        let damaged = || format!("{name} is damaged; train it again");
        let config: RankerConfig = serde_json::from_value(header_json).or_input(damaged)?;
        let ranker =
            Self::new(config, 0, &ModelOptions { offline: true, ..options.clone() }, watcher)?;
        let mut found =
            candle_core::safetensors::load_buffer(&bytes, &Device::Cpu).or_input(damaged)?;
        let take = |(name, new): (&String, &candle_core::Tensor)| {
            let own = found.remove(name).filter(|it| it.shape() == new.shape())?;
            values(&own).ok()?.iter().all(|it| it.is_finite()).then(|| (name.clone(), own))
        };
        let weights: Option<Tensors> = ranker.weights.iter().map(take).collect();
        Ok(Self { weights: weights.ok_or_else(|| Error::Input(damaged()))?, ..ranker })
    }

    /// Checks before training that [`save`](Self::save) can write to `path`, and that it would not
    /// overwrite a file that is not a ranker.
    pub fn check_out(path: &Path) -> Result<()> {
        if path.exists() && read(path).is_err() {
            return Err(Error::Input(format!(
                "{} is not a ranker, and would be lost; give another --out",
                path.display()
            )));
        }
        draft(path).map(drop)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let mut header_json = json!(self.config);
        let failed = || format!("cannot write {}", path.display());
        header_json["format"] = FORMAT.into();
        let metadata = HashMap::from([(KEY.to_owned(), header_json.to_string())]);
        let bytes = safetensors::serialize(&self.weights, Some(metadata)).or_environment(failed)?;
        let mut draft = draft(path)?;
        draft.write_all(&bytes).or_environment(failed)?;
        draft.persist(path).map(drop).or_environment(failed)
    }
}

fn draft(path: &Path) -> Result<tempfile::NamedTempFile> {
    let plain = |path: &Path| std::fs::File::create_new(path);
    let made =
        tempfile::Builder::new().make_in(Path::new(".").join(path).with_file_name(""), plain);
    made.or_input(|| format!("cannot write --out {}", path.display()))
}

pub fn digest(ranker: &Ranker) -> String {
    let mut hash = Sha256::new().chain_update(json!(ranker.config).to_string());
    for values in ranker.weights.values().flat_map(values) {
        hash.update(bytemuck::cast_slice::<f32, u8>(&values));
    }
    crate::digest::hex(hash)[..16].into()
}
