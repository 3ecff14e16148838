//! A model's thinking before a reply. It is a branch of its own, whose ids then become prompt, so
//! that a reply's prefix, a text to read and every fork of it come after the thought and share its KV.

use std::sync::Arc;

use super::{DecodeJob, RandomStream, Reply};
use crate::error::Result;
use crate::generation::{Finish, Request};
use crate::model::{Chat, Tokenizer};

const END: &str = "</think>";

/// The job of thinking from `prompt`, which has opened the thought.
pub fn job(chat: &Arc<Chat>, prompt: Vec<u32>, request: &Request) -> Result<DecodeJob> {
    let chat = Arc::clone(chat);
    let end = encode(&chat.tokenizer, END)?;
    let stop = move |ids: &[u32]| {
        let tail = chat.tokenizer.decode_continuation(&ids[ids.len().saturating_sub(END.len())..]);
        // Where the end is a control token, decoding leaves it out.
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
    })
}

/// The ids up to the end of the reply's prefix. A thought that was cut short is closed for the model.
pub fn before_reply(tokenizer: &Tokenizer, thought: &Reply, prefix: &str) -> Result<Vec<u32>> {
    let mut ids = [&thought.prompt[..], &thought.ids].concat();
    ids.pop_if(|id| tokenizer.is_end(*id));
    ids.extend(ids_after_thought(tokenizer, thought.finish != Finish::Stop, prefix)?);
    Ok(ids)
}

/// What comes after a thought's own ids, up to the end of the reply's prefix.
pub fn ids_after_thought(tokenizer: &Tokenizer, is_open: bool, prefix: &str) -> Result<Vec<u32>> {
    let closing = if is_open { encode(tokenizer, &format!("\n{END}"))? } else { Vec::new() };
    Ok([closing, tokenizer.encode_continuation(&format!("\n\n{prefix}"))?].concat())
}

fn encode(tokenizer: &Tokenizer, ours: &str) -> Result<Vec<u32>> {
    tokenizer.encode_continuation(&tokenizer.enable_controls(ours))
}
