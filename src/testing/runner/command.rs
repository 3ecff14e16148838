//! What a test command's words say about it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use crate::testing::results::bare_name;
use crate::text::regex;

/// With more failing tests than this, running only them saves too little.
const MOST_FOCUSED: usize = 30;

#[derive(Debug, Clone)]
pub struct Command {
    pub words: Vec<OsString>,
    /// The words, with only the last part of the program's path.
    pub line: String,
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

impl Command {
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
        // With -I, -E or -S, Python does not load the probe, and is as any other command.
        let runners = [
            (
                regex!(
                    r"^((uv|poetry|pdm) run )?(pytest|py\.test|\S+( -[^\WIES])* -m pytest)( |$)"
                ),
                Runner::Pytest,
            ),
            (
                regex!(r"^((uv|poetry|pdm) run )?\S+( -[^\WIES])* -m unittest( |$)"),
                Runner::Unittest,
            ),
            (regex!(r"^cargo test( |$)"), Runner::Cargo),
            (regex!(r"^node --test( |$)"), Runner::Node),
            (regex!(r"^(npx )?jest( |$)"), Runner::Jest),
            (regex!(r"^go( -C[ =]\S+)? test( |$)"), Runner::Go),
            (regex!(r"^mvn "), Runner::Maven),
        ];
        let runner = runners
            .into_iter()
            .find(|(pattern, _)| pattern.is_match(&line))
            .map(|(_, runner)| runner);
        Self { words, line, runner }
    }

    /// Where Go takes more flags: after `test`, and after `-C`, which must come first.
    pub fn go_flags_at(&self) -> usize {
        let after = self.words.iter().position(|it| it == "test").map_or(0, |at| at + 1);
        match self.words.get(after).map(|it| it.as_encoded_bytes()) {
            Some(b"-C") => self.words.len().min(after + 2),
            Some([b'-', b'C', b'=', ..]) => after + 1,
            _ => after,
        }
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
        matches!(self.runner, Some(Runner::Pytest | Runner::Unittest))
    }

    /// Whether its first run in a copy may take minutes to compile.
    pub fn builds(&self) -> bool {
        self.words.iter().any(|word| {
            regex!(r"(^|[/ ])(cargo|go|mvnw?|gradlew?|c?make|ctest|ant|ninja|bazel)( |$)")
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
            Runner::Go => (self.go_flags_at(), vec![format!("-run=^({any})$")]),
            Runner::Maven => (end, vec![format!("-Dtest=*#{}", names.join("+"))]),
        };
        let mut words = self.words.clone();
        words.splice(at..at, added.into_iter().map(Into::into));
        Some(words)
    }
}
