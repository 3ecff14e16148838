//! Parses a model's `config.json`. Any option that the decoder does not implement is refused,
//! because ignoring it would give wrong output without an error.

use serde::Deserialize;
use serde_json::Value;

use super::rope::RopeConfig;
use super::{Config, Mixer, Multipliers, olmo};
use crate::ops::{AttentionShape, ExpertShape, Heads, RecurrentShape, WINDOW};

const KINDS: [&str; 11] = [
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "qwen3_5",
    "qwen3_5_moe",
    "smollm3",
    "granite",
    "granitemoe",
    "fanformer",
];

#[derive(Deserialize)]
struct ConfigFile {
    #[serde(skip)]
    kind: &'static str,
    vocab_size: u32,
    hidden_size: u32,
    intermediate_size: Option<u32>,
    num_hidden_layers: u16,
    num_attention_heads: u16,
    num_key_value_heads: Option<u16>,
    head_dim: Option<u32>,
    max_position_embeddings: u32,
    rms_norm_eps: f32,
    rope_theta: Option<f32>,
    rope_scaling: Option<RopeConfig>,
    rope_parameters: Option<RopeConfig>,
    hidden_act: Option<String>,
    sliding_window: Option<u32>,
    use_sliding_window: Option<bool>,
    partial_rotary_factor: Option<f32>,
    /// Used by SmolLM3. Despite the name, a 1 marks a layer that has RoPE.
    no_rope_layers: Option<Vec<u8>>,
    no_rope_layer_interval: Option<u16>,
    #[serde(default)]
    tie_word_embeddings: bool,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,

    num_experts: Option<u16>,
    num_local_experts: Option<u16>,
    num_experts_per_tok: Option<u16>,
    moe_intermediate_size: Option<u32>,
    shared_expert_intermediate_size: Option<u32>,
    #[serde(default)]
    norm_topk_prob: bool,
    decoder_sparse_step: Option<u16>,
    mlp_only_layers: Option<Vec<u16>>,

    layer_types: Option<Vec<String>>,
    full_attention_interval: Option<u16>,
    linear_conv_kernel_dim: Option<usize>,
    linear_key_head_dim: Option<u16>,
    linear_value_head_dim: Option<u16>,
    linear_num_key_heads: Option<u8>,
    linear_num_value_heads: Option<u8>,

    attention_multiplier: Option<f32>,
    embedding_multiplier: Option<f32>,
    residual_multiplier: Option<f32>,
    logits_scaling: Option<f32>,

    p_ratio: Option<f32>,
}

impl Config {
    /// Parses the contents of `config.json`. The error says which feature of the model is
    /// unsupported.
    pub fn from_json(json: &Value) -> Result<Self, String> {
        let renamed = olmo::renamed(json)?;
        let json = renamed.as_ref().unwrap_or(json);
        let file = ConfigFile::new(json)?;
        let heads = file.heads()?;
        let experts = file.experts()?;
        let feed_forward = match file.kind {
            "qwen3_5_moe" => size(file.shared_expert_intermediate_size)?,
            _ if experts.is_some() => 0,
            _ => size(file.intermediate_size)?,
        };
        let rope = file.rope_parameters.clone().or(file.rope_scaling.clone()).unwrap_or_default();
        let rotated = file.rotated(&rope, heads.dim)?;
        let theta = positive("rope_theta", rope.rope_theta.or(file.rope_theta).or(Some(10_000.0)))?;
        let frequencies = rope.frequencies(theta, rotated)?;
        let is_granite = file.kind.starts_with("granite");
        let granite = |name, value| if is_granite { positive(name, value) } else { Ok(1.0) };
        let scale = match is_granite {
            true => positive("attention_multiplier", file.attention_multiplier)?,
            false => 1.0 / (heads.dim as f32).sqrt(),
        };
        let attention = |has_rope| {
            let mut frequencies = if has_rope { frequencies.clone() } else { Vec::new() };
            frequencies.resize(heads.dim / 2, 0.0);
            Mixer::Attention(AttentionShape { heads, frequencies, scale })
        };
        let layers = file.layers_with_rope()?.into_iter().zip(file.recurrent_layers()?);
        // Sliding-window attention is not implemented. It equals full attention within the window,
        // so the context is limited to that length.
        let is_sliding = file.use_sliding_window.unwrap_or(file.kind == "mistral");
        let window = if is_sliding { file.sliding_window } else { None };
        Ok(Self {
            vocabulary: size(Some(file.vocab_size))?,
            hidden: size(Some(file.hidden_size))?,
            feed_forward,
            experts,
            layers: layers
                .map(|(has_rope, shape)| {
                    shape.map_or_else(|| attention(has_rope), Mixer::Recurrent)
                })
                .collect(),
            context: file.max_position_embeddings.min(window.unwrap_or(u32::MAX)) as usize,
            epsilon: positive("rms_norm_eps", Some(file.rms_norm_eps))?,
            tied: json["tie_word_embeddings"].as_bool().unwrap_or(file.tie_word_embeddings),
            qkv_bias: file.kind == "qwen2",
            qk_norm: file.kind.starts_with("qwen3"),
            output_gate: file.is_hybrid(),
            periodic_dims: file.periodic_dims()?,
            rotated,
            multipliers: Multipliers {
                embedding: granite("embedding_multiplier", file.embedding_multiplier)?,
                residual: granite("residual_multiplier", file.residual_multiplier)?,
                logits: 1.0 / granite("logits_scaling", file.logits_scaling)?,
            },
            as_trained: file.is_hybrid(),
        })
    }
}

fn size(given: Option<u32>) -> Result<usize, String> {
    let given = given.filter(|size| (1..1 << 24).contains(size));
    given.map(|size| size as usize).ok_or("one of its sizes is missing, zero or absurd".into())
}

/// Checks that a setting is positive and finite. A missing setting defaults to 1.
fn positive(name: &str, given: Option<f32>) -> Result<f32, String> {
    match given.unwrap_or(1.0) {
        value if value > 0.0 && value.is_finite() => Ok(value),
        value => Err(format!("its `{name}` is {value}, and must be above zero")),
    }
}

impl ConfigFile {
    fn new(json: &Value) -> Result<Self, String> {
        let named = json["model_type"].as_str().unwrap_or("unnamed");
        let Some(kind) = KINDS.into_iter().find(|&kind| kind == named.trim_end_matches("_text"))
        else {
            return Err(format!(
                "its architecture is `{named}`, and those supported are {}",
                KINDS.join(", ")
            ));
        };
        if !json["quantization_config"].is_null() {
            return Err("it is quantised for another program; use the original or a GGUF".into());
        }
        // A multimodal model keeps the settings of its language model under `text_config`.
        let text = json.get("text_config").unwrap_or(json);
        let file = Self { kind, ..Self::deserialize(text).map_err(|error| error.to_string())? };
        if file.attention_bias && kind != "qwen2" || file.mlp_bias {
            return Err("its projections have biases".into());
        }
        if let Some(activation) = file.hidden_act.as_ref().filter(|name| *name != "silu") {
            return Err(format!("its activation is `{activation}`, not `silu`"));
        }
        size(Some(file.num_hidden_layers.into())).map(|_| file)
    }

    fn is_hybrid(&self) -> bool {
        self.kind.starts_with("qwen3_5")
    }

    fn heads(&self) -> Result<Heads, String> {
        let queries = size(Some(self.num_attention_heads.into()))?;
        let dim = self.head_dim.map_or(self.hidden_size as usize / queries, |dim| dim as usize);
        let kv = self.num_key_value_heads.map_or(queries, usize::from);
        if !queries.is_multiple_of(kv) || !dim.is_multiple_of(16) || !(16..=512).contains(&dim) {
            return Err(format!(
                "it has {queries} query heads and {kv} KV heads of size {dim}; the second must \
                 divide the first, and the size must be a multiple of 16 up to 512"
            ));
        }
        Ok(Heads { queries, kv, dim })
    }

    fn rotated(&self, rope: &RopeConfig, dim: usize) -> Result<usize, String> {
        let usual = if self.is_hybrid() { 0.25 } else { 1.0 };
        let share = rope.partial_rotary_factor.or(self.partial_rotary_factor).unwrap_or(usual);
        let rotated = (share * dim as f32).round() as usize;
        if rotated == dim
            || self.is_hybrid() && (2..dim).contains(&rotated) && rotated.is_multiple_of(2)
        {
            return Ok(rotated);
        }
        Err(format!("it rotates {share} of each head, which a `{}` does not", self.kind))
    }

    fn periodic_dims(&self) -> Result<Option<usize>, String> {
        let share = self.p_ratio.unwrap_or(0.25);
        let hidden = self.hidden_size as usize;
        match (share * hidden as f32) as usize {
            _ if self.kind != "fanformer" => Ok(None),
            periodic_dims if (1..=hidden / 2).contains(&periodic_dims) => Ok(Some(periodic_dims)),
            _ => Err(format!("its `p_ratio` is {share}, and must be above zero and at most 0.5")),
        }
    }

    fn experts(&self) -> Result<Option<ExpertShape>, String> {
        let count = self.num_experts.or(self.num_local_experts).unwrap_or(0);
        if !self.kind.ends_with("moe") {
            return if count == 0 {
                Ok(None)
            } else {
                Err(format!("it is a `{}` with experts", self.kind))
            };
        }
        let has_dense_layers =
            self.mlp_only_layers.as_ref().is_some_and(|layers| !layers.is_empty());
        if has_dense_layers || self.decoder_sparse_step.unwrap_or(1) != 1 {
            return Err("only some of its layers have experts".into());
        }
        let chosen = self.num_experts_per_tok.unwrap_or(0);
        if !(1..=count).contains(&chosen) {
            return Err(format!("it chooses {chosen} of {count} experts"));
        }
        let width = if self.kind == "granitemoe" {
            self.intermediate_size
        } else {
            self.moe_intermediate_size
        };
        let normalised = self.kind != "qwen3_moe" || self.norm_topk_prob;
        Ok(Some(ExpertShape {
            count: count.into(),
            chosen: chosen.into(),
            width: size(width)?,
            normalised,
        }))
    }

    fn layers_with_rope(&self) -> Result<Vec<bool>, String> {
        let count = self.num_hidden_layers;
        let interval = self.no_rope_layer_interval.unwrap_or(4);
        match &self.no_rope_layers {
            _ if self.kind != "smollm3" => Ok(vec![true; count.into()]),
            None => Ok((1..=count).map(|layer| !layer.is_multiple_of(interval)).collect()),
            Some(flags) if flags.len() < count.into() => {
                Err(format!("`no_rope_layers` does not cover its {count} layers"))
            }
            Some(flags) => Ok(flags[..count.into()].iter().map(|&flag| flag != 0).collect()),
        }
    }

    /// Returns, for each layer, its recurrent shape, or `None` if it is an attention layer.
    fn recurrent_layers(&self) -> Result<Vec<Option<RecurrentShape>>, String> {
        let count = self.num_hidden_layers;
        if !self.is_hybrid() {
            return Ok(vec![None; count.into()]);
        }
        let shape = self.recurrent_shape()?;
        let interval = self.full_attention_interval.unwrap_or(4);
        let named = |name: &String| match name.as_str() {
            "linear_attention" => Ok(Some(shape)),
            "full_attention" => Ok(None),
            other => Err(format!("it has a layer of type `{other}`")),
        };
        let layers: Vec<_> = match &self.layer_types {
            Some(names) => names.iter().map(named).collect::<Result<_, _>>()?,
            None => (1..=count)
                .map(|layer| (!layer.is_multiple_of(interval)).then_some(shape))
                .collect(),
        };
        if layers.len() != usize::from(count) || !layers.contains(&None) {
            return Err(format!(
                "its `layer_types` must name {count} layers, with full attention in some"
            ));
        }
        Ok(layers)
    }

    fn recurrent_shape(&self) -> Result<RecurrentShape, String> {
        let heads = |count: Option<u8>| size(count.map(u32::from));
        let key_heads = heads(self.linear_num_key_heads)?;
        let value_heads = heads(self.linear_num_value_heads)?;
        let dim = size(self.linear_key_head_dim.map(u32::from))?;
        let fits = value_heads.is_multiple_of(key_heads)
            && dim.is_multiple_of(32)
            && dim <= 512
            && self.linear_value_head_dim == self.linear_key_head_dim
            && self.linear_conv_kernel_dim.unwrap_or(WINDOW) == WINDOW;
        fits.then_some(RecurrentShape { key_heads, value_heads, dim, tiled: false }).ok_or(format!(
            "its recurrent layers need a convolution over {WINDOW} tokens, key heads that divide the \
             value heads, and one size for both that is a multiple of 32 up to 512"
        ))
    }
}
