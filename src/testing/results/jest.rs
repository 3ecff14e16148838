//! jest's JSON, which vitest writes too.

use serde::Deserialize;

use super::{Results, Test, TestOutcome};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    test_results: Vec<File>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    name: String,
    status: String,
    message: Option<String>,
    assertion_results: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Case {
    ancestor_titles: Vec<String>,
    title: String,
    status: String,
    failure_messages: Option<Vec<String>>,
}

/// The probe makes the file when the runner starts, and the runner fills it in when it ends.
pub fn read(report: &str, results: &mut Results) {
    let Ok(Report { test_results }) = serde_json::from_str(report) else {
        return results.is_unfinished = true;
    };
    results.has_runner = true;
    for File { name, status, message, assertion_results } in test_results {
        if status == "failed" && assertion_results.iter().all(|it| it.status != "failed") {
            let failure = Test { is_test: false, ..Test::new(&name, TestOutcome::Failed) };
            results.tests.push(failure.saying(&message.unwrap_or_default()));
        }
        for Case { ancestor_titles, title, status, failure_messages } in assertion_results {
            let outcome = match &*status {
                "passed" => TestOutcome::Passed,
                "failed" => TestOutcome::Failed,
                _ => TestOutcome::Skipped,
            };
            let id = [vec![name.clone()], ancestor_titles, vec![title]].concat().join("::");
            results.tests.push(
                Test::new(id, outcome).saying(&failure_messages.unwrap_or_default().join("\n")),
            );
        }
    }
}
