//! Chooses the code that a model reads before it writes a whole patch.
//!
//! Each piece of code gets a relevance. The failing tests and the suspects come first. They pass a
//! share of their relevance on to what a fix is likely to need as well: their files' imports, the
//! constants and types that they use, the rest of their classes, and an outline of their files.

mod builder;
mod weights;

use std::collections::BTreeSet;
use std::path::PathBuf;

use self::builder::{ContextBuilder, around, closest_line, first_lines};
use self::weights::*;
use super::Localizer;
use super::suspects::{CodeUnit, counterpart};
use crate::patch::Snapshot;
use crate::problem::{FailureTrace, Outcome, RepairContext, Verdict};
use crate::testing::output;
use crate::testing::results::bare_name;
use crate::workspace::imports::Imported;
use crate::workspace::source_file::SourceFile;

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
        self.add_suspects(&mut builder, failure, MOST_SUSPECTS, 1.0);
        // Different errors may have different causes, and the commonest would hide the others.
        if failure.trace.errors.len() > 1 {
            for error in &failure.trace.errors {
                self.add_suspects(
                    &mut builder,
                    &only_error(failure, error),
                    SUSPECTS_OF_ERROR,
                    OF_ONE_ERROR,
                );
            }
        }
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
        let is_plain = failure.outcome.is_static()
            || matches!(failure.outcome, Outcome::WrongAnswer | Outcome::Error);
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
        let spans = builder.finish();
        let likely = spans.iter().filter(|it| it.relevance >= CHANGES_SHOWN);
        let places = Vec::from_iter(likely.map(|it| (it.path.as_path(), it.lines.clone())));
        let recent_changes = self.history.diff(&places, CHANGE_BYTES);
        RepairContext { errors, spans, missing_files, recent_changes }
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
            builder.add_used(file, test, relevance.min(1.0), [CALLED_BY_TEST, CALLED]);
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

    fn add_suspects(
        &self,
        builder: &mut ContextBuilder<'_>,
        failure: &Verdict,
        most: usize,
        share: f64,
    ) {
        let snapshot = builder.snapshot;
        let spectrum = self.coverage.as_ref().and_then(|it| it.spectrum(&failure.trace.failed));
        let suspects =
            self.suspects(failure, spectrum.as_ref(), &self.changed(snapshot.patch()), most);
        for (rank, ((number, unit), suspicion)) in suspects.into_iter().enumerate() {
            let given = &self.index.0[number];
            let Some(file) = snapshot.file(&given.path) else { continue };
            let relevance = share * suspicion.weight.sqrt() / (1.0 + 0.1 * rank as f64);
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

/// The failure as it would be if `error`, an excerpt that starts with its test's name, were the only
/// one.
fn only_error(failure: &Verdict, error: &str) -> Verdict {
    let heading = error.lines().next().unwrap_or_default();
    let failed =
        failure.trace.failed.iter().filter(|id| heading.contains(bare_name(id))).cloned().collect();
    let trace = FailureTrace {
        failed,
        stacks: output::frames(&[error]),
        errors: vec![error.into()],
        ..FailureTrace::default()
    };
    Verdict { trace, ..Verdict::fail(failure.outcome, error) }
}
