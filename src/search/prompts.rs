//! Renders the model's prompts from Jinja templates. Each stage has a template, which the user can
//! replace.
//!
//! A template starts a turn by calling `system()`, `user()` or `assistant()`. The turns are
//! appended to the parent's conversation, so that its KV cache is reused, unless the template calls
//! `restart()`. A final assistant turn becomes the start of the reply, and `code(head)` starts the
//! reply with a code fence and `head`.

use std::collections::BTreeMap;
use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde::Serialize;

use super::{Feedback, Method, Stage, Strategy};
use crate::error::{Blame, Error, Result};
use crate::generation::Turn;
use crate::problem::{Brief, Listing, Location, Verdict};
use crate::text;

macro_rules! templates {
    ($preset:literal: $($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../prompts/", $preset, "/", $name)))),*]
    };
}

const DEFAULT: &[(&str, &str)] = templates!("default": "program.jinja" "feedback.jinja"
    "review.jinja" "repair.jinja" "task.jinja" "situation.jinja" "worked.jinja");
/// Only the edit search uses these templates, so they are left out of the digest for other
/// strategies.
const EDITS: &[(&str, &str)] = templates!("default": "bug.jinja" "hunk.jinja" "reading.jinja");
/// Only the conversation uses these templates, so they have a digest of their own.
const CONVERSATION: &[(&str, &str)] =
    templates!("default": "conversation.jinja" "edits.jinja" "blocks.jinja");
/// Runs of the last release had no such template, so it is in a digest only if the user replaces it.
const ERRORS: &[(&str, &str)] = templates!("default": "error.jinja");
const PAPER: &[(&str, &str)] =
    templates!("paper": "program.jinja" "feedback.jinja" "repair.jinja" "case.jinja");

pub struct Prompts {
    templates: Environment<'static>,
    /// A random string that marks each function call in a template's output. Text from outside
    /// cannot contain it.
    secret: String,
    /// The digests of the templates, with and without those of the edit search.
    digests: [String; 2],
    conversation_digest: String,
}

/// The variables that a template can use. Users' templates depend on these field names.
#[derive(Serialize)]
pub struct TemplateVariables<'a> {
    #[serde(flatten)]
    pub brief: &'a Brief,
    pub strategy: Strategy,
    pub style: Feedback,
    pub joint: bool,
    /// These three are the name of the code to write, its known start, and its current text.
    #[serde(rename = "site")]
    pub location: &'a str,
    pub head: &'a str,
    pub listing: &'a Listing,
    /// As much of the surrounding code as fits in the prompt.
    pub listings: &'a [Listing],
    pub verdict: Option<&'a Verdict>,
    /// The explanation of what is wrong, if there is one.
    pub feedback: Option<&'a str>,
    /// Whether the turns are appended to an existing conversation.
    pub continuing: bool,
    /// These three say whether that conversation already holds the location's code, the verdict and the
    /// feedback.
    pub seen: bool,
    pub told: bool,
    pub explained: bool,
}

impl<'a> TemplateVariables<'a> {
    /// Returns the variables for a new conversation about a location, with no verdict or feedback.
    pub fn opening(brief: &'a Brief, method: &Method, location: &'a Location) -> Self {
        Self {
            brief,
            strategy: method.strategy,
            style: method.feedback,
            joint: method.joint,
            location: &location.name,
            head: &location.head,
            listing: &location.listing,
            listings: &[],
            verdict: None,
            feedback: None,
            continuing: false,
            seen: false,
            told: false,
            explained: false,
        }
    }
}

/// The output of a template, parsed into turns and the start of the reply.
#[derive(Debug, Default)]
pub struct RenderedPrompt {
    pub restarts: bool,
    pub turns: Vec<Turn>,
    pub reply_prefix: String,
    /// The code fence that the reply prefix opens, if any.
    pub fence: Option<String>,
}

impl Prompts {
    /// Whether `choice` names a set of built-in templates. Anything else names a folder.
    pub fn is_preset(choice: &str) -> bool {
        preset(choice).is_some()
    }

    /// Loads a preset by name, or a folder whose `.jinja` files replace the default ones of the
    /// same name.
    pub fn load(choice: &str) -> Result<Self> {
        let owned = |&(name, text): &(&str, &str)| (name.to_owned(), text.to_owned());
        let mut sources: BTreeMap<_, _> =
            DEFAULT.iter().chain(EDITS).chain(CONVERSATION).chain(ERRORS).map(owned).collect();
        match preset(choice) {
            Some(replacements) => sources.extend(replacements.iter().map(owned)),
            None => sources.extend(read_folder(choice.as_ref())?),
        }
        let is_in = |set: &[(&str, &str)], name: &str| set.iter().any(|it| it.0 == name);
        let digest = |is_counted: &dyn Fn(&str) -> bool| {
            crate::digest::of_json(&BTreeMap::from_iter(
                sources.iter().filter(|it| is_counted(it.0) && !ERRORS.contains(&(it.0, it.1))),
            ))
        };
        let digests = [
            digest(&|name| !is_in(CONVERSATION, name)),
            digest(&|name| !is_in(CONVERSATION, name) && !is_in(EDITS, name)),
        ];
        let conversation_digest = digest(&|name| is_in(CONVERSATION, name));

        let secret = format!("\u{fdd1}{:016x}", fastrand::u64(..));
        let mut templates = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        templates.set_syntax(syntax.expect("the delimiters are the usual ones"));
        templates.set_undefined_behavior(UndefinedBehavior::Strict);
        templates.set_auto_escape_callback(|_| AutoEscape::None);
        for call in ["restart", "system", "user", "assistant"] {
            let mark = format!("{secret}{call}:");
            templates.add_function(call, move || mark.clone());
        }
        let mark = secret.clone();
        templates.add_function("code", move |head: &str| format!("{mark}code:{head}{mark}end:"));
        templates.add_function("block", |tag: &str, text: &str| {
            format!("{0}{tag}\n{1}\n{0}", fence(text), text.trim_end())
        });
        for (name, text) in sources {
            templates.add_template_owned(name, text).or_input(|| format!("--prompts {choice}"))?;
        }
        Ok(Self { templates, secret, digests, conversation_digest })
    }

    /// Returns a digest of the templates that a strategy may use.
    pub fn digest(&self, strategy: Strategy) -> &str {
        &self.digests[usize::from(strategy != Strategy::Forks)]
    }

    /// Returns a digest of the conversation's templates.
    pub fn conversation_digest(&self) -> &str {
        &self.conversation_digest
    }

    pub(super) fn write(
        &self,
        stage: Stage,
        variables: &TemplateVariables<'_>,
    ) -> Result<RenderedPrompt> {
        let name = match stage {
            Stage::Program => "program.jinja",
            Stage::Feedback => "feedback.jinja",
            Stage::Review => "review.jinja",
            Stage::Repair => "repair.jinja",
            Stage::Reading | Stage::Fork => "reading.jinja",
            Stage::Hunk => "hunk.jinja",
        };
        self.render(name, variables, variables.listing)
    }

    /// Renders the template `name`. A call of `code()` in it opens a fence that suits `listing`.
    pub(super) fn render(
        &self,
        name: &str,
        variables: &impl Serialize,
        listing: &Listing,
    ) -> Result<RenderedPrompt> {
        let text = self.templates.get_template(name).and_then(|it| it.render(Serde(variables)));
        let text = text.or_input(|| format!("--prompts: {name} fails"))?;
        let mut parts = text.split(&self.secret);
        let mut stray = parts.next().unwrap_or_default().trim().to_owned();
        let mut rendered = RenderedPrompt::default();
        for (call, text) in parts.filter_map(|part| part.split_once(':')) {
            let tidy = text.trim().to_owned();
            match call {
                "system" => rendered.turns.push(Turn::System(tidy)),
                "user" => rendered.turns.push(Turn::User(tidy)),
                "assistant" => rendered.turns.push(Turn::Assistant(tidy)),
                "code" => {
                    let fence = fence(&listing.code);
                    rendered.reply_prefix = format!("{fence}{}\n{text}", listing.tag);
                    rendered.fence = Some(fence);
                }
                _ => {
                    rendered.restarts |= call == "restart";
                    stray += &tidy;
                }
            }
        }
        if let Some(Turn::Assistant(start)) =
            rendered.turns.pop_if(|turn| matches!(turn, Turn::Assistant(_)))
        {
            let gap = if start.is_empty() || rendered.fence.is_none() { "" } else { "\n\n" };
            rendered.reply_prefix.insert_str(0, &(start + gap));
        }
        if !stray.is_empty() || !matches!(rendered.turns.last(), Some(Turn::User(_))) {
            return Err(Error::Input(format!(
                "--prompts: all of {name}'s text must follow a call such as {{{{ user() }}}}, and it \
                 must write a user turn before the reply"
            )));
        }
        Ok(rendered)
    }
}

/// Returns the note that a location was skipped because its prompt does not fit the context.
pub fn too_long(location: &str, needed: usize, context: usize) -> String {
    format!(
        "writing {location} needs a context of {needed} tokens, and there are {context}; raise \
         --kv-memory or the server's context, or choose a --model with a longer context"
    )
}

/// Returns the templates in which a preset differs from the default.
fn preset(name: &str) -> Option<&'static [(&'static str, &'static str)]> {
    match name {
        "default" => Some(&[]),
        "paper" => Some(PAPER),
        _ => None,
    }
}

fn read_folder(folder: &Path) -> Result<Vec<(String, String)>> {
    let what = || format!("--prompts {} is not `default`, `paper` or a folder", folder.display());
    let mut found = Vec::new();
    for entry in folder.read_dir().or_input(what)? {
        let path = entry.or_input(what)?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if name.ends_with(".jinja") {
            let text = text::read(&path, text::WRITTEN_MIB);
            found.push((name, text.or_input(|| format!("cannot read {}", path.display()))?));
        }
    }
    let names: Vec<_> = DEFAULT
        .iter()
        .chain(EDITS)
        .chain(CONVERSATION)
        .chain(ERRORS)
        .map(|(name, _)| *name)
        .collect();
    if !found.iter().any(|(name, _)| names.contains(&name.as_str())) {
        let folder = folder.display();
        let names = names.join(", ");
        return Err(Error::Input(format!("--prompts {folder} holds none of {names}")));
    }
    Ok(found)
}

/// Returns a code fence that is longer than any run of backticks in `text`.
fn fence(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(3.max(longest + 1))
}
