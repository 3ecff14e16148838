//! Tests of adapters and rankers, and the helpers that those tests share.

mod adapters;
mod command;
mod encoders;
mod gradients;
mod rankers;
mod sat;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use candle_core::{Device, Tensor};
use restitch::internals::model::weights::{LayerPart, Tensor as Name};
use restitch::internals::model::{Config, ModelSource};
use restitch::{ModelOptions, Quant, Watcher};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::engine::fake::PLAIN;
use crate::model::tiny;

const RANK: usize = 3;
const DENSE: [LayerPart; 7] = [
    LayerPart::Query,
    LayerPart::Key,
    LayerPart::Value,
    LayerPart::Output,
    LayerPart::Gate,
    LayerPart::Up,
    LayerPart::Down,
];

fn module(name: Name) -> String {
    format!("base_model.model.{}", name.names()[0].trim_end_matches(".weight"))
}

/// Returns an adapter with two random matrices for each of the given parts that the model has.
pub fn random_adapter(config: &Value, parts: &[LayerPart]) -> BTreeMap<String, Tensor> {
    let config = Config::from_json(config).unwrap();
    let mut random = fastrand::Rng::with_seed(9);
    let mut adapter = BTreeMap::new();
    for name in
        Name::all(&config).filter(|it| matches!(it, Name::Layer(_, part) if parts.contains(part)))
    {
        let (rows, columns) = name.shape(&config);
        for (side, shape) in [("A", (RANK, columns)), ("B", (rows, RANK))] {
            let values = Vec::from_iter((0..shape.0 * shape.1).map(|_| 0.3 * (random.f32() - 0.5)));
            adapter.insert(
                format!("{}.lora_{side}.weight", module(name)),
                Tensor::from_vec(values, shape, &Device::Cpu).unwrap(),
            );
        }
    }
    adapter
}

/// Saves an adapter in PEFT's format, with a scale of 2 unless `settings` override it.
pub fn save(adapter: &BTreeMap<String, Tensor>, settings: Value) -> TempDir {
    let mut all =
        json!({ "peft_type": "LORA", "r": RANK, "lora_alpha": 2 * RANK, "use_dora": false });
    all.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    let folder = crate::support::tree(&[("adapter_config.json", all.to_string())]);
    let tensors = HashMap::from_iter(adapter.clone());
    candle_core::safetensors::save(&tensors, folder.path().join("adapter_model.safetensors"))
        .unwrap();
    folder
}

fn source(model: &Path, adapter: Option<&Path>) -> restitch::Result<ModelSource> {
    let mut options = ModelOptions::new(model.to_str().unwrap());
    options.quant = Quant::None;
    options.device = restitch::Device::Cpu;
    options.kv_memory = Some(1 << 26);
    options.adapter = adapter.map(Into::into);
    ModelSource::open(&options, &Watcher::default())
}

/// Returns the engine's logits for the token after `ids`.
fn logits(model: &Path, adapter: Option<&Path>, ids: &[u32]) -> Vec<f32> {
    let model = source(model, adapter).unwrap().load(&Watcher::default()).unwrap();
    tiny::logits_after(&mut tiny::spy(model, PLAIN), ids)
}
