//! Go: a test binary, built from GOPATH so that nothing is fetched, with a `TestMain` of ours.

use super::{BuildRequest, Recipe, TestProgress, command, number_after};
use crate::error::{Error, Result};
use crate::judge::failure::Failure;
use crate::judge::program::with_go_imports;
use crate::problem::Outcome;
use crate::sandbox::Finished;

/// Where Debian's packages put Go libraries.
const SYSTEM_GOPATH: &str = "/usr/share/gocode";

const TEST_MAIN: &str = r#"package main

import (restitchOs "os"; restitchTesting "testing")

func TestMain(m *restitchTesting.M) {
    stdout, status := restitchOs.Stdout, m.Run()
    stdout.WriteString("\nNONCEdone\n")
    restitchOs.Exit(status)
}
"#;

pub fn recipe(request: &BuildRequest<'_, '_>) -> Result<Recipe> {
    let judge = request.judge;
    let cache = judge.native.go_cache.get_or_init(|| judge.sandbox.scratch());
    let cache = cache.as_ref().map_err(Error::clone)?.path();
    let code = match request.code.lines().find(|line| line.starts_with("package ")) {
        Some(line) => {
            request.code.replacen(line.split(';').next().unwrap_or(line), "package main", 1)
        }
        None => format!("package main; {}", request.code),
    };
    let mut files = vec![("program.go".to_owned(), code)];
    let mut compile = command("go build -o program");
    if let Some(tests) = request.tests {
        files.push(("tests_test.go".into(), test_file(request, tests)));
        files.push(("main_test.go".into(), TEST_MAIN.replace("NONCE", request.nonce)));
        compile = command("go test -c -vet=off -ldflags=-s -o program");
    }
    compile.extend(files.iter().map(|(name, _)| name.clone()));
    let own = std::env::var("GOPATH").map(|path| path + ":").unwrap_or_default();
    let compile_env = vec![
        ("GO111MODULE".into(), "off".into()),
        ("GOPATH".into(), format!("{own}{SYSTEM_GOPATH}").into()),
        ("GOCACHE".into(), cache.into()),
    ];
    Ok(Recipe {
        files,
        compile,
        compile_env,
        cache: Some(cache.into()),
        run: command("./program"),
        ..Recipe::default()
    })
}

/// The tests with the imports that they use, and their lines numbered as before.
fn test_file(request: &BuildRequest<'_, '_>, tests: &str) -> String {
    let file = with_go_imports(tests, &format!("import \"testing\"\n{}", request.task.stub));
    let (imports, rest) = file.split_once('\n').unwrap_or_default();
    let padding = "\n".repeat(tests.lines().count().saturating_sub(rest.lines().count()));
    format!("{imports};{padding}{rest}")
}

pub fn read(_: &BuildRequest<'_, '_>, finished: &Finished) -> TestProgress {
    let [stdout, stderr] =
        [&finished.stdout, &finished.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let Some((_, report)) =
        stdout.split_once("--- FAIL").filter(|(_, report)| report.contains("tests_test.go:"))
    else {
        return TestProgress {
            line: number_after(&stderr, "tests_test.go:"),
            ..TestProgress::default()
        };
    };
    // testify labels its values; for other tests, the whole message is shown.
    let first = report.split("tests_test.go:").take(3).collect::<Vec<_>>().join("tests_test.go:");
    let value =
        |label| first.lines().find_map(|line| Some(line.trim().strip_prefix(label)?.to_owned()));
    let expected = value("expected: ");
    let actual = value("actual  : ");
    let error = actual
        .is_none()
        .then(|| first.lines().skip(1).take(8).map(str::trim).collect::<Vec<_>>().join("\n"));
    let failure = Failure { expected, actual, error, ..Failure::default() };
    TestProgress {
        line: number_after(report, "tests_test.go:"),
        outcome: Some(Outcome::WrongAnswer),
        failure,
    }
}
