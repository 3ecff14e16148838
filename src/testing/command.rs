//! The user's test command, and what can be told from its words: which runner it starts, which
//! files it names, and whether it compiles anything.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use super::results::bare_name;
use super::runners::{CoverageTool, RUNNERS, Runner, SelectedTests, Selection, node, tape};
use crate::text::regex;

/// The most names that a command is asked to select.
const MOST_FOCUSED: usize = 200;

#[derive(Debug, Clone)]
pub struct TestCommand {
    pub words: Vec<OsString>,
    /// The words joined by spaces, with only the last part of the program's path.
    pub line: String,
    pub runner: Option<&'static Runner>,
}

/// Whether a word of a command, which may run in a subfolder, is a path to `file`.
fn is_path_of(word: &str, file: &Path) -> bool {
    let word = Path::new(word.trim_start_matches("./"));
    word.file_name().is_some() && (file.ends_with(word) || word.ends_with(file))
}

/// Whether `text` has a command in which an interpreter runs `file`.
pub fn is_run_in(text: &str, file: &Path) -> bool {
    let run = regex!(
        r"(?m)(?:^|[\s/;&])(?:python[\d.]*|node|tsx|ts-node|bash|sh|uv run)((?: -\S+)*) ([^\s;&|]+)"
    );
    let module = file.with_extension("").to_string_lossy().replace('/', ".");
    run.captures_iter(text)
        .any(|it| is_path_of(&it[2], file) || it[1].ends_with("-m") && it[2] == module)
}

impl TestCommand {
    pub fn new(words: Vec<OsString>) -> Self {
        let program =
            words.first().and_then(|word| Path::new(word).file_name()).unwrap_or_default();
        let line = Vec::from_iter(
            [program]
                .into_iter()
                .chain(words.iter().skip(1).map(AsRef::as_ref))
                .map(|word| word.to_string_lossy()),
        )
        .join(" ");
        let runner = RUNNERS.iter().find(|it| (it.is_command)(&line));
        Self { words, line, runner }
    }

    /// Whether it names cargo, or is a wrapper whose recipe in `folder` does.
    pub fn runs_cargo(&self, folder: &Path) -> bool {
        let usual = ["Makefile", "justfile", "package.json", "tox.ini", "noxfile.py"];
        let recipes = self.line.split(' ').chain(usual).map(|it| folder.join(it));
        let scripts =
            recipes.chain(self.words.first().map(|it| folder.join(it))).filter(|it| it.is_file());
        let mut texts =
            scripts.filter_map(|it| crate::text::read(&it, crate::text::WRITTEN_MIB).ok());
        let cargo = regex!(r"(?i)\bcargo[ )}\x22']");
        cargo.is_match(&self.line) || self.runner.is_none() && texts.any(|it| cargo.is_match(&it))
    }

    fn has(&self, flags: &[&str]) -> bool {
        self.words
            .iter()
            .any(|word| flags.iter().any(|flag| word.to_string_lossy().starts_with(flag)))
    }

    /// Whether one of its words is `file`, or a test in it.
    pub fn names(&self, file: &Path) -> bool {
        self.line.split([' ', ':']).any(|word| is_path_of(word, file))
    }

    /// Whether it runs `file` as a program.
    pub fn runs(&self, file: &Path) -> bool {
        is_run_in(&self.line, file)
            || self.words.first().is_some_and(|it| {
                it.to_string_lossy().contains('/') && is_path_of(&it.to_string_lossy(), file)
            })
    }

    /// Whether it asks a runner to stop at a failure, in a way that the probe cannot take back.
    pub fn may_stop_early(&self) -> bool {
        regex!(r"--stop-on-failure|skipAfterFailureCount|gradlew? .*--fail-fast")
            .is_match(&self.line)
    }

    /// Whether it is pytest or unittest itself, and so does nothing else that a candidate needs.
    pub fn is_python_runner(&self) -> bool {
        self.runner.is_some_and(|it| it.is_python)
    }

    /// Whether its first run in a copy may take minutes to compile.
    pub fn builds(&self) -> bool {
        self.words.iter().any(|word| {
            regex!(r"(^|[/ ])(cargo|go|mvnw?|gradlew?|c?make|ctest|ant|ninja|bazel)( |$)")
                .is_match(&word.to_string_lossy())
        })
    }

    /// Whether words can be added to it that select some of its tests.
    pub fn can_select(&self) -> bool {
        self.runner.is_some_and(|it| it.select.is_some())
            && !self.has(&["-k", "-run", "-t", "--test-name", "--testName", "-Dtest", "--exact"])
    }

    /// The words that run only the tests with these `ids`, if the runner can select them. Other tests
    /// with similar names may run too.
    pub fn focused(&self, ids: &BTreeSet<String>) -> Option<Vec<OsString>> {
        let names = Vec::from_iter(BTreeSet::from_iter(ids.iter().map(|test| bare_name(test))));
        if !(1..=MOST_FOCUSED).contains(&names.len()) || !self.can_select() {
            return None;
        }
        let select = self.runner?.select?;
        let Selection { at, words: added } = select(&self.words, &SelectedTests { ids, names });
        let mut words = self.words.clone();
        words.splice(at..at, added.into_iter().map(Into::into));
        Some(words)
    }

    /// The tool that measures this command's coverage, and the words that run the `failed` tests
    /// alone. `test_file` holds the first of those tests.
    pub fn coverage(
        &self,
        failed: &BTreeSet<String>,
        test_file: Option<&Path>,
    ) -> Option<(CoverageTool, Vec<OsString>)> {
        match self.runner {
            Some(runner) => Some((runner.coverage?, self.focused(failed)?)),
            None => Some((node::COVERAGE, tape::select_file(&self.words, test_file?)?)),
        }
    }
}
