//! JUnit. Maven, Gradle, Ant and nextest all write its XML reports, and its own launchers only
//! print.

use std::path::Path;

use super::Runner;
use crate::testing::results::{Results, TestOutcome, TestResult};
use crate::text::regex;

pub const RUNNER: Runner = Runner {
    report: Some(("xml", read)),
    read_console: Some(read_console), // This is nextest's line.
    result_line: Some(|| regex!(r"^ +(PASS|(?<failed>FAIL)) \[ *[\d.]+s\] (?<name>.+)")),
    ..Runner::DEFAULT
};

/// The test names under which a failure of a whole class is reported.
const OF_A_CLASS: [&str; 4] = ["", "initializationError", "classMethod", "executionError"];

fn read(report: &str, results: &mut Results) {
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
        results.tests.push(
            TestResult { is_test, ..TestResult::new(id, outcome) }
                .with_message(text(&["failure", "error"])),
        );
    }
}

/// Reads the output of `JUnitCore` and of JUnit 5's console launcher, which name only the tests
/// that fail.
fn read_console(console: &str, results: &mut Results) {
    let totals = regex!(
        r"(?m)^OK \((\d+) tests?\)()$|^Tests run: (\d+),  Failures: (\d+)$|^\[ +(\d+) tests successful +\]()$"
    );
    let number = |text: &str| text.parse::<usize>().unwrap_or(0);
    let counts =
        Vec::from_iter(totals.captures_iter(console).map(|it| it.extract::<2>().1.map(number)));
    results.is_unfinished |=
        regex!(r"(?m)^JUnit version ").find_iter(console).count() > counts.len();
    if counts.is_empty() {
        return;
    }
    results.has_runner = true;
    results.add_unnamed(
        counts
            .iter()
            .fold(0, |sum: usize, [all, failed]| sum.saturating_add(all.saturating_sub(*failed))),
    );
    let heading = regex!(
        r"(?m)^\d+\) (?<test>.+)\((?<class>[\w.$]+)\)$|className = '(?<owner>[\w.$]+)', methodName = '(?<method>\w+)'.*"
    );
    for found in heading.captures_iter(console) {
        let part = |names: [&str; 2]| {
            names.iter().find_map(|it| found.name(it)).map_or("", |it| it.as_str())
        };
        let next = regex!(r"(?m)^\d+\) |^FAILURES!!!|^  JUnit |^Test run finished");
        let said = next.split(&console[found.get_match().end()..]).next().unwrap_or_default();
        let id = format!("{}::{}", part(["class", "owner"]), part(["test", "method"]));
        results.tests.push(
            TestResult { is_test: false, ..TestResult::new(id, TestOutcome::Failed) }
                .with_message(said),
        );
    }
}

/// Whether this file is a report from Maven, Gradle or Ant, and not some test's data.
pub fn is_report(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("TEST-")
        && name.ends_with(".xml")
        && !path.iter().any(|it| it == "test-classes" || it == "resources")
}
