//! Chooses the code that a model reads before it writes a whole patch.
//!
//! Each piece of code gets a relevance. The failing tests and the suspects come first. They pass a
//! share of their relevance on to what a fix is likely to need as well: their files' imports, the
//! constants and types that they use, the rest of their classes, and an outline of their files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::Localizer;
use super::coverage::Spectrum;
use super::suspects::{CodeUnit, counterpart};
use crate::patch::Snapshot;
use crate::problem::{CodeSpan, Outcome, RepairContext, Verdict};
use crate::source::extract::words;
use crate::source::{Function, Language};
use crate::workspace::imports::Imported;
use crate::workspace::lookup::NamedItem;
use crate::workspace::source_file::SourceFile;

const MOST_SUSPECTS: usize = 24;
/// The relevance of the first failing tests, and of a file that the user names.
const TESTS: [f64; 3] = [10.0, 0.7, 0.3];
const NAMED_FILE: f64 = 2.0;
/// The shares of a suspect's relevance that go to the code around it.
const USED_CONSTANT: f64 = 0.6;
const CONSTRUCTOR: f64 = 0.5;
const CALLED: f64 = 0.3;
const CLASS_MEMBER: f64 = 0.2;
/// The shares of a file's relevance, which is that of its best suspect, that go to its parts.
const IMPORTS: f64 = 0.8;
const SHORT_FILE: f64 = 0.7;
const OUTLINE: f64 = 0.45;
const NEIGHBOUR: f64 = 0.2;
/// The relevance of a file that a failing test imports. A missing function would go there.
const IMPORTED_BY_TEST: f64 = 0.6;
/// A file of up to this many bytes is shown whole, and one that the user names may be longer.
const SHORT_BYTES: usize = 2500;
const NAMED_BYTES: usize = 8000;
/// A longer test, suspect or other item is shown in part.
const TEST_LINES: usize = 30;
const SUSPECT_LINES: usize = 90;
const ITEM_LINES: usize = 40;
/// The lines that are shown on each side of a single line of interest.
const MARGIN: usize = 3;
/// A name with more definitions than this is too ambiguous to follow.
const MOST_NAMESAKES: usize = 3;

struct ContextBuilder<'a> {
    snapshot: &'a Snapshot,
    spans: Vec<CodeSpan>,
    /// For each file of source code, its relevance and the line of its best suspect.
    files: BTreeMap<&'a Path, (f64, usize)>,
    /// The items of the editable files, by name.
    items: HashMap<&'a str, Vec<(&'a SourceFile, NamedItem<'a>)>>,
}

impl Localizer {
    /// `named` lists the files that the user or the failure names.
    pub fn context(
        &self,
        snapshot: &Snapshot,
        failure: &Verdict,
        named: &[PathBuf],
    ) -> RepairContext {
        let sources =
            self.index.0.iter().filter(|it| !it.marks.is_test).map(|it| it.path.as_path());
        let paths = BTreeSet::from_iter(sources.chain(snapshot.patch().changes().map(|it| it.0)));
        let sources = Vec::from_iter(paths.into_iter().filter_map(|path| snapshot.file(path)));
        let mut builder = ContextBuilder::new(snapshot, &sources);
        let shows_test = self.add_tests(&mut builder, failure, &sources);
        self.add_suspects(&mut builder, failure);
        for file in sources.iter().filter(|it| snapshot.given(&it.path).is_none()) {
            builder.raise_file(file, 1.0, 1);
        }
        let mut missing_files = Vec::new();
        for file in named.iter().filter_map(|path| snapshot.file(path)) {
            if file.bytes.is_none() {
                missing_files.push(file.path.clone());
            } else if file.text().len() <= NAMED_BYTES {
                builder.add(file, 1..usize::MAX, NAMED_FILE);
            }
            builder.raise_file(file, 1.0, closest_line(file, &failure.message));
        }
        let mut errors = failure.trace.errors.clone();
        // The verdict's message has the source of the first failing test, and may say more than the
        // errors do, such as that the run timed out.
        let is_plain =
            matches!(failure.outcome, Outcome::WrongAnswer | Outcome::Error | Outcome::SyntaxError);
        let tests_unnamed = failure.trace.failed.is_empty();
        match errors.first_mut() {
            Some(first)
                if !shows_test && !tests_unnamed
                    || !failure.message.contains(first.as_str())
                    || !is_plain =>
            {
                first.clone_from(&failure.message);
            }
            Some(_) => {}
            None => errors.push(failure.message.clone()),
        }
        errors.retain(|it| !it.is_empty());
        RepairContext {
            errors,
            spans: builder.finish(),
            missing_files,
            recent_changes: String::new(),
        }
    }

    /// Adds the first failing tests, and what they import. Returns whether any test was added.
    fn add_tests<'a>(
        &self,
        builder: &mut ContextBuilder<'a>,
        failure: &Verdict,
        sources: &[&'a SourceFile],
    ) -> bool {
        let snapshot = builder.snapshot;
        let mut tests = self.failing_tests(&failure.trace);
        tests.truncate(TESTS.len());
        // A file of tests that does not even load has no failing test, but has a line in a traceback.
        let frames = failure.trace.stacks.iter().take(TESTS.len()).flatten();
        let frames =
            Vec::from_iter(frames.filter_map(|it| Some((self.index.resolve(&it.file)?, it.line))));
        let mut shows_test = false;
        for (&(number, at), relevance) in tests.iter().zip(TESTS) {
            let given = &self.index.0[number];
            let Some(file) = snapshot.file(&given.path) else { continue };
            let Some(at) = counterpart(given, at, file) else { continue };
            let test = &file.outline.functions[at];
            let failing_line = frames
                .iter()
                .find(|it| it.0 == number && file.lines_of(&test.range).contains(&it.1));
            builder.add_test(file, test, failing_line.map(|it| it.1), failure, relevance);
            builder.add_used(test, 0.6 * relevance.min(1.0));
            shows_test = !snapshot.hides_tests();
        }
        let mut test_files = BTreeSet::from_iter(tests.iter().map(|it| it.0));
        for &(number, line) in frames.iter().filter(|it| self.index.0[it.0].marks.is_test) {
            let Some(file) = snapshot.file(&self.index.0[number].path) else { continue };
            builder.add(file, around(line), TESTS[1]);
            test_files.insert(number);
        }
        for tests in test_files.into_iter().map(|number| &self.index.0[number]) {
            let imported = Imported::by(&tests.path, &tests.lossy_text());
            let files = Vec::from_iter(sources.iter().filter(|it| imported.includes(&it.path)));
            for file in &files {
                let is_in_error = failure.message.contains(&*file.path.to_string_lossy());
                let share = if is_in_error { 1.5 } else { (files.len() as f64).sqrt().recip() };
                builder.raise_file(
                    file,
                    IMPORTED_BY_TEST * share,
                    closest_line(file, &failure.message),
                );
            }
            if let Some(file) = snapshot.file(&tests.path) {
                builder.add(file, first_lines(file.import_lines(), TEST_LINES), IMPORTED_BY_TEST);
            }
        }
        shows_test
    }

    fn add_suspects(&self, builder: &mut ContextBuilder<'_>, failure: &Verdict) {
        let snapshot = builder.snapshot;
        let spectrum = self.coverage.as_ref().and_then(|it| it.spectrum(&failure.trace.failed));
        let suspects = self.suspects(
            failure,
            spectrum.as_ref(),
            &self.changed(snapshot.patch()),
            MOST_SUSPECTS,
        );
        for (rank, ((number, unit), suspicion)) in suspects.into_iter().enumerate() {
            let given = &self.index.0[number];
            let Some(file) = snapshot.file(&given.path) else { continue };
            let relevance = suspicion.weight.sqrt() / (1.0 + 0.1 * rank as f64);
            let marked = suspicion.marks.iter().map(|mark| mark.0);
            let line = match unit {
                CodeUnit::Function(at) => {
                    let Some(at) = counterpart(given, at, file) else { continue };
                    let function = &file.outline.functions[at];
                    builder.add_function(file, function, marked, spectrum.as_ref(), relevance);
                    file.line_at(function.range.start)
                }
                CodeUnit::Definition(at) => {
                    let name = &given.outline.definitions[at].name;
                    let Some(it) = file.outline.definitions.iter().find(|it| it.name == *name)
                    else {
                        continue;
                    };
                    let lines = file.lines_of(&(it.preamble_start..it.range.end));
                    builder.add_in_parts(file, lines.clone(), relevance);
                    marked.for_each(|line| builder.add(file, around(line), relevance));
                    lines.start
                }
                CodeUnit::Line(line) => {
                    builder.add(file, around(line), relevance);
                    line
                }
            };
            builder.raise_file(file, relevance, line);
        }
    }
}

impl<'a> ContextBuilder<'a> {
    fn new(snapshot: &'a Snapshot, sources: &[&'a SourceFile]) -> Self {
        let mut items = HashMap::<_, Vec<_>>::new();
        for &file in sources {
            file.items()
                .into_iter()
                .for_each(|item| items.entry(item.name).or_default().push((file, item)));
        }
        Self { snapshot, spans: Vec::new(), files: BTreeMap::new(), items }
    }

    fn add(&mut self, file: &SourceFile, lines: Range<usize>, relevance: f64) {
        self.spans.push(CodeSpan { path: file.path.clone(), lines, relevance });
    }

    /// Adds a long item piece by piece, so that as much of its start is shown as there is room for.
    fn add_in_parts(&mut self, file: &SourceFile, lines: Range<usize>, relevance: f64) {
        for (part, start) in lines.clone().step_by(ITEM_LINES).enumerate() {
            self.add(
                file,
                first_lines(start..lines.end, ITEM_LINES),
                relevance / (1 + part) as f64,
            );
        }
    }

    fn raise_file(&mut self, file: &'a SourceFile, relevance: f64, line: usize) {
        let best = self.files.entry(&file.path).or_insert((relevance, line));
        if relevance > best.0 {
            *best = (relevance, line);
        }
    }

    /// Adds a failing test. Of a long one, only its first line and the lines before its failure are
    /// essential. The case of a table that failed is found by the words of the test's id.
    fn add_test(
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
    fn add_function(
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
                self.add(file, part.clone(), relevance * (0.35 + 0.6 * top(part) / best));
            }
        }
        self.add_used(function, relevance);
        let Some(class) = &function.class else { return };
        self.add_named(class, relevance);
        for member in
            file.outline.functions.iter().filter(|it| it.class == function.class && !it.is_test)
        {
            let is_constructor =
                ["__init__", "constructor", "new", class].contains(&member.name.as_str());
            let share = if is_constructor { CONSTRUCTOR } else { CLASS_MEMBER };
            self.add_in_parts(file, file.lines_of(&member.range), share * relevance);
        }
    }

    /// Adds the constants, types and functions that a function names.
    fn add_used(&mut self, function: &Function, relevance: f64) {
        function.uses.keys().for_each(|name| self.add_named(name, relevance));
    }

    fn add_named(&mut self, name: &str, relevance: f64) {
        let namesakes = self.items.get(name).filter(|it| it.len() <= MOST_NAMESAKES);
        let mut found = Vec::new();
        for (file, item) in namesakes.into_iter().flatten() {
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
            let share = if is_function { CALLED } else { USED_CONSTANT };
            found.push((*file, item.lines.start..end.unwrap_or(item.lines.end), share * relevance));
        }
        found
            .into_iter()
            .for_each(|(file, lines, relevance)| self.add_in_parts(file, lines, relevance));
    }

    /// Adds what surrounds the suspects in their files, and returns all the spans in order.
    fn finish(mut self) -> Vec<CodeSpan> {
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
                let distance = start.abs_diff(line) as f64 / 200.0;
                self.add(
                    file,
                    start..start + ITEM_LINES / 2,
                    NEIGHBOUR * relevance / (1.0 + distance),
                );
            }
        }
        self.spans.retain(|span| !span.lines.is_empty());
        self.spans.sort_by(|a, b| b.relevance.total_cmp(&a.relevance));
        self.spans
    }
}

fn around(line: usize) -> Range<usize> {
    line.saturating_sub(MARGIN).max(1)..line + MARGIN + 1
}

fn first_lines(lines: Range<usize>, most: usize) -> Range<usize> {
    lines.start..lines.end.min(lines.start + most)
}

/// The first of the lines of a file that have the most in common with `text`.
fn closest_line(file: &SourceFile, text: &str) -> usize {
    let said = BTreeSet::from_iter(words(text));
    let shared = |line: &str| {
        BTreeSet::from_iter(words(line)).intersection(&said).map(|it| it.len()).sum::<usize>()
    };
    let text = file.lossy_text();
    (1..)
        .zip(text.lines())
        .min_by_key(|(_, line)| std::cmp::Reverse(shared(line)))
        .map_or(1, |it| it.0)
}
