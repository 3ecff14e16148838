//! `go test`. Its results are read from what `-v` prints, or from the same lines within `-json`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use super::{CoverageTool, Runner, SelectedTests, Selection, any_of};
use crate::testing::line_counts::{Counts, Resolve, add};
use crate::testing::results::{Results, TestOutcome, TestResult};
use crate::text::regex;

pub const RUNNER: Runner = Runner {
    is_command: |line| regex!(r"^go( -C[ =]\S+)? test( |$)").is_match(line),
    usual_command: |root| root.join("go.mod").exists().then_some(("go test ./...", "go.mod")),
    select: Some(select),
    read_console: Some(read),
    coverage: Some(CoverageTool { variable: "RESTITCH_COVERAGE", instrument, read: add_go }),
    result_line: Some(|| regex!(r"^ *--- (PASS|(?<failed>FAIL)): (?<name>\S+)")),
    ..Runner::DEFAULT
};

fn read(console: &str, results: &mut Results) {
    let plain = |line: &str| {
        let event = line
            .starts_with("{\"Time\"")
            .then(|| serde_json::from_str::<serde_json::Value>(line).ok())
            .flatten();
        event.map_or(line.to_owned(), |it| {
            it["Output"].as_str().unwrap_or_default().trim_end().to_owned()
        })
    };
    // `tests` holds each test with its log, and `places` gives its position there by name. `current` is
    // the test that is printing now.
    let mut tests = Vec::new();
    let mut places = HashMap::new();
    let mut current = None;
    for line in console.lines().map(plain) {
        if let Some(found) =
            regex!(r"^(?:=== | *--- )(RUN|CONT|NAME|PAUSE|PASS|FAIL|SKIP):? +(\S+)").captures(&line)
        {
            let (_, [word, name]) = found.extract();
            if word == "RUN" {
                places.insert(name.to_owned(), tests.len());
                tests.push((name.to_owned(), None, String::new()));
            }
            current = places.get(name).copied();
            let outcomes = [
                ("PASS", TestOutcome::Passed),
                ("FAIL", TestOutcome::Failed),
                ("SKIP", TestOutcome::Skipped),
            ];
            if let Some((at, (_, outcome))) =
                current.zip(outcomes.into_iter().find(|it| it.0 == word))
            {
                tests[at].1 = Some(outcome);
            }
        } else if regex!(r"^(ok +|FAIL|PASS|\? +)(\t|$)").is_match(&line) {
            current = None;
        } else if let Some(at) = current {
            tests[at].2 += &(line + "\n");
        }
    }
    for (name, outcome, log) in tests {
        results.has_runner = true;
        results.is_unfinished |= outcome.is_none();
        results
            .tests
            .push(TestResult::new(name, outcome.unwrap_or(TestOutcome::Failed)).with_message(&log));
    }
}

/// The index at which Go accepts more flags. That is after `test`, and after `-C`, which must come
/// first.
fn flags_at(words: &[OsString]) -> usize {
    let after = words.iter().position(|it| it == "test").map_or(0, |at| at + 1);
    match words.get(after).map(|it| it.as_encoded_bytes()) {
        Some(b"-C") => words.len().min(after + 2),
        Some([b'-', b'C', b'=', ..]) => after + 1,
        _ => after,
    }
}

fn select(words: &[OsString], SelectedTests { names, .. }: &SelectedTests<'_>) -> Selection {
    Selection { at: flags_at(words), words: vec![format!("-run=^({})$", any_of(names))] }
}

fn instrument(words: &mut Vec<OsString>, folder: &Path) {
    let profile = format!("-coverprofile={}", folder.join("profile").display());
    let at = flags_at(words);
    words.splice(at..at, ["-covermode=count", "-coverpkg=./...", &profile].map(Into::into));
}

/// Each line of a profile is `file:line.column,line.column statements count`.
pub fn add_go(counts: &mut Counts, report: &str, resolve: Resolve<'_>) {
    let block = |line: &str| {
        let (file, rest) = line.rsplit_once(':')?;
        let numbers: Vec<u64> =
            rest.split(['.', ',', ' ']).filter_map(|it| it.parse().ok()).collect();
        let (&[first, _, last, _, _, count], (path, text)) = (&numbers[..], resolve(file)?) else {
            return None;
        };
        Some((path, first as usize..=text.len().min(last as usize), count))
    };
    for (path, lines, count) in report.lines().filter_map(block) {
        lines.for_each(|line| add(counts, &path, line, count));
    }
}
