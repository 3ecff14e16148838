//! JUnit's XML, from Maven, Gradle, Ant and nextest.

use super::{Results, Test, TestOutcome};

/// What a failure of a whole class is reported as.
const OF_A_CLASS: [&str; 4] = ["", "initializationError", "classMethod", "executionError"];

pub fn read(report: &str, results: &mut Results) {
    let Ok(document) = roxmltree::Document::parse(report) else {
        return results.is_unfinished = true;
    };
    results.has_runner = true;
    for case in document.descendants().filter(|it| it.has_tag_name("testcase")) {
        let [class, name] = ["classname", "name"].map(|it| case.attribute(it).unwrap_or_default());
        let child = |tags: &[&str]| case.children().find(|it| tags.contains(&it.tag_name().name()));
        let text = |tags: &[&str]| {
            child(tags).and_then(|it| it.text().or(it.attribute("message"))).unwrap_or_default()
        };
        // nextest passes a test that has ended its own process with status 0.
        let has_left = text(&["system-out"]).contains("running 1 test")
            && !text(&["system-out"]).contains("test result:");
        let outcome = match child(&["failure", "error"]) {
            Some(_) => TestOutcome::Failed,
            None if has_left || child(&["skipped"]).is_some() => TestOutcome::Skipped,
            None => TestOutcome::Passed,
        };
        let is_test = name != class && !OF_A_CLASS.contains(&name);
        let id = if is_test { format!("{class}::{name}") } else { class.into() };
        results
            .tests
            .push(Test { is_test, ..Test::new(id, outcome) }.saying(text(&["failure", "error"])));
    }
}
