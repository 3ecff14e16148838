//! Builds the locations for a suspect. A location is a range of code that a model is asked to rewrite.
//!
//! Small models rewrite one function far better than a whole file, so a location is a function wherever
//! there is one, and otherwise a window of lines.

use std::ops::Range;

use bstr::ByteSlice;

use crate::problem::{Listing, Location};
use crate::source::{Definition, Function, Language};
use crate::text::regex;
use crate::workspace::source_file::SourceFile;

/// A file of up to this many lines is shown as one window. In a longer file, a window has half as
/// many lines.
const WINDOW: usize = 50;
const PREAMBLE_LINES: usize = 10;
/// The relative weight of a wider location around the same code, which is less likely to be needed.
const WIDER: f64 = 0.08;
/// The relative weight of the location for a function's decorators, if they take arguments.
const DECORATED: f64 = 0.25;

/// Generation stops at these strings. At the left margin they start something other than the
/// function, such as a usage example.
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

pub fn listing(file: &SourceFile, code: String) -> Listing {
    Listing { file: file.path.display().to_string(), tag: file.fence_tag(), code }
}

pub fn is_short(file: &SourceFile) -> bool {
    file.text().lines().nth(WINDOW).is_none()
}

/// The locations for one function. The first is its body. Less likely ones include its signature, its
/// decorators, or all of a short file.
pub fn around_function(file: &SourceFile, function: &Function, weight: f64) -> Vec<Location> {
    let excerpt = file.excerpt(function.range.clone());
    let listing = listing(file, excerpt.text());
    let head = excerpt.text_until(function.head_end);
    let stops =
        if Language::of(&file.path) == Some(Language::Python) { PYTHON_STOPS } else { BRACE_STOPS };
    let class = function.class.as_ref().map_or(String::new(), |class| format!(" of `{class}`"));
    let location = Location {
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
        ..Location::default()
    };
    let opening = location.head.split_inclusive('(').next().unwrap_or_default().to_owned();
    let with_signature = (!location.head.contains(">>> ")).then(|| Location {
        head: opening,
        weight: weight * WIDER,
        ..location.clone()
    });
    let whole = (is_short(file) && file.outline.tests.is_empty())
        .then(|| around_line(file, 1, weight * WIDER));
    let decorators = around_decorators(file, function, weight);
    [location].into_iter().chain(with_signature).chain(decorators).chain(whole).collect()
}

/// A function with its decorators or attributes, if it has any. Only their lines are suspect.
fn around_decorators(file: &SourceFile, function: &Function, weight: f64) -> Option<Location> {
    let above = &file.bare_code()[function.preamble_start..function.range.start];
    let start = function.preamble_start + regex!(r"(?m)^[ \t]*(@|#\[)").find(above)?.start();
    let excerpt = file.window(start..function.range.end);
    let first_line = file.line_at(start);
    let is_decorator = |line| line < file.line_at(function.range.start);
    Some(Location {
        listing: listing(file, excerpt.text()),
        path: file.path.clone(),
        range: excerpt.range(),
        name: format!("the decorators of `{}`", function.name),
        weight: weight * if above.contains('(') { DECORATED } else { WIDER },
        lines: file.lines_of(&excerpt.range()).map(is_decorator).map(f64::from).collect(),
        first_line,
        ..Location::default()
    })
}

pub fn around_definition(file: &SourceFile, definition: &Definition, weight: f64) -> Location {
    let excerpt = file.window(definition.range.clone());
    Location {
        listing: listing(file, excerpt.text()),
        path: file.path.clone(),
        range: excerpt.range(),
        name: format!("the definition of `{}`", definition.name),
        weight,
        first_line: file.line_at(definition.range.start),
        preamble: preamble(file, definition.preamble_start..definition.range.start),
        ..Location::default()
    }
}

/// The comments and decorators in `range`. If they are long, the middle is dropped, because a doc
/// comment starts with its summary and decorators come last.
fn preamble(file: &SourceFile, range: Range<usize>) -> String {
    let text = file.excerpt(range).text();
    let mut lines: Vec<_> = text.lines().collect();
    if lines.len() > PREAMBLE_LINES {
        lines.drain(PREAMBLE_LINES - 3..lines.len() - 3);
    }
    lines.join("\n")
}

/// A file that the model wrote is in no call graph, so its functions are suspect if a failure names
/// them.
pub fn in_new_file(file: &SourceFile, failure: &str, weight: f64) -> Vec<Location> {
    let share = |function: &Function| if failure.contains(&function.name) { 1.0 } else { 0.2 };
    let functions = file.outline.functions.iter().filter(|it| file.outline.is_tested_code(it));
    functions
        .flat_map(|function| around_function(file, function, weight * share(function)))
        .collect()
}

pub fn around_line(file: &SourceFile, line: usize, weight: f64) -> Location {
    let text = file.text();
    let path = file.path.display();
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
    Location {
        listing: listing(file, excerpt.text()),
        path: file.path.clone(),
        range: excerpt.range(),
        name,
        weight,
        first_line: file.line_at(excerpt.range().start),
        ..Location::default()
    }
}
