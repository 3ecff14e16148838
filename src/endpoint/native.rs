//! Asks a server's own routes for what the OpenAI-style API does not tell: the context length, and
//! whether Ollama would drop part of a conversation.

use serde_json::{Value, json};

use super::api::{Api, messages};
use crate::generation::{Request, Turn};
use crate::text::regex;

/// What a server says about itself.
#[derive(Default)]
pub struct ServerFacts {
    pub is_ollama: bool,
    pub context: Option<usize>,
}

impl ServerFacts {
    pub fn ask(api: &Api) -> Self {
        if api.context.is_some() {
            return Self { is_ollama: false, context: api.context };
        }
        if api.get_native("api/ps").is_some_and(|it| it["models"].is_array()) {
            return Self { is_ollama: true, context: ollama_context(api) };
        }
        let props = api.get_native("props").unwrap_or_default();
        Self { is_ollama: false, context: length(&props["default_generation_settings"]["n_ctx"]) }
    }

    /// Returns how the user can give this server a longer context.
    pub fn context_remedy(&self) -> &'static str {
        if self.is_ollama {
            "start Ollama with OLLAMA_CONTEXT_LENGTH=32768, or raise num_ctx in the model's Modelfile"
        } else {
            "give the server a longer context (llama-server: -c; vLLM: --max-model-len; Ollama: \
             OLLAMA_CONTEXT_LENGTH)"
        }
    }
}

fn length(value: &Value) -> Option<usize> {
    value.as_u64().filter(|&it| it > 0).map(|it| it as usize)
}

fn ollama_context(api: &Api) -> Option<usize> {
    let model = json!({ "model": api.model });
    // Ollama chooses the context length when it loads a model. A request with no prompt loads it.
    api.post_native("api/generate", &model);
    let loaded = api.get_native("api/ps").unwrap_or_default();
    let mut loaded = loaded["models"].as_array().into_iter().flatten();
    let entry = loaded.find(|it| it["name"] == api.model.as_str());
    entry.and_then(|it| length(&it["context_length"])).or_else(|| {
        let shown = api.post_native("api/show", &model)?;
        regex!(r"(?m)^num_ctx\s+([1-9]\d*)").captures(shown["parameters"].as_str()?)?[1]
            .parse()
            .ok()
    })
}

/// Returns whether Ollama would leave out the first turns of a conversation to make it fit. The
/// usage figures cannot always show that, so Ollama is asked for the prompt that it would use, which
/// does not run the model. A version that lacks this feature generates one token instead.
pub fn ollama_drops_turns(api: &Api, request: &Request) -> bool {
    let body = json!({
        "model": api.model,
        "messages": messages(request),
        "stream": false,
        "options": { "num_predict": 1 },
        "_debug_render_only": true,
    });
    let answer = api.post_native("api/chat", &body).unwrap_or_default();
    let Some(prompt) = answer["_debug_info"]["rendered_template"].as_str() else { return false };
    let is_missing =
        |turn: &Turn| matches!(turn, Turn::User(text) if !prompt.contains(text.trim()));
    request.prompt.turns().iter().any(is_missing)
}
