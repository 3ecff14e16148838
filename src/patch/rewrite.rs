//! Puts a model's code into a file in place of some lines, and refuses code that is incomplete or that
//! changes a test.

use std::ops::Range;

use bstr::ByteSlice;

use super::evasion::names_runner;
use super::guard::changes_tests;
use crate::source::{Excerpt, Function, Language, Outline, extract, has_elision, with_imports};
use crate::workspace::source_file::SourceFile;

/// The lines of a file that some code is to replace.
#[derive(Debug, Clone)]
pub struct EditSpan<'a> {
    /// Their bytes in the file.
    pub range: Range<usize>,
    /// Their text, as the model saw it.
    pub code: &'a str,
    /// The name of the function, if they are one.
    pub function: Option<&'a str>,
}

/// Puts `code` in place of a span of `now`, which is a version of the file `given`. Returns `None`
/// if the code is unfit, touches a test, or cannot be written. The file is not parsed, because a
/// search makes thousands of these edits.
pub fn edit(given: &SourceFile, now: &[u8], span: &EditSpan<'_>, code: &str) -> Option<Vec<u8>> {
    splice(given, now, span, code, code)
}

/// Like [`edit`], but takes the code from a model's `reply`.
pub fn rewrite(
    given: &SourceFile,
    now: &[u8],
    span: &EditSpan<'_>,
    reply: &str,
) -> Option<Vec<u8>> {
    let code = fenced(reply)?;
    let replacement = match Language::of(&given.path).zip(span.function) {
        Some((language, name)) => function_in(&code, language, name, span.code),
        None => code.clone(),
    };
    splice(given, now, span, &replacement, &code)
}

/// `replacement` is the part of the model's `code` that goes into the file. The code is unfit if it
/// is empty, elides part of the old code, or uses the test framework, through which it could skip or
/// pass any test.
fn splice(
    given: &SourceFile,
    now: &[u8],
    span: &EditSpan<'_>,
    replacement: &str,
    code: &str,
) -> Option<Vec<u8>> {
    let language = Language::of(&given.path);
    if code.trim().is_empty()
        || has_elision(language, span.code, code)
        || names_runner(given, span.code, code)
    {
        return None;
    }
    let excerpt = if span.function.is_some() { Excerpt::function } else { Excerpt::window };
    let mut edited = excerpt(language, now, span.range.clone()).replace(replacement)?;
    if let Some(language) = language {
        edited = with_imports(language, now, edited, code);
    }
    (!changes_tests(given, &edited)).then_some(edited)
}

/// The text of a reply's first block. Its fence may be longer than any in the code.
fn fenced(reply: &str) -> Option<String> {
    let Some(start) = reply.find("```") else { return extract(reply, None, None) };
    let (opening, rest) = reply[start..].split_once('\n')?;
    let fence = format!("\n{}", &opening[..opening.len() - opening.trim_start_matches('`').len()]);
    Some(rest.split(&fence).next()?.into())
}

/// Extracts the function `name` from `code`, and drops anything after it, such as a usage example.
fn function_in(code: &str, language: Language, name: &str, old: &str) -> String {
    let outline = Outline::of(language, code.as_bytes());
    if let Some(function) = outline.functions.iter().find(|it| it.name == name)
        && !outline.has_syntax_error
    {
        let found = code[function.range.clone()].trim_end();
        // A member of a list or an object needs the comma that it had.
        return if old.ends_with(',') && !found.ends_with(',') {
            format!("{found},")
        } else {
            found.into()
        };
    }
    // A method does not parse outside its class, but it ends where a brace is back at the margin.
    let mut lines: Vec<_> = code.lines().collect();
    if let Some(end) = lines.iter().position(|line| line.starts_with('}') && !line.ends_with('{'))
        && language != Language::Python
    {
        lines.truncate(end + 1);
        lines[end] =
            old.lines().next_back().filter(|line| line.starts_with('}')).unwrap_or(lines[end]);
    }
    lines.join("\n")
}

/// Whether a file is still to be written: it is missing or empty, or none of its functions has a
/// body.
pub fn is_stub(file: &SourceFile) -> bool {
    let is_blank = |function: &Function| {
        let body = file.text()[function.head_end.min(function.range.end)..function.range.end]
            .to_str_lossy()
            .to_lowercase();
        let body = body.trim_matches(|c: char| c.is_whitespace() || c == '}');
        ["", "pass", "..."].contains(&body)
            || body.lines().count() == 1
                && ["notimplemented", "unimplemented", "not implemented", "todo"]
                    .iter()
                    .any(|sign| body.contains(sign))
    };
    let functions: Vec<_> =
        file.outline.functions.iter().filter(|it| file.outline.is_tested_code(it)).collect();
    file.text().trim().is_empty() || !functions.is_empty() && functions.into_iter().all(is_blank)
}
