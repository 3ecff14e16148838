//! Asks the model for the line that should replace one with an error, and reads its answer.

use serde::Serialize;

use super::edits::{ErrorEdit, NumberedFile};
use crate::error::Result;
use crate::generation::{Prompt, Request};
use crate::problem::{Brief, LineError, Listing};
use crate::search::planner::SearchContext;
use crate::source::{changed_tokens, indentation};
use crate::text::regex;

/// The lines of code that are shown above and below an error.
const LINES_ABOVE: usize = 6;
const LINES_BELOW: usize = 3;
/// A longer line is probably generated, and would cost too many tokens to write again.
const LONGEST_LINE: usize = 600;

/// The variables of `error.jinja`. Users' templates depend on these names.
#[derive(Serialize)]
struct ErrorVariables<'a> {
    #[serde(flatten)]
    brief: &'a Brief,
    /// The error's message, its line, the code around that, and the definitions that bear on it.
    error: &'a str,
    line: &'a str,
    listing: &'a Listing,
    listings: &'a [Listing],
}

/// Builds the request for an error. Returns `None` if its line cannot be shown.
pub fn request(
    context: &SearchContext<'_>,
    file: &NumberedFile<'_>,
    error: &LineError,
) -> Result<Option<Request>> {
    let Some(number) = error.place.as_ref().map(|it| it.line) else { return Ok(None) };
    let line = file.line(number).map(str::trim);
    let Some(line) = line.filter(|it| (1..=LONGEST_LINE).contains(&it.len())) else {
        return Ok(None);
    };
    let source = file.file;
    let function = source.outline.around(source.offset(number));
    let head = function.map(|at| source.line_at(source.outline.functions[at].range.start));
    let first = number.saturating_sub(LINES_ABOVE).max(head.unwrap_or(1));
    let shown = head.filter(|&it| it < first).into_iter().chain(first..=number + LINES_BELOW);
    let code =
        Vec::from_iter(shown.filter_map(|it| file.line(it)).filter(|it| it.len() <= LONGEST_LINE));
    let listing = Listing {
        file: source.path.display().to_string(),
        tag: source.fence_tag(),
        code: code.join("\n"),
    };
    let message = format!("{}\n{}", error.message, error.details);
    let variables = ErrorVariables {
        brief: context.problem.brief(),
        error: &message,
        line,
        listing: &listing,
        listings: &context.problem.definitions_for(error),
    };
    let rendered = context.prompts.render("error.jinja", &variables, &listing)?;
    let mut stops = vec![format!("\n{}", rendered.fence.as_deref().unwrap_or("```"))];
    // A model that cannot mend the line tends to explain itself in a long comment.
    stops.extend(
        ["  # ", " // "].into_iter().filter(|it| !line.contains(it.trim())).map(Into::into),
    );
    Ok(Some(Request {
        stops,
        avoid: Some(vec![format!("{}{line}", rendered.reply_prefix)]),
        reply_prefix: rendered.reply_prefix,
        ..Request::new(Prompt::Chat(rendered.turns))
    }))
}

pub fn is_import(line: &str) -> bool {
    regex!(r"^(import \S|from \S+ import |use \S+;|#include\b)").is_match(line)
}

/// The edits that an answer may stand for, each with the number of tokens that it changes.
///
/// A model often repeats the lines around the one that it was asked for, and writes an import just
/// above it. The repeats are dropped, and the import goes to the top of the file.
pub fn answers(
    file: &NumberedFile<'_>,
    error: &LineError,
    answer: &str,
) -> Vec<(usize, ErrorEdit)> {
    let Some(number) = error.place.as_ref().map(|it| it.line) else { return Vec::new() };
    let Some(old) = file.line(number) else { return Vec::new() };
    let lines = answer.lines().map(str::trim_end).filter(|it| !it.is_empty());
    let (imports, mut lines): (Vec<_>, Vec<_>) =
        lines.partition(|it| is_import(it) && !is_import(old.trim()));
    let imports = Vec::from_iter(imports.into_iter().map(String::from));
    let repeats = |line: &str, mut numbers: std::ops::Range<usize>| {
        numbers.any(|it| file.line(it).is_some_and(|it| it.trim() == line.trim()))
    };
    while lines.len() > 1 && repeats(lines[0], number.saturating_sub(LINES_ABOVE)..number) {
        lines.remove(0);
    }
    let rejoins =
        (1..lines.len()).find(|&at| repeats(lines[at], number + 1..number + 1 + LINES_BELOW));
    let Some(margin) = lines.first().map(|it| indentation(it)) else { return Vec::new() };
    let indent = |line: &&str| {
        format!("{}{}", &old[..indentation(old)], &line[margin.min(indentation(line))..])
    };
    let lines = Vec::from_iter(lines.iter().map(indent));
    let mut lengths = vec![rejoins.unwrap_or(lines.len()), lines.len(), 1];
    lengths.dedup();
    let edit = |length: usize| {
        let size = changed_tokens(old, &lines[..length].join("\n"));
        Some((size, file.edit(error, &lines[..length], &imports)?))
    };
    lengths.into_iter().filter_map(edit).collect()
}
