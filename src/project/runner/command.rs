//! What a test command's words say about it.

use std::collections::BTreeSet;
use std::ffi::OsString;

use super::bare_name;

/// With more failing tests than this, running only them saves too little.
const MOST_FOCUSED: usize = 30;

#[derive(Debug, Clone)]
pub struct Command {
    pub words: Vec<OsString>,
    pub runner: Option<Runner>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Runner {
    Pytest,
    Unittest,
    Cargo,
    Node,
    Jest,
    Go,
    Maven,
}

impl Command {
    pub fn new(mut words: Vec<OsString>) -> Self {
        let program = words
            .first()
            .and_then(|word| std::path::Path::new(word).file_name())
            .unwrap_or_default();
        let line = Vec::from_iter(
            [program]
                .into_iter()
                .chain(words.iter().skip(1).map(AsRef::as_ref))
                .map(|word| word.to_string_lossy()),
        )
        .join(" ");
        let runners = [
            (regex!(r"^(pytest|py\.test|\S+( -\w)* -m pytest)( |$)"), Runner::Pytest),
            (regex!(r"^\S+( -\w)* -m unittest( |$)"), Runner::Unittest),
            (regex!(r"^cargo test( |$)"), Runner::Cargo),
            (regex!(r"^node --test( |$)"), Runner::Node),
            (regex!(r"^(npx )?jest( |$)"), Runner::Jest),
            (regex!(r"^go test( |$)"), Runner::Go),
            (regex!(r"^mvn "), Runner::Maven),
        ];
        let runner = runners
            .into_iter()
            .find(|(pattern, _)| pattern.is_match(&line))
            .map(|(_, runner)| runner);
        if runner == Some(Runner::Go) {
            // Otherwise a skipped test could not be told from one that passed.
            words.insert(2, "-v".into());
        }
        Self { words, runner }
    }

    fn has(&self, flags: &[&str]) -> bool {
        self.words
            .iter()
            .any(|word| flags.iter().any(|flag| word.to_string_lossy().starts_with(flag)))
    }

    /// Whether its silence about its tests means that it never got to the end.
    pub fn always_tallies(&self) -> bool {
        self.runner.is_some_and(|runner| runner != Runner::Maven)
            && !self.has(&["-qq", "-json", "--json", "--test-reporter", "--reporters"])
    }

    /// Whether it is pytest or unittest itself, and so does nothing else that a candidate needs.
    pub fn is_python_runner(&self) -> bool {
        matches!(self.runner, Some(Runner::Pytest | Runner::Unittest))
    }

    /// Whether its first run in a copy may take minutes to compile.
    pub fn builds(&self) -> bool {
        self.words.iter().any(|word| {
            regex!(r"(^|[/ ])(cargo|go|mvnw?|gradlew?|c?make|ninja|bazel)( |$)")
                .is_match(&word.to_string_lossy())
        })
    }

    /// The words that run only the `failed` tests, where the runner has them.
    pub fn focused(&self, failed: &BTreeSet<String>) -> Option<Vec<OsString>> {
        let names = Vec::from_iter(BTreeSet::from_iter(failed.iter().map(|test| bare_name(test))));
        if !(1..=MOST_FOCUSED).contains(&names.len())
            || self.has(&["-k", "-run", "-t", "--test-name", "--testName", "-Dtest", "--exact"])
        {
            return None;
        }
        let any = Vec::from_iter(
            names.iter().map(|name| regex!(r"[\\^$.|?*+()\[\]{}]").replace_all(name, r"\$0")),
        )
        .join("|");
        let end = self.words.len();
        let (at, added): (_, Vec<String>) = match self.runner? {
            Runner::Pytest => (end, vec!["-k".into(), names.join(" or ")]),
            Runner::Unittest => (end, names.iter().map(|name| format!("-k{name}")).collect()),
            Runner::Cargo => {
                let separator = self.words.iter().all(|word| word != "--").then_some("--");
                (end, separator.into_iter().chain(names).map(Into::into).collect())
            }
            Runner::Node => (2, vec![format!("--test-name-pattern={any}")]),
            Runner::Jest => (end, vec![format!("--testNamePattern={any}")]),
            Runner::Go => (2, vec![format!("-run=^({any})$")]),
            Runner::Maven => (end, vec![format!("-Dtest=*#{}", names.join("+"))]),
        };
        let mut words = self.words.clone();
        words.splice(at..at, added.into_iter().map(Into::into));
        Some(words)
    }
}
