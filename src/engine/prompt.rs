//! Converts a request to the token ids of its prompt, by applying the chat template and the
//! tokenizer.

use std::sync::Arc;

use super::thought;
use crate::error::{Error, Result};
use crate::generation::{Prompt, Request, Transcript, Turn};
use crate::model::{Chat, Message, ReplyStart, Thinking};

/// Tokenizes prompts exactly as the engine does. It can be used on any thread, without waiting for
/// a step.
#[derive(Clone)]
pub struct PromptTokenizer(pub(super) Arc<Chat>);

impl PromptTokenizer {
    /// Returns the length of a request's prompt, including the most thinking tokens that the
    /// request allows.
    pub fn prompt_tokens(&self, request: &Request) -> Result<usize> {
        let chat = &self.0;
        let ids_after_thought = match request.thinking {
            0 => 0,
            _ => thought::ids_after_thought(&chat.tokenizer, true, &request.reply_prefix)?.len(),
        };
        let known = start(chat, request)?.len() + ids_after_thought + read(chat, request)?.len();
        Ok(known.saturating_add(request.thinking))
    }

    /// Returns the ids of the prompt up to the end of the reply's prefix, and the ids of the text
    /// to score.
    pub fn ids(&self, request: &Request) -> Result<(Vec<u32>, Vec<u32>)> {
        Ok((start(&self.0, request)?, read(&self.0, request)?))
    }

    pub fn count_tokens(&self, text: &str) -> Result<usize> {
        Ok(self.0.tokenizer.encode_continuation(text)?.len())
    }
}

/// Returns the ids of the prompt up to the end of the reply's prefix. For a request with a thinking
/// phase, they end where the thinking starts.
pub fn start(chat: &Chat, request: &Request) -> Result<Vec<u32>> {
    let prefix = &request.reply_prefix;
    // A request with stop strings or a text to score wants a short answer. Thinking is switched off
    // for it, because it would use up the token limit. A constrained reply has no place for it.
    let is_short =
        !request.stops.is_empty() || request.read.is_some() || !request.editable.is_empty();
    let start = match request.thinking {
        0 if is_short => ReplyStart { prefix, thinking: Thinking::Off },
        0 => ReplyStart { prefix, thinking: Thinking::Free },
        _ => ReplyStart { prefix: "", thinking: Thinking::Begun },
    };
    match &request.prompt {
        Prompt::Raw(_) | Prompt::Fork(..) | Prompt::Infill { .. } if request.thinking > 0 => {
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
        Prompt::Infill { prefix: before, suffix } => {
            let ids = chat.tokenizer.encode_infill(before, suffix)?;
            Ok([ids, chat.tokenizer.encode_continuation(prefix)?].concat())
        }
    }
}

/// Returns the ids of the text to score, which are appended to the prompt.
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
