//! The catalogue of models that have a short name. Each is described by a file in `models/`, which
//! is compiled into the binary.

use std::sync::LazyLock;

use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CatalogueEntry {
    pub name: String,
    pub repo: String,
    pub revision: Option<String>,
    pub licence: String,
    pub weight_bytes: u64,
    /// The keys of `config.json` that fix the model's size.
    pub shape: serde_json::Value,
}

/// The models in order of preference. The order is a judgement of which writes the best code, and
/// not a measurement.
pub static CATALOGUE: LazyLock<[CatalogueEntry; 18]> = LazyLock::new(|| {
    [
        include_str!("../../models/qwen3.5-27b.toml"),
        include_str!("../../models/qwen3.5-35b-a3b.toml"),
        include_str!("../../models/qwen3-coder-30b-a3b-instruct.toml"),
        include_str!("../../models/qwen2.5-coder-7b-instruct.toml"),
        include_str!("../../models/deepseek-coder-6.7b-instruct.toml"),
        include_str!("../../models/llama-3.1-8b-instruct.toml"),
        include_str!("../../models/smollm3-3b.toml"),
        include_str!("../../models/granite-3.3-2b-instruct.toml"),
        include_str!("../../models/qwen2.5-coder-1.5b-instruct.toml"),
        include_str!("../../models/codellama-34b-instruct.toml"),
        include_str!("../../models/codellama-13b-instruct.toml"),
        include_str!("../../models/codellama-7b-instruct.toml"),
        include_str!("../../models/mistral-7b-instruct-v0.3.toml"),
        include_str!("../../models/smollm2-1.7b.toml"),
        include_str!("../../models/granite-3.1-1b-a400m-instruct.toml"),
        include_str!("../../models/qwen3-0.6b.toml"),
        include_str!("../../models/smollm2-360m.toml"),
        include_str!("../../models/smollm2-135m.toml"),
    ]
    .map(|text| toml::from_str(text).expect("the catalogue is compiled in and tested"))
});

/// Finds a model by its short name or its Hub id.
pub fn entry(name: &str) -> Option<&'static CatalogueEntry> {
    let is = |known: &str| known.eq_ignore_ascii_case(name);
    CATALOGUE.iter().find(|entry| is(&entry.name) || is(&entry.repo))
}

pub fn names() -> String {
    CATALOGUE.iter().map(|entry| entry.name.as_str()).collect::<Vec<_>>().join(", ")
}
