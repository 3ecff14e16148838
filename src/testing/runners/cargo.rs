//! `cargo test`. Its results are read from what it prints, because its harness has no other stable
//! way to report. `cargo.sh` runs it with LLVM's coverage counters.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use regex::Regex;

use super::{CoverageTool, Runner, SelectedTests, Selection};
use crate::testing::line_counts::{Counts, Resolve, add};
use crate::testing::results::{Results, TestOutcome, TestResult};
use crate::text::regex;

pub const RUNNER: Runner = Runner {
    is_command: |line| regex!(r"^cargo test( |$)").is_match(line),
    usual_command: |root| root.join("Cargo.toml").exists().then_some(("cargo test", "Cargo.toml")),
    select: Some(select),
    read_console: Some(read),
    coverage: Some(CoverageTool { variable: "RESTITCH_COVERAGE", instrument, read: add_lcov }),
    result_line: Some(|| regex!(r"^test (?<name>.+) \.\.\. (ok|(?<failed>FAILED))$")),
    ..Runner::DEFAULT
};

fn read(console: &str, results: &mut Results) {
    let binaries = Vec::from_iter(regex!(r"(?m)^running \d+ tests?$").split(console).skip(1));
    // A binary with a harness of its own has run tests that we know nothing of.
    let started = regex!(r"(?m)^ +(Running|Doc-tests) ").find_iter(console).count();
    results.has_runner |= !binaries.is_empty() && binaries.len() >= started;
    for text in binaries {
        let end = regex!(r"(?m)^test result: \w+\. (\d+) passed").captures(text);
        let text = end.as_ref().map_or(text, |it| &text[..it.get_match().start()]);
        let (listing, details) = text.split_once("\nfailures:\n").unwrap_or((text, ""));
        let (messages, failed) = details.rsplit_once("\nfailures:\n").unwrap_or(("", details));
        // With --nocapture a test's own output comes before its outcome, so the last list decides.
        let mut tests = BTreeMap::new();
        for line in regex!(r"(?m)^test (.+?)(?: - should panic| - compile(?: fail)?)? \.\.\. (\w*)")
            .captures_iter(listing)
        {
            let (_, [name, word]) = line.extract();
            tests.insert(
                order(name),
                match word {
                    "ignored" => TestOutcome::Skipped,
                    "FAILED" => TestOutcome::Failed,
                    _ if word == "ok" || end.is_some() => TestOutcome::Passed,
                    _ => TestOutcome::Failed,
                },
            );
        }
        let failed = failed.lines().filter_map(|it| it.strip_prefix("    "));
        tests.extend(failed.map(|name| (order(name), TestOutcome::Failed)));
        let named = tests.values().filter(|it| **it == TestOutcome::Passed).count();
        for ((id, _, name), outcome) in tests {
            let message =
                messages.split_once(&format!("---- {name} stdout ----\n")).unwrap_or_default().1;
            results.tests.push(
                TestResult::new(id, outcome)
                    .with_message(message.split("\n---- ").next().unwrap_or_default()),
            );
        }
        results.is_unfinished |= end.is_none();
        results.add_unnamed(
            end.map_or(0, |it| it[1].parse().unwrap_or(0_usize)).saturating_sub(named),
        );
    }
}

/// A key that sorts tests. A doctest's line number changes with any edit above it, so it is left
/// out of the id and only orders the examples of one item.
fn order(name: &str) -> (&str, usize, &str) {
    let (id, line) = name.rsplit_once(" (line ").unwrap_or((name, ""));
    (id, line.trim_end_matches(')').parse().unwrap_or(0), name)
}

/// Looking for doctests is slow, so that is left out unless the command or the selection asks for them.
fn select(words: &[OsString], SelectedTests { ids, names }: &SelectedTests<'_>) -> Selection {
    let has = |flag: &Regex| words.iter().any(|it| flag.is_match(&it.to_string_lossy()));
    let needs_targets = has(regex!(r"^--($|lib|doc|bin|test|bench|example|all-targets)"))
        || ids.iter().any(|id| id.contains(" - "));
    let flags = [("--tests", !needs_targets), ("--", !has(regex!("^--$")))];
    let added = flags.into_iter().filter(|it| it.1).map(|it| it.0).chain(names.iter().copied());
    Selection { at: words.len(), words: added.map(Into::into).collect() }
}

fn instrument(words: &mut Vec<OsString>, _: &Path) {
    words.splice(..0, ["sh", "-c", include_str!("cargo.sh"), "sh"].map(Into::into));
}

/// `SF:file` starts a file, and `DA:line,count` gives one of its lines.
pub fn add_lcov(counts: &mut Counts, report: &str, resolve: Resolve<'_>) {
    let mut file = None;
    for line in report.lines() {
        let numbers = || {
            let (number, count) = line.strip_prefix("DA:")?.split_once(',')?;
            Some((number.parse().ok()?, count.parse().ok()?))
        };
        if let Some(name) = line.strip_prefix("SF:") {
            file = resolve(name).map(|(path, _)| path);
        } else if let Some((path, (number, count))) = file.as_ref().zip(numbers()) {
            add(counts, path, number, count);
        }
    }
}
