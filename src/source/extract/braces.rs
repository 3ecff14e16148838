//! Cuts C++, Go, Java, JavaScript and Rust into top-level items, by counting brackets outside
//! strings and comments. Unlike a parser, that also works on half a function.

use std::sync::LazyLock;

use regex::Regex;

use super::{ItemKind, TopLevelItem, words};
use crate::source::Language;

/// The characters of `code` that are in no string or comment, with their offsets.
pub fn code_chars(code: &str, language: Language) -> impl Iterator<Item = (usize, char)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        while let Some(length) = inert(&code[..at], &code[at..], language) {
            at += length;
        }
        let c = code[at..].chars().next()?;
        at += c.len_utf8();
        Some((at - c.len_utf8(), c))
    })
}

/// The length of the comment, string or regular expression that `rest` starts with.
fn inert(before: &str, rest: &str, language: Language) -> Option<usize> {
    let quoted = |quote: char, multiline: bool| {
        let mut chars = rest.char_indices().skip(1);
        while let Some((at, c)) = chars.next() {
            match c {
                '\\' if !(quote == '`' && language == Language::Go) => drop(chars.next()),
                '\n' if !multiline => break,
                _ if c == quote => return Some(at + 1),
                _ => {}
            }
        }
        None
    };
    match rest.as_bytes() {
        [b'/', b'/', ..] => Some(rest.find('\n').unwrap_or(rest.len())),
        [b'/', b'*', ..] => Some(rest[2..].find("*/").map_or(rest.len(), |end| end + 4)),
        [b'/', ..] if language == Language::JavaScript => {
            let before = before.trim_end();
            let is_operand =
                before.ends_with(['(', ',', '=', '!', '&', '|', ':']) || before.ends_with("return");
            if is_operand { quoted('/', false) } else { None }
        }
        [b'"', ..] => quoted('"', language == Language::Rust),
        [b'`', ..] => quoted('`', true),
        // A lifetime has no closing quote.
        [b'\'', next, ..] if language == Language::Rust && *next != b'\\' => {
            quoted('\'', false).filter(|length| rest[..*length].chars().count() == 3)
        }
        [b'\'', ..] => quoted('\'', false),
        _ => None,
    }
}

/// How many braces `code` leaves open.
pub fn depth(code: &str, language: Language) -> isize {
    code_chars(code, language).map(|(_, c)| isize::from(c == '{') - isize::from(c == '}')).sum()
}

pub fn items(code: &str, language: Language) -> Vec<TopLevelItem> {
    // `open` is the stack of expected closing brackets. An unmatched `)` or `]` is ignored.
    let mut found = Vec::new();
    let mut start = 0;
    let mut open = Vec::new();
    // The item so far, without strings and comments.
    let mut bare = String::new();
    for (at, c) in code_chars(code, language) {
        bare.push(c);
        match c {
            '(' => open.push(')'),
            '[' => open.push(']'),
            '{' => open.push('}'),
            ')' | ']' if open.last() == Some(&c) => _ = open.pop(),
            '}' => open.truncate(open.iter().rposition(|&it| it == c).unwrap_or(0)),
            '\n' if open.is_empty() && is_complete(bare.trim(), &code[at..], language) => {
                found.push(item(&code[start..=at], bare.trim(), true, language));
                start = at + 1;
                bare.clear();
            }
            _ => {}
        }
    }
    if !bare.trim().is_empty() {
        found.push(item(&code[start..], bare.trim(), open.is_empty(), language));
    }
    found
}

fn is_complete(bare: &str, rest: &str, language: Language) -> bool {
    let rest = rest.trim_start();
    let goes_on = rest.starts_with(['{', '.', '?', ':']) || rest.starts_with("else");
    match language {
        _ if bare.is_empty() || goes_on => false,
        Language::Cpp if bare.starts_with('#') => true,
        Language::JavaScript | Language::Go => {
            !bare.ends_with([',', '>', '+', '&', '|']) && !rest.starts_with(['+', '&', '|'])
        }
        _ => bare.ends_with([';', '}']),
    }
}

/// The items between the braces of a class or an `impl`.
pub fn members(text: &str, language: Language) -> Vec<TopLevelItem> {
    let mut chars = code_chars(text, language);
    let head: String = chars.by_ref().map(|(_, c)| c).take_while(|c| *c != '{').collect();
    let has_members =
        words(&head).any(|word| matches!(word, "class" | "struct" | "impl")) && !head.contains('(');
    if !has_members {
        return Vec::new();
    }
    let Some((start, _)) = chars.next() else { return Vec::new() };
    let end = text.rfind('}').filter(|end| *end >= start && depth(text, language) == 0);
    items(&text[start..end.unwrap_or(text.len())], language)
}

/// Whether a statement is there to check or print something.
pub fn shows(statement: &str) -> bool {
    ["console.", "module.exports", "require.main", "export {"]
        .iter()
        .any(|sign| statement.contains(sign))
}

static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(#\s*include|(import|use|using|package|extern crate)\b)")
        .expect("a valid pattern")
});
/// A definition that opens with a keyword. Go's receiver may stand before the name.
static KEYWORD: LazyLock<Regex> = LazyLock::new(|| {
    let lead = r"^(?:#\[.*\]\s*|template\s*<.*>\s*|(?:pub|export|default|async|public|final|static|abstract)\s+)*";
    let keyword = r"(?:function\*?|fn|func|class|struct|enum|trait|interface|type|impl|mod)";
    Regex::new(&format!(r"{lead}{keyword}\s+(?:\([^)]*\)\s*)?(\w+)")).expect("a valid pattern")
});
static BINDING: LazyLock<Regex> = LazyLock::new(|| {
    let function = r"(\s*=\s*(?:async\s*)?(?:function\b|(?:\([^)]*\)|\w+)\s*=>))?";
    Regex::new(&format!(r"^(?:export\s+)?(?:const|let|var|static)\s+(\w+){function}"))
        .expect("a valid pattern")
});
/// A function of C++ or Java: a type, a name, parameters, a brace.
static TYPED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[^(){};=]*[\w>*&\]][\s*&]*\b(\w+)\s*\([^;{]*\)[\w\s,.:<>-]*\{")
        .expect("a valid pattern")
});

fn item(text: &str, bare: &str, whole: bool, language: Language) -> TopLevelItem {
    let typed = matches!(language, Language::Cpp | Language::Java);
    let (kind, name) = if IMPORT.is_match(bare) {
        (ItemKind::Import, None)
    } else if typed && let Some(found) = TYPED.captures(bare) {
        (ItemKind::Definition, found.get(1))
    } else if let Some(found) = KEYWORD.captures(bare) {
        (ItemKind::Definition, found.get(1))
    } else if !typed && let Some(found) = BINDING.captures(bare) {
        // A `require` of a local file cannot work when the answer is tested, so it is marked as
        // incomplete, which causes it to be dropped.
        if ["require('.", "require(\"."].iter().any(|local| text.contains(local)) {
            return TopLevelItem {
                text: text.into(),
                kind: ItemKind::Import,
                names: Vec::new(),
                whole: false,
            };
        }
        (
            if found.get(2).is_some() { ItemKind::Definition } else { ItemKind::Statement },
            found.get(1),
        )
    } else {
        (ItemKind::Statement, None)
    };
    TopLevelItem {
        text: text.into(),
        kind,
        names: name.map(|name| name.as_str().into()).into_iter().collect(),
        whole,
    }
}
