//! The metadata of a GGUF file, restated as transformers would have it so that one reader serves both.

mod vocabulary;

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use candle_core::quantized::gguf_file::{Content, TensorInfo, Value};
use serde_json::json;

use super::{Chat, Config, Tokenizer};
use crate::error::{Blame, Error, Result, contained};

/// Converters do not always mark these as ending a reply.
const END_TOKENS: [&str; 5] =
    ["<|im_end|>", "<|eot_id|>", "<|end_of_text|>", "<|endoftext|>", "<|EOT|>"];

pub struct Gguf {
    /// One file, or its parts in order. The first holds the metadata.
    pub parts: Vec<(PathBuf, Content)>,
}

fn read(path: PathBuf) -> Result<(PathBuf, Content)> {
    let what = || {
        format!(
            "{} is cut off, not a GGUF file, or quantised in a type that is not supported (IQ, TQ, MXFP4); give --model a whole \
         Q4_K_M, Q6_K or Q8_0 file, or a model's folder",
            path.display()
        )
    };
    let mut file = BufReader::new(File::open(&path).or_environment(|| {
        format!("cannot open {}; a split model needs all its parts", path.display())
    })?);
    let content = contained(|| Content::read(&mut file)).or_environment(what)?;
    Ok((path, content))
}

impl Gguf {
    /// Any part of a split model leads to the others.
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

    fn architecture(&self) -> &str {
        self.text("general.architecture").unwrap_or("unnamed")
    }

    /// Whether the rows of each query and key head are interleaved.
    pub fn is_interleaved(&self) -> bool {
        ["llama", "smollm3"].contains(&self.architecture())
    }

    fn tensor(&self, name: &str) -> Option<(&(PathBuf, Content), &TensorInfo)> {
        self.parts.iter().find_map(|part| Some((part, part.1.tensor_infos.get(name)?)))
    }

    pub fn config(&self) -> Result<Config> {
        let kind = self.architecture();
        let size = |key: &str| self.integer(&format!("{kind}.{key}"));
        let float = |key: &str| self.value(&format!("{kind}.{key}"))?.to_f32().ok();
        let head = size("attention.key_length").or(size("rope.dimension_count"));
        if size("expert_count").is_some_and(|count| count > 0) {
            return Err(self.refuse("it is a mixture of experts"));
        }
        if size("rope.dimension_count").is_some_and(|rotated| Some(rotated) != head) {
            return Err(self.refuse("it rotates only part of each head"));
        }
        let factor = float("rope.scaling.factor").or(float("rope.scale_linear"));
        let scaling = self.text(&format!("{kind}.rope.scaling.type")).or(factor.map(|_| "linear"));
        let json = json!({
            "model_type": kind,
            "vocab_size": self.tensor("token_embd.weight").and_then(|(_, info)| info.shape.dims().first()),
            "hidden_size": size("embedding_length"),
            "intermediate_size": size("feed_forward_length"),
            "num_hidden_layers": size("block_count"),
            "num_attention_heads": size("attention.head_count"),
            "num_key_value_heads": size("attention.head_count_kv"),
            "head_dim": head,
            "max_position_embeddings": size("context_length"),
            "rms_norm_eps": float("attention.layer_norm_rms_epsilon"),
            "rope_theta": float("rope.freq_base"),
            "rope_scaling": { "type": scaling.filter(|&kind| kind != "none"), "factor": factor.unwrap_or(1.0) },
            "tie_word_embeddings": self.tensor("output.weight").is_none(),
            "attention_bias": self.parts.iter().any(|(_, part)| part.tensor_infos.keys().any(|name| name.ends_with(".bias"))),
            "sliding_window": size("attention.sliding_window").filter(|&window| window > 0),
            "use_sliding_window": true,
        });
        let mut config = super::load::config(&self.parts[0].0, &json)?;
        // Llama 3's scaling comes as a divisor for each frequency.
        if let Some(((path, part), info)) = self
            .tensor("rope_freqs.weight")
            .filter(|(_, info)| info.shape.dims() == [config.heads().dim / 2])
        {
            let cpu = &candle_core::Device::Cpu;
            let divisors = File::open(path)
                .map_err(Into::into)
                .and_then(|mut file| info.read(&mut file, part.tensor_data_offset, cpu))
                .and_then(|tensor| tensor.dequantize(cpu)?.to_vec1::<f32>())
                .or_environment(|| crate::hub::damaged(path))?;
            for layer in &mut config.layers {
                layer
                    .frequencies
                    .iter_mut()
                    .zip(&divisors)
                    .for_each(|(frequency, by)| *frequency /= by);
            }
        }
        Ok(config)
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
        let template = self.text("tokenizer.chat_template").map(Into::into);
        Chat::new(tokenizer, template, &bos.unwrap_or_default(), &eos.unwrap_or_default())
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
