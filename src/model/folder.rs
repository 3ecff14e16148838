//! Reads a model's tokenizer, chat template and end tokens from a folder in transformers' layout.

use std::path::Path;

use serde_json::Value;
use tokenizers::PostProcessorWrapper;

use super::tokenizer::bos_processor;
use super::{Chat, Tokenizer};
use crate::error::{Blame, Result};
use crate::hub::{damaged, read_json};

pub fn read_chat(folder: &Path) -> Result<Chat> {
    let optional = |name: &str| -> Result<Value> {
        let path = folder.join(name);
        if path.exists() { read_json(&path) } else { Ok(Value::Null) }
    };
    let settings = optional("tokenizer_config.json")?;
    let token = |key: &str| settings[key].as_str().or(settings[key]["content"].as_str());
    let bos = token("bos_token").unwrap_or("");
    let eos = token("eos_token").unwrap_or("");

    let path = folder.join("tokenizer.json");
    let mut inner: tokenizers::Tokenizer = read_json(&path)?;
    // DeepSeek-Coder asks for a BOS token only in its settings, and not in its tokenizer.
    if settings["add_bos_token"] == true
        && inner.encode("", true).is_ok_and(|it| it.is_empty())
        && let Some(id) = inner.token_to_id(bos)
    {
        let opening = serde_json::from_value::<PostProcessorWrapper>(bos_processor(id));
        inner.with_post_processor(Some(opening.or_environment(|| damaged(&path))?));
    }
    // Models declare their end-of-turn token in different files, so a token from any of them ends a
    // reply.
    let mut ends: Vec<u32> = inner.token_to_id(eos).into_iter().collect();
    for name in ["config.json", "generation_config.json"] {
        let ids = optional(name)?["eos_token_id"].clone();
        let ids = ids.as_array().cloned().unwrap_or_else(|| vec![ids]);
        ends.extend(ids.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()));
    }
    let tokenizer = Tokenizer::new(inner, ends).or_environment(|| damaged(&path))?;

    let path = folder.join("chat_template.jinja");
    let template = match &settings["chat_template"] {
        _ if path.exists() => {
            Some(std::fs::read_to_string(&path).or_environment(|| damaged(&path))?)
        }
        Value::Array(named) => {
            let default = named.iter().find(|entry| entry["name"] == "default");
            default.and_then(|entry| entry["template"].as_str()).map(Into::into)
        }
        template => template.as_str().map(Into::into),
    };
    Ok(Chat::new(tokenizer, template.as_deref(), bos, eos))
}
