//! Deciding which code belongs to the tests, and so must not be edited.
//!
//! A path only gives a presumption. The evidence is what the runner collected, what each file
//! holds, and who imports it: a file called `check_a.py` may be a test, and a package called
//! `spec` may be the code under test.

use std::collections::BTreeSet;
use std::path::Path;

use rayon::prelude::*;

use super::helpers::{self, is_named_after, is_named_as_support};
use super::index::SourceIndex;
use super::targets::TargetLine;
use crate::source::{Function, Language};
use crate::testing::results::{Results, bare_name};
use crate::testing::suite::Suite;
use crate::text::regex;
use crate::workspace::assertions::{asserts, does_work, is_named_as_check, raises};
use crate::workspace::imports::{Imported, module_name};
use crate::workspace::roles;
use crate::workspace::source_file::{SourceFile, TestMarks};

struct Evidence<'a> {
    suite: &'a Suite,
    results: &'a Results,
    /// The files in which the runner found tests.
    collected: BTreeSet<&'a Path>,
    files: &'a [SourceFile],
    /// What each file imports outside its tests, and what it imports anywhere.
    source_imports: Vec<Imported>,
    imports: Vec<Imported>,
}

/// Marks the tests and their helpers in each file. A function that the user points at is not taken
/// for a helper, but a test that the runner collected is always a test.
pub fn mark(index: &mut SourceIndex, suite: &Suite, results: &Results, points: &[TargetLine]) {
    let imported = |file: &SourceFile, code: String| Imported::by(&file.path, &code);
    let evidence = Evidence {
        suite,
        results,
        collected: results.tests.iter().flat_map(|it| &it.sources).map(AsRef::as_ref).collect(),
        files: &index.0,
        source_imports: index
            .0
            .par_iter()
            .map(|it| imported(it, it.code_outside_tests()))
            .collect(),
        imports: index.0.par_iter().map(|it| imported(it, it.lossy_text())).collect(),
    };
    let marks: Vec<_> = (0..index.0.len()).into_par_iter().map(|at| evidence.marks(at)).collect();
    let Evidence { imports, source_imports, .. } = evidence;
    index.0.par_iter_mut().zip(marks).for_each(|(file, marks)| file.set_marks(marks));

    for (at, mut helpers) in helpers::find(&index.0, &imports) {
        let file = &index.0[at];
        let pointed = points.iter().filter(|it| it.path == file.path);
        let pointed =
            Vec::from_iter(pointed.filter_map(|it| file.outline.around(file.offset(it.line))));
        helpers.retain(|name| pointed.iter().all(|&it| file.outline.functions[it].name != *name));
        let mut sources = index.0.iter().zip(&source_imports).filter(|it| !it.0.marks.is_test);
        let is_test = pointed.is_empty()
            && is_named_as_support(file)
            && !sources
                .any(|(other, imports)| other.path != file.path && imports.includes(&file.path));
        let marks = TestMarks { is_test, helpers, ..file.marks.clone() };
        index.0[at].set_marks(marks);
    }
    index.0.iter_mut().for_each(|file| file.is_editable &= !file.marks.is_test);
}

impl Evidence<'_> {
    fn marks(&self, at: usize) -> TestMarks {
        let file = &self.files[at];
        let mut marks = TestMarks { is_script: self.is_script(at), ..TestMarks::default() };
        let collected =
            Vec::from_iter(self.results.tests.iter().filter(|it| it.sources.contains(&file.path)));
        marks.collected = collected.iter().map(|it| bare_name(&it.id).into()).collect();
        marks.collected.retain(|name| file.outline.functions.iter().any(|it| it.name == *name));
        let is_collected = !marks.collected.is_empty() || collected.iter().any(|it| !it.is_test);
        // Rust's tests, and some of vitest's, lie in the file that they test.
        let has_tests = file.has_tests()
            && Language::of(&file.path) != Some(Language::Rust)
            && !file.bare_code().contains("import.meta.vitest");
        marks.is_test = roles::is_test(&file.path) && (is_collected || !self.is_misnamed(at))
            || self.is_test_module(file)
            || (is_collected || has_tests || marks.is_script)
                && self.only_tests_others(at, &marks.collected, is_collected);
        marks
    }

    /// The other files that neither look like tests nor were collected, with what they import.
    fn sources_beside(&self, at: usize) -> impl Iterator<Item = (&SourceFile, &Imported)> {
        let all = self.files.iter().zip(&self.source_imports).enumerate();
        let is_test =
            |file: &SourceFile| file.marks.is_test || self.collected.contains(&*file.path);
        all.filter(move |(other, (file, _))| *other != at && !is_test(file)).map(|it| it.1)
    }

    fn imports_source(&self, at: usize) -> bool {
        self.imports[at].has_relative_path
            || self.sources_beside(at).any(|(file, _)| self.imports[at].includes(&file.path))
    }

    fn is_imported_by_source(&self, at: usize) -> bool {
        self.sources_beside(at).any(|(_, imports)| imports.includes(&self.files[at].path))
    }

    /// Whether a file that looks like a test by its path is code under test after all.
    fn is_misnamed(&self, at: usize) -> bool {
        let file = &self.files[at];
        let path = &self.files[at].path;
        if roles::is_setting(path)
            || Language::of(path).is_none()
            || roles::name(path).ends_with("_test.go")
        {
            return false;
        }
        let is_source_folder = |folder: &Path| {
            let is_imported = self.sources_beside(at).any(|(_, it)| it.names(roles::name(folder)));
            // Maven and Gradle keep tests out of this folder.
            folder.to_string_lossy().contains("src/main/")
                || !self.holds_tests(folder, is_imported)
                    && (is_imported || roles::name(folder) == "spec" || self.is_subject(at))
        };
        let has_source_name = !roles::has_test_name(path)
            || !file.has_tests() && (self.is_imported_by_source(at) || self.is_subject(at));
        has_source_name && roles::test_folders(path).all(is_source_folder)
    }

    /// Whether a folder has tests in it. Those that Rust keeps beside the code do not count if the
    /// folder `is_imported`. A package called `spec` may have a folder of tests below it.
    fn holds_tests(&self, folder: &Path, is_imported: bool) -> bool {
        let is_in_it = |path: &Path| match roles::name(folder) {
            "spec" if is_imported => path.parent() == Some(folder),
            _ => path.starts_with(folder),
        };
        let is_named_so =
            |path: &Path| regex!(r"^test_|[_.-](test|spec)\.|Test\.").is_match(roles::name(path));
        let counts =
            |file: &SourceFile| !is_imported || Language::of(&file.path) != Some(Language::Rust);
        self.collected.iter().any(|it| is_in_it(it))
            || self.suite.view.layout.files().any(|it| is_in_it(it) && is_named_so(it))
            || self.files.iter().any(|it| is_in_it(&it.path) && counts(it) && it.has_tests())
    }

    /// Whether some file of tests is about this one: it is named after it, or has nothing else to
    /// test.
    fn is_subject(&self, at: usize) -> bool {
        let file = &self.files[at];
        let is_plain_code = || {
            !file.outline.functions.is_empty()
                && !asserts(file.bare_code())
                && !raises(file.bare_code())
                && !self.imports_source(at)
                && !regex!(r"(?i)util|help|support|data|common|case")
                    .is_match(&file.path.to_string_lossy())
        };
        let is_about_it = |other: usize| {
            let tests = &self.files[other];
            other != at
                && tests.has_tests()
                && self.imports[other].includes(&file.path)
                && (is_named_after(tests, file) || !self.imports_source(other) && is_plain_code())
        };
        (0..self.files.len()).any(is_about_it)
    }

    /// Whether Rust compiles the file only for tests, as in `#[cfg(test)] mod support;`.
    fn is_test_module(&self, file: &SourceFile) -> bool {
        let declaration = format!("mod {};", module_name(&file.path));
        let declares = |other: &SourceFile| {
            let mut tests = other.outline.tests.iter().map(|it| &other.text()[it.clone()]);
            file.path.starts_with(other.path.with_file_name(""))
                && tests.any(|it| it.starts_with(b"#[") && it.ends_with(declaration.as_bytes()))
        };
        Language::of(&file.path) == Some(Language::Rust) && self.files.iter().any(declares)
    }

    /// Whether a file is a program that checks results itself, where no runner names a failure.
    fn is_script(&self, at: usize) -> bool {
        let file = &self.files[at];
        if self.results.tests.iter().any(|it| it.is_test) && !self.results.trusts_exit_status {
            return false;
        }
        let start = file.code_at_start();
        let is_check = |it: &Function| {
            let body = &file.bare_code()[it.head_end.min(it.range.end)..it.range.end];
            start.contains(&format!("{}(", it.name)) && asserts(body) && !does_work(body, |_| false)
        };
        let is_named_script = self.suite.command.runs(&file.path)
            && is_named_as_check(&roles::stem(&file.path))
            && (Language::of(&file.path).is_none()
                || asserts(file.bare_code())
                || raises(file.bare_code()));
        (is_named_script || asserts(&start) || file.outline.functions.iter().any(is_check))
            && (self.suite.command.runs(&file.path)
                || !self.imports.iter().any(|it| it.includes(&file.path)))
    }

    /// Whether a file that holds tests has no code under test beside them.
    fn only_tests_others(
        &self,
        at: usize,
        collected: &BTreeSet<String>,
        is_collected: bool,
    ) -> bool {
        let file = &self.files[at];
        let is_named = is_named_as_check(&roles::stem(&file.path));
        let may_be_tested = |it: &Function| {
            !it.is_test
                && !collected.contains(&it.name)
                && it.name != "main"
                && !asserts(&file.bare_code()[it.range.clone()])
        };
        // A runner that finds a file by itself has been told that such files are tests.
        let was_found = is_collected && !self.suite.command.names(&file.path);
        let has_own_code =
            !was_found && !is_named && file.outline.functions.iter().any(may_be_tested);
        let has_imports = Language::of(&file.path).is_some();
        !has_own_code
            && !self.is_imported_by_source(at)
            && (!has_imports || self.imports_source(at))
    }
}
