//! Takes one request from sending to a reply that can be trusted. It retries, checks that the
//! server read the whole prompt, and works round the habits that the server has shown.

use std::collections::HashSet;
use std::sync::Mutex;

use super::api::Api;
use super::meter::TokenEstimator;
use super::native::{ServerFacts, ollama_drops_turns};
use super::prefix::OpenBlock;
use super::refusal::{Overflow, Refusal};
use super::stream::{PartialReply, ServerCounts, receive};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::generation::{Finish, Prompt, Request, Turn};
use crate::hub::Watcher;
use crate::hub::retry::{RequestError, Retry};
use crate::sync::lock;

/// A server, and what all requests have learnt about it.
pub struct RemoteServer {
    pub api: Api,
    pub facts: ServerFacts,
    pub meter: Mutex<TokenEstimator>,
    pub watcher: Watcher,
    habits: Mutex<HashSet<Habit>>,
}

/// Something that a server has been seen to do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Habit {
    Overflows,
    FillsItsCache,
    CountsNothing,
    /// It leaves cached tokens out of its count of a prompt, and does not say how many there were.
    HidesCachedTokens,
    Thinks,
    Restarts,
    Trims,
    KeepsWhitespace,
}

pub enum ExchangeEnd {
    /// The text after the reply's prefix, and why it ended.
    Reply(String, Finish),
    Overflow(Overflow),
    /// The server's cache was full, so the request should wait for others to end.
    CacheFull,
}

impl RemoteServer {
    pub fn new(api: Api, facts: ServerFacts, watcher: Watcher) -> Self {
        let meter = TokenEstimator::new(facts.context).into();
        Self { api, facts, meter, watcher, habits: Mutex::default() }
    }

    pub fn has(&self, habit: Habit) -> bool {
        lock(&self.habits).contains(&habit)
    }

    /// Records a habit. The first time, tells the user that the server does `what`.
    pub fn note(&self, habit: Habit, what: &str) {
        if lock(&self.habits).insert(habit) {
            self.watcher.note(format!("{} {what}", self.api.address));
        }
    }

    /// Streams a reply into `partial` until it ends or is cancelled. An attempt after the first has
    /// only the tokens that remain of the request's limit.
    ///
    /// `is_held_back` says that the request has already waited for room in the server's cache. If
    /// the cache is full even so, waiting for more room would not help.
    pub fn exchange(
        &self,
        request: &Request,
        is_held_back: bool,
        partial: &Mutex<PartialReply>,
        cancel: Cancel,
    ) -> Result<ExchangeEnd> {
        let watcher = Watcher { cancel, ..self.watcher.clone() };
        let end = self.api.retry(&watcher, || {
            self.attempt(request, partial, &watcher.cancel).or_else(|refusal| {
                if refusal.is_cache_full() && !is_held_back {
                    return Ok(ExchangeEnd::CacheFull);
                }
                refusal.overflow().map(ExchangeEnd::Overflow).ok_or(RequestError::from(refusal))
            })
        })?;
        Ok(end.expect("no attempt fails with `NoResult`"))
    }

    fn attempt(
        &self,
        request: &Request,
        partial: &Mutex<PartialReply>,
        cancel: &Cancel,
    ) -> Result<ExchangeEnd, Refusal> {
        let may_overflow = lock(&self.meter).may_overflow(request);
        if self.facts.is_ollama
            && may_overflow
            && !is_one_message(request)
            && ollama_drops_turns(&self.api, request)
        {
            return Ok(truncated(None));
        }
        let open = OpenBlock::of(&request.reply_prefix);
        let mut expects_restart = open.is_some() && self.has(Habit::Restarts);
        loop {
            let Some(mut finish) = self.stream(request, expects_restart, partial, cancel)? else {
                return Ok(ExchangeEnd::Reply(String::new(), Finish::Length));
            };
            let counts = lock(partial).counts;
            if let Some(counts) = counts
                && let Some(end) = self.check_prompt(request, counts, cancel)?
            {
                return Ok(end);
            }
            let context = lock(&self.meter).stated_context();
            let mut partial = lock(partial);
            // Ollama goes on when its context is full, by forgetting the start of the prompt.
            if let Some((context, counts)) = context.zip(counts)
                && self.facts.is_ollama
                && counts.prompt + counts.generated > context
            {
                partial.keep(context.saturating_sub(counts.prompt));
                finish = Finish::Length;
            }
            if let Some(open) = &open {
                let answer = partial.answer(request);
                if open.fresh_block(answer).is_some() {
                    self.note(Habit::Restarts, RESTARTS);
                }
                if !expects_restart && open.may_restart(answer) {
                    expects_restart = true;
                    continue;
                }
            }
            return Ok(self.finish(request, &partial, finish));
        }
    }

    /// Sends the request once. Returns `None` if earlier attempts have used up its tokens.
    fn stream(
        &self,
        request: &Request,
        expects_restart: bool,
        partial: &Mutex<PartialReply>,
        cancel: &Cancel,
    ) -> Result<Option<Finish>, Refusal> {
        // vLLM refuses a request whose prompt and limit together exceed the context.
        let room = {
            let meter = lock(&self.meter);
            meter.stated_context().map(|it| it.saturating_sub(meter.prompt_tokens(request)))
        };
        let mut sent = request.clone();
        {
            let mut partial = lock(partial);
            partial.discard();
            partial.expects_restart = expects_restart;
            let left = request.max_tokens.saturating_sub(partial.lost);
            sent.max_tokens = left.min(room.filter(|&it| it > 0).unwrap_or(left));
        }
        if sent.max_tokens == 0 {
            return Ok(None);
        }
        if expects_restart {
            // A stop string would end a fresh answer at the fence that opens its code.
            sent.stops.clear();
        }
        receive(self.api.post(&sent)?, (request, sent.max_tokens), partial, cancel).map(Some)
    }

    /// Returns an overflow if the server's counts show that it dropped part of the prompt.
    fn check_prompt(
        &self,
        request: &Request,
        counts: ServerCounts,
        cancel: &Cancel,
    ) -> Result<Option<ExchangeEnd>, Refusal> {
        let mut meter = lock(&self.meter);
        if meter.fills_context(request, counts.prompt) {
            return Ok(Some(truncated(meter.stated_context().or(Some(counts.prompt)))));
        }
        if self.has(Habit::HidesCachedTokens) {
            return Ok(None);
        }
        let fewest = meter.fewest_prompt_tokens(request);
        if counts.prompt >= fewest {
            meter.record_count(request, counts.prompt);
            return Ok(None);
        }
        drop(meter);
        let read = match counts.cached {
            Some(cached) => counts.prompt + cached,
            None => self.count_uncached(request, cancel)?.unwrap_or(counts.prompt),
        };
        if read < fewest {
            // One message is cut to the length of the context. Of several, whole ones are dropped.
            return Ok(Some(truncated(is_one_message(request).then_some(counts.prompt))));
        }
        if counts.cached.is_none() {
            lock(&self.habits).insert(Habit::HidesCachedTokens);
        }
        Ok(None)
    }

    /// Has the server count the prompt again, behind a random number so that none of it is cached.
    fn count_uncached(&self, request: &Request, cancel: &Cancel) -> Result<Option<usize>, Refusal> {
        let mut turns = request.prompt.turns();
        if let Some(Turn::System(text) | Turn::User(text)) = turns.first_mut() {
            text.insert_str(0, &format!("{}\n", fastrand::u32(..)));
        }
        let prompt = match request.prompt {
            Prompt::Raw(_) => Prompt::Raw(turns.iter().map(Turn::text).collect()),
            _ => Prompt::Chat(turns),
        };
        let probe = Request { prompt, max_tokens: 1, stops: Vec::new(), ..request.clone() };
        let partial = Mutex::default();
        // The counts come last, so a server that ignores the probe's limit is given time to end.
        receive(self.api.post(&probe)?, (&probe, request.max_tokens), &partial, cancel)?;
        Ok(lock(&partial).counts.map(|it| it.prompt))
    }

    /// Turns what has arrived into the reply, and tells the user what has spoilt it.
    fn finish(&self, request: &Request, partial: &PartialReply, finish: Finish) -> ExchangeEnd {
        if partial.counts.is_none() && !partial.is_abandoned {
            let what = "gives no usage figures, so the counts of tokens are estimates";
            self.note(Habit::CountsNothing, what);
        }
        if finish == Finish::Length && partial.is_mostly_thinking(request) {
            self.note(Habit::Thinks, THINKS);
        }
        let Some((text, is_stopped)) = partial.continuation(request) else {
            return ExchangeEnd::Reply(String::new(), Finish::Length);
        };
        let is_as_sent = !partial.expects_restart && partial.answer(request) == partial.text;
        let gap = if is_as_sent { self.lost_whitespace(request, text) } else { None };
        let finish = if is_stopped { Finish::Stop } else { finish };
        ExchangeEnd::Reply(gap.unwrap_or_default() + text, finish)
    }

    /// Returns the whitespace that belongs before `text`, if the server is known to trim it.
    fn lost_whitespace(&self, request: &Request, text: &str) -> Option<String> {
        let open = OpenBlock::of(&request.reply_prefix)?;
        if text.starts_with(char::is_whitespace) {
            lock(&self.habits).insert(Habit::KeepsWhitespace);
        }
        if self.has(Habit::KeepsWhitespace) {
            return None;
        }
        if open.shows_trimming(text) {
            self.note(Habit::Trims, TRIMS);
        }
        self.has(Habit::Trims).then(|| open.lost_whitespace(request, text))?
    }
}

const RESTARTS: &str = "ignores a begun reply and answers afresh, so the code is taken from its \
    answer, which costs more tokens; give the model a chat template that continues a final \
    assistant message";
const TRIMS: &str = "trims the whitespace at the start of a reply, so it is restored from the code \
    that was shown, where that is possible";
const THINKS: &str = "lets the model think although it was asked not to, and the thinking uses up \
    replies; switch thinking off in the server (llama-server: --reasoning off), or choose a model \
    that does not think";

fn is_one_message(request: &Request) -> bool {
    request.reply_prefix.is_empty() && request.prompt.turns().len() == 1
}

fn truncated(context: Option<usize>) -> ExchangeEnd {
    ExchangeEnd::Overflow(Overflow { context, prompt: None, is_truncated: true })
}
