//! Test instrumentation for languages whose assertions do not report the actual value. Each call of
//! the entry point in the tests is wrapped so that it prints events: `at LINE` before the call, and
//! `got VALUE` after it. A failed assertion prints `failed LINE`, or `nth N` if the tests collect
//! their results in a list.

use regex::Regex;

use super::{BuildRequest, TestProgress};
use crate::problem::Outcome;
use crate::sandbox::Finished;
use crate::source::extract::code_chars;

/// The tests, with `opening(line)` before each call of the entry point and `closing` after it.
pub fn watch_calls(
    request: &BuildRequest<'_, '_>,
    tests: &str,
    opening: impl Fn(usize) -> String,
    closing: &str,
) -> String {
    let returns = |entry: &&String| {
        !format!("{}{}", request.task.stub, request.code).contains(&format!("void {entry}"))
    };
    let Some(entry) = request.task.entry.as_ref().filter(returns) else { return tests.into() };
    let pattern = format!(
        r"\b(?:new \w+\(\)\.|(?:\w+(?:\.|::|->))+)?(?:{}|candidate)\s*\(",
        regex::escape(entry)
    );
    let Ok(calls) = Regex::new(&pattern) else { return tests.into() };
    let code: Vec<_> = code_chars(tests, request.task.language).collect();
    let mut insertions = Vec::new();
    for call in calls.find_iter(tests).filter(|call| !tests[..call.start()].ends_with('.')) {
        let Ok(bracket) = code.binary_search(&(call.end() - 1, '(')) else { continue };
        let mut open = 0;
        let end = code[bracket..].iter().find(|(_, c)| {
            open += i32::from(*c == '(') - i32::from(*c == ')');
            open == 0
        });
        if let Some((end, _)) = end {
            let line = 1 + tests[..call.start()].matches('\n').count();
            insertions.extend([(call.start(), opening(line)), (end + 1, closing.into())]);
        }
    }
    insertions.sort_by_key(|(at, _)| *at);
    let mut watched = tests.to_owned();
    for (at, text) in insertions.iter().rev() {
        watched.insert_str(*at, text);
    }
    watched
}

pub fn read(request: &BuildRequest<'_, '_>, finished: &Finished) -> TestProgress {
    let stdout = String::from_utf8_lossy(&finished.stdout);
    let mut calls: Vec<(Option<usize>, Option<&str>)> = Vec::new();
    let mut progress = TestProgress::default();
    for event in stdout.lines().filter_map(|line| line.strip_prefix(request.nonce)) {
        let (name, value) = event.split_once(' ').unwrap_or((event, ""));
        let (line, actual) = calls.last().copied().unwrap_or_default();
        let (outcome, (line, actual)) = match (name, value.parse::<usize>().ok()) {
            ("at", line) => {
                calls.push((line, None));
                progress.line = line;
                continue;
            }
            ("got", _) => {
                calls.pop();
                calls.push((line, Some(value)));
                continue;
            }
            ("failed", failed) => (Outcome::WrongAnswer, (failed.or(line), actual)),
            ("nth", Some(nth)) => {
                (Outcome::WrongAnswer, calls.get(nth).copied().unwrap_or_default())
            }
            ("syntax", _) => {
                progress.failure.error = Some(String::from_utf8_lossy(&finished.stderr).into());
                (Outcome::SyntaxError, (None, None))
            }
            _ => continue,
        };
        progress.failure.actual = actual.map(String::from);
        return TestProgress { line, outcome: Some(outcome), ..progress };
    }
    progress
}
