//! From a request to the ids of its prompt.

use std::sync::Arc;

use super::thought;
use crate::error::{Error, Result};
use crate::generation::{Prompt, Request, Transcript, Turn};
use crate::model::{Chat, Message, ReplyStart, Thinking};

/// Counts tokens as an engine does, on any thread and without waiting for a step.
#[derive(Clone)]
pub struct PromptTokenizer(pub(super) Arc<Chat>);

impl PromptTokenizer {
    /// With the longest thought that the request allows.
    pub fn prompt_tokens(&self, request: &Request) -> Result<usize> {
        let chat = &self.0;
        let ids_after_thought = match request.thinking {
            0 => 0,
            _ => thought::ids_after_thought(&chat.tokenizer, true, &request.reply_prefix)?.len(),
        };
        let known = start(chat, request)?.len() + ids_after_thought + read(chat, request)?.len();
        Ok(known.saturating_add(request.thinking))
    }

    /// The ids up to the end of the reply's prefix, and those of the text to read.
    pub fn ids(&self, request: &Request) -> Result<(Vec<u32>, Vec<u32>)> {
        Ok((start(&self.0, request)?, read(&self.0, request)?))
    }

    pub fn count_tokens(&self, text: &str) -> Result<usize> {
        Ok(self.0.tokenizer.encode_continuation(text)?.len())
    }
}

/// The ids up to the end of the reply's prefix, or else to the start of the thought before it.
pub fn start(chat: &Chat, request: &Request) -> Result<Vec<u32>> {
    let prefix = &request.reply_prefix;
    // Stop strings mean that a short answer is wanted, and its tokens would all go on thinking.
    let is_short = !request.stops.is_empty() || request.read.is_some();
    let start = match request.thinking {
        0 if is_short => ReplyStart { prefix, thinking: Thinking::Off },
        0 => ReplyStart { prefix, thinking: Thinking::Free },
        _ => ReplyStart { prefix: "", thinking: Thinking::Begun },
    };
    match &request.prompt {
        Prompt::Raw(_) | Prompt::Fork(..) if request.thinking > 0 => {
            Err(Error::Input("only a conversation's next reply can start with a thought".into()))
        }
        Prompt::Raw(text) => {
            chat.tokenizer.encode(&(chat.tokenizer.enable_controls(text) + prefix), true)
        }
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

/// The ids of the text to read, which end the prompt.
pub fn read(chat: &Chat, request: &Request) -> Result<Vec<u32>> {
    match request.read.as_deref() {
        Some("") => Err(Error::Input("the text to read is empty".into())),
        Some(text) => chat.tokenizer.encode_continuation(text),
        None => Ok(Vec::new()),
    }
}

fn messages(turns: &[Turn]) -> Vec<Message> {
    turns.iter().map(|turn| Message { role: turn.role(), content: turn.text().into() }).collect()
}
