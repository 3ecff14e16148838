//! The dependencies that tasks have on the host: a toolchain and, for some benchmarks, a library.
//! Each is checked by judging a correct program that uses it, so that a missing dependency is never
//! counted as a failed sample.

use std::collections::BTreeMap;

use super::{Judge, Program, no_tests};
use crate::error::{Error, Result};
use crate::problem::Outcome;
use crate::source::Language;
use crate::source::extract::{ItemKind, items, words};
use crate::task::{Task, TaskTests};

pub struct Need {
    pub name: &'static str,
    pub language: Language,
    /// A task has this need if its stub or tests contain this text. It is empty for a toolchain,
    /// which every task in the language needs.
    pub sign: &'static str,
    /// A program that runs only if the need is met.
    code: &'static str,
    remedy: &'static str,
}

const CRATES: &str = "build the crates as docs/scoring.md says";

/// Each toolchain comes before its libraries.
#[rustfmt::skip]
pub const NEEDS: [Need; 14] = {
    use Language::*;
    const fn need(name: &'static str, language: Language, sign: &'static str, code: &'static str, remedy: &'static str) -> Need {
        Need { name, language, sign, code, remedy }
    }
    [
        need("python3", Python, "", "", "install Python 3.9 or later"),
        need("numpy", Python, "import numpy", "import numpy", "run `python3 -m pip install numpy`"),
        need("g++", Cpp, "", "", "install g++"),
        need("Boost", Cpp, "<boost/", "#include <boost/any.hpp>", "install libboost-dev"),
        need("OpenSSL", Cpp, "<openssl/", "#include <openssl/md5.h>", "install libssl-dev"),
        need("node", JavaScript, "", "", "install Node.js"),
        need("rustc", Rust, "", "", "install Rust"),
        need("rand crate", Rust, "use rand", "use rand::Rng;", CRATES),
        need("regex crate", Rust, "use regex", "use regex::Regex;", CRATES),
        need("md5 crate", Rust, "use md5", "use md5::compute;", CRATES),
        need("go", Go, "", "", "install Go"),
        need("testify", Go, "stretchr/testify", "import _ \"github.com/stretchr/testify/assert\"",
            "install golang-github-stretchr-testify-dev, or put testify in GOPATH"),
        need("javac", Java, "", "", "install a JDK"),
        need("javatuples", Java, "org.javatuples", "import org.javatuples.*;", "put javatuples.jar on CLASSPATH"),
    ]
};

/// Fails if Python lacks any module that the tasks' stubs import, and names all the missing ones at
/// once. BigCodeBench's stubs import over a hundred modules.
pub fn require_modules<'t>(judge: &Judge<'_>, tasks: impl Iterator<Item = &'t Task>) -> Result<()> {
    let tasks = tasks.filter(|task| task.language == Language::Python);
    let tasks = BTreeMap::from_iter(tasks.map(|task| (&task.id, &task.stub)));
    let stubs = tasks.into_values().filter(|stub| stub.contains("import "));
    let imports = stubs.flat_map(|stub| items(stub, Language::Python));
    let mut modules =
        Vec::from_iter(imports.filter(|it| it.kind == ItemKind::Import).filter_map(|it| {
            let line = it.text.lines().find(|line| line.starts_with(['f', 'i']))?;
            words(line).nth(1).map(String::from)
        }));
    modules.sort();
    modules.dedup();
    if modules.is_empty() {
        return Ok(());
    }
    let test = format!(
        "from importlib.util import find_spec\n\
         missing = ', '.join(name for name in {} if not find_spec(name))\n\
         if missing: raise LookupError(missing)\nassert not missing",
        serde_json::json!(modules)
    );
    let task = Task::new("modules".into(), Language::Python, TaskTests::Script(test));
    let program = Program { code: String::new(), after_stub: false };
    match judge.run(&task, &program, &task.tests, None)?.message.split_once("LookupError: ") {
        None => Ok(()),
        Some((_, missing)) => Err(Error::Environment(format!(
            "these tasks need the Python modules {missing}; install them for the python3 on PATH, \
             or choose other tasks with --ids"
        ))),
    }
}

impl Need {
    pub(super) fn applies_to(&self, task: &Task) -> bool {
        let in_tests = |tests: &TaskTests| matches!(tests, TaskTests::Script(code) if code.contains(self.sign));
        self.language == task.language
            && !matches!(task.tests, TaskTests::Formula(_))
            && (task.stub.contains(self.sign)
                || in_tests(&task.tests)
                || task.hidden.iter().any(in_tests))
    }

    pub(super) fn try_with(&self, judge: &Judge<'_>) -> Result<()> {
        let task = Task::new(self.name.into(), self.language, no_tests(self.language));
        let task = Task { stub: self.code.into(), ..task };
        let program = Program { code: self.code.into(), after_stub: false };
        let (cause, remedy) = match judge.run(&task, &program, &task.tests, None) {
            Ok(verdict) if verdict.passed() => return Ok(()),
            Ok(verdict)
                if matches!(
                    verdict.outcome,
                    Outcome::Timeout | Outcome::Memory | Outcome::OutputLimit
                ) =>
            {
                (verdict.message, "raise --timeout, --memory or --max-output")
            }
            Ok(verdict) => (verdict.message, self.remedy),
            Err(Error::Environment(cause)) => (cause, self.remedy),
            Err(error) => return Err(error),
        };
        let Self { name, language, .. } = self;
        Err(Error::Environment(format!(
            "these {language} tasks need {name}, which does not work here; {remedy}\n{cause}"
        )))
    }
}
