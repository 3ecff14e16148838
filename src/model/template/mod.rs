//! Renders a model's chat template. Templates are written for Jinja2 as transformers configures it,
//! so minijinja is configured to behave in the same way.

mod json;

use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{Environment, ErrorKind, Value, context};
use regex::Regex;
use serde::Serialize;

use crate::error::{Blame, Result};
use crate::text;

const NAME: &str = "chat";

/// The date that templates see. It is fixed, because the real date would change the prompts from
/// day to day, and with them the replies for a given seed and the prompts of a resumed run.
const TODAY: jiff::civil::Date = jiff::civil::date(2025, 7, 1);

#[derive(Debug, Clone, Serialize)]
pub struct Message {
    pub role: &'static str,
    pub content: String,
}

/// The variables of a template, by the names that transformers gives them.
#[derive(Serialize)]
pub struct ChatVariables<'a> {
    pub messages: &'a [Message],
    pub add_generation_prompt: bool,
    pub enable_thinking: bool,
    pub bos_token: &'a str,
    pub eos_token: &'a str,
}

pub struct Template(Environment<'static>);

impl Template {
    pub fn compile(source: &str) -> Result<Self, minijinja::Error> {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_filter("tojson", json::tojson);
        jinja.add_test("iterable", is_collection);
        jinja.add_test("sequence", is_collection);
        jinja.add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
        jinja.add_function("strftime_now", |format: &str| {
            jiff::fmt::strtime::format(format, TODAY.at(12, 0, 0, 0)).map_err(invalid)
        });
        jinja.add_template_owned(NAME, without_training_marks(source))?;
        Ok(Self(jinja))
    }

    /// The template in the file that `--chat-template` names.
    pub fn read(path: &Path) -> Result<Self> {
        let what = || {
            let path = path.display();
            format!("cannot use {path} as a chat template; give --chat-template a Jinja file")
        };
        Self::compile(&text::read(path, text::WRITTEN_MIB).or_input(what)?).or_input(what)
    }

    pub fn render(&self, variables: &ChatVariables<'_>) -> Result<String, minijinja::Error> {
        let variables = context! { tools => (), documents => (), ..Value::from(Serde(variables)) };
        self.0.get_template(NAME)?.render(variables)
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.0.get_template(NAME).is_ok_and(|template| template.source().contains(word))
    }
}

fn invalid(why: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, why.to_string())
}

/// In Python, strings and dictionaries are both iterable and sequences, and `None` is neither.
fn is_collection(value: &Value) -> bool {
    use ValueKind::*;
    matches!(value.kind(), Undefined | String | Bytes | Seq | Map | Iterable)
}

/// Replaces each `{% generation %}` block, which only marks the assistant's text for trainers, with
/// a `with` block. That has the same scope and trims the same whitespace.
fn without_training_marks(template: &str) -> String {
    let mark = Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})");
    mark.expect("the pattern is ours").replace_all(template, "${1}with${2}").into_owned()
}
