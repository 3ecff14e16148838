//! From a suspect to what a model is asked to rewrite, and from its reply back to the file.
//!
//! Weak models rewrite one function far better than a file, so a site is a function wherever there
//! is one, and otherwise a window of lines.

use std::ops::Range;

use bstr::ByteSlice;

use super::evasion::names_runner;
use super::file::File;
use crate::problem::{Listing, Rewrite, Site};
use crate::source::{
    Definition, Edit, Excerpt, Function, Grammar, Outline, extract, has_elision, with_imports,
};

/// A file of up to this many lines is one window. A longer one's are half as many.
const WINDOW: usize = 50;
const PREAMBLE_LINES: usize = 10;
/// A second site for the same code, in which more may change, is this much less likely to be needed.
const WIDER: f64 = 0.08;
/// The same for a function's decorators, where they take arguments.
const DECORATED: f64 = 0.25;

/// At the left margin these start something else, such as a demonstration.
const PYTHON_STOPS: &[&str] =
    &["\ndef ", "\nclass ", "\nprint(", "\nassert ", "\nif __name__", "\n#", "\nimport "];
const BRACE_STOPS: &[&str] = &[
    "\n//",
    "\n/*",
    "\n#[",
    "\nfn ",
    "\npub ",
    "\nfunc ",
    "\nfunction ",
    "\nconst ",
    "\nconsole.",
    "\nmodule.",
    "\nint main",
    "\npublic ",
];

pub fn listing(file: &File, code: String) -> Listing {
    let extension = || file.path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    Listing {
        file: file.path.display().to_string(),
        tag: Grammar::of(&file.path).map_or_else(extension, |it| it.tag().into()),
        code,
    }
}

pub fn is_short(file: &File) -> bool {
    file.text().lines().nth(WINDOW).is_none()
}

/// The function after its signature; less likely, the signature too, or the decorators; and a short file whole.
pub fn around_function(file: &File, function: &Function, weight: f64) -> Vec<Site> {
    let excerpt = file.excerpt(function.range.clone());
    let (listing, head) = (listing(file, excerpt.text()), excerpt.text_until(function.head_end));
    let stops =
        if Grammar::of(&file.path) == Some(Grammar::Python) { PYTHON_STOPS } else { BRACE_STOPS };
    let class = function.class.as_ref().map_or(String::new(), |class| format!(" of `{class}`"));
    let site = Site {
        path: file.path.clone(),
        range: excerpt.range(),
        name: format!("the function `{}`{class}", function.name),
        function: Some(function.name.clone()),
        // A long string in the function may hold one of these itself.
        stops: stops
            .iter()
            .filter(|stop| !listing.code.contains(*stop))
            .map(|&stop| stop.into())
            .collect(),
        listing,
        head,
        weight,
        first_line: file.line_at(function.range.start),
        preamble: preamble(file, function.preamble_start..function.range.start),
        ..Site::default()
    };
    let opening = site.head.split_inclusive('(').next().unwrap_or_default().to_owned();
    let with_signature = (!site.head.contains(">>> ")).then(|| Site {
        head: opening,
        weight: weight * WIDER,
        ..site.clone()
    });
    let whole = (is_short(file) && file.outline.tests.is_empty())
        .then(|| around_line(file, 1, weight * WIDER));
    let decorators = around_decorators(file, function, weight);
    [site].into_iter().chain(with_signature).chain(decorators).chain(whole).collect()
}

/// A function with its decorators or attributes, if it has any. Only their lines are suspect.
fn around_decorators(file: &File, function: &Function, weight: f64) -> Option<Site> {
    let above = &file.bare_code()[function.preamble_start..function.range.start];
    let start = function.preamble_start + regex!(r"(?m)^[ \t]*(@|#\[)").find(above)?.start();
    let (excerpt, first_line) = (file.window(start..function.range.end), file.line_at(start));
    let is_decorator = |line| line < file.line_at(function.range.start);
    Some(Site {
        listing: listing(file, excerpt.text()),
        path: file.path.clone(),
        range: excerpt.range(),
        name: format!("the decorators of `{}`", function.name),
        weight: weight * if above.contains('(') { DECORATED } else { WIDER },
        lines: file.lines_of(&excerpt.range()).map(is_decorator).map(f64::from).collect(),
        first_line,
        ..Site::default()
    })
}

pub fn around_definition(file: &File, definition: &Definition, weight: f64) -> Site {
    let excerpt = file.window(definition.range.clone());
    Site {
        listing: listing(file, excerpt.text()),
        path: file.path.clone(),
        range: excerpt.range(),
        name: format!("the definition of `{}`", definition.name),
        weight,
        first_line: file.line_at(definition.range.start),
        preamble: preamble(file, definition.preamble_start..definition.range.start),
        ..Site::default()
    }
}

/// A long doc comment says what matters first, and decorators come last.
fn preamble(file: &File, range: Range<usize>) -> String {
    let text = file.excerpt(range).text();
    let mut lines: Vec<_> = text.lines().collect();
    if lines.len() > PREAMBLE_LINES {
        lines.drain(PREAMBLE_LINES - 3..lines.len() - 3);
    }
    lines.join("\n")
}

/// A file that the model wrote is in no call graph, so its functions are suspect if a failure names them.
pub fn in_new_file(file: &File, failure: &str, weight: f64) -> Vec<Site> {
    let share = |function: &Function| if failure.contains(&function.name) { 1.0 } else { 0.2 };
    let functions = file.outline.functions.iter().filter(|it| file.outline.is_tested_code(it));
    functions
        .flat_map(|function| around_function(file, function, weight * share(function)))
        .collect()
}

pub fn around_line(file: &File, line: usize, weight: f64) -> Site {
    let (text, path) = (file.text(), file.path.display());
    let first = line.saturating_sub(WINDOW / 4).max(1);
    let near = if is_short(file) {
        0..text.len()
    } else {
        file.offset(first)..file.offset(first + WINDOW / 2)
    };
    // Tests that follow the code would only be copied, or dropped.
    let tests = file
        .outline
        .tests
        .iter()
        .filter(|test| test.start > file.offset(line) && text[test.start..].starts_with(b"#["));
    let range: Range<usize> = near.start..tests.map(|test| test.start).fold(near.end, usize::min);
    let name = if range.len() == text.len() {
        format!("`{path}`")
    } else {
        format!("these lines of `{path}`")
    };
    let excerpt = file.window(range);
    Site {
        listing: listing(file, excerpt.text()),
        path: file.path.clone(),
        range: excerpt.range(),
        name,
        weight,
        first_line: file.line_at(excerpt.range().start),
        ..Site::default()
    }
}

/// Whether code leaves part of the old code out, or has business with the test framework, through
/// which it could skip or pass anything.
fn is_unfit(file: &File, site: &Site, code: &str) -> bool {
    code.trim().is_empty()
        || has_elision(Grammar::of(&file.path), &site.listing.code, code)
        || names_runner(file, &site.listing.code, code)
}

/// A version of `given`, `now`, with `code` in place of a site's. `None` if the code is unfit,
/// touches a test, or cannot be written. Nothing is parsed, since a search makes thousands of these.
pub fn edit(given: &File, now: &[u8], site: &Site, code: &str) -> Option<Vec<u8>> {
    let excerpt = if site.function.is_some() { Excerpt::function } else { Excerpt::window };
    let mut edited = excerpt(Grammar::of(&given.path), now, site.range.clone())
        .replace(code)
        .filter(|_| !is_unfit(given, site, code))?;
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
pub fn rewrite(file: &File, Rewrite { site, reply, cut_off }: Rewrite<'_>) -> Option<Vec<u8>> {
    let (code, grammar) = (fenced(reply).filter(|_| !cut_off)?, Grammar::of(&file.path));
    let (excerpt, written) = match grammar.zip(site.function.as_deref()) {
        Some((grammar, name)) => (
            file.excerpt(site.range.clone()),
            function_in(&code, grammar, name, &site.listing.code),
        ),
        None => (file.window(site.range.clone()), code.clone()),
    };
    let edited = excerpt.replace(&written).filter(|_| !is_unfit(file, site, &code))?;
    let Some(grammar) = grammar else { return Some(edited) };
    let edited = with_imports(grammar, file.text(), edited, &code);
    let tests = |outline: &Outline, text: &[u8]| {
        Vec::from_iter(outline.tests.iter().map(|test| text[test.clone()].to_vec()))
    };
    let now = file.version(edited.clone()).outline;
    // Code that does not parse goes in, for the tests to say what is wrong with it.
    let (before, is_parsed) = (
        tests(&file.outline, file.text()),
        !now.has_syntax_error && !file.outline.has_syntax_error && !is_stub(file),
    );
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

/// The named function alone: what follows it is a demonstration.
fn function_in(code: &str, grammar: Grammar, name: &str, old: &str) -> String {
    let outline = Outline::of(grammar, code.as_bytes());
    if let Some(function) =
        outline.functions.iter().find(|it| it.name == name).filter(|_| !outline.has_syntax_error)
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
    if let Some(end) = lines
        .iter()
        .position(|line| line.starts_with('}') && !line.ends_with('{'))
        .filter(|_| grammar != Grammar::Python)
    {
        lines.truncate(end + 1);
        lines[end] =
            old.lines().next_back().filter(|line| line.starts_with('}')).unwrap_or(lines[end]);
    }
    lines.join("\n")
}

/// Whether a file is still to be written: it is missing or empty, or none of its functions has a body.
pub fn is_stub(file: &File) -> bool {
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
