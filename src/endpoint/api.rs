//! The HTTP client for an OpenAI-style server. It chooses one of the server's models, builds
//! request bodies, and classifies error responses as transient or permanent.

use std::io::Read;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{Url, header, redirect};
use serde_json::{Value, json};

use super::refusal::{Refusal, error_message};
use crate::error::{Blame, Error, Result};
use crate::generation::{Prompt, Request, Turn};
use crate::hub::Watcher;
use crate::hub::retry::{RequestError, Retry};
use crate::sync::lock;

const KEY: &str = "RESTITCH_API_KEY";
/// This is long because a server on a CPU can be silent for minutes while a long prompt waits
/// behind others.
const READ_TIMEOUT: Duration = Duration::from_secs(900);
/// The OpenAI API accepts at most this many stop strings.
const MOST_STOPS: usize = 4;
/// The time allowed for a question that the server can answer without running the model.
const QUICK_TIMEOUT: Duration = Duration::from_secs(20);
/// The fields that some servers need and others reject, in the order in which they are given up.
const OPTIONAL_FIELDS: [&str; 4] =
    ["reasoning_effort", "chat_template_kwargs", "continue_final_message", "add_generation_prompt"];

#[derive(Clone)]
pub struct Api {
    client: Client,
    base: String,
    key: Option<String>,
    pub address: String,
    pub model: String,
    /// The context length in the server's list of models, if it has one.
    pub context: Option<usize>,
    /// The optional fields that the server has rejected.
    rejected: Arc<Mutex<Vec<&'static str>>>,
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
            rejected: Arc::default(),
        };
        (api.model, api.context) = api.choose(model, watcher)?;
        Ok(api)
    }

    /// Chooses one of the models that the server lists. Returns its id, and its context length if
    /// the server gives one.
    fn choose(&self, wanted: Option<&str>, watcher: &Watcher) -> Result<(String, Option<usize>)> {
        let list = self.retry(watcher, || {
            let response = self.send(self.client.get(format!("{}/models", self.base)).timeout(QUICK_TIMEOUT))?;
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

    /// Reads one of the routes that a server has beside its OpenAI-style API. Returns `None` if it
    /// does not answer there with JSON.
    pub fn get_native(&self, route: &str) -> Option<Value> {
        let get = self.client.get(self.native_url(route)).timeout(QUICK_TIMEOUT);
        serde_json::from_reader(self.send(get).ok()?).ok()
    }

    /// Works like [`get_native`](Self::get_native), but sends a body.
    pub fn post_native(&self, route: &str, body: &Value) -> Option<Value> {
        serde_json::from_reader(self.post_json(self.native_url(route), body).ok()?).ok()
    }

    fn native_url(&self, route: &str) -> String {
        format!("{}/{route}", self.base.trim_end_matches("/v1"))
    }

    /// Requests a reply. The body of the response is a stream of server-sent events. If the server
    /// rejects an optional field, this request and all later ones are sent without it.
    pub fn post(&self, request: &Request) -> Result<Response, Refusal> {
        let (route, mut body) = self.body(request);
        loop {
            if let Some(fields) = body.as_object_mut() {
                fields.retain(|name, _| !lock(&self.rejected).contains(&name.as_str()));
            }
            let refusal = match self.post_json(format!("{}/{route}", self.base), &body) {
                Ok(response) => return Ok(response),
                Err(refusal) => refusal,
            };
            let sent = OPTIONAL_FIELDS.into_iter().filter(|&name| body.get(name).is_some());
            let field = refusal.field_to_drop(&Vec::from_iter(sent)).ok_or(refusal)?;
            lock(&self.rejected).push(field);
        }
    }

    /// Returns the route and the body for a request.
    fn body(&self, request: &Request) -> (&'static str, Value) {
        let Request { sampling, reply_prefix: prefix, .. } = request;
        let seed = crate::digest::of_json(&(sampling.seed, &request.task, &request.path));
        let mut body = json!({
            "model": self.model,
            "max_tokens": request.max_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": u32::from_str_radix(&seed[..7], 16).unwrap_or_default(),
            "stop": Vec::from_iter(request.stops.iter().take(MOST_STOPS)),
            "stream": true,
            "stream_options": { "include_usage": true },
        });
        if let Prompt::Raw(text) = &request.prompt {
            body["prompt"] = format!("{text}{prefix}").into();
            return ("completions", body);
        }
        body["messages"] = messages(request).into();
        if !prefix.is_empty() {
            // llama-server continues a final assistant message by default, and Ollama does if the
            // model's template allows it. vLLM needs these two fields.
            body["continue_final_message"] = true.into();
            body["add_generation_prompt"] = false.into();
        }
        // The first of these switches thinking off in llama-server and vLLM, the second in Ollama.
        body["chat_template_kwargs"] = json!({ "enable_thinking": false });
        body["reasoning_effort"] = "none".into();
        ("chat/completions", body)
    }

    fn post_json(&self, url: String, body: &Value) -> Result<Response, Refusal> {
        let post = self.client.post(url).header(header::CONTENT_TYPE, "application/json");
        self.send(post.body(body.to_string()))
    }

    fn send(&self, request: RequestBuilder) -> Result<Response, Refusal> {
        let response =
            self.key.iter().fold(request, RequestBuilder::bearer_auth).send().map_err(|error| {
                let cause =
                    std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source())
                        .last();
                let cause = match cause {
                    Some(cause) if std::error::Error::source(&error).is_some() => cause.to_string(),
                    _ => "no answer".into(),
                };
                Refusal::from(if error.is_connect() {
                    RequestError::Permanent(format!("{cause}; check that it is running"))
                } else {
                    RequestError::Transient(cause, None)
                })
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
        let error = match status.as_u16() {
            401 | 403 => {
                RequestError::Permanent(format!("it answers {status}; put its key in {KEY}"))
            }
            408 | 429 | 500.. => RequestError::Transient(why, wait.map(Duration::from_secs)),
            _ => RequestError::Permanent(format!("{why}; check its address and its log")),
        };
        Err(Refusal { status: Some(status.as_u16()), message: detail, error })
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

/// Returns the messages of a chat request. A reply's prefix is the last of them.
pub fn messages(request: &Request) -> Vec<Value> {
    let mut turns = request.prompt.turns();
    if !request.reply_prefix.is_empty() {
        turns.push(Turn::Assistant(request.reply_prefix.clone()));
    }
    Vec::from_iter(turns.iter().map(|it| json!({ "role": it.role(), "content": it.text() })))
}

/// Rejects a request that needs a feature which only the built-in engine has.
pub fn check(request: &Request) -> Result<()> {
    request.sampling.check()?;
    if request.thinking > 0 {
        return Err(Error::Input(
            "a server's thinking cannot be kept within a budget; drop --think or --server".into(),
        ));
    }
    if request.read.is_some() || matches!(request.prompt, Prompt::Fork(..) | Prompt::Infill { .. })
    {
        return Err(Error::Input(
            "a server can neither read nor fork nor infill; drop --server".into(),
        ));
    }
    Ok(())
}
