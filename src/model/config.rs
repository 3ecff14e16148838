//! A model's shape, from `config.json`. Whatever the decoder would get silently wrong is refused.

use std::f32::consts::TAU;

use serde::Deserialize;

use crate::ops::{AttentionShape, Heads};

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub vocabulary: usize,
    pub hidden: usize,
    pub feed_forward: usize,
    /// Never empty.
    pub layers: Vec<AttentionShape>,
    /// The most positions that the model was trained for.
    pub context: usize,
    pub epsilon: f32,
    /// The embeddings serve as the output matrix too.
    pub tied: bool,
    /// Queries, keys and values have biases, as in Qwen2.
    pub qkv_bias: bool,
    /// Each head of the queries and keys is normalised, as in Qwen3.
    pub qk_norm: bool,
}

#[derive(Deserialize)]
struct File {
    vocab_size: u32,
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u16,
    num_attention_heads: u16,
    num_key_value_heads: Option<u16>,
    head_dim: Option<u32>,
    max_position_embeddings: u32,
    rms_norm_eps: f32,
    rope_theta: Option<f32>,
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
    hidden_act: Option<String>,
    sliding_window: Option<u32>,
    use_sliding_window: Option<bool>,
    partial_rotary_factor: Option<f32>,
    /// SmolLM3's. Despite the name, a layer with a 1 has RoPE.
    no_rope_layers: Option<Vec<u8>>,
    no_rope_layer_interval: Option<u16>,
    #[serde(default)]
    tie_word_embeddings: bool,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rope {
    rope_theta: Option<f32>,
    rope_type: Option<String>,
    r#type: Option<String>,
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: f32,
}

impl Config {
    /// The error says what about the model cannot be run.
    pub fn from_json(json: &serde_json::Value) -> Result<Self, String> {
        let kind = json["model_type"].as_str().unwrap_or("unnamed");
        if !["llama", "mistral", "qwen2", "qwen3", "smollm3"].contains(&kind) {
            return Err(format!(
                "its architecture is `{kind}`, and only llama, mistral, qwen2, qwen3 and smollm3 are supported, with no experts or recurrent layers"
            ));
        }
        if json.get("quantization_config").is_some() {
            return Err("it is quantised for another program; use the original or a GGUF".into());
        }
        let file = File::deserialize(json).map_err(|error| error.to_string())?;
        if file.partial_rotary_factor.is_some_and(|share| share != 1.0) {
            return Err("it rotates only part of each head".into());
        }
        if file.attention_bias && kind != "qwen2" || file.mlp_bias {
            return Err("its projections have biases".into());
        }
        if let Some(activation) = file.hidden_act.as_ref().filter(|name| *name != "silu") {
            return Err(format!("its activation is `{activation}`, not `silu`"));
        }
        let queries = file.num_attention_heads;
        let dim = file.head_dim.or(file.hidden_size.checked_div(queries.into())).unwrap_or(0);
        let kv = file.num_key_value_heads.unwrap_or(queries);
        let sizes = [file.vocab_size, file.hidden_size, file.intermediate_size, queries.into()];
        if sizes.iter().any(|size| !(1..1 << 24).contains(size)) || file.num_hidden_layers == 0 {
            return Err("one of its sizes is zero or absurd".into());
        }
        if !queries.is_multiple_of(kv) || !dim.is_multiple_of(16) || !(16..=512).contains(&dim) {
            return Err(format!(
                "it has {queries} query heads and {kv} KV heads of size {dim}; the second must \
                 divide the first, and the size must be a multiple of 16 up to 512"
            ));
        }
        let has_rope = file.layers_with_rope(kind)?;
        let rope = file.rope_parameters.or(file.rope_scaling).unwrap_or_default();
        let theta = rope.rope_theta.or(file.rope_theta).unwrap_or(10_000.0);
        let plain = (0..dim / 2).map(|i| 1.0 / theta.powf((2 * i) as f32 / dim as f32));
        let frequencies: Vec<_> =
            plain.map(|frequency| rope.scale(frequency)).collect::<Result<_, _>>()?;
        let layer = |has_rope| AttentionShape {
            heads: Heads { queries: queries.into(), kv: kv.into(), dim: dim as usize },
            frequencies: if has_rope { frequencies.clone() } else { vec![0.0; frequencies.len()] },
        };
        // Within its window, sliding attention is full attention.
        let window =
            file.sliding_window.filter(|_| file.use_sliding_window.unwrap_or(kind == "mistral"));
        Ok(Self {
            vocabulary: file.vocab_size as usize,
            hidden: file.hidden_size as usize,
            feed_forward: file.intermediate_size as usize,
            layers: has_rope.into_iter().map(layer).collect(),
            context: file.max_position_embeddings.min(window.unwrap_or(u32::MAX)) as usize,
            epsilon: file.rms_norm_eps,
            tied: file.tie_word_embeddings,
            qkv_bias: kind == "qwen2",
            qk_norm: kind == "qwen3",
        })
    }

    /// Every supported family gives all its layers the same heads, so they can share activations.
    pub fn heads(&self) -> Heads {
        self.layers[0].heads
    }
}

impl File {
    fn layers_with_rope(&self, kind: &str) -> Result<Vec<bool>, String> {
        let count = self.num_hidden_layers;
        let interval = self.no_rope_layer_interval.unwrap_or(4);
        match &self.no_rope_layers {
            _ if kind != "smollm3" => Ok(vec![true; count.into()]),
            None => Ok((1..=count).map(|layer| !layer.is_multiple_of(interval)).collect()),
            Some(flags) if flags.len() < count.into() => {
                Err(format!("`no_rope_layers` does not cover its {count} layers"))
            }
            Some(flags) => Ok(flags[..count.into()].iter().map(|&flag| flag != 0).collect()),
        }
    }
}

impl Rope {
    fn scale(&self, frequency: f32) -> Result<f32, String> {
        let slowed = frequency / self.factor;
        let scaled = match self.rope_type.as_ref().or(self.r#type.as_ref()).map(String::as_str) {
            None | Some("default") => frequency,
            Some("linear") => slowed,
            // Waves that turn often within the original context are kept, rare ones are slowed.
            Some("llama3") => {
                let turns = self.original_max_position_embeddings * frequency / TAU;
                let (low, high) = (self.low_freq_factor, self.high_freq_factor);
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                kept * frequency + (1.0 - kept) * slowed
            }
            Some(other) => return Err(format!("its RoPE scaling, `{other}`, is not supported")),
        };
        if scaled.is_finite() { Ok(scaled) } else { Err("its RoPE settings are incomplete".into()) }
    }
}
