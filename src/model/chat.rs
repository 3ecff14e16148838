//! Conversations to ids, through the model's own template.

use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, context};
use regex::{Captures, Regex};
use serde::Serialize;

use super::Tokenizer;
use crate::error::{Blame, Error, Result};
use crate::text;

const TEMPLATE: &str = "chat";

/// What a template is told that today is. The true date would give the same seed other replies
/// tomorrow, and a resumed run other prompts.
const TODAY: jiff::civil::Date = jiff::civil::date(2025, 7, 1);

/// A base model has no template, so it is shown a document of requests and answers to go on with.
const FEW_SHOT: &str = "### Request\nWrite a Python function that tells whether a number is even.\n\n\
    ### Answer\n```python\ndef is_even(n):\n    return n % 2 == 0\n```\n\n\
    ### Request\nIn one sentence, what is wrong with `mean = sum(xs) / len(xs) + 1`?\n\n\
    ### Answer\nIt adds one to the mean.\n\n\
    {% for m in messages %}### {{ 'Answer' if m.role == 'assistant' else 'Request' }}\n{{ m.content }}\n\n{% endfor %}\
    {{ '### Answer\\n' if add_generation_prompt }}";

#[derive(Debug, Clone, Serialize)]
pub struct Message {
    pub role: &'static str,
    pub content: String,
}

/// How a reply begins.
#[derive(Debug, Clone, Copy, Default)]
pub struct Start<'a> {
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
    templates: Environment<'static>,
    is_base: bool,
}

impl Chat {
    pub fn new(
        tokenizer: Tokenizer,
        template: Option<String>,
        bos: &str,
        eos: &str,
    ) -> Result<Self> {
        let compile = |template: String| {
            let mut templates = Environment::new();
            templates
                .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
            templates
                .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
            templates.add_function("raise_exception", |message: String| {
                Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
            });
            templates.add_function("strftime_now", |format: &str| {
                jiff::fmt::strtime::format(format, TODAY.at(12, 0, 0, 0)).map_err(|error| {
                    minijinja::Error::new(ErrorKind::InvalidOperation, error.to_string())
                })
            });
            templates.add_global("tools", ());
            templates.add_global("documents", ());
            templates.add_global("bos_token", bos.to_owned());
            templates.add_global("eos_token", eos.to_owned());
            templates
                .add_template_owned(TEMPLATE, without_training_marks(&template))
                .map(|()| templates)
        };
        let is_base = template.is_none();
        let templates = compile(template.unwrap_or(FEW_SHOT.into()))
            .or_environment(|| "the model's chat template does not compile")?;
        Ok(Self { tokenizer, templates, is_base })
    }

    /// The same model, prompted through the Jinja template in a file.
    pub fn with_template(mut self, path: &Path) -> Result<Self> {
        let what = || {
            format!(
                "cannot use {} as a chat template; give --chat-template a Jinja file",
                path.display()
            )
        };
        let template = text::read(path, text::WRITTEN_MIB).or_input(what)?;
        self.templates
            .add_template_owned(TEMPLATE, without_training_marks(&template))
            .or_input(what)?;
        Ok(Self { is_base: false, ..self })
    }

    /// What ends the reply of a model that was never taught to end one.
    pub fn base_stop(&self) -> Option<&'static str> {
        self.is_base.then_some("\n\n### ")
    }

    /// The ids of a new conversation, up to where the model carries on from `start`.
    pub fn open(&self, messages: &[Message], start: Start<'_>) -> Result<Vec<u32>> {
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
        start: Start<'_>,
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
    fn render(&self, mut messages: Vec<Message>, start: Start<'_>) -> Result<String> {
        for message in &mut messages {
            message.content = self.tokenizer.shield(&message.content);
        }
        // A generation prompt may lack what comes before a written reply: CodeLlama's, a space.
        let marker = self.tokenizer.marker("reply");
        let add_generation_prompt = start.prefix.is_empty();
        if !add_generation_prompt {
            messages.push(Message { role: "assistant", content: marker.clone() });
        }
        let variables = context! { messages => Serde(&messages), add_generation_prompt, enable_thinking => start.thinking != Thinking::Off };
        let template = self.templates.get_template(TEMPLATE).expect("it was compiled");
        let mut text = template
            .render(variables)
            .or_input(|| "the model's chat template refused the conversation")?;
        if start.thinking == Thinking::Begun {
            if !template.source().contains("think") {
                return Err(Error::Input(
                    "this model's chat template has no thinking; drop --think".into(),
                ));
            }
            if !text.trim_end().ends_with("<think>") {
                text += "<think>\n";
            }
        }
        let text = self.tokenizer.arm(&text);
        if add_generation_prompt {
            return Ok(text);
        }
        Ok(text.split_once(&marker).ok_or_else(drops_replies)?.0.to_owned() + start.prefix)
    }
}

/// `{% generation %}` tells a trainer which text is the model's. It becomes a block that always
/// renders, so that the blanks around it are trimmed as before.
fn without_training_marks(template: &str) -> String {
    let mark =
        Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})").expect("the pattern is ours");
    let block = |found: &Captures| {
        format!("{}{}{}", &found[1], found.get(2).map_or("if true", |_| "endif"), &found[3])
    };
    mark.replace_all(template, block).into_owned()
}

fn drops_replies() -> Error {
    Error::Environment(
        "the model's chat template leaves replies out; choose another --model".into(),
    )
}
