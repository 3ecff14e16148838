//! Puts a model's code into a file in place of a site, and refuses code that is incomplete or that
//! changes a test.

use bstr::ByteSlice;

use super::evasion::names_runner;
use crate::problem::{Rewrite, Site};
use crate::source::{
    Edit, Excerpt, Function, Grammar, Outline, extract, has_elision, with_imports,
};
use crate::workspace::source_file::SourceFile;

/// Whether `code` is empty, elides part of the old code, or uses the test framework, through which
/// it could skip or pass any test.
fn is_unfit(file: &SourceFile, site: &Site, code: &str) -> bool {
    code.trim().is_empty()
        || has_elision(Grammar::of(&file.path), &site.listing.code, code)
        || names_runner(file, &site.listing.code, code)
}

/// Puts `code` in place of a site in `now`, which is a version of the file `given`. Returns `None`
/// if the code is unfit, touches a test, or cannot be written. The file is not parsed, because a
/// search makes thousands of these edits.
pub fn edit(given: &SourceFile, now: &[u8], site: &Site, code: &str) -> Option<Vec<u8>> {
    let excerpt = if site.function.is_some() { Excerpt::function } else { Excerpt::window };
    let mut edited = excerpt(Grammar::of(&given.path), now, site.range.clone()).replace(code)?;
    if is_unfit(given, site, code) {
        return None;
    }
    if let Some(grammar) = Grammar::of(&given.path) {
        edited = with_imports(grammar, now, edited, code);
    }
    let touches = |edit: &Edit| {
        given
            .outline
            .tests
            .iter()
            .any(|test| edit.span.start < test.end && test.start < edit.span.end)
    };
    (!Edit::between(given.text(), &edited).iter().any(touches)).then_some(edited)
}

/// The file with a reply's code in place of its site. `None` if the reply is cut off or unfit,
/// touches a test, or cannot be written.
pub fn rewrite(
    file: &SourceFile,
    Rewrite { site, reply, cut_off }: Rewrite<'_>,
) -> Option<Vec<u8>> {
    if cut_off {
        return None;
    }
    let code = fenced(reply)?;
    let grammar = Grammar::of(&file.path);
    let (excerpt, written) = match grammar.zip(site.function.as_deref()) {
        Some((grammar, name)) => (
            file.excerpt(site.range.clone()),
            function_in(&code, grammar, name, &site.listing.code),
        ),
        None => (file.window(site.range.clone()), code.clone()),
    };
    let edited = excerpt.replace(&written)?;
    if is_unfit(file, site, &code) {
        return None;
    }
    let Some(grammar) = grammar else { return Some(edited) };
    let edited = with_imports(grammar, file.text(), edited, &code);
    let tests = |outline: &Outline, text: &[u8]| {
        Vec::from_iter(outline.tests.iter().map(|test| text[test.clone()].to_vec()))
    };
    let now = file.version(edited.clone()).outline;
    // Code that does not parse is accepted, so that the tests can report what is wrong with it.
    let before = tests(&file.outline, file.text());
    let is_parsed = !now.has_syntax_error && !file.outline.has_syntax_error && !is_stub(file);
    let keeps_tests = if is_parsed {
        tests(&now, &edited) == before
    } else {
        before.iter().all(|test| edited.contains_str(test))
    };
    keeps_tests.then_some(edited)
}

/// The text of a reply's first block. Its fence may be longer than any in the code.
fn fenced(reply: &str) -> Option<String> {
    let Some(start) = reply.find("```") else { return extract(reply, None, None) };
    let (opening, rest) = reply[start..].split_once('\n')?;
    let fence = format!("\n{}", &opening[..opening.len() - opening.trim_start_matches('`').len()]);
    Some(rest.split(&fence).next()?.into())
}

/// Extracts the function `name` from `code`, and drops anything after it, such as a usage example.
fn function_in(code: &str, grammar: Grammar, name: &str, old: &str) -> String {
    let outline = Outline::of(grammar, code.as_bytes());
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
        && grammar != Grammar::Python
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
