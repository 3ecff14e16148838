//! The inference engine: a [`Generator`] over a model in this process.
//!
//! This file turns requests into ids and replies into text. Below it, everything is ids: the
//! [`Scheduler`] batches branches over one KV tree, where stages and siblings share what they can.

mod batch;
mod branch;
mod draft;
mod memory;
mod pace;
mod reading;
mod scheduler;
mod thought;
mod tree;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

pub use branch::{Job, Reply, Stream, Veto};
pub use scheduler::{Scheduler, Techniques};

use crate::error::{Error, Result};
use crate::generation::{
    Completion, Cost, Finish, Generator, Prompt, Request, Ticket, Transcript, Turn,
};
use crate::hub::Watcher;
use crate::model::{Chat, Message, ModelOptions, Source, Start, Thinking, Tokenizer};

/// A model loaded in this process, decoding all its requests as one batch.
pub struct Engine {
    scheduler: Scheduler,
    chat: Arc<Chat>,
    requests: HashMap<Ticket, Pending>,
    load_seconds: f64,
}

struct Pending {
    request: Request,
    taken: Option<Taken>,
    /// What its thought cost, or `None` while it thinks.
    thought: Option<Cost>,
}

/// The replies that some sibling requests avoid, which theirs join as they end.
type Taken = Arc<Mutex<HashSet<String>>>;

impl Engine {
    /// Finds or downloads a model and loads it.
    pub fn load(options: &ModelOptions, watcher: &Watcher) -> Result<Self> {
        Self::start(Source::open(options, watcher)?, watcher)
    }

    pub(crate) fn start(source: Source, watcher: &Watcher) -> Result<Self> {
        let start = Instant::now();
        let chat = source.chat()?;
        if chat.base_stop().is_some() {
            watcher.note(
                "this model has no chat template, so it is prompted with examples, as a base model; if it was tuned to chat, give --chat-template"
                    .into(),
            );
        }
        let scheduler = Scheduler::new(source.load(watcher)?, Techniques::default());
        Ok(Self { load_seconds: start.elapsed().as_secs_f64(), ..Self::new(scheduler, chat) })
    }

    #[doc(hidden)]
    pub fn new(scheduler: Scheduler, chat: Chat) -> Self {
        Self { scheduler, chat: Arc::new(chat), requests: HashMap::new(), load_seconds: 0.0 }
    }

    fn encode_read(&self, request: &Request) -> Result<Vec<u32>> {
        match request.read.as_deref() {
            Some("") => Err(Error::Input("the text to read is empty".into())),
            Some(text) => self.chat.tokenizer.encode_continuation(text),
            None => Ok(Vec::new()),
        }
    }

    /// The ids up to the end of the reply's prefix, or else to the start of the thought before it.
    fn encode_start(&self, request: &Request) -> Result<Vec<u32>> {
        let (chat, prefix) = (&self.chat, &request.reply_prefix);
        // Stop strings mean that a short answer is wanted, and its tokens would all go on thinking.
        let is_short = !request.stops.is_empty() || request.read.is_some();
        let start = match request.thinking {
            0 if is_short => Start { prefix, thinking: Thinking::Off },
            0 => Start { prefix, thinking: Thinking::Free },
            _ => Start { prefix: "", thinking: Thinking::Begun },
        };
        match &request.prompt {
            Prompt::Raw(_) | Prompt::Fork(..) if request.thinking > 0 => Err(Error::Input(
                "only a conversation's next reply can start with a thought".into(),
            )),
            Prompt::Raw(text) => chat.tokenizer.encode(&(chat.tokenizer.arm(text) + prefix), true),
            Prompt::Chat(turns) => chat.open(&messages(turns), start),
            Prompt::After(Transcript { turns: history, ids, unencoded }, turns) => {
                chat.extend(ids.clone(), &messages(history), unencoded, &messages(turns), start)
            }
            Prompt::Fork(..) if !prefix.is_empty() => {
                Err(Error::Input("a fork has its opening in place of a reply prefix".into()))
            }
            Prompt::Fork(ids, opening) => Ok([&ids[..], opening].concat()),
        }
    }

    /// The job of a request's reply, where `prompt` ends with its prefix.
    fn job(&self, request: &Request, mut prompt: Vec<u32>, taken: Option<Taken>) -> Result<Job> {
        let (chat, stops) = (Arc::clone(&self.chat), request.stops.clone());
        // A token has at least a byte, so a stop string just completed lies in this many.
        let window = stops.iter().map(String::len).max().unwrap_or(0);
        let opening = opening(request).to_vec();
        let stop = move |ids: &[u32]| {
            let ids = &[&opening, ids].concat();
            if chat.tokenizer.is_end(*ids.last()?) {
                return Some(Finish::End);
            }
            let tail = chat.tokenizer.decode_continuation(&ids[ids.len().saturating_sub(window)..]);
            stops.iter().find(|stop| tail.contains(*stop))?;
            first_stop(&chat.tokenizer.decode_continuation(ids), &stops).map(|_| Finish::Stop)
        };
        let read = self.encode_read(request)?;
        prompt.extend(&read);
        Ok(Job {
            prompt,
            read: read.len(),
            stream: Stream::new(request.sampling.seed, &request.task, &request.path),
            sampling: request.sampling.clone(),
            max_tokens: request.max_tokens,
            stop: Box::new(stop),
            veto: taken.map(|taken| self.veto(request, taken)),
        })
    }

    /// Starts the reply that follows a thought.
    fn answer(&mut self, thought: &Reply) -> Result<()> {
        let Pending { request, taken, .. } = &self.requests[&thought.ticket];
        let prompt = thought::before_reply(&self.chat.tokenizer, thought, &request.reply_prefix)?;
        self.scheduler.resubmit(thought.ticket, self.job(request, prompt, taken.clone())?)?;
        self.requests.entry(thought.ticket).and_modify(|it| it.thought = Some(thought.cost));
        Ok(())
    }

    fn taken(&self, request: &Request) -> Option<Taken> {
        let avoid = request.avoid.as_ref()?;
        let is_sibling = |other: &Request| {
            (&other.task, &other.reply_prefix, &other.avoid)
                == (&request.task, &request.reply_prefix, &request.avoid)
        };
        let siblings = self.requests.values().filter(|other| is_sibling(&other.request));
        let taken = siblings.filter_map(|other| other.taken.clone()).next().unwrap_or_default();
        taken
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(avoid.iter().map(|text| gist(text)));
        Some(taken)
    }

    fn veto(&self, request: &Request, taken: Taken) -> Veto {
        let (chat, prefix, stops) =
            (Arc::clone(&self.chat), request.reply_prefix.clone(), request.stops.clone());
        Box::new(move |ids| {
            let text = format!("{prefix}{}", cut_at_stop(&chat.tokenizer, ids, &stops).text);
            !taken.lock().unwrap_or_else(PoisonError::into_inner).insert(gist(&text))
        })
    }

    fn complete(&mut self, reply: Reply) -> Completion {
        let Reply { ticket, prompt: mut prompt_ids, mut ids, odds, finish, mut cost } = reply;
        let Pending { request, thought, .. } =
            self.requests.remove(&ticket).expect("every reply had a request");
        match thought {
            Some(thought) => cost += thought,
            None => prompt_ids.append(&mut ids),
        }
        let (tokenizer, opening) = (&self.chat.tokenizer, opening(&request));
        let reading = match finish {
            Finish::Cancelled => Vec::new(),
            _ => reading::choices(tokenizer, &prompt_ids[prompt_ids.len() - odds.len()..], &odds),
        };
        let Cut { text, kept, unencoded, stop } =
            cut_at_stop(tokenizer, &[opening, &ids].concat(), &request.stops);
        let kept = kept.saturating_sub(opening.len());
        let text = request.reply_prefix + request.read.as_deref().unwrap_or(&text);
        let mut turns = match request.prompt {
            Prompt::Raw(text) => vec![Turn::User(text)],
            Prompt::Chat(turns) => turns,
            Prompt::After(parent, turns) => [parent.turns, turns].concat(),
            Prompt::Fork(..) => Vec::new(),
        };
        turns.push(Turn::Assistant(text.clone()));
        let transcript = Transcript { turns, ids: [&prompt_ids, &ids[..kept]].concat(), unencoded };
        Completion { ticket, prompt_ids, ids, text, finish, cost, transcript, stop, reading }
    }
}

impl Generator for Engine {
    fn submit(&mut self, mut request: Request) -> Result<Ticket> {
        request.stops.extend(
            self.chat
                .base_stop()
                .filter(|_| !matches!(request.prompt, Prompt::Raw(_)))
                .map(Into::into),
        );
        let (taken, prompt) = (self.taken(&request), self.encode_start(&request)?);
        let job = match request.thinking {
            0 => self.job(&request, prompt, taken.clone())?,
            _ if self.prompt_tokens(&request)? < self.context() => {
                thought::job(&self.chat, prompt, &request)?
            }
            _ => {
                return Err(Error::Input(format!(
                    "the prompt and a thought of {} tokens do not fit in {}; lower --think",
                    request.thinking,
                    self.context()
                )));
            }
        };
        let (ticket, thought) =
            (self.scheduler.submit(job)?, (request.thinking == 0).then(Cost::default));
        self.requests.insert(ticket, Pending { request, taken, thought });
        Ok(ticket)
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
        let thought = match request.thinking {
            0 => 0,
            most => most.saturating_add(
                thought::bridge(&self.chat.tokenizer, true, &request.reply_prefix)?.len(),
            ),
        };
        Ok(thought
            .saturating_add(self.encode_start(request)?.len() + self.encode_read(request)?.len()))
    }

    fn count_tokens(&self, text: &str) -> Result<usize> {
        Ok(self.chat.tokenizer.encode_continuation(text)?.len())
    }

    fn context(&self) -> usize {
        self.scheduler.context()
    }

    fn appetite(&self) -> usize {
        self.scheduler.appetite()
    }

    fn cache_tokens(&self) -> usize {
        self.scheduler.slots()
    }

    fn cost(&self) -> Cost {
        Cost { load_seconds: self.load_seconds, ..self.scheduler.cost() }
    }
}

fn opening(request: &Request) -> &[u32] {
    match &request.prompt {
        Prompt::Fork(_, opening) => opening,
        _ => &[],
    }
}

fn messages(turns: &[Turn]) -> Vec<Message> {
    let message = |turn: &Turn| match turn.clone() {
        Turn::System(content) => Message { role: "system", content },
        Turn::User(content) => Message { role: "user", content },
        Turn::Assistant(content) => Message { role: "assistant", content },
    };
    turns.iter().map(message).collect()
}

/// A reply without what could not change a program.
fn gist(text: &str) -> String {
    text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

/// Where the first stop string is, and which. Nothing stops a reply while it thinks.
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

/// A reply up to its first stop string.
struct Cut {
    text: String,
    /// How many ids lie wholly within the text.
    kept: usize,
    /// Its part beyond those.
    unencoded: String,
    stop: Option<String>,
}

fn cut_at_stop(tokenizer: &Tokenizer, ids: &[u32], stops: &[String]) -> Cut {
    let mut text = tokenizer.decode_continuation(ids);
    let stop = first_stop(&text, stops);
    text.truncate(stop.map_or(text.len(), |(at, _)| at));
    let beyond = |kept| {
        Some((kept, text.strip_prefix(&tokenizer.decode_continuation(&ids[..kept]))?.to_owned()))
    };
    let (kept, unencoded) = (0..=ids.len()).rev().find_map(beyond).unwrap_or_default();
    Cut { text, kept, unencoded, stop: stop.map(|(_, stop)| stop.clone()) }
}
