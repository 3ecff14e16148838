//! Receives one reply from the server as a stream of server-sent events.

use std::io::{BufRead, BufReader};
use std::sync::{Mutex, PoisonError};

use serde_json::Value;

use super::api::{Api, error_message, is_overflow};
use crate::error::Result;
use crate::generation::{Cost, Finish, Request};
use crate::hub::Watcher;
use crate::hub::retry::{RequestError, Retry};

pub enum StreamEnd {
    Finished(Finish),
    Overflow,
}

/// The part of a reply that has arrived so far.
#[derive(Default)]
pub struct PartialReply {
    text: String,
    /// The number of events that carried text. A server sends about one for each token.
    chunks: u64,
    /// The number of chunks in earlier attempts whose streams were cut off. The server generated
    /// those tokens, so they are charged.
    lost: u64,
    usage: Option<Cost>,
}

impl PartialReply {
    pub fn has_usage(&self) -> bool {
        self.usage.is_some()
    }

    /// Returns the cost of the reply. `prompt` is an estimate of the prompt's tokens, which is used
    /// if the server sent no usage figures.
    pub fn cost(&self, prompt: usize) -> Cost {
        let estimate =
            Cost { prompt_tokens: prompt as u64, generated_tokens: self.chunks, ..Cost::default() };
        let Cost { prompt_tokens, cached_tokens, generated_tokens, .. } =
            self.usage.unwrap_or(estimate);
        // Even an empty reply costs its end token.
        let generated_tokens = (generated_tokens + self.lost).max(1);
        let computed_tokens = prompt_tokens.saturating_sub(cached_tokens) + generated_tokens;
        Cost { prompt_tokens, cached_tokens, generated_tokens, computed_tokens, ..Cost::default() }
    }

    /// Returns the generated text. Some servers echo the reply's prefix, so that is removed. The
    /// text is also cut at the first stop string, because the server is sent only the first few
    /// stop strings.
    pub fn reply(&self, request: &Request) -> &str {
        let text = self.text.strip_prefix(&request.reply_prefix).unwrap_or(&self.text);
        let stops = request.stops.iter().filter_map(|stop| text.find(stop));
        &text[..stops.min().unwrap_or(text.len())]
    }

    /// Adds one event to the reply. Returns how the reply ended, if the event says so.
    fn take(&mut self, event: &Value) -> Option<Finish> {
        let choice = &event["choices"][0];
        let usage = &event["usage"];
        let chunk =
            choice["delta"]["content"].as_str().or(choice["text"].as_str()).unwrap_or_default();
        self.text += chunk;
        self.chunks += u64::from(!chunk.is_empty());
        if let (Some(prompt_tokens), Some(generated_tokens)) =
            (usage["prompt_tokens"].as_u64(), usage["completion_tokens"].as_u64())
        {
            let cached = usage["prompt_tokens_details"]["cached_tokens"]
                .as_u64()
                .or(event["timings"]["cache_n"].as_u64());
            self.usage = Some(Cost {
                prompt_tokens,
                generated_tokens,
                cached_tokens: cached.unwrap_or(0),
                ..Cost::default()
            });
        }
        // The API reports a stop string and the model's end token in the same way. Both are treated
        // as a stop string, which makes the caller close the reply's code block.
        choice["finish_reason"]
            .as_str()
            .map(|why| if why == "length" { Finish::Length } else { Finish::Stop })
    }
}

/// Streams a reply into `partial` until it ends or `watcher` is cancelled. If the stream is cut
/// off, the request is sent again with the tokens that remain of its limit.
pub fn write(
    api: &Api,
    request: &Request,
    partial: &Mutex<PartialReply>,
    watcher: &Watcher,
) -> Result<StreamEnd> {
    let partial = || partial.lock().unwrap_or_else(PoisonError::into_inner);
    let finish = api.retry(watcher, || {
        let lost = {
            let mut partial = partial();
            *partial =
                PartialReply { lost: partial.lost + partial.chunks, ..PartialReply::default() };
            partial.lost as usize
        };
        let left @ 1.. = request.max_tokens.saturating_sub(lost) else { return Ok(Finish::Length) };
        let mut finish = None;
        let lines = BufReader::new(api.post(request, left)?).lines().map_while(|line| line.ok());
        for line in lines.take_while(|_| watcher.cancel.check().is_ok()) {
            let event = line.strip_prefix("data:").or(line.strip_prefix("error:"));
            let Some(event) = event.and_then(|it| serde_json::from_str(it).ok()) else { continue };
            match error_message(&event) {
                Some(why) if is_overflow(&why) => return Err(RequestError::NoResult),
                Some(why) => return Err(RequestError::Transient(why, None)),
                None => finish = partial().take(&event).or(finish),
            }
        }
        finish.ok_or_else(|| RequestError::Transient("its reply was cut off".into(), None))
    })?;
    Ok(finish.map_or(StreamEnd::Overflow, StreamEnd::Finished))
}
