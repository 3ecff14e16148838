//! Translates a GGUF file's metadata into the form of `config.json`, so that one parser handles
//! both formats.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use serde_json::{Value, json};

use super::Gguf;
use crate::error::{Blame, Result};
use crate::model::{Config, Mixer};
use crate::ops::Stored;

impl Gguf {
    pub fn config(&self) -> Result<Config> {
        if self.value("prism.hadamard.version").is_some() {
            return Err(self.refuse("its weights need a Hadamard transform of their inputs"));
        }
        let mut config = Config::of_model(&self.parts[0].0, &self.as_json())?;
        config.as_trained = false;
        for layer in &mut config.layers {
            if let Mixer::Recurrent(shape) = layer {
                shape.tiled = true;
            }
        }
        if let Some(divisors) = self.rope_divisors(config.heads().dim / 2)? {
            for shape in config.attentions_mut() {
                shape
                    .frequencies
                    .iter_mut()
                    .zip(&divisors)
                    .for_each(|(frequency, by)| *frequency /= by);
            }
        }
        Ok(config)
    }

    /// Returns the number of multi-token prediction layers, which follow the decoder's layers and
    /// are not run.
    pub fn spare_layers(&self) -> u32 {
        self.integer(&format!("{}.nextn_predict_layers", self.architecture())).unwrap_or(0)
    }

    pub(super) fn as_json(&self) -> Value {
        let kind = self.architecture();
        let key = |key: &str| format!("{kind}.{key}");
        let size = |name: &str| self.integer(&key(name));
        let float = |name: &str| self.value(&key(name))?.to_f32().ok();
        let head = size("attention.key_length").or(size("rope.dimension_count"));
        let factor = float("rope.scaling.factor").or(float("rope.scale_linear"));
        let scaling = self.text(&key("rope.scaling.type")).or(factor.map(|_| "linear"));
        let layers = size("block_count").map(|count| count.saturating_sub(self.spare_layers()));
        let layer_type = |flag: &super::Value| match flag.to_bool() {
            Ok(true) => "linear_attention",
            _ => "full_attention",
        };
        let flags = self.list(&key("attention.recurrent_layers"));
        let layer_types =
            Vec::from_iter(flags.iter().take(layers.unwrap_or(0) as usize).map(layer_type));
        let model_type = match kind {
            "qwen3moe" => "qwen3_moe",
            "qwen35" => "qwen3_5",
            "qwen35moe" => "qwen3_5_moe",
            other => other,
        };
        let embedded =
            self.tensor("token_embd.weight").and_then(|(_, it)| it.shape.first().copied());
        json!({
            "model_type": model_type,
            "vocab_size": embedded.unwrap_or(self.list("tokenizer.ggml.tokens").len()),
            "hidden_size": size("embedding_length"),
            "intermediate_size": size("feed_forward_length"),
            "num_hidden_layers": layers,
            "num_attention_heads": size("attention.head_count"),
            "num_key_value_heads": size("attention.head_count_kv"),
            "head_dim": head,
            "max_position_embeddings": size("context_length"),
            "rms_norm_eps": float("attention.layer_norm_rms_epsilon"),
            "rope_theta": float("rope.freq_base"),
            "partial_rotary_factor": size("rope.dimension_count").zip(head).map(|(part, all)| part as f32 / all as f32),
            "rope_scaling": { "type": scaling.filter(|&kind| kind != "none"), "factor": factor.unwrap_or(1.0) },
            "tie_word_embeddings": self.tensor("output.weight").is_none(),
            "attention_bias": self.tensor("blk.0.attn_q.bias").is_some(),
            "sliding_window": size("attention.sliding_window").filter(|&window| window > 0),
            "use_sliding_window": true,

            "num_experts": size("expert_count"),
            "num_experts_per_tok": size("expert_used_count"),
            "moe_intermediate_size": size("expert_feed_forward_length"),
            "shared_expert_intermediate_size": size("expert_shared_feed_forward_length"),
            "norm_topk_prob": true,

            "layer_types": (!layer_types.is_empty()).then_some(layer_types),
            "full_attention_interval": size("full_attention_interval"),
            "linear_conv_kernel_dim": size("ssm.conv_kernel"),
            "linear_key_head_dim": size("ssm.state_size"),
            "linear_value_head_dim": size("ssm.inner_size").and_then(|all| all.checked_div(size("ssm.time_step_rank")?)),
            "linear_num_key_heads": size("ssm.group_count"),
            "linear_num_value_heads": size("ssm.time_step_rank"),

            "attention_multiplier": float("attention.scale"),
            "embedding_multiplier": float("embedding_scale"),
            "residual_multiplier": float("residual_scale"),
            "logits_scaling": float("logit_scale"),
        })
    }

    /// Reads Llama 3's RoPE scaling, which GGUF stores as a tensor with one divisor for each
    /// frequency.
    fn rope_divisors(&self, count: usize) -> Result<Option<Vec<f32>>> {
        let found = self.tensor("rope_freqs.weight");
        let Some((path, listed)) =
            found.filter(|(_, it)| it.shape == [count] && it.dtype.block_size() == 1)
        else {
            return Ok(None);
        };
        let mut bytes = vec![0; listed.dtype.bytes(count)];
        File::open(path)
            .and_then(|mut file| {
                file.seek(SeekFrom::Start(listed.offset)).and_then(|_| file.read_exact(&mut bytes))
            })
            .or_environment(|| crate::hub::damaged(path))?;
        Stored { dtype: listed.dtype, rows: 1, columns: count, bytes }.to_f32(0..1).map(Some)
    }
}
