//! An edit for one error, and how many such edits become one candidate.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::patch::evasion::names_runner;
use crate::patch::guard::changes_tests;
use crate::patch::{Patch, Snapshot};
use crate::problem::{LineError, Suggestion};
use crate::source::{Edit, Excerpt, Language, Outline, newline};
use crate::workspace::source_file::SourceFile;

#[derive(Debug, Clone)]
pub struct ErrorEdit {
    pub error: LineError,
    pub path: PathBuf,
    /// The edits of the file, in order.
    pub edits: Vec<Edit>,
}

/// A file with an error, split into lines once for all the edits that are made of it.
pub struct NumberedFile<'a> {
    pub file: &'a SourceFile,
    /// The offset of each line's start, and then that of the file's end.
    starts: Vec<usize>,
}

impl<'a> NumberedFile<'a> {
    pub fn new(file: &'a SourceFile) -> Self {
        let mut starts = vec![Excerpt::window(None, file.text(), 0..0).range().start];
        let ends = file.text().find_iter("\n").map(|at| at + 1);
        starts.extend(ends.chain([file.text().len()]));
        starts.dedup();
        Self { file, starts }
    }

    /// The bytes of a range of lines, which count from 1.
    fn span(&self, lines: &Range<usize>) -> Option<Range<usize>> {
        let start = |line: usize| self.starts.get(line.checked_sub(1)?).copied();
        Some(start(lines.start)?..start(lines.end)?).filter(|it| it.start <= it.end)
    }

    /// A line without its line end. Returns `None` if there is no such line, or it is not UTF-8.
    pub fn line(&self, line: usize) -> Option<&'a str> {
        let text = str::from_utf8(&self.file.text()[self.span(&(line..line + 1))?]).ok()?;
        Some(text.trim_end_matches(['\n', '\r']))
    }

    /// The edit that puts `new` in place of some lines. It keeps the file's line ends, and its tabs,
    /// which tools and models write as spaces.
    pub fn replace(&self, lines: &Range<usize>, new: &[impl AsRef<str>]) -> Option<Edit> {
        let span = self.span(lines)?;
        let old = str::from_utf8(&self.file.text()[span.clone()]).ok()?;
        let mut replacement = Vec::new();
        for line in new.iter().map(AsRef::as_ref) {
            let body = if old.starts_with('\t') { line.trim_start_matches("    ") } else { line };
            replacement
                .extend("\t".repeat((line.len() - body.len()) / 4).bytes().chain(body.bytes()));
            replacement.extend(newline(self.file.text()));
        }
        if !old.is_empty() && !old.ends_with('\n') {
            replacement.truncate(replacement.trim_end_with(|c| c == '\n' || c == '\r').len());
        }
        Some(Edit { span, replacement })
    }

    /// The edit that puts `new` in place of an error's line, and adds those of the `imports` that
    /// the file lacks.
    pub fn edit(
        &self,
        error: &LineError,
        new: &[impl AsRef<str>],
        imports: &[String],
    ) -> Option<ErrorEdit> {
        let line = error.place.as_ref()?.line;
        let mut edits = vec![self.replace(&(line..line + 1), new)?];
        let has = |import: &str| self.file.text().lines().any(|it| it == import.as_bytes());
        let lacking = Vec::from_iter(imports.iter().filter(|it| !has(it)));
        if !lacking.is_empty() {
            let at = self.file.line_at(self.file.outline.imports_end).min(line);
            edits.insert(0, self.replace(&(at..at), &lacking)?);
        }
        self.error_edit(error, edits)
    }

    /// The edit that a tool suggests for an error.
    pub fn suggested(&self, error: &LineError, suggestion: &Suggestion) -> Option<ErrorEdit> {
        match suggestion {
            Suggestion::Lines(changes) => {
                let edits = changes.iter().map(|(lines, new)| self.replace(lines, new));
                self.error_edit(error, edits.collect::<Option<_>>()?)
            }
            Suggestion::Text { old, new } => {
                let line = self.line(error.place.as_ref()?.line)?;
                let is_word = |c: char| c.is_alphanumeric() || c == '_';
                let is_whole = |at: &usize| {
                    let extends_left = old.starts_with(is_word) && line[..*at].ends_with(is_word);
                    let extends_right =
                        old.ends_with(is_word) && line[at + old.len()..].starts_with(is_word);
                    !extends_left && !extends_right
                };
                let distance = |at: &usize| {
                    (line[..*at].chars().count() + 1).abs_diff(error.column.unwrap_or(1))
                };
                let at = line
                    .match_indices(old.as_str())
                    .map(|it| it.0)
                    .filter(is_whole)
                    .min_by_key(distance)?;
                self.edit(error, &[[&line[..at], new, &line[at + old.len()..]].concat()], &[])
            }
        }
    }

    fn error_edit(&self, error: &LineError, mut edits: Vec<Edit>) -> Option<ErrorEdit> {
        edits.retain(|it| self.file.text()[it.span.clone()] != it.replacement);
        let is_in_order = edits.array_windows().all(|[a, b]| a.span.end <= b.span.start);
        (is_in_order && !edits.is_empty()).then(|| ErrorEdit {
            error: error.clone(),
            path: self.file.path.clone(),
            edits,
        })
    }
}

impl ErrorEdit {
    /// Whether the two cannot be made together. Adding different lines at one place is possible.
    pub fn clashes_with(&self, other: &Self) -> bool {
        let overlap =
            |a: &Edit, b: &Edit| a != b && a.span.start < b.span.end && b.span.start < a.span.end;
        self.path == other.path
            && self.edits.iter().any(|a| other.edits.iter().any(|b| overlap(a, b)))
    }
}

/// The code of `snapshot` with all the edits, no two of which clash. Returns `None` if a file would
/// no longer parse, or if its tests would change.
pub fn candidate(snapshot: &Snapshot, edits: &[ErrorEdit]) -> Option<Patch> {
    let mut by_file = BTreeMap::<&Path, Vec<Edit>>::new();
    edits.iter().for_each(|it| by_file.entry(&it.path).or_default().extend(it.edits.clone()));
    let mut patch = snapshot.patch().clone();
    for (path, mut edits) in by_file {
        let file = snapshot.file(path)?;
        edits.sort_by(|a, b| {
            (a.span.start, a.span.end, &a.replacement).cmp(&(
                b.span.start,
                b.span.end,
                &b.replacement,
            ))
        });
        edits.dedup();
        let text = Edit::apply(&edits, file.text());
        let stops_parsing = !file.outline.has_syntax_error
            && Language::of(path).is_some_and(|it| Outline::of(it, &text).has_syntax_error);
        if stops_parsing
            || changes_tests(file, &text)
            || names_runner(file, &file.lossy_text(), &text.to_str_lossy())
        {
            return None;
        }
        patch = patch.with_file(path, snapshot.given(path).and_then(|it| it.bytes.as_ref()), &text);
    }
    Some(patch)
}
