//! Reads `adapter_config.json`, checks that it describes a plain LoRA, and computes the scale of
//! each module.

use std::fmt;
use std::path::Path;

use regex::Regex;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::hub;

/// The settings that select a variant of LoRA which is more than adding the product of two
/// matrices. None of them is supported.
const VARIANTS: [&str; 9] = [
    "alora_invocation_tokens",
    "arrow_config",
    "fan_in_fan_out",
    "kasa_config",
    "layer_replication",
    "target_parameters",
    "use_bdlora",
    "use_dora",
    "use_qalora",
];

/// The named values of `init_lora_weights` that leave the base weights unchanged. Others, such as
/// PiSSA, OLoRA, CorDA and LoftQ, modify the base weights, and their adapters work only with the
/// modified ones.
const PLAIN_INITS: [&str; 5] = ["eva", "gaussian", "mica", "nora", "orthogonal"];

#[derive(Deserialize)]
pub struct AdapterConfig {
    r: i64,
    lora_alpha: f32,
    use_rslora: Option<bool>,
    rank_pattern: Option<Patterns>,
    alpha_pattern: Option<Patterns>,
}

impl AdapterConfig {
    /// Reads and validates the file. The error says why the adapter cannot be used.
    pub fn read(path: &Path) -> Result<Self, String> {
        check_is_plain(&hub::read_json(path).map_err(|why| why.to_string())?)?;
        // It is read again, since a `Value` does not keep the order of the patterns.
        let settings: Self = hub::read_json(path).map_err(|why| why.to_string())?;
        if settings.r < 1 {
            return Err(format!(
                "its r is {}, and a rank must be 1 or more; save it again",
                settings.r
            ));
        }
        Ok(settings)
    }

    /// Returns the scale for the adapter tensor `name`, whose matrices have the given `rank`.
    pub fn scale(&self, name: &str, rank: usize) -> Result<f32, String> {
        let module =
            name.trim_start_matches("base_model.model.").trim_end_matches(".lora_A.weight");
        let value = |patterns: &Option<Patterns>| patterns.as_ref()?.value_for(module);
        let stated = value(&self.rank_pattern).unwrap_or(self.r as f32);
        let rank = rank as f32;
        if stated != rank {
            return Err(format!(
                "its settings give {module} a rank of {stated}, and its matrices have {rank}; copy both files from the same save"
            ));
        }
        let alpha = value(&self.alpha_pattern).unwrap_or(self.lora_alpha);
        if !alpha.is_finite() {
            return Err(format!("the alpha of {module} is too large; save it again"));
        }
        Ok(alpha / if self.use_rslora == Some(true) { rank.sqrt() } else { rank })
    }
}

fn check_is_plain(settings: &Value) -> Result<(), String> {
    let is_set = |name: &&str| match &settings[*name] {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        _ => true,
    };
    let kind = (settings["peft_type"] != "LORA").then_some("peft_type");
    if let Some(name) = kind.or(VARIANTS.into_iter().find(is_set)) {
        let value = &settings[name];
        return Err(format!(
            "its {name} is {value}, and only a plain LoRA runs here; merge it into the model"
        ));
    }
    match settings["init_lora_weights"].as_str() {
        Some(init) if !PLAIN_INITS.contains(&init.to_lowercase().as_str()) => Err(format!(
            "its init_lora_weights is {init}, so it may have been trained on changed base weights; merge it \
             into the model, or save it with PEFT's path_initial_model_for_weight_conversion"
        )),
        _ => Ok(()),
    }
}

/// Values for the modules whose names end in certain patterns, in the file's order.
struct Patterns(Vec<(Regex, f32)>);

impl Patterns {
    /// As in PEFT, the first pattern that matches counts.
    fn value_for(&self, module: &str) -> Option<f32> {
        self.0.iter().find(|(pattern, _)| pattern.is_match(module)).map(|(_, value)| *value)
    }
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Patterns {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a number for each pattern")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((pattern, value)) = map.next_entry::<String, f32>()? {
            let pattern =
                Regex::new(&format!(r"^(.*\.)?({pattern})$")).map_err(A::Error::custom)?;
            self.0.push((pattern, value));
        }
        Ok(self)
    }
}
