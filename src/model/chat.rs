//! Converts conversations to token ids, using the model's chat template.

use std::path::Path;

use super::{ChatVariables, Message, Template, Tokenizer};
use crate::error::{Blame, Error, Result};

/// The template for a base model, which has none of its own. It presents the conversation as a
/// few-shot document of requests and answers.
const FEW_SHOT: &str = "### Request\nWrite a Python function that tells whether a number is even.\n\n\
    ### Answer\n```python\ndef is_even(n):\n    return n % 2 == 0\n```\n\n\
    ### Request\nIn one sentence, what is wrong with `mean = sum(xs) / len(xs) + 1`?\n\n\
    ### Answer\nIt adds one to the mean.\n\n\
    {% for m in messages %}### {{ 'Answer' if m.role == 'assistant' else 'Request' }}\n{{ m.content }}\n\n{% endfor %}\
    {{ '### Answer\\n' if add_generation_prompt }}";

/// How the prompt starts the model's reply: the text that it must begin with, and the thinking
/// mode.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReplyStart<'a> {
    pub prefix: &'a str,
    pub thinking: Thinking,
}

/// Whether a reasoning model thinks before it replies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Thinking {
    #[default]
    Free,
    Off,
    /// The prompt ends inside a `<think>` block, which is opened here if the template does not open
    /// it.
    Begun,
}

pub struct Chat {
    pub tokenizer: Tokenizer,
    /// A compile error is kept and not yet reported, because the user's own template may replace
    /// this one.
    template: Result<Template>,
    bos: String,
    eos: String,
    is_base: bool,
}

impl Chat {
    pub fn new(tokenizer: Tokenizer, source: Option<&str>, bos: &str, eos: &str) -> Self {
        let template = Template::compile(source.unwrap_or(FEW_SHOT)).or_environment(
            || "the model's chat template does not compile, and --chat-template can replace it",
        );
        Self { tokenizer, template, bos: bos.into(), eos: eos.into(), is_base: source.is_none() }
    }

    /// Replaces the template with the Jinja template in `file`. If no file is given, this fails
    /// unless the model's own template compiled.
    pub fn with_template(self, file: Option<&Path>) -> Result<Self> {
        match file {
            Some(path) => Ok(Self { template: Ok(Template::read(path)?), is_base: false, ..self }),
            None => Ok(Self { template: Ok(self.template?), ..self }),
        }
    }

    /// Returns the stop string for a base model, which was never trained to end a reply. Other
    /// models need none.
    pub fn base_stop(&self) -> Option<&'static str> {
        self.is_base.then_some("\n\n### ")
    }

    /// Returns the ids of a new conversation, up to the point where the model continues from
    /// `start`.
    pub fn open(&self, messages: &[Message], start: ReplyStart<'_>) -> Result<Vec<u32>> {
        self.tokenizer.encode(&self.render(messages.to_vec(), start)?, self.is_base)
    }

    /// Continues a conversation. `ids` are the tokens of `history`. This appends `unencoded`, which
    /// is the remaining text of the last reply, then the template's end of turn, and then
    /// `messages`.
    ///
    /// Tokenizing the whole conversation again could give different ids from those that the model
    /// sampled, which would miss the KV cache.
    pub fn extend(
        &self,
        mut ids: Vec<u32>,
        history: &[Message],
        unencoded: &str,
        messages: &[Message],
        start: ReplyStart<'_>,
    ) -> Result<Vec<u32>> {
        let marker = self.tokenizer.marker("history");
        let mut all = history.to_vec();
        match all.last_mut() {
            Some(last) if last.role == "assistant" => last.content.clone_from(&marker),
            _ => return Err(Error::Input("a parent transcript must end with a reply".into())),
        }
        all.extend_from_slice(messages);
        let text = self.render(all, start)?;
        let mut rest = text.split_once(&marker).ok_or_else(drops_replies)?.1;
        // The template writes the end token again, so the generated one is dropped. So is any space
        // that the template puts before it, because the model has already generated whatever
        // precedes its end token.
        if ids.pop_if(|id| self.tokenizer.is_end(*id)).is_some() {
            rest = rest.trim_start_matches(' ');
        }
        ids.extend(self.tokenizer.encode_continuation(&format!("{unencoded}{rest}"))?);
        Ok(ids)
    }

    /// Returns the spaces that the template puts before a reply but leaves out of its generation
    /// prompt, as CodeLlama's does. The model expects to write them itself.
    pub fn reply_lead(&self) -> String {
        let render = |prefix| {
            let messages = vec![Message { role: "user", content: "?".into() }];
            self.render(messages, ReplyStart { prefix, thinking: Thinking::Off }).ok()
        };
        let lead = || Some(render("!")?.strip_prefix(&render("")?)?.strip_suffix('!')?.to_owned());
        lead().filter(|lead| lead.trim().is_empty()).unwrap_or_default()
    }

    /// Renders the template. In the result, only the control tokens that the template itself wrote
    /// are enabled, and those inside messages remain plain text.
    fn render(&self, mut messages: Vec<Message>, start: ReplyStart<'_>) -> Result<String> {
        for message in &mut messages {
            message.content = self.tokenizer.escape_controls(&message.content);
        }
        // A reply with a prefix is rendered as a real assistant message, and cut at a marker. The
        // generation prompt alone may lack text that precedes a reply, such as the space in
        // CodeLlama's template.
        let marker = self.tokenizer.marker("reply");
        let add_generation_prompt = start.prefix.is_empty();
        if !add_generation_prompt {
            messages.push(Message { role: "assistant", content: marker.clone() });
        }
        let variables = ChatVariables {
            messages: &messages,
            add_generation_prompt,
            enable_thinking: start.thinking != Thinking::Off,
            bos_token: &self.bos,
            eos_token: &self.eos,
        };
        let template = self.template.as_ref().map_err(Error::clone)?;
        let mut text = template.render(&variables).or_input(
            || "the chat template refused the conversation, and --chat-template can replace it",
        )?;
        if start.thinking == Thinking::Begun {
            if !template.mentions("think") {
                return Err(Error::Input(
                    "this model's chat template has no thinking; drop --think".into(),
                ));
            }
            if !text.trim_end().ends_with("<think>") {
                text += "<think>\n";
            }
        }
        let text = self.tokenizer.enable_controls(&text);
        if add_generation_prompt {
            return Ok(text);
        }
        Ok(text.split_once(&marker).ok_or_else(drops_replies)?.0.to_owned() + start.prefix)
    }
}

fn drops_replies() -> Error {
    Error::Environment(
        "the model's chat template leaves replies out; give --chat-template, or another --model"
            .into(),
    )
}
