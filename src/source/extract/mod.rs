//! Extracts the code from a model's raw reply.
//!
//! `blocks` splits a reply into blocks that may be code, and `python` and `braces` split a block
//! into top-level [`TopLevelItem`]s. This module chooses the last block that defines the wanted name,
//! removes its example and test code, and adds the helpers that it needs from other blocks.

mod blocks;
mod braces;
mod program;
mod python;

use std::collections::HashSet;

use super::Language;
use blocks::CodeBlock;
pub use braces::{code_chars, depth};

/// One top-level statement or definition, with the comments and blank lines before it.
#[derive(Clone, Debug)]
pub struct TopLevelItem {
    pub text: String,
    pub kind: ItemKind,
    /// The names that it binds.
    pub names: Vec<String>,
    /// False if it is cut off or does not parse.
    pub whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemKind {
    Import,
    /// A function, class or type.
    Definition,
    Statement,
}

/// The code of `reply`, or `None` if it has none.
///
/// With a `wanted` name, example and test code is dropped, and a reply that is only that function's
/// body is returned without its indentation. With no language, the result is just the fenced text.
pub fn extract(reply: &str, language: Option<Language>, wanted: Option<&str>) -> Option<String> {
    let mut blocks = blocks::split(without_thinking(reply));
    let code = match language {
        None => main_block(blocks.iter().filter(|block| block.fenced))?.text.clone(),
        Some(language) => {
            blocks.retain(|block| block.may_be(language));
            match (language, wanted) {
                (Language::Sql, _) => query(&blocks)?,
                (_, Some(wanted)) => function(&blocks, language, wanted)?,
                (_, None) => program::program(&blocks, language)?,
            }
        }
    };
    let code = code.trim_start_matches('\n').trim_end();
    (!code.is_empty()).then(|| format!("{code}\n"))
}

/// The top-level items of `code`. Together they are its whole text, but for trailing blanks.
pub fn items(code: &str, language: Language) -> Vec<TopLevelItem> {
    match language {
        Language::Python => python::items(code),
        _ => braces::items(code, language),
    }
}

/// Whether `code` defines `name`, at the top or as a method.
pub fn defines(code: &str, language: Language, name: &str) -> bool {
    items(code, language).iter().any(|item| item.defines(language, name))
}

/// Whether `code` is a function body, meaning that it returns outside any function that it defines.
pub fn is_body(code: &str, language: Language) -> bool {
    let items = items(code, language);
    let returns = |item: &TopLevelItem| {
        let leaves = |line: &str| {
            let code = line.split('#').next().unwrap_or_default();
            words(code).any(|word| matches!(word, "return" | "yield"))
        };
        item.kind == ItemKind::Statement && item.text.lines().any(leaves)
    };
    let only_statements = || items.iter().all(|item| item.kind == ItemKind::Statement);
    // Rust returns its last expression.
    items.iter().any(returns) || language == Language::Rust && only_statements()
}

/// The identifiers in `text`, and the words of its comments and strings.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

impl TopLevelItem {
    fn defines(&self, language: Language, name: &str) -> bool {
        let as_member = || match language {
            Language::Python => python::defines_method(&self.text, name),
            _ => self.members(language).iter().any(|member| member.binds(name)),
        };
        self.kind != ItemKind::Import && self.binds(name)
            || self.kind == ItemKind::Definition && as_member()
    }

    pub fn binds(&self, name: &str) -> bool {
        self.names.iter().any(|bound| bound == name)
    }

    /// The items inside a class or an `impl`, in a language with braces.
    pub fn members(&self, language: Language) -> Vec<TopLevelItem> {
        braces::members(&self.text, language)
    }

    fn calls(&self, name: &str) -> bool {
        self.mentions(name)
            && ["(", "."].iter().any(|then| self.text.contains(&format!("{name}{then}")))
    }

    fn mentions(&self, name: &str) -> bool {
        words(&self.text).any(|word| word == name)
    }
}

pub fn without_thinking(reply: &str) -> &str {
    let answer = reply.rsplit("</think>").next().unwrap_or(reply);
    answer.split("<think>").next().unwrap_or(answer)
}

/// The last block that is at least half as long as the longest. Shorter ones usually show example
/// usage or output.
fn main_block<'a>(
    blocks: impl DoubleEndedIterator<Item = &'a CodeBlock> + Clone,
) -> Option<&'a CodeBlock> {
    let longest = blocks.clone().map(|block| block.text.len()).max()?;
    blocks.rev().find(|block| block.text.len() * 2 >= longest)
}

fn query(blocks: &[CodeBlock]) -> Option<String> {
    let start = |block: &CodeBlock| {
        let opens = |line: &&str| {
            words(line).next().is_some_and(|word| {
                ["select", "with"].iter().any(|keyword| word.eq_ignore_ascii_case(keyword))
            })
        };
        let lines: Vec<_> = block.text.lines().skip_while(|line| !opens(line)).collect();
        let text = lines.join("\n");
        let end = if block.fenced { None } else { text.find("\n\n") };
        (!text.is_empty()).then(|| text[..end.unwrap_or(text.len())].to_owned())
    };
    let fenced = blocks.iter().rev().filter(|block| block.fenced);
    fenced.chain(blocks.iter().rev()).find_map(start)
}

fn function(blocks: &[CodeBlock], language: Language, wanted: &str) -> Option<String> {
    let parsed: Vec<_> = blocks.iter().map(|block| (block, items(&block.text, language))).collect();
    let latest_first = || parsed.iter().rev();
    let definition = |items: &[TopLevelItem]| {
        items.iter().rfind(|item| item.defines(language, wanted)).map(|item| item.whole)
    };
    // Prefer a finished definition. If the reply was truncated while repeating itself, an earlier
    // block has the complete answer.
    let answer = latest_first()
        .find(|(block, items)| definition(items).is_some_and(|whole| whole || block.closed))
        .or_else(|| latest_first().find(|(_, items)| definition(items).is_some()));
    let own = match answer {
        Some((_, items)) => items,
        None => {
            let is_code = |block: &&CodeBlock| {
                block.fenced
                    || block.text.contains(['(', '=', ';'])
                    || words(&block.text).any(|word| word == "return")
            };
            let mut bodies = blocks.iter().rev().filter(is_code);
            if let Some(body) = bodies.find(|block| is_body(&block.text, language)) {
                return Some(body.text.clone());
            }
            let misnamed =
                |items: &[TopLevelItem]| items.iter().any(|item| item.kind == ItemKind::Definition);
            &latest_first().find(|(_, items)| misnamed(items))?.1
        }
    };
    let own = without_demos(own, language, wanted);
    let others = parsed.iter().flat_map(|(_, items)| without_demos(items, language, wanted));
    Some(with_helpers(own, others.filter(|item| item.whole).collect()))
}

/// Removes the items that demonstrate or test the answer and are not part of it.
fn without_demos(items: &[TopLevelItem], language: Language, wanted: &str) -> Vec<TopLevelItem> {
    let is_answer = |item: &TopLevelItem| item.defines(language, wanted);
    let has_whole_answer = items.iter().any(|item| item.whole && is_answer(item));
    let needed = |name: &String| {
        let user = |item: &&TopLevelItem| item.kind == ItemKind::Definition && !item.binds(name);
        items.iter().filter(user).any(|item| !is_driver(item, language) && item.mentions(name))
    };
    // A statement such as `f.cache = {}`, for a function that uses it.
    let equips = |statement: &TopLevelItem| {
        let target = statement.text.trim().split_once(" =").map_or("", |(target, _)| target);
        target.starts_with(&format!("{wanted}."))
            && items.iter().any(|item| is_answer(item) && item.text.contains(target))
    };
    let mut tainted = HashSet::from([wanted]);
    let mut kept = Vec::new();
    for (at, item) in items.iter().enumerate() {
        let is_last = at + 1 == items.len();
        let keep = match item.kind {
            _ if is_answer(item) => item.whole || !(is_last && has_whole_answer),
            ItemKind::Import => item.whole,
            ItemKind::Definition if item.names.iter().any(needed) => true,
            ItemKind::Definition => !is_driver(item, language) && (item.whole || !has_whole_answer),
            ItemKind::Statement => {
                let shows = python::shows(&item.text) || braces::shows(&item.text);
                let is_apart = !words(&item.text).any(|word| tainted.contains(word));
                item.whole && !shows && (is_apart || equips(item))
            }
        };
        if keep {
            kept.push(item.clone());
        } else {
            tainted.extend(item.names.iter().map(String::as_str));
        }
    }
    // What follows the last definition stays only if a definition relies on it.
    let tail = kept.iter().rposition(|item| item.kind == ItemKind::Definition || is_answer(item));
    let scripted = matches!(language, Language::Python | Language::JavaScript);
    if !scripted {
        return kept;
    }
    let Some(tail) = tail.map(|last| kept.split_off(last + 1)) else {
        return kept;
    };
    let globals: Vec<_> = kept
        .iter()
        .chain(&tail)
        .filter(|item| item.kind != ItemKind::Definition)
        .flat_map(|item| item.names.clone())
        .filter(needed)
        .collect();
    let preparers = preparers(&kept, &globals, wanted);
    let matters = |item: &TopLevelItem| {
        equips(item)
            || preparers.iter().any(|name| item.calls(name))
            || item.mentions("setrecursionlimit")
            || item.mentions("sys") && item.kind == ItemKind::Import
            || globals.iter().any(|name| item.mentions(name))
    };
    kept.extend(tail.into_iter().filter(matters));
    kept
}

/// The names of the functions that initialise globals, directly or through other functions, and
/// that do not mention the `wanted` function.
fn preparers(items: &[TopLevelItem], globals: &[String], wanted: &str) -> Vec<String> {
    let may_prepare =
        |item: &&TopLevelItem| item.kind == ItemKind::Definition && !item.mentions(wanted);
    let mut helpers = Vec::from_iter(items.iter().filter(may_prepare));
    let mut found = Vec::new();
    loop {
        let prepares = |item: &&TopLevelItem| {
            item.mentions("global") || globals.iter().chain(&found).any(|name| item.mentions(name))
        };
        match helpers.iter().position(prepares) {
            Some(at) => found.extend(helpers.remove(at).names.clone()),
            None => return found,
        }
    }
}

/// A `main` or a test.
fn is_driver(item: &TopLevelItem, language: Language) -> bool {
    let drives = |name: &String| {
        let name = name.to_lowercase();
        name == "main"
            || name.starts_with("test")
            || language == Language::Java && name.ends_with("test")
    };
    item.names.iter().any(drives)
}

/// The text of `own`, preceded by the items of `others` that it uses, directly or indirectly, and
/// does not define itself.
fn with_helpers(own: Vec<TopLevelItem>, others: Vec<TopLevelItem>) -> String {
    let mut borrowed = vec![false; others.len()];
    loop {
        let taken = others.iter().zip(&borrowed).filter_map(|(item, taken)| taken.then_some(item));
        let all: Vec<_> = taken.chain(&own).collect();
        let used: HashSet<_> = all.iter().flat_map(|item| words(&item.text)).collect();
        let missing =
            |name: &String| used.contains(&**name) && !all.iter().any(|item| item.binds(name));
        match others.iter().rposition(|item| item.names.iter().any(missing)) {
            Some(helper) => borrowed[helper] = true,
            None => return all.iter().map(|item| &*item.text).collect(),
        }
    }
}
