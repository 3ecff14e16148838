//! Judges tasks in C++, Go, Java, JavaScript and Rust. Each language's module produces a [`Recipe`]
//! of files and commands. This module compiles it under the sandbox's toolchain profile, runs it
//! under the strict profile, and reads the result.

mod cpp;
mod events;
mod go;
mod java;
mod javascript;
mod rust;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use tempfile::TempDir;

use super::failure::Failure;
use super::outputs::OutputRule;
use super::{Judge, Program, flaw, nonce, streams};
use crate::error::{Blame, Error, Result};
use crate::problem::{Outcome, Verdict};
use crate::sandbox::{End, Finished, Job, Limits};
use crate::source::{Language, Outline, clip};
use crate::task::{Task, TaskTests};

/// The CPU limit for compiling, which is separate from the program's limit. It is generous because
/// the first Go build also compiles the standard library.
const COMPILE_TIME: Duration = Duration::from_secs(120);

/// Toolchain paths and caches, which are set up on first use and shared by all programs.
#[derive(Default)]
pub struct Toolchains {
    node: OnceLock<Result<String>>,
    java: OnceLock<Result<String>>,
    go_cache: OnceLock<Result<TempDir>>,
}

/// The program and tests that a language's module must build.
#[derive(Clone, Copy)]
struct BuildRequest<'a, 's> {
    judge: &'a Judge<'s>,
    task: &'a Task,
    code: &'a str,
    /// The test code, or `None` for a program that runs from its own `main`.
    tests: Option<&'a str>,
    /// The random string that marks each line that the harness prints.
    nonce: &'a str,
}

#[derive(Default)]
struct Recipe {
    files: Vec<(String, String)>,
    /// Empty if there is nothing to compile.
    compile: Vec<String>,
    compile_env: Vec<(OsString, OsString)>,
    /// Only the compiler writes here.
    cache: Option<PathBuf>,
    /// Libraries, which both the compiler and the program may read.
    read: Vec<PathBuf>,
    run: Vec<String>,
}

/// What a run's output says of its tests.
#[derive(Default)]
struct TestProgress {
    /// The line of the test that failed, or else of the last that began.
    line: Option<usize>,
    /// Set if the output reports a failure. It is `None` if the program just ended early.
    outcome: Option<Outcome>,
    failure: Failure,
}

pub fn check(
    judge: &Judge<'_>,
    task: &Task,
    program: &Program,
    tests: &TaskTests,
) -> Result<Verdict> {
    let script = if let TaskTests::Script(script) = tests { Some(&**script) } else { None };
    let request = BuildRequest { judge, task, code: &program.code, tests: script, nonce: &nonce() };
    let verdict = build_and_run(request, tests)?;
    if request.blames_tests(&verdict) {
        return Err(flaw(task, format!("its tests do not parse: {}", clip(&verdict.message, 300))));
    }
    let shown = verdict.message.lines().filter(|line| !line.contains(request.nonce));
    Ok(Verdict { message: Vec::from_iter(shown).join("\n").trim_end().into(), ..verdict })
}

impl BuildRequest<'_, '_> {
    /// Whether a syntax error is in the task's tests and not in the program. The tests cannot be
    /// compiled alone, and our parser may not know all of the language. So the tests are blamed
    /// only if the compiler and the parser both point to them.
    fn blames_tests(&self, verdict: &Verdict) -> bool {
        let parses = |code: &str| {
            let language = Language::from_tag(self.task.language.tag());
            language.is_none_or(|it| !Outline::of(it, code.as_bytes()).has_syntax_error)
        };
        let names = ["tests.cpp:", "tests_test.go:", "Tests.java:", "tests.js:", "tests.rs:"];
        (verdict.outcome == Outcome::SyntaxError || verdict.message.contains("SyntaxError"))
            && names.iter().any(|name| verdict.message.contains(name))
            && parses(self.code)
            && !self.tests.is_none_or(parses)
    }
}

fn build_and_run(request: BuildRequest<'_, '_>, tests: &TaskTests) -> Result<Verdict> {
    let BuildRequest { judge, task, tests: script, nonce, .. } = request;
    let (recipe, read): (_, fn(&BuildRequest<'_, '_>, &Finished) -> TestProgress) =
        match task.language {
            Language::Cpp => (cpp::recipe(&request), events::read),
            Language::Go => (go::recipe(&request)?, go::read),
            Language::Java => (java::recipe(&request)?, events::read),
            Language::JavaScript => (javascript::recipe(&request)?, events::read),
            _ => (rust::recipe(&request), rust::read),
        };
    let dir = judge.sandbox.scratch()?;
    if let Some(rejected) = build(judge, &recipe, dir.path())? {
        return Ok(rejected);
    }
    let run = |stdin: &str| {
        let mut job = Job::strict(arguments(&recipe.run), dir.path().into(), judge.limits);
        job.stdin = stdin.into();
        job.read = recipe.read.clone();
        job.stack = script.is_none().then(|| judge.limits.deep_stack());
        judge.sandbox.run(&job, &judge.cancel)
    };
    if let TaskTests::Streams(cases) = tests {
        return streams::check(cases, OutputRule::of(task.dialect), judge.limits, |input| {
            Ok((run(input)?, None))
        });
    }
    let finished = run("")?;
    let ran_to_the_end =
        String::from_utf8_lossy(&finished.stdout).contains(&format!("{nonce}done"));
    let TestProgress { line, outcome, mut failure } = read(&request, &finished);
    let lines: Vec<_> = script.unwrap_or_default().lines().collect();
    let is_test = |line: &&&str| {
        line.contains("assert")
            || task.entry.as_ref().is_some_and(|entry| line.contains(&format!(".{entry}(")))
    };
    let all = lines.iter().filter(is_test).count();
    if finished.end == End::Exited(0) && ran_to_the_end && outcome.is_none() {
        return Ok(Verdict { tests: ".".repeat(all), ..Verdict::pass() });
    }
    let at = line.and_then(|line| line.checked_sub(1)).filter(|at| *at < lines.len());
    failure.test = at.map(|at| statement(&lines[at..]));
    // These tests stop at the first failure, so only the tests before it count as passed.
    let before = lines[..at.unwrap_or(0)].iter().filter(is_test).count();
    let share = before as f64 / (all + 1) as f64;
    let verdict = match outcome {
        Some(outcome) => failure.verdict(outcome, share),
        None => failure.cut_short(&finished, judge.limits, share),
    };
    Ok(Verdict { tests: ".".repeat(before) + "F", ..verdict })
}

/// Writes and compiles the recipe in `dir`. Gives a verdict if the compiler rejects it.
fn build(judge: &Judge<'_>, recipe: &Recipe, dir: &Path) -> Result<Option<Verdict>> {
    for (name, text) in &recipe.files {
        std::fs::write(dir.join(name), text).or_environment(|| {
            format!("cannot write in {}; free space or use --work-dir", dir.display())
        })?;
    }
    if recipe.compile.is_empty() {
        return Ok(None);
    }
    let limits = Limits::new(COMPILE_TIME, judge.limits.memory.max(2 << 30), 16 << 20);
    let mut job = Job::toolchain(arguments(&recipe.compile), dir.into(), limits);
    job.env = recipe.compile_env.clone();
    job.read = recipe.read.clone();
    job.write.extend(recipe.cache.clone());
    let compiled = judge.sandbox.run(&job, &judge.cancel)?;
    let said = String::from_utf8_lossy(&compiled.stderr);
    match compiled.end {
        End::Exited(0) => Ok(None),
        _ if said.contains(": No space left on device") => Err(Error::Environment(format!(
            "{} is full; free space or use --work-dir",
            dir.display()
        ))),
        End::Exited(_) => Ok(Some(Failure::error(said).verdict(Outcome::SyntaxError, 0.0))),
        _ => Ok(Some(
            Failure::error("while it was being compiled").cut_short(&compiled, limits, 0.0),
        )),
    }
}

/// The statement that starts on the first of `lines`, continued until its parentheses balance.
fn statement(lines: &[&str]) -> String {
    let mut open = 0;
    let last = lines.iter().position(|line| {
        open += line.matches('(').count() as isize - line.matches(')').count() as isize;
        open <= 0
    });
    let parts: Vec<_> = lines[..=last.unwrap_or(0)].iter().map(|line| line.trim()).collect();
    parts.join(" ")
}

fn arguments(words: &[String]) -> Vec<OsString> {
    words.iter().map(Into::into).collect()
}

fn command(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}

/// The number that follows the first `prefix` in `text`.
fn number_after(text: &str, prefix: &str) -> Option<usize> {
    text.split_once(prefix)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
