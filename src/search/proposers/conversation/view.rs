//! Keeps track of the code that a model has been shown, and fits more of it to a budget.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::generation::EditableFile;
use crate::patch::reply::{ShownLines, renumbered};
use crate::patch::{Patch, Snapshot};
use crate::problem::{CodeSpan, Listing};
use crate::source::{Edit, indentation};
use crate::text::regex;
use crate::workspace::source_file::SourceFile;

/// The line that stands for lines which are left out.
const GAP: &str = "⋮";
/// What a file's path and fences, and a gap, add to a prompt in bytes.
const FILE_BYTES: usize = 40;
const GAP_BYTES: usize = 4;
/// The unchanged lines that are shown on each side of a change.
const CHANGE_MARGIN: usize = 2;

/// A span with at least this relevance may use a prompt's extra room.
const ESSENTIAL: f64 = 0.6;

/// The bytes of code that a prompt may hold.
#[derive(Clone, Copy, Default)]
pub struct Room {
    pub usual: usize,
    /// Further bytes, for the code that bears most on the failure. They are needed when the suspects
    /// are long, or the evidence does not single one out.
    pub extra: usize,
}

impl Room {
    pub fn of(usual: usize) -> Self {
        Self { usual, extra: 0 }
    }
}

/// One version of the code, and the lines of it that the model has seen.
#[derive(Clone)]
pub struct CodeView {
    pub snapshot: Snapshot,
    pub shown: ShownLines,
}

/// The lines of one file that are being chosen for a prompt. They are counted from 0.
struct FileSelection<'a> {
    file: &'a SourceFile,
    lines: Vec<String>,
    /// The lines of tests that the model must not see.
    hidden: Vec<Range<usize>>,
    chosen: BTreeSet<usize>,
}

impl CodeView {
    pub fn new(snapshot: Snapshot) -> Self {
        Self { snapshot, shown: ShownLines::new() }
    }

    /// Returns a listing for each file, with as many of `spans` as fit in `room`, and records
    /// those lines as shown. A span that has been shown already is left out, unless `repeats` is set.
    pub fn show(&mut self, spans: &[CodeSpan], room: Room, repeats: bool) -> Vec<Listing> {
        let mut used = 0;
        let mut selections = Vec::<FileSelection<'_>>::new();
        let mut positions = HashMap::new();
        for span in spans {
            let Some(file) = self.snapshot.file(&span.path) else { continue };
            let at = *positions.entry(&span.path).or_insert_with(|| {
                selections.push(FileSelection::new(file, self.snapshot.hides_tests()));
                selections.len() - 1
            });
            let selection = &mut selections[at];
            let wanted = selection.lines_of(span);
            let seen = self.shown.get(&span.path);
            if !repeats && wanted.iter().all(|line| seen.is_some_and(|it| it.contains(line))) {
                continue;
            }
            let cost = selection.cost(&wanted);
            if used + cost <= room.usual + if span.relevance >= ESSENTIAL { room.extra } else { 0 }
            {
                used += cost;
                selection.chosen.extend(wanted);
            }
        }
        selections.retain(|it| !it.chosen.is_empty());
        selections.iter_mut().for_each(FileSelection::close_small_gaps);
        for FileSelection { file, chosen, .. } in &selections {
            self.shown.entry(file.path.clone()).or_default().extend(chosen);
        }
        selections.iter().map(FileSelection::listing).collect()
    }

    /// Returns the view of the code with `patch` in place of the present one, and the places where
    /// the two differ. The lines that the model wrote count as seen.
    pub fn after(&self, patch: &Patch) -> (Self, Vec<CodeSpan>) {
        let snapshot = self.snapshot.with(patch);
        let mut next = Self { shown: renumbered(&self.shown, &self.snapshot, &snapshot), snapshot };
        let mut changes = Vec::new();
        let paths = patch.changes().chain(self.snapshot.patch().changes()).map(|it| it.0);
        for path in BTreeSet::from_iter(paths) {
            let old = self.snapshot.read(path).unwrap_or_default();
            let new = next.snapshot.read(path).unwrap_or_default();
            let seen = next.shown.entry(path.into()).or_default();
            for Edit { span, .. } in Edit::between(&new, &old) {
                let start = new[..span.start].lines().count();
                let end = start + new[span].lines().count();
                seen.extend(start..end);
                let lines = start.saturating_sub(CHANGE_MARGIN) + 1..end + CHANGE_MARGIN + 1;
                changes.push(CodeSpan { path: path.into(), lines, relevance: 1.0 });
            }
        }
        (next, changes)
    }

    /// The files that a reply may edit, with the lines of each that the model has seen. They include
    /// the `missing` files, and any new file that the `diagnosis` names.
    pub fn editable(&self, missing: &[PathBuf], diagnosis: &str) -> Vec<EditableFile> {
        let mut files = Vec::new();
        for (path, shown) in &self.shown {
            let Some(file) = self.snapshot.file(path).filter(|it| it.is_editable) else { continue };
            let lines = file.shown_lines();
            let tests = test_lines(file);
            let is_open = |at: &usize| *at < lines.len() && !tests.iter().any(|it| it.contains(at));
            let open = Vec::from_iter(shown.iter().copied().filter(is_open));
            let excerpt =
                |run: &[usize]| run.iter().map(|&at| format!("{}\n", lines[at])).collect();
            let excerpts = open.chunk_by(|a, b| a + 1 == *b).map(excerpt).collect();
            files.push(EditableFile { path: path.to_string_lossy().into(), excerpts });
        }
        let named = regex!(r"[\w/-]+\.\w+").find_iter(diagnosis).map(|it| Path::new(it.as_str()));
        let is_new = |path: &&Path| {
            self.snapshot.may_create(path)
                && !self.snapshot.paths().iter().any(|it| it.ends_with(path))
        };
        let new =
            BTreeSet::from_iter(named.filter(is_new).chain(missing.iter().map(AsRef::as_ref)));
        for path in new.into_iter().filter(|path| !self.shown.contains_key(*path)) {
            files.push(EditableFile { path: path.to_string_lossy().into(), excerpts: Vec::new() });
        }
        files
    }
}

/// The lines of a file's own tests, counted from 0.
fn test_lines(file: &SourceFile) -> Vec<Range<usize>> {
    let lines = file.outline.tests.iter().map(|test| file.lines_of(test));
    lines.map(|it| it.start - 1..it.end - 1).collect()
}

impl<'a> FileSelection<'a> {
    fn new(file: &'a SourceFile, hides_tests: bool) -> Self {
        let hidden = if hides_tests { test_lines(file) } else { Vec::new() };
        Self { file, lines: file.shown_lines(), hidden, chosen: BTreeSet::new() }
    }

    fn is_hidden(&self, at: usize) -> bool {
        self.hidden.iter().any(|it| it.contains(&at))
    }

    /// A span's lines, and the first line of each class or block that encloses it.
    fn lines_of(&self, span: &CodeSpan) -> Vec<usize> {
        let own = span.lines.start.saturating_sub(1)
            ..span.lines.end.saturating_sub(1).min(self.lines.len());
        let is_filled = |at: &usize| self.lines[*at].contains(char::is_alphanumeric);
        let Some(first) = own.clone().find(is_filled) else { return Vec::new() };
        let mut depth = indentation(&self.lines[first]);
        let encloses = |at: &usize| {
            let line = &self.lines[*at];
            let is_outer =
                indentation(line) < depth && !line.trim_start().starts_with(['#', '/', '*', ')']);
            if is_outer {
                depth = indentation(line);
            }
            is_outer
        };
        let headings = Vec::from_iter((0..own.start).rev().filter(is_filled).filter(encloses));
        headings.into_iter().chain(own).filter(|&at| !self.is_hidden(at)).collect()
    }

    /// The bytes that choosing `wanted` would add to the prompt.
    fn cost(&self, wanted: &[usize]) -> usize {
        let new = wanted.iter().filter(|at| !self.chosen.contains(at));
        match new.map(|&at| self.lines[at].len() + 1).sum::<usize>() {
            0 => 0,
            bytes if self.chosen.is_empty() => bytes + FILE_BYTES,
            bytes => bytes + GAP_BYTES,
        }
    }

    /// Chooses the lines of each gap that has only blank lines and brackets, which are no longer
    /// than the sign for a gap.
    fn close_small_gaps(&mut self) {
        let ends = Vec::from_iter(self.chosen.iter().copied().chain([self.lines.len()]));
        let mut start = 0;
        for end in ends {
            if (start..end)
                .all(|at| !self.lines[at].contains(char::is_alphanumeric) && !self.is_hidden(at))
            {
                self.chosen.extend(start..end);
            }
            start = end + 1;
        }
    }

    fn listing(&self) -> Listing {
        let mut lines = Vec::new();
        for at in 0..self.lines.len() {
            if self.chosen.contains(&at) {
                lines.push(self.lines[at].as_str());
            } else if at == 0 || self.chosen.contains(&(at - 1)) {
                lines.push(GAP);
            }
        }
        Listing {
            file: self.file.path.display().to_string(),
            tag: self.file.fence_tag(),
            code: lines.join("\n"),
        }
    }
}
