//! Reads the metadata of a GGUF file, which gives the model's configuration, its tokenizer and its
//! chat template.

mod header;
mod shape;
mod vocabulary;

use std::fs::File;
use std::io::{BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use candle_core::quantized::gguf_file::Value;

use self::header::Header;
pub use self::header::TensorInfo;
use super::{Chat, Config, Tokenizer};
use crate::error::{Blame, Error, Result};

/// Tokens that always end a reply, even though converters do not always mark them as end tokens.
const END_TOKENS: [&str; 5] =
    ["<|im_end|>", "<|eot_id|>", "<|end_of_text|>", "<|endoftext|>", "<|EOT|>"];

pub struct Gguf {
    /// One file, or its parts in order. The first holds the metadata.
    pub parts: Vec<(PathBuf, Header)>,
}

fn read(path: PathBuf) -> Result<(PathBuf, Header)> {
    let what = || {
        format!(
            "{} is cut off, not a GGUF file, or quantised in a type that is not supported (below IQ3_S, or FP4); give --model a whole \
         Q4_K_M, Q6_K or Q8_0 file, or a model's folder",
            path.display()
        )
    };
    let file = BufReader::new(File::open(&path).or_environment(|| {
        format!("cannot open {}; a split model needs all its parts", path.display())
    })?);
    let header = Header::read(file).or_environment(what)?;
    Ok((path, header))
}

impl Gguf {
    /// Opens a GGUF model. For a split model, `path` may be any of its parts.
    pub fn open(path: &Path) -> Result<Self> {
        let given = Self { parts: vec![read(path.into())?] };
        let count @ 2.. = given.integer("split.count").unwrap_or(1) else { return Ok(given) };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let Some((stem, end)) = name
            .rsplit_once("-of-")
            .and_then(|(start, end)| Some((start.rsplit_once('-')?.0, end)))
        else {
            return Err(given.refuse("it is one of several parts, and must keep its name, which ends like -00001-of-00003.gguf"));
        };
        Ok(Self {
            parts: (1..=count)
                .map(|part| read(path.with_file_name(format!("{stem}-{part:05}-of-{end}"))))
                .collect::<Result<_>>()?,
        })
    }

    /// Checks the first bytes of a GGUF file, and returns an error if they show that the model
    /// cannot be run. Otherwise it returns the metadata, or `None` if these bytes do not hold all
    /// of it.
    pub fn preflight(start: &Path) -> Result<Option<Self>, String> {
        let header = match File::open(start).and_then(|file| Header::read(BufReader::new(file))) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
            header => header.map_err(|why| why.to_string())?,
        };
        let file = Self { parts: vec![(start.into(), header)] };
        // Later parts list only their tensors.
        if file.integer("split.no").unwrap_or(0) > 0 {
            return Ok(None);
        }
        Config::from_json(&file.as_json())?;
        vocabulary::tokenizer(&file).map_err(|why| why.to_string())?;
        Ok(Some(file))
    }

    fn architecture(&self) -> &str {
        self.text("general.architecture").unwrap_or("unnamed")
    }

    /// Whether the rows of each query and key head are interleaved.
    pub fn is_interleaved(&self) -> bool {
        ["llama", "smollm3", "granite", "granitemoe"].contains(&self.architecture())
    }

    fn tensor(&self, name: &str) -> Option<(&Path, &TensorInfo)> {
        self.parts
            .iter()
            .find_map(|(path, header)| Some((path.as_path(), header.tensors.get(name)?)))
    }

    pub fn chat(&self) -> Result<Chat> {
        let inner = vocabulary::tokenizer(self).map_err(|why| self.refuse(&why.to_string()))?;
        let id = |name: &str| self.integer(&format!("tokenizer.ggml.{name}_token_id"));
        let [bos, eos] = ["bos", "eos"].map(|name| id(name).and_then(|id| inner.id_to_token(id)));
        let ends = ["eos", "eot", "eom"]
            .into_iter()
            .filter_map(id)
            .chain(END_TOKENS.iter().filter_map(|token| inner.token_to_id(token)))
            .collect();
        let tokenizer = Tokenizer::new(inner, ends).map_err(|why| self.refuse(&why.to_string()))?;
        let template = self.text("tokenizer.chat_template");
        Ok(Chat::new(tokenizer, template, &bos.unwrap_or_default(), &eos.unwrap_or_default()))
    }

    fn refuse(&self, why: &str) -> Error {
        Error::Environment(format!(
            "cannot run {}; choose another --model: {why}",
            self.parts[0].0.display()
        ))
    }

    fn value(&self, key: &str) -> Option<&Value> {
        self.parts[0].1.metadata.get(key)
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.value(key)?.to_string().ok().map(String::as_str)
    }

    fn integer(&self, key: &str) -> Option<u32> {
        match self.value(key)? {
            Value::I32(value) => u32::try_from(*value).ok(),
            unsigned => u32::try_from(unsigned.to_u64().ok()?).ok(),
        }
    }

    fn flag(&self, key: &str) -> Option<bool> {
        self.value(key)?.to_bool().ok()
    }

    fn list(&self, key: &str) -> &[Value] {
        self.value(key).and_then(|value| value.to_vec().ok()).map_or(&[], Vec::as_slice)
    }
}
