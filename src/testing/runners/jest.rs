//! jest. The probe has it write a report in JSON, and vitest writes the same format. The
//! lines that each test runs come from `probe/trace.cjs`.

use std::ffi::OsString;

use serde::Deserialize;

use super::{Runner, SelectedTests, Selection, any_of};
use crate::testing::results::{Results, TestOutcome, TestResult};
use crate::text::regex;

pub const RUNNER: Runner = Runner {
    is_command: |line| regex!(r"^(npx )?jest( |$)").is_match(line),
    select: Some(select),
    report: Some(("jest", read)),
    result_line: Some(|| regex!(r"^ ?(PASS|(?<failed>FAIL)) +(?<name>\S+\.[cm]?[jt]sx?)\b")),
    is_traced: true,
    ..Runner::DEFAULT
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JestReport {
    test_results: Vec<JestFile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JestFile {
    name: String,
    status: String,
    message: Option<String>,
    assertion_results: Vec<JestCase>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JestCase {
    ancestor_titles: Vec<String>,
    title: String,
    status: String,
    failure_messages: Option<Vec<String>>,
}

/// The probe makes the file when the runner starts, and the runner fills it in when it ends.
fn read(report: &str, results: &mut Results) {
    let Ok(JestReport { test_results }) = serde_json::from_str(report) else {
        return results.is_unfinished = true;
    };
    results.has_runner = true;
    for JestFile { name, status, message, assertion_results } in test_results {
        if status == "failed" && assertion_results.iter().all(|it| it.status != "failed") {
            let failure =
                TestResult { is_test: false, ..TestResult::new(&name, TestOutcome::Failed) };
            results.tests.push(failure.with_message(&message.unwrap_or_default()));
        }
        for JestCase { ancestor_titles, title, status, failure_messages } in assertion_results {
            let outcome = match &*status {
                "passed" => TestOutcome::Passed,
                "failed" => TestOutcome::Failed,
                _ => TestOutcome::Skipped,
            };
            let id = [vec![name.clone()], ancestor_titles, vec![title]].concat().join("::");
            results.tests.push(
                TestResult::new(id, outcome)
                    .with_message(&failure_messages.unwrap_or_default().join("\n")),
            );
        }
    }
}

fn select(words: &[OsString], SelectedTests { names, .. }: &SelectedTests<'_>) -> Selection {
    Selection { at: words.len(), words: vec![format!("--testNamePattern={}", any_of(names))] }
}
