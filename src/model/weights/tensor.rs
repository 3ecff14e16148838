//! Lists the tensors of a decoder, with their shapes and the names that they have in safetensors
//! and GGUF files.

use crate::model::{Config, Mixer};
use crate::ops::{RecurrentShape, WINDOW};

/// One of a decoder's tensors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tensor {
    Embedding,
    Layer(usize, LayerPart),
    FinalNorm,
    Head,
}

/// One of the tensors within a layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum LayerPart {
    /// The norm before the layer's attention or recurrence.
    AttentionNorm,
    Query,
    Key,
    Value,
    Output,
    FeedForwardNorm,
    Gate,
    Up,
    Down,
    QueryBias,
    KeyBias,
    ValueBias,
    QueryNorm,
    KeyNorm,
    /// FANformer's projection before attention. Its first rows give the inputs of the cosines and
    /// sines, and the rest stay linear.
    Fan,
    FanBias,

    Router,
    /// This and the next two tensors hold the matrices of all experts, stacked by rows.
    ExpertGates,
    ExpertUps,
    ExpertDowns,
    /// The router's row for the shared expert.
    SharedRouter,
    SharedGate,
    SharedUp,
    SharedDown,

    /// A recurrent layer's queries, keys and values.
    RecurrentQkv,
    RecurrentGates,
    /// The projection that gives each recurrent head its update strength, which is beta in the
    /// gated delta rule.
    Betas,
    Decays,
    /// `[channel][WINDOW]`
    Convolution,
    DecayRates,
    DecayBiases,
    RecurrentNorm,
    RecurrentOutput,
}

/// A place in a file where a tensor may be stored. Some files fuse several tensors into one, so
/// `before` and `after` count the rows of other tensors around this one, for each expert if there
/// are experts. A `*` in the name stands for an expert's number.
pub struct TensorLocation {
    pub name: String,
    pub before: usize,
    pub after: usize,
}

impl LayerPart {
    pub fn is_of_experts(self) -> bool {
        matches!(self, Self::ExpertGates | Self::ExpertUps | Self::ExpertDowns)
    }

    /// The gate, up and down matrices that every row goes through.
    pub fn feed_forward(config: &Config) -> Option<[Self; 3]> {
        match config.experts {
            None => Some([Self::Gate, Self::Up, Self::Down]),
            Some(_) if config.feed_forward > 0 => {
                Some([Self::SharedGate, Self::SharedUp, Self::SharedDown])
            }
            Some(_) => None,
        }
    }

    fn all(config: &Config, mixer: &Mixer) -> Vec<Self> {
        use LayerPart::*;
        let attends = matches!(mixer, Mixer::Attention(_));
        let routes = config.experts.is_some();
        let dense = Self::feed_forward(config);
        let groups: [(bool, &[Self]); 11] = [
            (true, &[AttentionNorm]),
            (attends, &[Query, Key, Value, Output]),
            (!attends, &[RecurrentQkv, RecurrentGates, Betas, Decays, Convolution]),
            (!attends, &[DecayRates, DecayBiases, RecurrentNorm, RecurrentOutput]),
            (true, &[FeedForwardNorm]),
            (true, dense.as_ref().map_or(&[], |parts| parts)),
            (routes, &[Router, ExpertGates, ExpertUps, ExpertDowns]),
            (routes && dense.is_some(), &[SharedRouter]),
            (attends && config.qkv_bias, &[QueryBias, KeyBias, ValueBias]),
            (attends && config.qk_norm, &[QueryNorm, KeyNorm]),
            (config.periodic_dims.is_some(), &[Fan, FanBias]),
        ];
        groups.into_iter().filter(|(has, _)| *has).flat_map(|(_, parts)| parts).copied().collect()
    }

    fn shape(self, config: &Config, mixer: &Mixer) -> (usize, usize) {
        use LayerPart::*;
        let Config { hidden, feed_forward, .. } = config;
        let heads = config.heads();
        let (count, width) =
            config.experts.map_or((0, 0), |experts| (experts.count, experts.width));
        let recurrent = |size: fn(RecurrentShape) -> usize| match mixer {
            Mixer::Recurrent(shape) => size(*shape),
            Mixer::Attention(_) => 0,
        };
        match self {
            AttentionNorm | FeedForwardNorm | SharedRouter => (1, *hidden),
            Query => (heads.queries * heads.dim * (1 + usize::from(config.output_gate)), *hidden),
            Key | Value => (heads.kv * heads.dim, *hidden),
            Output => (*hidden, heads.queries * heads.dim),
            Gate | Up | SharedGate | SharedUp => (*feed_forward, *hidden),
            Down | SharedDown => (*hidden, *feed_forward),
            QueryBias => (1, heads.queries * heads.dim),
            KeyBias | ValueBias => (1, heads.kv * heads.dim),
            QueryNorm | KeyNorm => (1, heads.dim),
            Fan => (hidden - config.periodic_dims.unwrap_or(0), *hidden),
            FanBias => (1, hidden - config.periodic_dims.unwrap_or(0)),
            Router => (count, *hidden),
            ExpertGates | ExpertUps => (count * width, *hidden),
            ExpertDowns => (count * hidden, width),
            RecurrentQkv => (recurrent(RecurrentShape::channels), *hidden),
            RecurrentGates => (recurrent(RecurrentShape::output_width), *hidden),
            Betas | Decays => (recurrent(|shape| shape.value_heads), *hidden),
            Convolution => (1, recurrent(RecurrentShape::channels) * WINDOW),
            DecayRates | DecayBiases => (1, recurrent(|shape| shape.value_heads)),
            RecurrentNorm => (1, recurrent(|shape| shape.dim)),
            RecurrentOutput => (*hidden, recurrent(RecurrentShape::output_width)),
        }
    }

    fn names(self) -> [&'static str; 2] {
        use LayerPart::*;
        match self {
            AttentionNorm => ["input_layernorm.weight", "attn_norm.weight"],
            Query => ["self_attn.q_proj.weight", "attn_q.weight"],
            Key => ["self_attn.k_proj.weight", "attn_k.weight"],
            Value => ["self_attn.v_proj.weight", "attn_v.weight"],
            Output => ["self_attn.o_proj.weight", "attn_output.weight"],
            FeedForwardNorm => ["post_attention_layernorm.weight", "ffn_norm.weight"],
            Gate => ["mlp.gate_proj.weight", "ffn_gate.weight"],
            Up => ["mlp.up_proj.weight", "ffn_up.weight"],
            Down => ["mlp.down_proj.weight", "ffn_down.weight"],
            QueryBias => ["self_attn.q_proj.bias", "attn_q.bias"],
            KeyBias => ["self_attn.k_proj.bias", "attn_k.bias"],
            ValueBias => ["self_attn.v_proj.bias", "attn_v.bias"],
            QueryNorm => ["self_attn.q_norm.weight", "attn_q_norm.weight"],
            KeyNorm => ["self_attn.k_norm.weight", "attn_k_norm.weight"],
            Fan => ["att_proj.fanlayer.input_linear.weight", "attn_fan.weight"],
            FanBias => ["att_proj.fanlayer.input_linear.bias", "attn_fan.bias"],
            Router => ["mlp.gate.weight", "ffn_gate_inp.weight"],
            ExpertGates => ["mlp.experts.gate_proj", "ffn_gate_exps.weight"],
            ExpertUps => ["mlp.experts.up_proj", "ffn_up_exps.weight"],
            ExpertDowns => ["mlp.experts.down_proj", "ffn_down_exps.weight"],
            SharedRouter => ["mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight"],
            SharedGate => ["mlp.shared_expert.gate_proj.weight", "ffn_gate_shexp.weight"],
            SharedUp => ["mlp.shared_expert.up_proj.weight", "ffn_up_shexp.weight"],
            SharedDown => ["mlp.shared_expert.down_proj.weight", "ffn_down_shexp.weight"],
            RecurrentQkv => ["linear_attn.in_proj_qkv.weight", "attn_qkv.weight"],
            RecurrentGates => ["linear_attn.in_proj_z.weight", "attn_gate.weight"],
            Betas => ["linear_attn.in_proj_b.weight", "ssm_beta.weight"],
            Decays => ["linear_attn.in_proj_a.weight", "ssm_alpha.weight"],
            Convolution => ["linear_attn.conv1d.weight", "ssm_conv1d.weight"],
            DecayRates => ["linear_attn.A_log", "ssm_a"],
            DecayBiases => ["linear_attn.dt_bias", "ssm_dt.bias"],
            RecurrentNorm => ["linear_attn.norm.weight", "ssm_norm.weight"],
            RecurrentOutput => ["linear_attn.out_proj.weight", "ssm_out.weight"],
        }
    }

    /// Its other names, in either kind of file.
    fn aliases(self) -> &'static [&'static str] {
        match self {
            Self::AttentionNorm => &["attn_norm.weight"],
            Self::Output => &["attn_out.weight"],
            Self::FeedForwardNorm => &["post_attention_norm.weight", "ff_norm.weight"],
            Self::Down => &["ff_out.weight"],
            Self::Router => {
                &["block_sparse_moe.router.layer.weight", "block_sparse_moe.router.weight"]
            }
            Self::ExpertGates => &["mlp.experts.*.gate_proj.weight"],
            Self::ExpertUps => &["mlp.experts.*.up_proj.weight"],
            Self::ExpertDowns => &[
                "mlp.experts.*.down_proj.weight",
                "block_sparse_moe.output_linear.weight",
                "block_sparse_moe.experts.down_proj",
            ],
            _ => &[],
        }
    }
}

/// The groups of tensors that some files fuse into one, each with the names of the fused tensor.
const FUSED: [(&[LayerPart], &[&str]); 5] = [
    (
        &[LayerPart::ExpertGates, LayerPart::ExpertUps],
        &[
            "mlp.experts.gate_up_proj",
            "block_sparse_moe.input_linear.weight",
            "block_sparse_moe.experts.gate_up_proj",
            "ffn_gate_up_exps.weight",
        ],
    ),
    (&[LayerPart::RecurrentQkv, LayerPart::RecurrentGates], &["attn_qkv_gate.weight"]),
    (&[LayerPart::Betas, LayerPart::Decays], &["ssm_beta_alpha.weight"]),
    (&[LayerPart::Query, LayerPart::Key, LayerPart::Value], &["att_proj.linear.weight"]),
    (&[LayerPart::Up, LayerPart::Gate], &["ff_proj.weight"]),
];

impl Tensor {
    /// Every tensor that a model's files must hold.
    pub fn all(config: &Config) -> impl Iterator<Item = Self> {
        let layers = config.layers.iter().enumerate().flat_map(|(index, mixer)| {
            LayerPart::all(config, mixer).into_iter().map(move |part| Self::Layer(index, part))
        });
        let head = (!config.tied).then_some(Self::Head);
        [Self::Embedding, Self::FinalNorm].into_iter().chain(layers).chain(head)
    }

    /// Returns the matrix whose type is reported as the precision of the whole model.
    pub fn typical(config: &Config) -> Self {
        match (config.experts, &config.layers[0]) {
            (Some(_), _) => Self::Layer(0, LayerPart::ExpertUps),
            (None, Mixer::Recurrent(_)) => Self::Layer(0, LayerPart::Up),
            (None, Mixer::Attention(_)) => Self::Layer(0, LayerPart::Query),
        }
    }

    /// `(rows, columns)`.
    pub fn shape(self, config: &Config) -> (usize, usize) {
        match self {
            Self::Embedding | Self::Head => (config.vocabulary, config.hidden),
            Self::FinalNorm => (1, config.hidden),
            Self::Layer(index, part) => part.shape(config, &config.layers[index]),
        }
    }

    /// Returns the number of matrices in the tensor, which is more than one only for experts.
    pub fn count(self, config: &Config) -> usize {
        match (self, config.experts) {
            (Self::Layer(_, part), Some(experts)) if part.is_of_experts() => experts.count,
            _ => 1,
        }
    }

    /// Its usual names in a safetensors file and in a GGUF file.
    pub fn names(self) -> [String; 2] {
        match self {
            Self::Embedding => ["model.embed_tokens.weight", "token_embd.weight"].map(Into::into),
            Self::FinalNorm => ["model.norm.weight", "output_norm.weight"].map(Into::into),
            Self::Head => ["lm_head.weight", "output.weight"].map(Into::into),
            Self::Layer(index, part) => [false, true]
                .map(|is_gguf| in_layer(index, part.names()[usize::from(is_gguf)], is_gguf)),
        }
    }

    /// Returns the places where a file may store this tensor, with the usual one first.
    pub fn locations(self, config: &Config, is_gguf: bool) -> Vec<TensorLocation> {
        let whole = |name| TensorLocation { name, before: 0, after: 0 };
        let mut locations = vec![whole(self.names()[usize::from(is_gguf)].clone())];
        let Self::Layer(index, part) = self else { return locations };
        locations.extend(part.aliases().iter().map(|name| whole(in_layer(index, name, is_gguf))));
        for (parts, names) in FUSED {
            let Some(at) = parts.iter().position(|it| *it == part) else { continue };
            let rows =
                |&part: &LayerPart| Self::Layer(index, part).shape(config).0 / self.count(config);
            let [before, after] =
                [&parts[..at], &parts[at + 1..]].map(|it| it.iter().map(rows).sum());
            locations.extend(names.iter().map(|name| TensorLocation {
                name: in_layer(index, name, is_gguf),
                before,
                after,
            }));
        }
        locations
    }
}

/// Normalises the name of a tensor in a safetensors file. A multimodal model nests its language
/// model one level deeper, and OLMo uses names of its own.
pub fn usual_name(name: &str) -> String {
    let prefixes = [
        ("model.language_model.", "model."),
        ("model.transformer.blocks.", "model.layers."),
        ("model.transformer.wte.", "model.embed_tokens."),
        ("model.transformer.ln_f.", "model.norm."),
        ("model.transformer.ff_out.", "lm_head."),
    ];
    let renamed =
        |(theirs, ours): &(&str, &str)| Some(format!("{ours}{}", name.strip_prefix(theirs)?));
    prefixes.iter().find_map(renamed).unwrap_or(name.into())
}

/// What the names of all layers' tensors start with.
pub fn layers_prefix(is_gguf: bool) -> &'static str {
    if is_gguf { "blk." } else { "model.layers." }
}

fn in_layer(index: usize, name: &str, is_gguf: bool) -> String {
    format!("{}{index}.{name}", layers_prefix(is_gguf))
}
