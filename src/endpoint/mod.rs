//! A [`Generator`] that sends requests to a model server with an OpenAI-style API, such as
//! llama-server, Ollama or vLLM.
//!
//! Such a server only generates text. It cannot score a given text, fork a reply, or avoid
//! repeating an earlier reply. Exact token counts arrive in the usage figures at the end of a
//! reply, so counts that are needed before then are estimated from the length of the text.

mod api;
mod exchange;
mod meter;
mod native;
mod prefix;
mod refusal;
mod stream;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};

use self::api::Api;
use self::exchange::{ExchangeEnd, Habit, RemoteServer};
use self::meter::most_prompt_tokens;
use self::native::ServerFacts;
use self::refusal::Overflow;
use self::stream::PartialReply;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::generation::{Completion, Cost, Finish, Generator, Request, Ticket};
use crate::hub::Watcher;
use crate::sync::lock;

/// The number of requests that are open at once. It matches llama-server's default number of slots.
const CONNECTIONS: usize = 4;
/// A server that drops prompts to fit a shorter context than this is of no use for a repair.
const SMALLEST_CONTEXT: usize = 1000;
/// With a shorter context than this, the model is shown less code than it could use.
const AMPLE_CONTEXT: usize = 16_384;

/// A connection to a model server. Each open request streams its reply on a thread of its own.
pub struct Endpoint {
    server: Arc<RemoteServer>,
    queued: VecDeque<(Ticket, ServerRequest)>,
    open: BTreeMap<Ticket, ServerRequest>,
    ended: (Sender<Ended>, Receiver<Ended>),
    tickets: u64,
    spent: Cost,
    /// The start of the current period in which at least one request has been open.
    busy_since: Option<Instant>,
}

type Ended = (Ticket, Result<ExchangeEnd>);

struct ServerRequest {
    request: Request,
    partial: Arc<Mutex<PartialReply>>,
    cancel: Cancel,
    /// When the request was first sent.
    start: Option<Instant>,
}

impl Endpoint {
    /// Connects to the server at `url`. If `model` is `None`, the server must have exactly one
    /// model.
    pub fn connect(url: &str, model: Option<&str>, watcher: &Watcher) -> Result<Self> {
        let api = Api::connect(url, model, watcher)?;
        let asked = api.clone();
        let facts = watcher.cancel.wait_for(move || Ok(ServerFacts::ask(&asked)))?;
        if let Some(context) = facts.context.filter(|&it| it < AMPLE_CONTEXT) {
            watcher.note(format!(
                "{} has a context of only {context} tokens, which limits the code that the model \
                 can be shown; {}",
                api.address,
                facts.context_remedy()
            ));
        }
        Ok(Self {
            server: Arc::new(RemoteServer::new(api, facts, watcher.clone())),
            queued: VecDeque::new(),
            open: BTreeMap::new(),
            ended: unbounded(),
            tickets: 0,
            spent: Cost::default(),
            busy_since: None,
        })
    }

    /// Returns the server's name for the model.
    pub fn model(&self) -> &str {
        &self.server.api.model
    }

    /// Returns the server's scheme, host and port. Any password is left out, so this is safe to
    /// print.
    pub fn address(&self) -> &str {
        &self.server.api.address
    }

    /// Returns whether `next` may be sent now. On a server whose cache has been full, the open
    /// requests must be sure to fit the context together, which an estimate could not promise.
    fn has_room_for(&self, next: &ServerRequest) -> bool {
        let most = |it: &ServerRequest| most_prompt_tokens(&it.request) + it.request.max_tokens;
        let fit = || self.open.values().chain([next]).map(most).sum::<usize>() <= self.context();
        self.open.len() < CONNECTIONS
            && (self.open.is_empty() || !self.server.has(Habit::FillsItsCache) || fit())
    }

    fn start(&mut self, ticket: Ticket, mut open: ServerRequest) {
        let server = self.server.clone();
        let request = open.request.clone();
        let partial = open.partial.clone();
        let cancel = open.cancel.clone();
        let ended = self.ended.0.clone();
        // This is read here, because another request may fill the cache before the thread starts.
        let is_held_back = server.has(Habit::FillsItsCache);
        std::thread::spawn(move || {
            ended.send((ticket, server.exchange(&request, is_held_back, &partial, cancel)))
        });
        open.start.get_or_insert_with(Instant::now);
        self.busy_since.get_or_insert_with(Instant::now);
        self.open.insert(ticket, open);
    }

    /// Takes a request out of the open ones. Returns `None` if it was already cancelled.
    fn take_open(&mut self, ticket: Ticket) -> Option<ServerRequest> {
        let open = self.open.remove(&ticket)?;
        if self.open.is_empty() {
            self.spent.model_seconds +=
                self.busy_since.take().map_or(0.0, |it| it.elapsed().as_secs_f64());
        }
        Some(open)
    }

    /// Builds a request's completion, and accounts for its cost.
    fn complete(
        &mut self,
        (ticket, ended): (Ticket, &ServerRequest),
        text: &str,
        finish: Finish,
    ) -> Completion {
        let prompt = lock(&self.server.meter).prompt_tokens(&ended.request);
        let mut cost = Cost::default();
        if let Some(start) = ended.start {
            cost = lock(&ended.partial).cost(prompt);
            self.spent += cost;
            cost.model_seconds = start.elapsed().as_secs_f64();
        }
        Completion::new(ticket, &ended.request, text, finish, cost)
    }

    /// Learns from a prompt that did not fit, and tells the user. Fails if the server drops prompts
    /// that are too short to be made shorter.
    fn overflowed(&self, request: &Request, overflow: &Overflow) -> Result<()> {
        let mut meter = lock(&self.server.meter);
        meter.record_overflow(request, overflow);
        let remedy = self.server.facts.context_remedy();
        if overflow.is_truncated && meter.context() < SMALLEST_CONTEXT {
            return Err(Error::Environment(format!(
                "cannot use the server at {}: it drops part of even a short prompt, so its context \
                 is too small; {remedy}",
                self.address()
            )));
        }
        let what = if overflow.is_truncated {
            "dropped part of a prompt that overflows the context, so no reply to it is used"
        } else {
            "refused a prompt that overflows the context"
        };
        let limit = meter.context();
        let what = format!("{what}, and prompts are now kept within {limit} tokens; {remedy}");
        self.server.note(Habit::Overflows, &what);
        Ok(())
    }
}

impl Generator for Endpoint {
    fn submit(&mut self, request: Request) -> Result<Ticket> {
        api::check(&request)?;
        self.tickets += 1;
        let cancel = Cancel::default();
        let queued = ServerRequest { request, partial: Arc::default(), cancel, start: None };
        self.queued.push_back((Ticket(self.tickets), queued));
        Ok(Ticket(self.tickets))
    }

    fn step(&mut self) -> Result<Vec<Completion>> {
        while self.queued.front().is_some_and(|(_, next)| self.has_room_for(next))
            && let Some((ticket, next)) = self.queued.pop_front()
        {
            self.start(ticket, next);
        }
        let timeout = Duration::from_millis(if self.open.is_empty() { 0 } else { 20 });
        let Ok((ticket, end)) = self.ended.1.recv_timeout(timeout) else { return Ok(Vec::new()) };
        let Some(ended) = self.take_open(ticket) else { return Ok(Vec::new()) };
        let (text, finish) = match end? {
            ExchangeEnd::Reply(text, finish) => (text, finish),
            // An overflow is charged at least one token, like any reply, so a search that keeps
            // asking for it still runs out of budget.
            ExchangeEnd::Overflow(overflow) => {
                self.overflowed(&ended.request, &overflow)?;
                lock(&ended.partial).record_unread();
                (String::new(), Finish::Length)
            }
            ExchangeEnd::CacheFull => {
                let what = "has no room for all its requests together, so fewer are sent at once; \
                            a larger -c would make it faster";
                self.server.note(Habit::FillsItsCache, what);
                self.queued.push_front((ticket, ended));
                return Ok(Vec::new());
            }
        };
        Ok(vec![self.complete((ticket, &ended), &text, finish)])
    }

    fn cancel(&mut self, ticket: Ticket) -> Option<Completion> {
        let ended = match self.queued.iter().position(|it| it.0 == ticket) {
            Some(at) => self.queued.remove(at)?.1,
            None => self.take_open(ticket)?,
        };
        ended.cancel.cancel();
        let text = lock(&ended.partial).continuation(&ended.request).map(|it| it.0.to_owned());
        Some(self.complete((ticket, &ended), &text.unwrap_or_default(), Finish::Cancelled))
    }

    fn prompt_tokens(&self, request: &Request) -> Result<usize> {
        Ok(lock(&self.server.meter).prompt_tokens(request))
    }

    fn count_tokens(&self, text: &str) -> Result<usize> {
        Ok(lock(&self.server.meter).text_tokens(text))
    }

    fn context(&self) -> usize {
        lock(&self.server.meter).context()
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
