//! A small Llama with random weights and a byte tokenizer, in transformers' folder layout.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use assert_cmd::Command;
use candle_core::{DType, Device, Tensor};
use restitch::internals::engine::{BatchScheduler, Techniques};
use restitch::internals::model::{Config, Forward, Model, ModelLimits, ModelSource, weights};
use restitch::internals::ops::Plan;
use restitch::{ModelOptions, Quant, Result, Watcher};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::engine::fake::{job, run};

pub const TEMPLATE: &str = "{# It may think. #}{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}{% if add_generation_prompt %}<s>assistant\n{% endif %}";

pub fn config() -> Value {
    json!({
        "model_type": "llama", "vocab_size": 258, "hidden_size": 256, "intermediate_size": 512,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
        "max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "rope_theta": 5000.0, "eos_token_id": 257,
    })
}

/// [`config`], with `changes`.
pub fn config_with(changes: Value) -> Value {
    let mut config = config();
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config
}

pub fn granite() -> Value {
    config_with(json!({
        "model_type": "granitemoe", "intermediate_size": 256, "num_local_experts": 5, "num_experts_per_tok": 2,
        "attention_multiplier": 0.05, "embedding_multiplier": 3.0, "residual_multiplier": 0.4, "logits_scaling": 2.0,
    }))
}

/// A recurrent layer on each side of an attention layer, all with experts and a shared one.
pub fn hybrid() -> Value {
    config_with(json!({
        "model_type": "qwen3_5_moe_text", "num_hidden_layers": 3, "full_attention_interval": 2,
        "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 256,
        "linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
        "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128, "shared_expert_intermediate_size": 128,
    }))
}

/// Every byte, then the two control tokens.
pub fn tokens() -> Vec<String> {
    let mut bytes: Vec<_> = tokenizers::pre_tokenizers::byte_level::ByteLevel::alphabet()
        .into_iter()
        .map(String::from)
        .collect();
    bytes.sort();
    [bytes, vec!["<s>".into(), "</s>".into()]].concat()
}

pub fn tensors(config: &Value) -> Vec<(weights::Tensor, Tensor)> {
    let config = Config::from_json(config).unwrap();
    let mut random = fastrand::Rng::with_seed(3);
    let make = |name: weights::Tensor| {
        let (rows, columns) = name.shape(&config);
        let values =
            Tensor::from_iter((0..rows * columns).map(|_| random.f32() - 0.5), &Device::Cpu)
                .unwrap();
        let values = match rows {
            1 if matches!(name, weights::Tensor::Layer(_, weights::LayerPart::DecayRates)) => {
                values - 5.0
            }
            1 => values + f64::from(!config.as_trained),
            _ => values.reshape((rows, columns)).unwrap() * (16.0 / columns as f64).sqrt(),
        };
        (name, values.unwrap())
    };
    weights::Tensor::all(&config).map(make).collect()
}

/// Writes the weights in two shards.
pub fn write(config: &Value, dtype: DType) -> TempDir {
    let folder = TempDir::new().unwrap();
    let save = |name: &str, json: Value| {
        std::fs::write(folder.path().join(name), json.to_string()).unwrap()
    };
    let mut index = HashMap::new();
    for (shard, tensors) in tensors(config).chunks(12).enumerate() {
        let file = format!("model-{shard}.safetensors");
        let named = |(name, values): &(weights::Tensor, Tensor)| {
            (name.names()[0].clone(), values.to_dtype(dtype).unwrap())
        };
        let tensors: HashMap<_, _> = tensors.iter().map(named).collect();
        candle_core::safetensors::save(&tensors, folder.path().join(&file)).unwrap();
        index.extend(tensors.into_keys().map(|name| (name, file.clone())));
    }
    save("model.safetensors.index.json", json!({ "metadata": {}, "weight_map": index }));
    save("config.json", config.clone());
    write_tokenizer(folder.path(), tokens(), Vec::new());
    folder
}

/// Writes the chat template, and a byte-level tokenizer whose first tokens are [`tokens`].
pub fn write_tokenizer(folder: &Path, tokens: Vec<String>, merges: Vec<Value>) {
    let save =
        |name: &str, json: Value| std::fs::write(folder.join(name), json.to_string()).unwrap();
    save("tokenizer_config.json", json!({ "chat_template": TEMPLATE, "eos_token": "</s>" }));
    let bytes = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false });
    let control = |(id, content)| json!({ "id": id, "content": content, "special": true, "normalized": false, "lstrip": false, "rstrip": false, "single_word": false });
    save(
        "tokenizer.json",
        json!({
            "model": { "type": "BPE", "vocab": tokens.into_iter().zip(0..).collect::<HashMap<_, u32>>(), "merges": merges },
            "added_tokens": ([(256, "<s>"), (257, "</s>")].map(control)),
            "pre_tokenizer": bytes,
            "decoder": bytes,
        }),
    );
}

/// The binary, with its caches and settings in `home`.
pub fn restitch(home: &Path) -> Command {
    Command::from_std(command(home))
}

pub fn command(home: &Path) -> std::process::Command {
    // The variable is read at run time first, so that these tests can be taken to a machine with a card.
    let binary = std::env::var_os("CARGO_BIN_EXE_restitch");
    let mut command =
        std::process::Command::new(binary.unwrap_or(env!("CARGO_BIN_EXE_restitch").into()));
    for name in ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "HF_HOME", "HF_HUB_CACHE"] {
        command.env(name, home);
    }
    command.env("HF_HUB_OFFLINE", "1").env("RESTITCH_DEVICE", "cpu").current_dir(home);
    command
}

/// Unquantised, on the CPU.
pub fn load(path: &Path, kv_memory: u64) -> Box<dyn Model> {
    let mut options = ModelOptions::new(path.to_str().unwrap());
    options.quant = Quant::None;
    options.device = restitch::Device::Cpu;
    options.kv_memory = Some(kv_memory);
    ModelSource::open(&options, &Watcher::default()).unwrap().load(&Watcher::default()).unwrap()
}

/// The logits behind each draw, by its key. A later draw with that key takes the place of a rejected one.
pub type Seen = Arc<Mutex<HashMap<u64, Vec<f32>>>>;

struct Spy(Box<dyn Model>, Seen);

impl Forward for Spy {
    fn limits(&self) -> ModelLimits {
        ModelLimits { rows: 24, ..self.0.limits() }
    }

    fn logprobs(&mut self, plan: &Plan) -> Result<Vec<restitch::internals::ops::Logprobs>> {
        self.0.logprobs(plan)
    }

    fn replays(&self) -> Option<restitch::internals::ops::Replays> {
        self.0.replays()
    }

    fn forward(&mut self, plan: &Plan) -> Result<Vec<u32>> {
        let ids = self.0.forward(plan)?;
        let logits = self.0.logits(plan)?;
        let rows: Vec<_> = logits.chunks(self.limits().vocabulary).collect();
        self.1
            .lock()
            .unwrap()
            .extend(plan.draws.iter().map(|draw| (draw.key, rows[draw.output as usize].to_vec())));
        Ok(ids)
    }
}

pub fn spy(model: Box<dyn Model>, techniques: Techniques) -> (BatchScheduler, Seen) {
    let seen = Seen::default();
    (BatchScheduler::new(Box::new(Spy(model, seen.clone())), techniques), seen)
}

/// The logits after `ids`, from an empty cache.
pub fn logits_after((scheduler, seen): &mut (BatchScheduler, Seen), ids: &[u32]) -> Vec<f32> {
    scheduler.clear_cache();
    let job = job(ids, 0, 0.0, 1);
    let key = job.stream.key(0);
    run(scheduler, [job]);
    seen.lock().unwrap()[&key].clone()
}

pub fn distance(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}
