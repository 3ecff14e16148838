//! The inference engine, which implements [`Generator`] for a model that is loaded in this process.
//!
//! This file converts requests to token ids, and replies to text. The rest of the module works only
//! on ids. The [`BatchScheduler`] decodes all requests together over one tree-shaped KV cache, so a
//! prefix that several requests share is computed once.

mod batch;
mod branch;
mod constraint;
mod cost_model;
mod draft;
mod prompt;
mod reading;
mod recurrent;
mod scheduler;
mod thought;
mod timing;
mod tree;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

pub use branch::{DecodeJob, RandomStream, RejectFn, Reply};
pub use constraint::Constraint;
use constraint::Vocabulary;
pub use prompt::PromptTokenizer;
pub use scheduler::{BatchScheduler, Techniques};

use crate::error::{Error, Result};
use crate::generation::{
    Completion, Cost, Finish, Generator, Prompt, Request, Ticket, Transcript, Turn,
};
use crate::hub::Watcher;
use crate::model::{Chat, ModelOptions, ModelSource, Tokenizer};

/// A model loaded in this process, decoding all its requests as one batch.
pub struct Engine {
    scheduler: BatchScheduler,
    chat: Arc<Chat>,
    /// This is built for the first constrained request.
    vocabulary: Option<Arc<Vocabulary>>,
    requests: HashMap<Ticket, Pending>,
    load_seconds: f64,
    /// This is measured when it is first asked for.
    tokens_per_second: Option<f64>,
}

struct Pending {
    /// The client that submitted the request. Only requests of the same owner avoid each other's
    /// replies.
    owner: u64,
    request: Request,
    avoided: Option<AvoidSet>,
    /// The constraint as it is at the start of the reply.
    constraint: Option<Constraint>,
    /// The cost of the request's thinking phase, or `None` while that phase is still running.
    thought: Option<Cost>,
}

/// The replies that a group of sibling requests must avoid. Each sibling adds its own reply when it
/// ends.
type AvoidSet = Arc<Mutex<HashSet<String>>>;

impl Engine {
    /// Finds or downloads a model and loads it.
    pub fn load(options: &ModelOptions, watcher: &Watcher) -> Result<Self> {
        Self::start(ModelSource::open(options, watcher)?, watcher)
    }

    pub(crate) fn start(source: ModelSource, watcher: &Watcher) -> Result<Self> {
        let start = Instant::now();
        tracing::info!(model = source.name(), device = source.device(), "loading the model");
        let chat = source.chat()?;
        if chat.base_stop().is_some() {
            watcher.note(
                "this model has no chat template, so it is prompted with examples, as a base model; if it was tuned to chat, give --chat-template"
                    .into(),
            );
        }
        let scheduler = BatchScheduler::new(source.load(watcher)?, Techniques::default());
        tracing::info!(elapsed = ?start.elapsed(), "model loaded");
        Ok(Self { load_seconds: start.elapsed().as_secs_f64(), ..Self::new(scheduler, chat) })
    }

    #[doc(hidden)]
    pub fn new(scheduler: BatchScheduler, chat: Chat) -> Self {
        Self {
            scheduler,
            chat: Arc::new(chat),
            vocabulary: None,
            requests: HashMap::new(),
            load_seconds: 0.0,
            tokens_per_second: None,
        }
    }

    pub(crate) fn prompt_tokenizer(&self) -> PromptTokenizer {
        PromptTokenizer(Arc::clone(&self.chat))
    }

    /// Returns what an unfinished request has cost so far.
    pub(crate) fn spent_on(&self, ticket: Ticket) -> Cost {
        let thought = self.requests.get(&ticket).and_then(|it| it.thought);
        thought.into_iter().chain(self.scheduler.spent_on(ticket)).sum()
    }

    /// Queues a request on behalf of `owner`, which is one of several clients that share this
    /// engine.
    pub(crate) fn submit_for(&mut self, owner: u64, mut request: Request) -> Result<Ticket> {
        let is_chat = !matches!(request.prompt, Prompt::Raw(_) | Prompt::Infill { .. });
        if is_chat {
            request.stops.extend(self.chat.base_stop().map(Into::into));
        }
        let constraint = self.constraint(&request)?;
        if constraint.is_some() {
            request.stops.clear();
            request.avoid = None;
        }
        let avoided = self.avoided(owner, &request);
        let prompt = prompt::start(&self.chat, &request)?;
        let job = match request.thinking {
            0 => self.job(&request, prompt, avoided.clone(), constraint.clone())?,
            _ if self.prompt_tokens(&request)? < self.context() => {
                thought::job(&self.chat, prompt, &request)?
            }
            most => {
                let context = self.context();
                return Err(Error::Input(format!(
                    "the prompt and a thought of {most} tokens do not fit in {context}; lower --think"
                )));
            }
        };
        let ticket = self.scheduler.submit(job)?;
        let thought = (request.thinking == 0).then(Cost::default);
        self.requests.insert(ticket, Pending { owner, request, avoided, constraint, thought });
        Ok(ticket)
    }

    /// Returns the constraint on the reply of a request that has editable files.
    fn constraint(&mut self, request: &Request) -> Result<Option<Constraint>> {
        if request.editable.is_empty() {
            return Ok(None);
        }
        if !request.reply_prefix.is_empty()
            || request.read.is_some()
            || !opening(request).is_empty()
        {
            return Err(Error::Input(
                "a reply that edits files cannot have a prefix, an opening or a text to read; leave out either that or the editable files".into(),
            ));
        }
        let follows_template =
            request.thinking == 0 && matches!(request.prompt, Prompt::Chat(_) | Prompt::After(..));
        let lead = if follows_template { self.chat.reply_lead() } else { String::new() };
        let size = self.scheduler.limits().vocabulary;
        let build = || Arc::new(Vocabulary::new(Arc::clone(&self.chat), size));
        let vocabulary = Arc::clone(self.vocabulary.get_or_insert_with(build));
        Constraint::new(vocabulary, &request.editable, &lead).map(Some)
    }

    /// Builds the job that generates a request's reply. `prompt` already ends with the reply's
    /// prefix.
    fn job(
        &self,
        request: &Request,
        mut prompt: Vec<u32>,
        avoided: Option<AvoidSet>,
        constraint: Option<Constraint>,
    ) -> Result<DecodeJob> {
        let chat = Arc::clone(&self.chat);
        let stops = request.stops.clone();
        // Every token has at least one byte, so a stop string that has just been completed lies
        // within this many tokens of the end.
        let window = stops.iter().map(String::len).max().unwrap_or(0);
        let opening = opening(request).to_vec();
        let is_infill = matches!(request.prompt, Prompt::Infill { .. });
        let stop = move |ids: &[u32]| {
            let ids = &[&opening, ids].concat();
            let last = *ids.last()?;
            let infill = chat.tokenizer.infill.as_ref().filter(|_| is_infill);
            if chat.tokenizer.is_end(last) || infill.is_some_and(|it| it.contains(last)) {
                return Some(Finish::End);
            }
            let tail = chat.tokenizer.decode_continuation(&ids[ids.len().saturating_sub(window)..]);
            stops.iter().find(|stop| tail.contains(*stop))?;
            first_stop(&chat.tokenizer.decode_continuation(ids), &stops).map(|_| Finish::Stop)
        };
        let read = prompt::read(&self.chat, request)?;
        prompt.extend(&read);
        Ok(DecodeJob {
            prompt,
            read: read.len(),
            stream: RandomStream::new(request.sampling.seed, &request.task, &request.path),
            sampling: request.sampling.clone(),
            max_tokens: request.max_tokens,
            stop: Box::new(stop),
            reject: avoided.map(|avoided| self.reject(request, avoided)),
            constraint,
        })
    }

    /// Starts generating the reply of a request whose thinking phase has ended.
    fn answer(&mut self, thought: &Reply) -> Result<()> {
        let Pending { request, avoided, constraint, .. } = &self.requests[&thought.ticket];
        let prompt = thought::before_reply(&self.chat.tokenizer, thought, &request.reply_prefix)?;
        let job = self.job(request, prompt, avoided.clone(), constraint.clone())?;
        self.scheduler.resubmit(thought.ticket, job)?;
        self.requests.entry(thought.ticket).and_modify(|it| it.thought = Some(thought.cost));
        Ok(())
    }

    /// Returns the set of replies that `request` must avoid, which it shares with any siblings that
    /// are still running.
    fn avoided(&self, owner: u64, request: &Request) -> Option<AvoidSet> {
        let avoid = request.avoid.as_ref()?;
        let is_sibling = |other: &Request| {
            (&other.task, &other.reply_prefix, &other.avoid)
                == (&request.task, &request.reply_prefix, &request.avoid)
        };
        let siblings = self
            .requests
            .values()
            .filter(|other| other.owner == owner && is_sibling(&other.request));
        let avoided = siblings.filter_map(|other| other.avoided.clone()).next().unwrap_or_default();
        avoided
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(avoid.iter().map(|text| normalise_reply(text)));
        Some(avoided)
    }

    fn reject(&self, request: &Request, avoided: AvoidSet) -> RejectFn {
        let chat = Arc::clone(&self.chat);
        let prefix = request.reply_prefix.clone();
        let stops = request.stops.clone();
        Box::new(move |ids| {
            let text = format!("{prefix}{}", cut_at_stop(&chat.tokenizer, ids, &stops).text);
            !avoided.lock().unwrap_or_else(PoisonError::into_inner).insert(normalise_reply(&text))
        })
    }

    fn complete(&mut self, reply: Reply) -> Completion {
        let Reply { ticket, prompt: mut prompt_ids, mut ids, logprobs, finish, mut cost } = reply;
        let Pending { request, constraint, thought, .. } =
            self.requests.remove(&ticket).expect("every reply had a request");
        match thought {
            Some(thought) => cost += thought,
            None => prompt_ids.append(&mut ids),
        }
        let tokenizer = &self.chat.tokenizer;
        let opening = opening(&request);
        let reading = match finish {
            Finish::Cancelled => Vec::new(),
            _ => reading::choices(
                tokenizer,
                &prompt_ids[prompt_ids.len() - logprobs.len()..],
                &logprobs,
            ),
        };
        let TruncatedReply { text, kept, unencoded, stop } = match constraint {
            Some(constraint) => TruncatedReply {
                text: constraint.text(&ids),
                kept: ids.len(),
                ..Default::default()
            },
            None => cut_at_stop(tokenizer, &[opening, &ids].concat(), &request.stops),
        };
        let kept = kept.saturating_sub(opening.len());
        let text = request.reply_prefix + request.read.as_deref().unwrap_or(&text);
        let mut turns = request.prompt.turns();
        turns.push(Turn::Assistant(text.clone()));
        let transcript = Transcript { turns, ids: [&prompt_ids, &ids[..kept]].concat(), unencoded };
        Completion { ticket, prompt_ids, ids, text, finish, cost, transcript, stop, reading }
    }
}

impl Generator for Engine {
    fn submit(&mut self, request: Request) -> Result<Ticket> {
        self.submit_for(0, request)
    }

    fn step(&mut self) -> Result<Vec<Completion>> {
        let mut completions = Vec::new();
        for reply in self.scheduler.step()? {
            match self.requests[&reply.ticket].thought {
                Some(_) => completions.push(self.complete(reply)),
                None => self.answer(&reply)?,
            }
        }
        Ok(completions)
    }

    fn cancel(&mut self, ticket: Ticket) -> Option<Completion> {
        self.scheduler.cancel(ticket).map(|reply| self.complete(reply))
    }

    fn prompt_tokens(&self, request: &Request) -> Result<usize> {
        self.prompt_tokenizer().prompt_tokens(request)
    }

    fn count_tokens(&self, text: &str) -> Result<usize> {
        self.prompt_tokenizer().count_tokens(text)
    }

    fn context(&self) -> usize {
        self.scheduler.context()
    }

    fn appetite(&self) -> usize {
        self.scheduler.concurrency()
    }

    fn cache_tokens(&self) -> usize {
        self.scheduler.limits().slots
    }

    fn can_read(&self) -> bool {
        true
    }

    fn can_constrain(&self) -> bool {
        true
    }

    /// Some models, such as CodeLlama-34b, have the tokens in their tokenizer but not in their weights.
    fn can_infill(&self) -> bool {
        let is_embedded = |&id: &u32| (id as usize) < self.scheduler.limits().vocabulary;
        self.chat.tokenizer.infill.as_ref().is_some_and(|it| it.markers.iter().all(is_embedded))
    }

    fn parameters(&self) -> Option<u64> {
        Some(self.scheduler.limits().parameters)
    }

    fn tokens_per_second(&mut self) -> Result<Option<f64>> {
        if self.tokens_per_second.is_none() && self.scheduler.is_idle() {
            self.tokens_per_second = Some(timing::tokens_per_second(&mut self.scheduler)?);
        }
        Ok(self.tokens_per_second)
    }

    fn cost(&self) -> Cost {
        Cost { load_seconds: self.load_seconds, ..self.scheduler.cost() }
    }
}

/// Returns the tokens that a forked reply is made to start with.
fn opening(request: &Request) -> &[u32] {
    match &request.prompt {
        Prompt::Fork(_, opening) => opening,
        _ => &[],
    }
}

/// Removes blank lines and trailing whitespace, so that replies which differ only in those compare
/// as equal.
fn normalise_reply(text: &str) -> String {
    text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

/// Finds the first stop string in `text`, and returns its offset and the string. Stop strings
/// inside a leading `<think>` block are ignored.
fn first_stop<'a>(text: &str, stops: &'a [String]) -> Option<(usize, &'a String)> {
    let answer = if text.trim_start().starts_with("<think>") {
        text.split_once("</think>")?.1.trim_start()
    } else {
        text
    };
    let stops = stops.iter().filter(|stop| !stop.is_empty());
    let (at, stop) = stops.filter_map(|stop| Some((answer.find(stop)?, stop))).min()?;
    Some((text.len() - answer.len() + at, stop))
}

/// A reply that has been cut at its first stop string.
#[derive(Default)]
struct TruncatedReply {
    text: String,
    /// The number of ids whose text lies wholly within `text`.
    kept: usize,
    /// The end of `text` that those ids do not cover, because the stop string began inside a token.
    unencoded: String,
    stop: Option<String>,
}

fn cut_at_stop(tokenizer: &Tokenizer, ids: &[u32], stops: &[String]) -> TruncatedReply {
    let mut text = tokenizer.decode_continuation(ids);
    let stop = first_stop(&text, stops);
    text.truncate(stop.map_or(text.len(), |(at, _)| at));
    let beyond = |kept| {
        Some((kept, text.strip_prefix(&tokenizer.decode_continuation(&ids[..kept]))?.to_owned()))
    };
    let (kept, unencoded) = (0..=ids.len()).rev().find_map(beyond).unwrap_or_default();
    TruncatedReply { text, kept, unencoded, stop: stop.map(|(_, stop)| stop.clone()) }
}
