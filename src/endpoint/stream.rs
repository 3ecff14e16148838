//! Receives one reply from the server as a stream of server-sent events, and ends it at its limits
//! even if the server does not.

use std::io::{BufRead, BufReader, Read};
use std::sync::Mutex;

use serde_json::Value;

use super::meter::fewest_tokens;
use super::prefix::OpenBlock;
use super::refusal::{Refusal, error_message};
use crate::cancel::Cancel;
use crate::generation::{Cost, Finish, Prompt, Request};
use crate::hub::retry::RequestError;
use crate::sync::lock;

/// No reply within a budget needs a longer stream.
const MOST_BYTES: u64 = 1 << 28;

/// A server's own counts for one reply.
#[derive(Clone, Copy)]
pub struct ServerCounts {
    pub prompt: usize,
    pub cached: Option<usize>,
    pub generated: usize,
}

/// The part of a reply that has arrived so far.
#[derive(Default)]
pub struct PartialReply {
    /// The reply's content as the server sent it.
    pub text: String,
    /// The length of `text` after each token. A server sends about one event for each token.
    ends: Vec<usize>,
    /// The number of tokens that came as reasoning.
    reasoning: usize,
    /// The tokens of earlier attempts. The server generated them, so they are charged.
    pub lost: usize,
    pub counts: Option<ServerCounts>,
    /// Whether the reply was ended here, before the server could send its counts.
    pub is_abandoned: bool,
    /// Whether the server is expected to ignore the reply's prefix and answer afresh.
    pub expects_restart: bool,
}

impl PartialReply {
    /// Discards the text, and keeps its tokens as a charge.
    pub fn discard(&mut self) {
        *self = Self { lost: self.lost + self.generated(), ..Self::default() };
    }

    /// Records that the prompt overflowed. Unless the server has counted it, none of it is charged.
    pub fn record_unread(&mut self) {
        let generated = self.generated();
        self.counts.get_or_insert(ServerCounts { prompt: 0, cached: None, generated });
    }

    fn generated(&self) -> usize {
        self.counts.map_or(self.ends.len(), |it| it.generated)
    }

    /// Discards the text after the first `tokens` tokens.
    pub fn keep(&mut self, tokens: usize) {
        let last = self.ends.iter().take(tokens).next_back();
        self.text.truncate(last.copied().unwrap_or(0));
    }

    /// Returns whether thinking took most of the reply's tokens.
    pub fn is_mostly_thinking(&self, request: &Request) -> bool {
        let is_inline = 2 * self.answer(request).len() < self.text.len()
            && self.text.trim_start().starts_with("<think>");
        is_inline || 2 * self.reasoning > self.ends.len()
    }

    /// Returns the cost of the reply. `prompt` is an estimate of the prompt's tokens, which is used
    /// if the server sent no counts.
    pub fn cost(&self, prompt: usize) -> Cost {
        let prompt_tokens = self.counts.map_or(prompt, |it| it.prompt) as u64;
        let cached_tokens = self.counts.and_then(|it| it.cached).unwrap_or(0) as u64;
        // Even an empty reply costs its end token.
        let generated_tokens = (self.generated() + self.lost).max(1) as u64;
        let computed_tokens = prompt_tokens.saturating_sub(cached_tokens) + generated_tokens;
        Cost { prompt_tokens, cached_tokens, generated_tokens, computed_tokens, ..Cost::default() }
    }

    /// Returns the text without what some servers put before it: an echo of the reply's prefix, or
    /// the model's thinking.
    pub fn answer(&self, request: &Request) -> &str {
        let text = self.text.strip_prefix(&request.reply_prefix).unwrap_or(&self.text);
        match text.trim_start().strip_prefix("<think>") {
            Some(thought) if !matches!(request.prompt, Prompt::Raw(_)) => {
                thought.split_once("</think>").map_or("", |it| it.1.trim_start_matches('\n'))
            }
            _ => text,
        }
    }

    /// Returns the text that follows the reply's prefix, up to the first stop string, and whether
    /// there is a stop string. Returns `None` for a fresh answer that does not continue the prefix.
    pub fn continuation(&self, request: &Request) -> Option<(&str, bool)> {
        let mut text = self.answer(request);
        if self.expects_restart
            && let Some(open) = OpenBlock::of(&request.reply_prefix)
            && let Some(block) = open.fresh_block(text)
        {
            text = open.rest_of(block)?;
        }
        let stop = request.stops.iter().filter_map(|stop| text.find(stop)).min();
        Some((&text[..stop.unwrap_or(text.len())], stop.is_some()))
    }

    /// Adds the text of one event. If the reply should have ended before it, returns why instead.
    /// Waiting for that one event too many lets a server that obeys the limits send its counts.
    fn add(&mut self, choice: &Value, request: &Request, max_tokens: usize) -> Option<Finish> {
        let delta = &choice["delta"];
        let content = delta["content"].as_str().or(choice["text"].as_str()).unwrap_or_default();
        let reasoning = delta["reasoning"].as_str().or(delta["reasoning_content"].as_str());
        let reasoning = reasoning.unwrap_or_default();
        if content.is_empty() && reasoning.is_empty() {
            return None;
        }
        let unechoed = request.reply_prefix.strip_prefix(&self.text);
        // An echo of the prefix costs nothing, and a stop string in it ends nothing.
        let is_echo = reasoning.is_empty() && unechoed.is_some_and(|it| it.starts_with(content));
        if !is_echo {
            // A fence whose line is not complete may yet turn out to open a fresh answer's code.
            let last_line = self.text.rsplit('\n').next().unwrap_or_default();
            let is_undecided = self.expects_restart && last_line.starts_with('`');
            if !is_undecided && self.continuation(request).is_some_and(|it| it.1) {
                return Some(Finish::Stop);
            }
            if self.ends.len() >= max_tokens {
                return Some(Finish::Length);
            }
            let written = unechoed.and_then(|it| content.strip_prefix(it)).unwrap_or(content);
            let tokens = (fewest_tokens(written) + fewest_tokens(reasoning)).max(1);
            self.reasoning += if reasoning.is_empty() { 0 } else { tokens };
            self.ends.extend(std::iter::repeat_n(self.text.len() + content.len(), tokens));
        }
        self.text += content;
        None
    }
}

fn counts(event: &Value) -> Option<ServerCounts> {
    let number = |value: &Value| value.as_u64().map(|it| it as usize);
    let usage = &event["usage"];
    let cached = number(&usage["prompt_tokens_details"]["cached_tokens"])
        .or(number(&event["timings"]["cache_n"]));
    // A server that does not count may send zeros.
    let prompt = number(&usage["prompt_tokens"]).filter(|&it| it + cached.unwrap_or(0) > 0)?;
    // If more tokens were cached than the prompt has, the server counts the two separately.
    let prompt = prompt + cached.filter(|&it| it > prompt).unwrap_or(0);
    Some(ServerCounts { prompt, cached, generated: number(&usage["completion_tokens"])? })
}

/// Reads a stream into `partial`, until the reply ends, has `max_tokens` tokens or is cancelled.
pub fn receive(
    stream: impl Read,
    (request, max_tokens): (&Request, usize),
    partial: &Mutex<PartialReply>,
    cancel: &Cancel,
) -> Result<Finish, Refusal> {
    // The API reports a stop string and the model's end token in the same way. If it could be
    // either, it is treated as a stop string, which makes the caller close the reply's code block.
    let whole = if request.stops.is_empty() { Finish::End } else { Finish::Stop };
    let mut finish = None;
    let lines = BufReader::new(stream.take(MOST_BYTES)).lines().map_while(|line| line.ok());
    for line in lines.take_while(|_| cancel.check().is_ok()) {
        let Some(data) = line.strip_prefix("data:").or(line.strip_prefix("error:")) else {
            continue;
        };
        let mut partial = lock(partial);
        if data.trim() == "[DONE]" {
            let inferred = if partial.generated() >= max_tokens { Finish::Length } else { whole };
            return Ok(finish.unwrap_or(inferred));
        }
        let Ok(event) = serde_json::from_str::<Value>(data) else { continue };
        if let Some(message) = error_message(&event) {
            let error = RequestError::Transient(message.clone(), None);
            return Err(Refusal { status: None, message, error });
        }
        let choice = &event["choices"][0];
        partial.counts = counts(&event).or(partial.counts);
        if let Some(finish) = partial.add(choice, request, max_tokens) {
            partial.is_abandoned = true;
            return Ok(finish);
        }
        match choice["finish_reason"].as_str() {
            None | Some("") => {}
            Some("length") => finish = Some(Finish::Length),
            Some("abort" | "error") => break,
            Some(_) => finish = Some(whole),
        }
    }
    finish.ok_or_else(|| RequestError::Transient("its reply was cut off".into(), None).into())
}
