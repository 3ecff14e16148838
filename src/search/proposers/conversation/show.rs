//! Finds the code that a model asks for with `SHOW path`, `SHOW path::name` or `SHOW name`.

use std::ops::Range;
use std::path::Path;

use bstr::ByteSlice;

use crate::patch::Snapshot;
use crate::problem::CodeSpan;
use crate::text::regex;
use crate::workspace::source_file::SourceFile;

/// The most definitions that are shown for one name.
const MOST_NAMESAKES: usize = 6;
/// Code that does not fit whole is shown in parts of this many lines.
const PART_LINES: usize = 30;

/// Returns the spans for one request, or none if nothing has that name. If they do not all fit, the
/// first ones are the most useful. `relevant` holds the spans that bear on the failure.
pub fn requested_spans(request: &str, snapshot: &Snapshot, relevant: &[CodeSpan]) -> Vec<CodeSpan> {
    let find_file = |path: &str| {
        let path = Path::new(path.trim_start_matches("./"));
        let by_ending =
            || snapshot.file(snapshot.paths().into_iter().find(|it| it.ends_with(path))?);
        snapshot.file(path).or_else(by_ending)
    };
    if let Some(file) = find_file(request) {
        let relevant = relevant.iter().filter(|span| span.path == file.path).cloned();
        let outline = file.items().into_iter().map(|it| span(file, it.heading..it.heading + 1));
        let whole = span(file, 1..usize::MAX);
        let parts = in_parts(file, 1..file.line_at(file.text().len()) + 1);
        return [whole].into_iter().chain(relevant).chain(outline).chain(parts).collect();
    }
    if let Some(found) = regex!(r"^(.+?):(\d{1,7})(?:-(\d{1,7}))?$").captures(request)
        && let Some(file) = find_file(&found[1])
    {
        let number = |group| found.get(group).and_then(|it| it.as_str().parse::<usize>().ok());
        let first = number(2).unwrap_or(1);
        let lines = number(3)
            .map_or(first.saturating_sub(PART_LINES)..first + PART_LINES, |last| first..last + 1);
        return in_parts(file, lines).collect();
    }
    let in_file = request.split_once("::").and_then(|(path, name)| Some((find_file(path)?, name)));
    let mut names = in_file
        .map_or(request, |it| it.1)
        .trim_end_matches("()")
        .rsplit(['.', ':'])
        .filter(|it| !it.is_empty());
    let Some(name) = names.next() else { return Vec::new() };
    let class = names.next();
    let files = match in_file {
        Some((file, _)) => vec![file],
        None => snapshot.grep(name).collect(),
    };
    let mut items = Vec::from_iter(
        files.iter().flat_map(|&file| file.items().into_iter().map(move |it| (file, it))),
    );
    // Rust and Go declare a type's methods apart from the type.
    let members = Vec::from_iter(
        items
            .iter()
            .filter(|it| it.1.class == Some(name))
            .map(|(file, it)| span(file, it.lines.clone())),
    );
    items.retain(|it| it.1.name == name);
    if items.iter().any(|it| class.is_some() && it.1.class == class) {
        items.retain(|it| it.1.class == class);
    }
    // What has no definition, such as a nested test's title, is looked for as text in the named file.
    if let (Some((file, text)), []) = (in_file, &items[..]) {
        let Some(offset) = file.text().find(text) else { return members };
        let line = file.line_at(offset);
        return in_parts(file, line..line + 2 * PART_LINES).chain(members).collect();
    }
    let namesakes = items.into_iter().take(MOST_NAMESAKES);
    namesakes.flat_map(|(file, it)| in_parts(file, it.lines)).chain(members).collect()
}

fn span(file: &SourceFile, lines: Range<usize>) -> CodeSpan {
    CodeSpan { path: file.path.clone(), lines, relevance: 1.0 }
}

fn in_parts(file: &SourceFile, lines: Range<usize>) -> impl Iterator<Item = CodeSpan> {
    let end = lines.end.min(file.line_at(file.text().len()) + 1);
    (lines.start..end)
        .step_by(PART_LINES)
        .map(move |start| span(file, start..end.min(start + PART_LINES)))
}
