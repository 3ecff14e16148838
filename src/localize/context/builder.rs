//! Turns tests, suspects and files into spans, together with the code around them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::path::Path;

use super::weights::*;
use crate::localize::coverage::Spectrum;
use crate::patch::Snapshot;
use crate::problem::{CodeSpan, Verdict};
use crate::source::extract::words;
use crate::source::{Function, Language};
use crate::workspace::lookup::NamedItem;
use crate::workspace::roles;
use crate::workspace::source_file::SourceFile;

/// Collects the spans of one context.
pub struct ContextBuilder<'a> {
    pub snapshot: &'a Snapshot,
    spans: Vec<CodeSpan>,
    /// For each file of source code, its relevance and the line of its best suspect.
    files: BTreeMap<&'a Path, (f64, usize)>,
    /// The items of the source files and of the files that the patch changes, by name.
    items: HashMap<&'a str, Vec<(&'a SourceFile, NamedItem<'a>)>>,
}

impl<'a> ContextBuilder<'a> {
    pub fn new(snapshot: &'a Snapshot, sources: &[&'a SourceFile]) -> Self {
        let mut items = HashMap::<_, Vec<_>>::new();
        for &file in sources {
            file.items()
                .into_iter()
                .for_each(|item| items.entry(item.name).or_default().push((file, item)));
        }
        Self { snapshot, spans: Vec::new(), files: BTreeMap::new(), items }
    }

    pub fn add(&mut self, file: &SourceFile, lines: Range<usize>, relevance: f64) {
        self.spans.push(CodeSpan { path: file.path.clone(), lines, relevance });
    }

    /// Adds a long item piece by piece, so that as much of its start is shown as there is room for.
    pub fn add_in_parts(&mut self, file: &SourceFile, lines: Range<usize>, relevance: f64) {
        for (part, start) in lines.clone().step_by(ITEM_LINES).enumerate() {
            self.add(
                file,
                first_lines(start..lines.end, ITEM_LINES),
                relevance / (1.0 + 0.4 * part as f64),
            );
        }
    }

    pub fn raise_file(&mut self, file: &'a SourceFile, relevance: f64, line: usize) {
        let best = self.files.entry(&file.path).or_insert((relevance, line));
        if relevance > best.0 {
            *best = (relevance, line);
        }
    }

    /// Adds a failing test. Of a long one, only its first line and the lines before its failure are
    /// essential. The case of a table that failed is found by the words of the error or of the test's id.
    pub fn add_test(
        &mut self,
        file: &SourceFile,
        test: &Function,
        failing_line: Option<usize>,
        failure: &Verdict,
        relevance: f64,
    ) {
        let body = file.lines_of(&test.range);
        let whole = file.lines_of(&(test.preamble_start..test.range.end));
        if whole.len() <= TEST_LINES {
            self.add(file, whole.clone(), relevance);
        } else {
            let end =
                failing_line.map_or(body.start + TEST_LINES, |line| line + MARGIN).min(body.end);
            self.add(file, body.start..body.start + 1, relevance);
            self.add(file, end.saturating_sub(TEST_LINES * 2 / 3).max(body.start)..end, relevance);
            self.add(file, first_lines(whole.start..body.start, MARGIN), relevance);
            let before_failure = whole.start..end.saturating_sub(2 * MARGIN);
            let error = failure.trace.errors.first().unwrap_or(&failure.message);
            let case = closest_among(file, before_failure, error);
            self.add(file, case.saturating_sub(1).max(1)..case + 2, relevance);
        }
        let cases =
            failure.trace.failed.iter().filter_map(|id| id.split_once(&test.name)).map(|it| it.1);
        for case in cases.filter(|case| words(case).next().is_some()).take(2) {
            let line = closest_line(file, case);
            if line > 1 {
                self.add(file, line - 1..line + 2, relevance.min(1.0));
            }
        }
        for item in file
            .items()
            .into_iter()
            .filter(|it| test.uses.contains_key(it.name) && it.lines != whole)
        {
            self.add(file, first_lines(item.lines, TEST_LINES / 2), CALLED * relevance.min(1.0));
        }
    }

    /// Adds a suspect function and what it uses. A long one is divided into parts, and those that
    /// hold a `marked` line or that a failing test ran come first.
    pub fn add_function(
        &mut self,
        file: &'a SourceFile,
        function: &Function,
        marked: impl Iterator<Item = usize>,
        spectrum: Option<&Spectrum>,
        relevance: f64,
    ) {
        let body = file.lines_of(&function.range);
        let preamble = file.line_at(function.preamble_start)..body.start;
        let near = preamble.start.max(body.start.saturating_sub(MARGIN));
        self.add(file, preamble, relevance / 2.0);
        marked.for_each(|line| self.add(file, around(line), relevance));
        if body.len() <= SUSPECT_LINES {
            self.add(file, near..body.end, relevance);
        } else {
            let ran = spectrum.and_then(|it| it.get(&file.path));
            let top = |lines: Range<usize>| {
                ran.map_or(1.0, |ran| ran.range(lines).map(|it| it.1.score).fold(0.0, f64::max))
            };
            let best = top(body.clone()).max(f64::MIN_POSITIVE);
            self.add(file, near..body.start + MARGIN, relevance);
            for start in body.clone().step_by(ITEM_LINES / 2) {
                let part = first_lines(start..body.end, ITEM_LINES / 2);
                self.add(
                    file,
                    part.clone(),
                    relevance * (UNRUN_PART + (1.0 - UNRUN_PART) * top(part) / best),
                );
            }
        }
        self.add_used(file, function, relevance, [CALLED, USED_CONSTANT]);
        let callees = |caller: &Function| {
            let all = file.outline.functions.iter();
            Vec::from_iter(all.filter(|it| !it.is_test && caller.uses.get(&it.name) == Some(&true)))
        };
        for indirect in callees(function).into_iter().flat_map(callees) {
            self.add_in_parts(
                file,
                file.lines_of(&indirect.range),
                CALLED * CALLED_IN_TURN * relevance,
            );
        }
        let Some(class) = &function.class else { return };
        self.add_named(file, class, relevance, [CALLED, USED_CONSTANT]);
        for member in
            file.outline.functions.iter().filter(|it| it.class == function.class && !it.is_test)
        {
            let is_constructor =
                ["__init__", "constructor", "new", class].contains(&member.name.as_str());
            let share = if is_constructor { CONSTRUCTOR } else { CLASS_MEMBER };
            self.add_in_parts(file, file.lines_of(&member.range), share * relevance);
        }
    }

    /// Adds the items that a function names. The first of `shares` is the share of its relevance
    /// that a function gets, and the second is that for a constant or a type.
    pub fn add_used(
        &mut self,
        user: &SourceFile,
        function: &Function,
        relevance: f64,
        shares: [f64; 2],
    ) {
        function.uses.keys().for_each(|name| self.add_named(user, name, relevance, shares));
    }

    /// Adds what `name` may mean in the file `user`. That is an item of its own if it has one. It is
    /// a member of a class elsewhere only if the file mentions that class.
    fn add_named(&mut self, user: &SourceFile, name: &str, relevance: f64, shares: [f64; 2]) {
        let mut namesakes = Vec::from_iter(self.items.get(name).into_iter().flatten());
        if namesakes.iter().any(|it| it.0.path == user.path) {
            namesakes.retain(|it| it.0.path == user.path);
        } else {
            namesakes.retain(|it| it.1.class.is_none_or(|class| user.bare_code().contains(class)));
            namesakes.retain(|it| !roles::is_aside(&it.0.path));
        }
        // Python's overloads come before the function that they describe.
        namesakes.reverse();
        namesakes.dedup_by_key(|it| (&it.0.path, it.1.class));
        if namesakes.len() > MOST_NAMESAKES {
            return;
        }
        let mut found = Vec::new();
        for (file, item) in namesakes {
            let is_function = file.outline.functions.iter().any(|it| it.name == name);
            // The members of a class are items of their own, so only what precedes them is added.
            let first_member = file
                .outline
                .functions
                .iter()
                .find(|it| item.is_type && it.class.as_deref() == Some(name));
            let end = first_member
                .map(|it| file.line_at(it.preamble_start))
                .filter(|it| item.lines.contains(it));
            let share = if is_function { shares[0] } else { shares[1] };
            found.push((*file, item.lines.start..end.unwrap_or(item.lines.end), share * relevance));
        }
        found
            .into_iter()
            .for_each(|(file, lines, relevance)| self.add_in_parts(file, lines, relevance));
    }

    /// Adds what surrounds the suspects in their files, and returns all the spans in order.
    pub fn finish(mut self) -> Vec<CodeSpan> {
        for (path, (relevance, line)) in std::mem::take(&mut self.files) {
            let Some(file) = self.snapshot.file(path) else { continue };
            let length = file.line_at(file.text().len());
            if file.text().len() <= SHORT_BYTES {
                self.add(file, 1..usize::MAX, SHORT_FILE * relevance);
            }
            self.add_in_parts(file, file.import_lines(), IMPORTS * relevance);
            if Language::of(path).is_none_or(Language::is_script) {
                // A script lists its exports at its end.
                self.add(
                    file,
                    length.saturating_sub(2 * MARGIN).max(1)..length + 1,
                    OUTLINE * relevance,
                );
                self.add(file, around(line), relevance);
            }
            let is_test = |line: usize| {
                file.outline
                    .tests
                    .iter()
                    .any(|it| it.contains(&(file.offset(line + 1).saturating_sub(2))))
            };
            let mut headings =
                Vec::from_iter(file.items().iter().map(|it| it.heading).filter(|&it| !is_test(it)));
            headings.sort_by_key(|heading| heading.abs_diff(line));
            for (rank, heading) in headings.into_iter().enumerate() {
                self.add(
                    file,
                    heading..heading + 1,
                    OUTLINE * relevance / (1.0 + rank as f64 / 30.0),
                );
            }
            for start in (1..=length).step_by(ITEM_LINES / 2).filter(|&it| !is_test(it)) {
                let distance = (start + ITEM_LINES / 4).abs_diff(line) as f64 / 250.0;
                self.add(
                    file,
                    start..start + ITEM_LINES / 2,
                    NEIGHBOUR * relevance / (1.0 + distance),
                );
            }
        }
        self.spans.retain(|span| !span.lines.is_empty() && span.relevance >= NEGLIGIBLE);
        self.spans.sort_by(|a, b| b.relevance.total_cmp(&a.relevance));
        for CodeSpan { path, lines, relevance } in &self.spans {
            tracing::trace!(path = %path.display(), ?lines, relevance, "span");
        }
        self.spans
    }
}

pub fn around(line: usize) -> Range<usize> {
    line.saturating_sub(MARGIN).max(1)..line + MARGIN + 1
}

pub fn first_lines(lines: Range<usize>, most: usize) -> Range<usize> {
    lines.start..lines.end.min(lines.start + most)
}

/// The first of the lines of a file that have the most in common with `text`.
pub fn closest_line(file: &SourceFile, text: &str) -> usize {
    closest_among(file, 1..usize::MAX, text)
}

fn closest_among(file: &SourceFile, lines: Range<usize>, text: &str) -> usize {
    let said = BTreeSet::from_iter(words(text));
    let shared = |line: &str| {
        BTreeSet::from_iter(words(line)).intersection(&said).map(|it| it.len()).sum::<usize>()
    };
    let text = file.lossy_text();
    let numbered = (1..).zip(text.lines()).filter(|it| lines.contains(&it.0));
    numbered.min_by_key(|(_, line)| std::cmp::Reverse(shared(line))).map_or(lines.start, |it| it.0)
}
