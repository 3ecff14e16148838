//! A ranker's file: safetensors, with its format and its [`Design`] as JSON in the metadata.
//!
//! Format 1 also fixes how a function becomes features, the encoders' sizes, and their tensors' names.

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

/// The file's bytes, and what it says of itself.
fn read(path: &Path) -> Result<(memmap2::Mmap, Value)> {
    let unreadable = || format!("cannot read the ranker {}", path.display());
    let file = std::fs::File::open(path).or_input(unreadable)?;
    // SAFETY: it is read at once, and a ranker is replaced whole, never written in place.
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
    /// A graph's model must be on disk: a file is no reason to download one.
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

    /// Fails now where [`save`](Self::save) would fail after the training, or would destroy something else.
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
