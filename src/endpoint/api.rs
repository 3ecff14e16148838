//! The HTTP client for an OpenAI-style server. It chooses one of the server's models, builds
//! request bodies, and classifies error responses as transient or permanent.

use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{Url, header, redirect};
use serde_json::{Value, json};

use crate::error::{Blame, Error, Result};
use crate::generation::{Prompt, Request};
use crate::hub::Watcher;
use crate::hub::retry::{RequestError, Retry};

const KEY: &str = "RESTITCH_API_KEY";
/// This is long because a server on a CPU can be silent for minutes while a long prompt waits
/// behind others.
const READ_TIMEOUT: Duration = Duration::from_secs(900);
/// The OpenAI API accepts at most this many stop strings.
const MOST_STOPS: usize = 4;

pub struct Api {
    client: Client,
    base: String,
    key: Option<String>,
    pub address: String,
    pub model: String,
    pub context: Option<usize>,
}

impl Api {
    pub fn connect(url: &str, model: Option<&str>, watcher: &Watcher) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| {
            Error::Input("a server's address looks like http://localhost:8080".into())
        })?;
        let address = url.origin().ascii_serialization();
        let host = url.host_str().unwrap_or_default();
        let is_local = host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback());
        if !is_local {
            watcher
                .note(format!("your code and its test output leave this machine, for {address}"));
        }
        // Redirects are never followed and a local server is never reached through a proxy, because
        // either could send the user's code somewhere that the user was not told about.
        let builder = Client::builder()
            .timeout(READ_TIMEOUT)
            .connect_timeout(Duration::from_secs(10))
            .redirect(redirect::Policy::none());
        let client = if is_local { builder.no_proxy() } else { builder }.build();
        let base = url.as_str().trim_end_matches('/').trim_end_matches("/chat/completions");
        let mut api = Self {
            client: client.or_environment(
                || "cannot set up a connection; check SSL_CERT_FILE and the proxy variables",
            )?,
            base: if url.path() == "/" { format!("{base}/v1") } else { base.into() },
            key: std::env::var(KEY)
                .ok()
                .map(|key| key.trim().to_owned())
                .filter(|key| !key.is_empty()),
            address,
            model: String::new(),
            context: None,
        };
        (api.model, api.context) = api.choose(model, watcher)?;
        Ok(api)
    }

    /// Chooses one of the models that the server lists. Returns its id, and its context length if
    /// the server gives one.
    fn choose(&self, wanted: Option<&str>, watcher: &Watcher) -> Result<(String, Option<usize>)> {
        let list = self.retry(watcher, || {
            let response = self.send(self.client.get(format!("{}/models", self.base)).timeout(Duration::from_secs(20)))?;
            let unread = |_| RequestError::Permanent("it has no list of models; give the address that /models and /chat/completions follow".into());
            serde_json::from_reader::<_, Value>(response).map_err(unread)
        })?;
        let all = list.as_ref().and_then(|it| it["data"].as_array()).map_or(&[][..], Vec::as_slice);
        let id = |model: &Value| model["id"].as_str().unwrap_or_default().to_owned();
        let found = match wanted {
            Some(wanted) => {
                all.iter().find(|it| id(it) == wanted || id(it) == format!("{wanted}:latest"))
            }
            None if all.len() == 1 => all.first(),
            None => None,
        };
        let model = found.ok_or_else(|| {
            let names = Vec::from_iter(all.iter().take(20).map(id)).join(", ");
            Error::Input(format!(
                "with the server at {}, the model must be one of its own: {names}",
                self.address
            ))
        })?;
        let context = model["max_model_len"].as_u64().or(model["meta"]["n_ctx"].as_u64());
        Ok((id(model), context.map(|it| it as usize)))
    }

    /// Requests a reply of at most `max_tokens`. The body of the response is a stream of
    /// server-sent events.
    pub fn post(&self, request: &Request, max_tokens: usize) -> Result<Response, RequestError> {
        let Request { sampling, reply_prefix: prefix, .. } = request;
        let seed = crate::digest::of_json(&(sampling.seed, &request.task, &request.path));
        let mut body = json!({
            "model": self.model,
            "max_tokens": max_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": u32::from_str_radix(&seed[..7], 16).unwrap_or_default(),
            "stop": Vec::from_iter(request.stops.iter().take(MOST_STOPS)),
            "stream": true,
            "stream_options": { "include_usage": true },
        });
        let route = if let Prompt::Raw(text) = &request.prompt {
            body["prompt"] = format!("{text}{prefix}").into();
            "completions"
        } else {
            let turns = request.prompt.turns();
            let mut messages = Vec::from_iter(
                turns.iter().map(|it| json!({ "role": it.role(), "content": it.text() })),
            );
            if !prefix.is_empty() {
                // llama-server and Ollama continue a final assistant message by default. vLLM needs
                // the two extra fields.
                messages.push(json!({ "role": "assistant", "content": prefix }));
                body["continue_final_message"] = true.into();
                body["add_generation_prompt"] = false.into();
            }
            body["messages"] = messages.into();
            body["chat_template_kwargs"] = json!({ "enable_thinking": false });
            "chat/completions"
        };
        let post = self.client.post(format!("{}/{route}", self.base));
        self.send(post.header(header::CONTENT_TYPE, "application/json").body(body.to_string()))
    }

    fn send(&self, request: RequestBuilder) -> Result<Response, RequestError> {
        let response =
            self.key.iter().fold(request, RequestBuilder::bearer_auth).send().map_err(|error| {
                let cause =
                    std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source())
                        .last();
                let cause = match cause {
                    Some(cause) if std::error::Error::source(&error).is_some() => cause.to_string(),
                    _ => "no answer".into(),
                };
                if error.is_connect() {
                    RequestError::Permanent(format!("{cause}; check that it is running"))
                } else {
                    RequestError::Transient(cause, None)
                }
            })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let wait = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|it| it.to_str().ok()?.parse().ok());
        let mut body = String::new();
        _ = response.take(1 << 16).read_to_string(&mut body);
        let detail =
            serde_json::from_str(&body).ok().and_then(|it| error_message(&it)).unwrap_or_default();
        let why =
            format!("it answers {status}{}{detail}", if detail.is_empty() { "" } else { ": " });
        Err(match status.as_u16() {
            401 | 403 => {
                RequestError::Permanent(format!("it answers {status}; put its key in {KEY}"))
            }
            400 | 413 | 500 if is_overflow(&detail) => RequestError::NoResult,
            408 | 429 | 500.. => RequestError::Transient(why, wait.map(Duration::from_secs)),
            _ => RequestError::Permanent(format!("{why}; check its address and its log")),
        })
    }
}

impl Retry for Api {
    const MAX_ATTEMPTS: u32 = 7;
    const MAX_DELAY: Duration = Duration::from_secs(120);

    fn retry_notice(&self, reason: &str) -> String {
        format!("{}: {reason}", self.address)
    }

    fn final_error(&self, reason: &str, is_exhausted: bool) -> Error {
        let mut message = format!("cannot use the server at {}: {reason}", self.address);
        if is_exhausted {
            message += &format!(", {} times over; see its log", Self::MAX_ATTEMPTS);
        }
        Error::Environment(message)
    }
}

/// Extracts the message from an error response. Each kind of server puts it in a different field.
pub fn error_message(body: &Value) -> Option<String> {
    let message = [&body["error"]["message"], &body["error"], &body["message"]]
        .into_iter()
        .find_map(Value::as_str)?;
    Some(message.chars().take(300).collect())
}

/// Returns whether an error message says that the prompt does not fit the server's context.
pub fn is_overflow(error_message: &str) -> bool {
    let words = error_message.to_lowercase();
    ["context length", "context size", "context window", "maximum model length"]
        .iter()
        .any(|it| words.contains(it))
}

/// Rejects a request that needs a feature which only the built-in engine has.
pub fn check(request: &Request) -> Result<()> {
    request.sampling.check()?;
    if request.thinking > 0 {
        return Err(Error::Input(
            "a server's thinking cannot be kept within a budget; drop --think or --server".into(),
        ));
    }
    if request.read.is_some() || matches!(request.prompt, Prompt::Fork(..)) {
        return Err(Error::Input("a server can neither read nor fork; drop --server".into()));
    }
    Ok(())
}
