//! A [`Generator`] that sends requests to a model server with an OpenAI-style API, such as
//! llama-server, Ollama or vLLM.
//!
//! Such a server only generates text. It cannot score a given text, fork a reply, or avoid
//! repeating an earlier reply. Exact token counts arrive in the usage figures at the end of a
//! reply, so counts that are needed before then are estimated from the length of the text.

mod api;
mod stream;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};

use self::api::Api;
use self::stream::{PartialReply, StreamEnd};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::generation::{Completion, Cost, Finish, Generator, Request, Ticket, Turn};
use crate::hub::Watcher;

/// The number of requests that are open at once. It matches llama-server's default number of slots.
const CONNECTIONS: usize = 4;
/// Code averages three to four bytes per token. The lower figure overestimates tokens, which is
/// safe: it only reserves too much of the budget.
const BYTES_A_TOKEN: usize = 3;
/// The estimated number of tokens that a chat template adds around each turn.
const TURN_TOKENS: usize = 8;
/// The context length that is assumed if the server reports none. It is lowered when a prompt
/// overflows.
const USUAL_CONTEXT: usize = 32_768;

/// A connection to a model server. Each open request streams its reply on a thread of its own.
pub struct Endpoint {
    api: Arc<Api>,
    watcher: Watcher,
    context: usize,
    queued: VecDeque<(Ticket, Request)>,
    open: BTreeMap<Ticket, OpenRequest>,
    ended: (Sender<Ended>, Receiver<Ended>),
    tickets: u64,
    spent: Cost,
    /// The start of the current period in which at least one request has been open.
    busy_since: Option<Instant>,
    has_estimated: bool,
}

type Ended = (Ticket, Result<StreamEnd>);

struct OpenRequest {
    request: Request,
    partial: Arc<Mutex<PartialReply>>,
    cancel: Cancel,
    start: Instant,
}

impl Endpoint {
    /// Connects to the server at `url`. If `model` is `None`, the server must have exactly one
    /// model.
    pub fn connect(url: &str, model: Option<&str>, watcher: &Watcher) -> Result<Self> {
        let api = Api::connect(url, model, watcher)?;

        let context = api.context.unwrap_or(USUAL_CONTEXT);
        let api = Arc::new(api);
        let watcher = watcher.clone();
        Ok(Self {
            api,
            watcher,
            context,
            queued: VecDeque::new(),
            open: BTreeMap::new(),
            ended: unbounded(),
            tickets: 0,
            spent: Cost::default(),
            busy_since: None,
            has_estimated: false,
        })
    }

    pub fn model(&self) -> &str {
        &self.api.model
    }

    /// Returns the server's scheme, host and port. Any password is left out, so this is safe to
    /// print.
    pub fn address(&self) -> &str {
        &self.api.address
    }

    fn start(&mut self, ticket: Ticket, request: Request) {
        let open = OpenRequest {
            request: request.clone(),
            partial: Arc::default(),
            cancel: Cancel::default(),
            start: Instant::now(),
        };
        let watcher = Watcher { cancel: open.cancel.clone(), ..self.watcher.clone() };
        let api = self.api.clone();
        let partial = open.partial.clone();
        let ended = self.ended.0.clone();
        std::thread::spawn(move || {
            ended.send((ticket, stream::write(&api, &request, &partial, &watcher)))
        });
        self.busy_since.get_or_insert(open.start);
        self.open.insert(ticket, open);
    }

    /// Ends an open request and accounts for its cost. Returns `None` if the request was already
    /// cancelled.
    fn close(&mut self, ticket: Ticket, ending: StreamEnd) -> Option<Completion> {
        let OpenRequest { request, partial, cancel, start } = self.open.remove(&ticket)?;
        cancel.cancel();
        let partial = std::mem::take(&mut *partial.lock().unwrap_or_else(PoisonError::into_inner));
        let prompt = estimate(&request);
        let address = &self.api.address;
        let (finish, cost) = match ending {
            // An overflow is charged one token, so that a search which keeps asking for it still
            // runs out of budget.
            StreamEnd::Overflow => {
                if prompt < self.context {
                    self.watcher.note(format!("a prompt of about {prompt} tokens overflows the context at {address}; give the server a longer one"));
                }
                self.context = self.context.min(prompt);
                (Finish::Length, Cost { generated_tokens: 1, ..Cost::default() })
            }
            StreamEnd::Finished(finish) => {
                if !partial.has_usage()
                    && finish != Finish::Cancelled
                    && !std::mem::replace(&mut self.has_estimated, true)
                {
                    self.watcher.note(format!(
                        "{address} gives no usage figures, so the counts of tokens are estimates"
                    ));
                }
                (finish, partial.cost(prompt))
            }
        };
        self.spent += cost;
        if self.open.is_empty() {
            self.spent.model_seconds +=
                self.busy_since.take().map_or(0.0, |it| it.elapsed().as_secs_f64());
        }
        let cost = Cost { model_seconds: start.elapsed().as_secs_f64(), ..cost };
        Some(Completion::new(ticket, &request, partial.reply(&request), finish, cost))
    }
}

/// Estimates the number of tokens in a request's prompt.
fn estimate(request: &Request) -> usize {
    let turn = |turn: &Turn| turn.text().len() / BYTES_A_TOKEN + TURN_TOKENS;
    request.prompt.turns().iter().map(turn).sum::<usize>()
        + request.reply_prefix.len() / BYTES_A_TOKEN
}

impl Generator for Endpoint {
    fn submit(&mut self, request: Request) -> Result<Ticket> {
        api::check(&request)?;
        self.tickets += 1;
        self.queued.push_back((Ticket(self.tickets), request));
        Ok(Ticket(self.tickets))
    }

    fn step(&mut self) -> Result<Vec<Completion>> {
        while self.open.len() < CONNECTIONS
            && let Some((ticket, request)) = self.queued.pop_front()
        {
            self.start(ticket, request);
        }
        let timeout = Duration::from_millis(if self.open.is_empty() { 0 } else { 20 });
        match self.ended.1.recv_timeout(timeout) {
            Ok((ticket, ending)) if self.open.contains_key(&ticket) => {
                Ok(Vec::from_iter(self.close(ticket, ending?)))
            }
            _ => Ok(Vec::new()),
        }
    }

    fn cancel(&mut self, ticket: Ticket) -> Option<Completion> {
        let Some(at) = self.queued.iter().position(|it| it.0 == ticket) else {
            return self.close(ticket, StreamEnd::Finished(Finish::Cancelled));
        };
        Some(Completion::new(
            ticket,
            &self.queued.remove(at)?.1,
            "",
            Finish::Cancelled,
            Cost::default(),
        ))
    }

    fn prompt_tokens(&self, request: &Request) -> Result<usize> {
        Ok(estimate(request))
    }

    fn count_tokens(&self, text: &str) -> Result<usize> {
        Ok(text.len().div_ceil(BYTES_A_TOKEN))
    }

    fn context(&self) -> usize {
        self.context
    }

    fn appetite(&self) -> usize {
        2 * CONNECTIONS
    }

    fn cost(&self) -> Cost {
        let busy = self.busy_since.map_or(0.0, |it| it.elapsed().as_secs_f64());
        Cost { model_seconds: self.spent.model_seconds + busy, ..self.spent }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.open.values().for_each(|open| open.cancel.cancel());
    }
}
