//! One file of a project: its text, its outline, and which of it belongs to the tests.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bstr::ByteSlice;

use super::assertions::{asserts, uses_framework};
use super::roles;
use crate::error::{Blame, Error, Result};
use crate::source::{Excerpt, Function, Language, Outline, blanked, without_text};
use crate::text::regex;

/// The size limit for a file that the user names. It is far more than any model's context holds.
const LARGEST_NAMED: u64 = 4 << 20;

/// What is known of the tests in a file, beyond what its syntax says.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TestMarks {
    /// All of it belongs to the tests.
    pub is_test: bool,
    /// It is a program that makes assertions as it runs.
    pub is_script: bool,
    /// The functions that the runner collected from it.
    pub collected: BTreeSet<String>,
    /// The functions and constants that make the tests' assertions.
    pub helpers: BTreeSet<String>,
}

pub struct SourceFile {
    /// The path from the project's root.
    pub path: PathBuf,
    /// The contents, or `None` if the file is still to be written.
    pub bytes: Option<Arc<[u8]>>,
    pub outline: Outline,
    pub is_editable: bool,
    pub marks: TestMarks,
    bare_code: OnceLock<String>,
    line_starts: OnceLock<Vec<usize>>,
}

impl SourceFile {
    /// The file is marked as a test if its path looks like one. Later evidence may change that.
    pub fn new(path: PathBuf, bytes: Option<Vec<u8>>, is_editable: bool) -> Self {
        let marks = TestMarks { is_test: roles::is_test(&path), ..TestMarks::default() };
        Self::marked(path, bytes.map(Arc::from), is_editable, marks)
    }

    /// The same file with other contents.
    pub fn version(&self, bytes: Vec<u8>) -> Self {
        Self::marked(self.path.clone(), Some(bytes.into()), self.is_editable, self.marks.clone())
    }

    pub fn set_marks(&mut self, marks: TestMarks) {
        if marks != self.marks {
            *self = Self::marked(self.path.clone(), self.bytes.take(), self.is_editable, marks);
        }
    }

    fn marked(
        path: PathBuf,
        bytes: Option<Arc<[u8]>>,
        is_editable: bool,
        marks: TestMarks,
    ) -> Self {
        let outline =
            Language::of(&path).zip(bytes.as_ref()).map(|(it, bytes)| Outline::of(it, bytes));
        let outline = outline.unwrap_or_default();
        let (bare_code, line_starts) = Default::default();
        let mut file = Self { path, bytes, outline, is_editable, marks, bare_code, line_starts };
        file.outline_tests();
        file
    }

    /// Brings the outline's tests into line with the marks.
    fn outline_tests(&mut self) {
        let marks = &self.marks;
        let mut tests = Vec::new();
        let is_test = |it: &Function| {
            marks.collected.contains(&it.name)
                || it.is_test && (marks.is_test || self.is_plain_test(it))
        };
        let are_tests = Vec::from_iter(self.outline.functions.iter().map(is_test));
        if marks.is_script {
            let start = self.code_at_start();
            let mut end = 0;
            for line in start.split_inclusive('\n') {
                end += line.len();
                tests.extend(asserts(line).then(|| end - line.len()..end));
            }
        }
        for (function, is_test) in self.outline.functions.iter_mut().zip(are_tests) {
            function.is_test = is_test;
            let is_guarded = is_test || marks.helpers.contains(&function.name);
            tests.extend(is_guarded.then_some(function.preamble_start..function.range.end));
        }
        let helpers = self.outline.definitions.iter().filter(|it| marks.helpers.contains(&it.name));
        tests.extend(helpers.map(|it| it.range.clone()));
        self.outline.tests.extend(tests);
        self.outline.tests.sort_by_key(|range| range.start);
    }

    /// Whether a function is a test by more than its name, which may be a coincidence.
    fn is_plain_test(&self, function: &Function) -> bool {
        if !function.is_test_by_name {
            return function.is_test;
        }
        let code = &self.bare_code()[function.range.clone()];
        let may_be_collected = function.class.as_ref().is_none_or(|it| it.contains("Test"));
        uses_framework(code) || may_be_collected && asserts(code)
    }

    /// The name by which other code uses this file, if it is a Vue or Svelte component.
    pub fn component_name(&self) -> Option<&str> {
        Language::of(&self.path).filter(|it| it.is_component()).and(self.path.file_stem())?.to_str()
    }

    /// Whether a line, counted from 1, belongs to the tests.
    pub fn is_in_test(&self, line: usize) -> bool {
        let last = self.offset(line + 1).saturating_sub(2);
        self.marks.is_test || self.outline.tests.iter().any(|test| test.contains(&last))
    }

    pub fn has_tests(&self) -> bool {
        self.outline.functions.iter().any(|it| self.is_plain_test(it))
    }

    /// Its text with spaces for comments, strings and bytes that are not UTF-8, so offsets stay the
    /// same.
    pub fn bare_code(&self) -> &str {
        self.bare_code.get_or_init(|| match Language::of(&self.path) {
            Some(language) => without_text(language, &self.lossy_text()),
            None => self.lossy_text(),
        })
    }

    /// Its text with a space for each byte that is not UTF-8.
    pub fn lossy_text(&self) -> String {
        let chunks = self.text().utf8_chunks();
        chunks.map(|it| it.valid().to_owned() + &" ".repeat(it.invalid().len())).collect()
    }

    /// The [bare code](Self::bare_code) that runs when it starts: `main`, and what is in no
    /// function.
    pub fn code_at_start(&self) -> String {
        let others = self.outline.functions.iter().filter(|it| it.name != "main");
        let code = blanked(self.bare_code(), others.map(|it| it.range.clone()));
        let import = regex!(r"(?m)^.*(\bimport\b|\brequire\(|#include|static_assert).*");
        blanked(&code, import.find_iter(&code).map(|it| it.range()))
    }

    /// The [bare code](Self::bare_code) of its tests.
    pub fn test_code(&self) -> String {
        match self.marks {
            TestMarks { is_test: true, .. } => self.bare_code().into(),
            TestMarks { is_script: true, .. } => self.code_at_start(),
            _ => self.outline.tests.iter().map(|it| &self.bare_code()[it.clone()]).collect(),
        }
    }

    pub fn code_outside_tests(&self) -> String {
        blanked(&self.lossy_text(), self.outline.tests.iter().cloned())
    }

    /// An excerpt of whole lines that share an indentation, such as a function's.
    pub fn excerpt(&self, range: Range<usize>) -> Excerpt<'_> {
        Excerpt::function(Language::of(&self.path), self.text(), range)
    }

    /// An excerpt of any whole lines.
    pub fn window(&self, range: Range<usize>) -> Excerpt<'_> {
        Excerpt::window(Language::of(&self.path), self.text(), range)
    }

    /// The tag for a Markdown code fence around its text.
    pub fn fence_tag(&self) -> String {
        let extension =
            || self.path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        Language::of(&self.path).map_or_else(extension, |it| it.tag().into())
    }

    /// Its lines as a model is shown them, without line ends or any blank lines at the end.
    pub fn shown_lines(&self) -> Vec<String> {
        self.window(0..self.text().len()).text().lines().map(Into::into).collect()
    }

    /// The error for a file that the user has named, and that belongs to the tests.
    pub fn refusal(&self) -> Error {
        Error::Input(format!(
            "cannot edit {}: it is part of the tests, which a repair must not change; name the code under test",
            self.path.display()
        ))
    }

    /// Reads a source file, and refuses it if its path looks like a test's.
    pub fn named(root: &Path, file: &Path, may_be_new: bool) -> Result<Self> {
        let file = Self::read(root, file, may_be_new)?;
        if file.marks.is_test { Err(file.refusal()) } else { Ok(file) }
    }

    /// Reads a file that was named on the command line. It is refused only if it is certainly a
    /// test. One that merely looks like a test is judged after the tests have run.
    pub fn given(root: &Path, file: &Path, may_be_new: bool) -> Result<Self> {
        let file = Self::read(root, file, may_be_new)?;
        let is_certain = roles::is_setting(&file.path)
            || Language::of(&file.path).is_none()
            || file.has_tests() && roles::has_test_name(&file.path);
        if file.marks.is_test && is_certain { Err(file.refusal()) } else { Ok(file) }
    }

    /// Reads and checks a file. One that does not exist is an error unless `may_be_new` is set.
    fn read(root: &Path, file: &Path, may_be_new: bool) -> Result<Self> {
        let unreadable = || format!("cannot read {} in {}", file.display(), root.display());
        let refuse =
            |why: &str| Err(Error::Input(format!("cannot edit {}: {why}", file.display())));
        let given = root.join(file);
        let is_new = may_be_new
            && given.symlink_metadata().is_err()
            && given.components().all(|part| part != Component::ParentDir);
        let there = given.ancestors().find(|part| !is_new || part.exists()).unwrap_or(&given);
        let mut path = there.canonicalize().or_input(unreadable)?;
        path.extend(given.strip_prefix(there).into_iter().flatten());
        let Ok(relative) = path.strip_prefix(root) else {
            return refuse("it is outside the project; give -C a folder that holds it");
        };
        if is_new {
            return Ok(Self::new(relative.into(), None, true));
        }
        let facts = path.metadata().or_input(unreadable)?;
        if !facts.is_file() {
            return refuse("it is not a file; name source files or folders, or none");
        } else if facts.len() > LARGEST_NAMED {
            return refuse("it is over 4 MiB; name a source file");
        }
        match std::fs::read(&path).or_input(unreadable)? {
            bytes if bytes.contains(&0) => refuse("it is binary or UTF-16; save it as UTF-8"),
            bytes => Ok(Self::new(relative.into(), Some(bytes), true)),
        }
    }

    pub fn text(&self) -> &[u8] {
        self.bytes.as_deref().unwrap_or_default()
    }

    fn line_starts(&self) -> &[usize] {
        let after_breaks = self.text().find_iter("\n").map(|at| at + 1);
        self.line_starts.get_or_init(|| [0].into_iter().chain(after_breaks).collect())
    }

    /// The line, counted from 1, that holds a byte.
    pub fn line_at(&self, offset: usize) -> usize {
        self.line_starts().partition_point(|&start| start <= offset)
    }

    /// The lines, counted from 1, of a range of whole ones.
    pub fn lines_of(&self, range: &Range<usize>) -> Range<usize> {
        let first = self.line_at(range.start);
        first..first + self.text()[range.clone()].lines().count()
    }

    /// Where a line, counted from 1, starts.
    pub fn offset(&self, line: usize) -> usize {
        self.line_starts().get(line.saturating_sub(1)).copied().unwrap_or(self.text().len())
    }
}
