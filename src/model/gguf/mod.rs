//! The metadata of a GGUF file, restated as transformers would have it so that one reader serves both.

mod vocabulary;

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use candle_core::quantized::gguf_file::{Content, Value};
use serde_json::json;

use super::{Chat, Config, Tokenizer};
use crate::error::{Blame, Error, Result};
use crate::hub::missing;

pub struct Gguf {
    path: PathBuf,
    pub content: Content,
}

impl Gguf {
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = BufReader::new(File::open(path).or_environment(|| missing(path))?);
        let content = Content::read(&mut file).or_environment(|| {
            format!(
                "{} is cut off, not a GGUF file, or quantised in a type that is not supported; \
                 give --model a whole Q4_K_M, Q6_K or Q8_0 file, or a model's folder",
                path.display()
            )
        })?;
        Ok(Self { path: path.into(), content })
    }

    pub fn config(&self) -> Result<Config> {
        let tensors = &self.content.tensor_infos;
        let size = |key: &str| self.integer(&format!("llama.{key}"));
        let float = |key: &str| self.content.metadata.get(&format!("llama.{key}"))?.to_f32().ok();
        let head = size("attention.key_length").or(size("rope.dimension_count"));
        if size("expert_count").is_some_and(|count| count > 0) {
            return Err(self.refuse("it is a mixture of experts"));
        }
        if self.integer("split.count").is_some_and(|count| count > 1) {
            return Err(
                self.refuse("it is one of several parts; join them with llama-gguf-split --merge")
            );
        }
        if size("rope.dimension_count").is_some_and(|rotated| Some(rotated) != head) {
            return Err(self.refuse("it rotates only part of each head"));
        }
        let factor = float("rope.scaling.factor").or(float("rope.scale_linear"));
        let scaling = self.text("llama.rope.scaling.type").or(factor.map(|_| "linear"));
        let json = json!({
            "model_type": self.text("general.architecture"),
            "vocab_size": tensors.get("token_embd.weight").and_then(|info| info.shape.dims().first()),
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
            "tie_word_embeddings": !tensors.contains_key("output.weight"),
            "attention_bias": tensors.keys().any(|name| name.ends_with(".bias")),
        });
        let mut config = super::load::config(&self.path, &json)?;
        // Llama 3's scaling comes as a divisor for each frequency.
        if let Some(info) = tensors.get("rope_freqs.weight") {
            let cpu = &candle_core::Device::Cpu;
            let divisors = File::open(&self.path)
                .map_err(Into::into)
                .and_then(|mut file| info.read(&mut file, self.content.tensor_data_offset, cpu))
                .and_then(|tensor| tensor.dequantize(cpu)?.to_vec1::<f32>())
                .or_environment(|| crate::hub::damaged(&self.path))?;
            config
                .frequencies
                .iter_mut()
                .zip(divisors)
                .for_each(|(frequency, by)| *frequency /= by);
        }
        Ok(config)
    }

    pub fn chat(&self) -> Result<Chat> {
        let inner = vocabulary::tokenizer(self).map_err(|why| self.refuse(&why.to_string()))?;
        let id = |name: &str| self.integer(&format!("tokenizer.ggml.{name}_token_id"));
        let [bos, eos] = ["bos", "eos"].map(|name| id(name).and_then(|id| inner.id_to_token(id)));
        let ends = ["eos", "eot", "eom"].into_iter().filter_map(id).collect();
        let tokenizer = Tokenizer::new(inner, ends).map_err(|why| self.refuse(&why.to_string()))?;
        let template = self.text("tokenizer.chat_template").map(Into::into);
        Chat::new(tokenizer, template, &bos.unwrap_or_default(), &eos.unwrap_or_default())
    }

    fn refuse(&self, why: &str) -> Error {
        Error::Environment(format!(
            "cannot run {}; choose another --model: {why}",
            self.path.display()
        ))
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.content.metadata.get(key)?.to_string().ok().map(String::as_str)
    }

    fn integer(&self, key: &str) -> Option<u32> {
        match self.content.metadata.get(key)? {
            Value::I32(value) => u32::try_from(*value).ok(),
            unsigned => u32::try_from(unsigned.to_u64().ok()?).ok(),
        }
    }

    fn flag(&self, key: &str) -> Option<bool> {
        self.content.metadata.get(key)?.to_bool().ok()
    }

    fn list(&self, key: &str) -> &[Value] {
        self.content
            .metadata
            .get(key)
            .and_then(|value| value.to_vec().ok())
            .map_or(&[], Vec::as_slice)
    }
}
