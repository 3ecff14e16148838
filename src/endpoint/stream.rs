//! One reply, as it comes from the server in events.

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

/// What has come so far.
#[derive(Default)]
pub struct PartialReply {
    text: String,
    /// The events with text in them. A server sends about one for each token.
    chunks: u64,
    /// Those of earlier tries, whose streams were cut. They were generated all the same.
    lost: u64,
    usage: Option<Cost>,
}

impl PartialReply {
    pub fn has_usage(&self) -> bool {
        self.usage.is_some()
    }

    /// `prompt` is an estimate, for want of the server's figure.
    pub fn cost(&self, prompt: usize) -> Cost {
        let estimate =
            Cost { prompt_tokens: prompt as u64, generated_tokens: self.chunks, ..Cost::default() };
        let Cost { prompt_tokens, cached_tokens, generated_tokens, .. } =
            self.usage.unwrap_or(estimate);
        // Even an empty reply has its end token.
        let generated_tokens = (generated_tokens + self.lost).max(1);
        let computed_tokens = prompt_tokens.saturating_sub(cached_tokens) + generated_tokens;
        Cost { prompt_tokens, cached_tokens, generated_tokens, computed_tokens, ..Cost::default() }
    }

    /// What follows the reply's prefix, which some servers send back, up to the first stop string,
    /// of which a server gets only a few.
    pub fn reply(&self, request: &Request) -> &str {
        let text = self.text.strip_prefix(&request.reply_prefix).unwrap_or(&self.text);
        let stops = request.stops.iter().filter_map(|stop| text.find(stop));
        &text[..stops.min().unwrap_or(text.len())]
    }

    /// Returns how the reply ended, if the event says so.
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
        // The API does not tell a stop string from the model's own end. Taking it for the first closes a code block.
        choice["finish_reason"]
            .as_str()
            .map(|why| if why == "length" { Finish::Length } else { Finish::Stop })
    }
}

/// Fills `heard` until the reply ends or `watcher` is cancelled. A stream that is cut is started
/// again, with the tokens that are left.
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
