//! Runs a model's thinking phase, which is the `<think>` block before a reply.
//!
//! The thinking is generated as a job of its own, and its ids then become part of the prompt. The
//! reply's prefix, any text to score, and every fork therefore come after the thinking and share
//! its KV cache.

use std::sync::Arc;

use super::{DecodeJob, RandomStream, Reply};
use crate::error::Result;
use crate::generation::{Finish, Request};
use crate::model::{Chat, Tokenizer};

const END: &str = "</think>";

/// Builds the job that generates the thinking. `prompt` already ends with the opening tag.
pub fn job(chat: &Arc<Chat>, prompt: Vec<u32>, request: &Request) -> Result<DecodeJob> {
    let chat = Arc::clone(chat);
    let end = encode(&chat.tokenizer, END)?;
    let stop = move |ids: &[u32]| {
        let tail = chat.tokenizer.decode_continuation(&ids[ids.len().saturating_sub(END.len())..]);
        // If the closing tag is a control token, decoding omits it, so the ids are checked as well
        // as the text.
        let is_over = ids.ends_with(&end) || tail.contains(END);
        is_over
            .then_some(Finish::Stop)
            .or(chat.tokenizer.is_end(*ids.last()?).then_some(Finish::End))
    };
    Ok(DecodeJob {
        prompt,
        read: 0,
        stream: RandomStream::new(
            request.sampling.seed,
            &format!("{}{END}", request.task),
            &request.path,
        ),
        sampling: request.sampling.clone(),
        max_tokens: request.thinking,
        stop: Box::new(stop),
        reject: None,
        constraint: None,
    })
}

/// Returns the prompt of the reply that follows `thought`, up to the end of the reply's prefix. If
/// the model did not close its thinking, the closing tag is added.
pub fn before_reply(tokenizer: &Tokenizer, thought: &Reply, prefix: &str) -> Result<Vec<u32>> {
    let mut ids = [&thought.prompt[..], &thought.ids].concat();
    ids.pop_if(|id| tokenizer.is_end(*id));
    ids.extend(ids_after_thought(tokenizer, thought.finish != Finish::Stop, prefix)?);
    Ok(ids)
}

/// Returns the ids that follow the generated thinking: the closing tag if `is_open`, a blank line,
/// and the reply's prefix.
pub fn ids_after_thought(tokenizer: &Tokenizer, is_open: bool, prefix: &str) -> Result<Vec<u32>> {
    let closing = if is_open { encode(tokenizer, &format!("\n{END}"))? } else { Vec::new() };
    Ok([closing, tokenizer.encode_continuation(&format!("\n\n{prefix}"))?].concat())
}

fn encode(tokenizer: &Tokenizer, ours: &str) -> Result<Vec<u32>> {
    tokenizer.encode_continuation(&tokenizer.enable_controls(ours))
}
