//! Assembles a complete program from an [`Answer`]. A solution runs as written. A completion is
//! appended to the task's stub. Code extracted from a chat reply gets the stub's imports and helper
//! functions, but no other imports are added.

use std::collections::BTreeSet;

use crate::source::extract::{ItemKind, TopLevelItem, defines, depth, is_body, items};
use crate::source::{Language, extract};
use crate::task::{Answer, Dialect, Task};

#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    pub code: String,
    /// For Python, whether the stub is run first as separate code. That keeps the line numbers in
    /// tracebacks the same as in the reply.
    pub after_stub: bool,
}

impl Program {
    /// `None` if the answer holds no code.
    pub fn assemble(task: &Task, answer: &Answer) -> Option<Self> {
        let (Answer::Completion(text) | Answer::Solution(text) | Answer::Reply(text)) = answer;
        if text.trim().is_empty() {
            return None;
        }
        let mut after_stub = false;
        let code = match answer {
            Answer::Solution(code) if Self::is_only_body(task, answer) => {
                let is_indented = code.trim_start_matches(['\r', '\n']).starts_with([' ', '\t']);
                completed(task, &if is_indented { code.clone() } else { indented(task, code) })
            }
            Answer::Solution(code) => {
                after_stub = task.dialect == Dialect::BigCodeBench;
                code.clone()
            }
            Answer::Completion(code) => completed(task, code),
            Answer::Reply(reply) => {
                let language = task.language;
                let entry = task.entry.as_deref();
                let code = extract(reply, Some(language), entry)?;
                let is_whole = |entry| defines(&code, language, entry) || !is_body(&code, language);
                if !task.stub.is_empty() && !entry.is_none_or(is_whole) {
                    completed(task, &indented(task, &code))
                } else if matches!(language, Language::Python | Language::Sql) {
                    after_stub = true;
                    code
                } else {
                    with_stub(task, &code)
                }
            }
        };
        Some(Self { code, after_stub })
    }

    /// Whether an answer that is labelled as a whole program is unambiguously just the body of the
    /// stub's function.
    pub fn is_only_body(task: &Task, answer: &Answer) -> bool {
        let (Answer::Solution(code), Some(entry)) = (answer, &task.entry) else { return false };
        let has_head =
            code.lines().any(|line| !line.starts_with([' ', '\t']) && line.contains(entry));
        !task.stub.is_empty()
            && !has_head
            && !defines(code, task.language, entry)
            && is_body(code, task.language)
    }

    /// The program as a single text that runs without the stub, for use in a file or a prompt.
    pub fn standalone(self, task: &Task) -> String {
        if self.after_stub && task.language == Language::Python {
            with_stub(task, &self.code)
        } else {
            self.code
        }
    }
}

fn completed(task: &Task, rest: &str) -> String {
    let code = format!("{}{rest}", task.stub);
    match task.language {
        Language::Python | Language::Sql => code,
        language => {
            // Samples are often cut at a stop string that is the closing brace, so add what is
            // missing.
            let code = format!("{code}{}", "\n}".repeat(depth(&code, language).max(0) as usize));
            if language == Language::Go { with_go_imports(&code, &task.stub) } else { code }
        }
    }
}

/// Indents an unindented Python body to fit under the stub's last signature. Function definitions
/// that follow the body stay at the top level.
fn indented(task: &Task, body: &str) -> String {
    if task.language != Language::Python {
        return body.into();
    }
    let last = task.stub.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
    let margin = &last[..last.len() - last.trim_start().len()];
    let deeper = if last.trim_end().ends_with(':') { "    " } else { "" };
    let mut items = items(body, Language::Python);
    // If the reply was truncated after the body's `return`, the unfinished item is dropped.
    let has_returned =
        items.iter().any(|it| it.whole && it.text.trim_start().starts_with("return"));
    items.pop_if(|last| !last.whole && has_returned);
    let end = items
        .iter()
        .rposition(|item| is_body(&item.text, Language::Python))
        .map_or(0, |last| last + 1);
    let inside = items[..end]
        .iter()
        .flat_map(|item| item.text.lines())
        .map(|line| format!("{margin}{deeper}{line}\n"));
    let helpers = items[end..]
        .iter()
        .filter(|item| item.kind == ItemKind::Definition && item.whole)
        .map(|item| item.text.clone());
    let start = if task.stub.ends_with('\n') { "" } else { "\n" };
    [start.to_owned()].into_iter().chain(inside).chain(helpers).collect()
}

/// Combines `code` with those of the stub's imports and helpers that it does not redefine.
fn with_stub(task: &Task, code: &str) -> String {
    let language = task.language;
    let given = items(&task.stub, language);
    let own = items(code, language);
    let (imports, helpers): (Vec<_>, Vec<_>) =
        missing(&given, &own).partition(|item| item.kind == ItemKind::Import);
    let imports = text(imports);
    let helpers = text(helpers);
    match language {
        // The stub's imports are brought in through a glob, which the reply's own imports may
        // shadow. Importing the same name twice directly would be an error.
        Language::Rust => {
            let imports = imports.replace("use ", "pub(crate) use ");
            format!("{code}\nmod given {{\n{imports}}}\nuse given::*;\n{helpers}")
        }
        Language::Go => with_go_imports(&format!("{code}{helpers}"), &task.stub),
        Language::Java => format!("{imports}{}", in_class(&given, &own)),
        _ => format!("{imports}{helpers}{code}"),
    }
}

/// The complete items of `given` that `own` neither repeats nor redefines.
fn missing<'a>(
    given: &'a [TopLevelItem],
    own: &[TopLevelItem],
) -> impl Iterator<Item = &'a TopLevelItem> {
    let replaced = |item: &TopLevelItem| {
        own.iter().any(|own| {
            own.text.trim() == item.text.trim() || item.names.iter().any(|name| own.binds(name))
        })
    };
    given.iter().filter(move |item| item.whole && !replaced(item))
}

fn text<'a>(items: impl IntoIterator<Item = &'a TopLevelItem>) -> String {
    items.into_iter().map(|item| &*item.text).collect()
}

/// Java's helpers are methods of the stub's class, which a reply may or may not repeat.
fn in_class(given: &[TopLevelItem], own: &[TopLevelItem]) -> String {
    let (imports, own): (Vec<_>, Vec<_>) =
        own.iter().cloned().partition(|item| item.kind == ItemKind::Import);
    let class =
        given.last().and_then(|class| Some((class.names.first()?, class.members(Language::Java))));
    let Some((name, methods)) = class else { return text(imports.iter().chain(&own)) };
    let body = if own.iter().any(|item| item.binds(name)) {
        let with_helpers = |item: &TopLevelItem| match item.text.rfind('}') {
            Some(end) if item.binds(name) => format!(
                "{}{}}}\n",
                &item.text[..end],
                text(missing(&methods, &item.members(Language::Java)))
            ),
            _ => item.text.clone(),
        };
        own.iter().map(with_helpers).collect()
    } else {
        format!("class {name} {{\n{}{}}}\n", text(&own), text(missing(&methods, &own)))
    };
    text(&imports) + &body
}

/// Rewrites the imports of `code`. An unused import is an error in Go, so of the imports in `code`
/// and `stub`, only those that the code uses are kept.
pub fn with_go_imports(code: &str, stub: &str) -> String {
    let own = items(code, Language::Go);
    let given = items(stub, Language::Go);
    let rest = text(own.iter().filter(|item| item.kind != ItemKind::Import));
    let bare: String =
        crate::source::extract::code_chars(&rest, Language::Go).map(|(_, c)| c).collect();
    let lines = own
        .iter()
        .chain(&given)
        .filter(|item| item.kind == ItemKind::Import)
        .flat_map(|item| item.text.lines());
    let specs = lines.map(|line| {
        line.split("//")
            .next()
            .unwrap_or_default()
            .trim()
            .trim_start_matches("import")
            .trim_matches([' ', '(', ')'])
    });
    let is_used = |spec: &&str| {
        let Some((alias, path)) = spec.split_once('"') else { return false };
        let name = Some(alias.trim())
            .filter(|alias| !alias.is_empty())
            .or(path.trim_end_matches('"').rsplit('/').next());
        let selects = |name| {
            bare.match_indices(&format!("{name}."))
                .any(|(at, _)| !bare[..at].ends_with(|c: char| c.is_alphanumeric() || c == '_'))
        };
        name.is_some_and(selects)
    };
    let used: BTreeSet<_> = specs.filter(is_used).collect();
    format!("package main; import ({})\n{rest}", Vec::from_iter(used).join("; "))
}
