//! Conversations to ids, through the model's own template.

use std::path::Path;

use super::{Message, Template, TemplateVariables, Tokenizer};
use crate::error::{Blame, Error, Result};

/// A base model has no template, so it is shown a document of requests and answers to go on with.
const FEW_SHOT: &str = "### Request\nWrite a Python function that tells whether a number is even.\n\n\
    ### Answer\n```python\ndef is_even(n):\n    return n % 2 == 0\n```\n\n\
    ### Request\nIn one sentence, what is wrong with `mean = sum(xs) / len(xs) + 1`?\n\n\
    ### Answer\nIt adds one to the mean.\n\n\
    {% for m in messages %}### {{ 'Answer' if m.role == 'assistant' else 'Request' }}\n{{ m.content }}\n\n{% endfor %}\
    {{ '### Answer\\n' if add_generation_prompt }}";

/// How a reply begins.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReplyStart<'a> {
    pub prefix: &'a str,
    pub thinking: Thinking,
}

/// Whether a model that can think does so first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Thinking {
    #[default]
    Free,
    Off,
    /// The prompt ends within a thought, whether or not the template opens one.
    Begun,
}

pub struct Chat {
    pub tokenizer: Tokenizer,
    /// A template that does not compile is no error yet, since the user's may take its place.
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

    /// The same model, prompted through the Jinja template in a file. With no file, its own
    /// template must have compiled.
    pub fn with_template(self, file: Option<&Path>) -> Result<Self> {
        match file {
            Some(path) => Ok(Self { template: Ok(Template::read(path)?), is_base: false, ..self }),
            None => Ok(Self { template: Ok(self.template?), ..self }),
        }
    }

    /// What ends the reply of a model that was never taught to end one.
    pub fn base_stop(&self) -> Option<&'static str> {
        self.is_base.then_some("\n\n### ")
    }

    /// The ids of a new conversation, up to where the model carries on from `start`.
    pub fn open(&self, messages: &[Message], start: ReplyStart<'_>) -> Result<Vec<u32>> {
        self.tokenizer.encode(&self.render(messages.to_vec(), start)?, self.is_base)
    }

    /// Extends `ids`, which stand for `history`, with the text `unencoded` that ends its last reply,
    /// what the template writes after a reply, and `messages`.
    ///
    /// Tokenizing the whole conversation afresh would give other ids than the model sampled, and
    /// miss their KV.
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
        // The template writes the end token again. Any space before it was the model's to write.
        if ids.pop_if(|id| self.tokenizer.is_end(*id)).is_some() {
            rest = rest.trim_start_matches(' ');
        }
        ids.extend(self.tokenizer.encode_continuation(&format!("{unencoded}{rest}"))?);
        Ok(ids)
    }

    /// Text in which only the template's own control tokens are armed.
    fn render(&self, mut messages: Vec<Message>, start: ReplyStart<'_>) -> Result<String> {
        for message in &mut messages {
            message.content = self.tokenizer.escape_controls(&message.content);
        }
        // A generation prompt may lack what comes before a written reply: CodeLlama's, a space.
        let marker = self.tokenizer.marker("reply");
        let add_generation_prompt = start.prefix.is_empty();
        if !add_generation_prompt {
            messages.push(Message { role: "assistant", content: marker.clone() });
        }
        let variables = TemplateVariables {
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
