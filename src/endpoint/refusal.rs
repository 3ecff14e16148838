//! Works out from a server's error message why it refused a request.

use serde_json::Value;

use crate::hub::retry::RequestError;
use crate::text::regex;

/// A request that got no reply.
pub struct Refusal {
    /// The HTTP status, if the refusal came with one.
    pub status: Option<u16>,
    /// The server's own words, if it gave any.
    pub message: String,
    /// How to go on if the message shows no cause that has a remedy of its own.
    pub error: RequestError,
}

/// What is known about a prompt that did not fit the server's context.
#[derive(Debug, Default, PartialEq)]
pub struct Overflow {
    /// The context length.
    pub context: Option<usize>,
    /// The number of tokens in the whole prompt.
    pub prompt: Option<usize>,
    /// Whether the server dropped part of the prompt instead of refusing it.
    pub is_truncated: bool,
}

impl Refusal {
    /// Returns whether llama-server's KV cache, which its slots share, was full. The same request
    /// can succeed when fewer others are running.
    pub fn is_cache_full(&self) -> bool {
        self.message.contains("Context size has been exceeded")
    }

    /// Returns the figures in the message, if it says that the prompt does not fit the context.
    pub fn overflow(&self) -> Option<Overflow> {
        let limit =
            regex!(r"(?i)(?:context (?:length|size|window)|model length)(?:\D{1,10}(\d+))?");
        let prompt = regex!(r"(?:request \(|resulted in )(\d+) tokens|(\d+) (?:input t|in the m)");
        let number = |found: regex::Captures<'_>| {
            found.iter().skip(1).flatten().next()?.as_str().parse().ok().filter(|&it| it > 0)
        };
        let is_overflow = matches!(self.status, None | Some(400 | 413 | 422 | 500))
            && limit.is_match(&self.message)
            && !self.is_cache_full();
        is_overflow.then(|| Overflow {
            context: limit.captures_iter(&self.message).find_map(number),
            prompt: prompt.captures(&self.message).and_then(number),
            is_truncated: false,
        })
    }

    /// Chooses which of the optional fields that were `sent` to leave out of the next attempt. That
    /// is the one that the message names, or else the first if the request was called invalid.
    pub fn field_to_drop(&self, sent: &[&'static str]) -> Option<&'static str> {
        let words = self.message.to_lowercase().replace(' ', "_");
        let named = sent.iter().find(|name| words.contains(*name));
        let is_invalid = matches!(self.status, Some(400 | 422)) && self.overflow().is_none();
        named.or(sent.first().filter(|_| is_invalid)).copied()
    }
}

impl From<RequestError> for Refusal {
    fn from(error: RequestError) -> Self {
        Self { status: None, message: String::new(), error }
    }
}

impl From<Refusal> for RequestError {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

/// Extracts the message from an error response. Each kind of server puts it in a different field.
pub fn error_message(body: &Value) -> Option<String> {
    let message = [&body["error"]["message"], &body["error"], &body["message"]]
        .into_iter()
        .find_map(Value::as_str)?;
    Some(message.chars().take(300).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_of_an_overflow_are_read_from_each_kind_of_message() {
        let figures = |message: &str| {
            let error = RequestError::NoResult;
            let overflow = Refusal { status: Some(400), message: message.into(), error }.overflow();
            overflow.map(|it| (it.context, it.prompt))
        };
        for message in [
            "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it",
            "This model's maximum context length is 4096 tokens. However, your request has 5000 input tokens.",
            "This model's maximum context length is 4096 tokens. However, you requested 5100 tokens (5000 in the messages, 100 in the completion).",
        ] {
            assert_eq!(figures(message), Some((Some(4096), Some(5000))), "{message}");
        }
        assert_eq!(figures("the input length exceeds the context length"), Some((None, None)));
        assert_eq!(figures("Context size has been exceeded."), None);
    }
}
