//! The failures in a runner's or a compiler's output, and the lines that they name.

use std::collections::BTreeSet;

use super::bare_name;
use crate::problem::Frame;

const FAILURES_READ: usize = 40;

/// The text of each failure, or all the output where none stand out.
pub(super) fn failures(output: &str) -> Vec<&str> {
    let heading = regex!(
        r"(?mx)^( _+\ [^_\n].*\ _+ | _{3,}\ .+\ _{3,} | ={20,}\n(FAIL|ERROR):\ .+ | ----\ .+\ ---- | error(\[E\d+\])?:\ .+\n\s+-->.+ | \ *not\ ok\ \d+\ .+
        | test\ at\ .+ | \ \ ●\ .+ | \ \ \d+\)\ .+\n\ {5,}\S.* | ===\ RUN\ .+\n(\ +\S+\.go:\d+:|panic:).+ | panic:\ .+ | \d+\)\ \w+\(.+ | \[ERROR\].+<<<.+ )$"
    );
    let closing = regex!(
        r"(?m)^(=+ (short test summary|warnings summary|\d+ \w+|RUN).*|Ran \d+ tests? in .*|failures:|\s*(ok \d+|1\.\.\d+|# Subtest).*|# \w.*|warning: .*|Test Suites:.*|FAILURES!!!|FAIL|\[INFO\].*|For more information.*)$"
    );
    let starts: Vec<_> =
        heading.find_iter(output).take(FAILURES_READ + 1).map(|found| found.range()).collect();
    let failure = |(index, heading): (usize, &std::ops::Range<usize>)| {
        let end = starts.get(index + 1).map_or(output.len(), |next| next.start);
        &output[heading.start
            ..closing.find_at(&output[..end], heading.end).map_or(end, |found| found.start())]
    };
    let is_own =
        |text: &&str| !text.contains("subtestsFailed") && !text.starts_with("[ERROR] Tests run");
    let mut failures: Vec<_> =
        starts.iter().enumerate().take(FAILURES_READ).map(failure).filter(is_own).collect();
    // node prints why a file did not load before it says that it failed.
    if failures.is_empty() || failures[0].contains("error: 'test failed'") {
        failures = vec![output];
    }
    failures
}

/// The output without the failures of tests other than `tests`.
pub fn only(output: &str, tests: &BTreeSet<String>) -> String {
    let is_wanted = |failure: &&str| {
        let heading = Vec::from_iter(failure.lines().take(2)).join(" ") + " ";
        let is_whole = |(at, name): (usize, &str)| {
            !heading[at + name.len()..].starts_with(|c: char| c.is_alphanumeric() || c == '_')
        };
        tests.iter().any(|test| heading.match_indices(bare_name(test)).any(is_whole))
    };
    let wanted: String = failures(output).into_iter().filter(is_wanted).collect();
    if wanted.is_empty() { output.into() } else { wanted }
}

/// The frames of each failure, innermost first.
pub fn frames(output: &str) -> Vec<Vec<Frame>> {
    let place = regex!(
        r#"(?m)File "([^"]+)", line (\d+)|^([\w./ -]+\.py):(\d+)|([\w@./-]+\.[A-Za-z]\w*)(?::\[?|\()(\d+)"#
    );
    let of_failure = |text| {
        let frame = |found: regex::Captures<'_>| {
            let mut parts = found.iter().skip(1).flatten().map(|part| part.as_str());
            Some(Frame { file: parts.next()?.into(), line: parts.next()?.parse().ok()? })
        };
        let mut frames: Vec<_> = place.captures_iter(text).filter_map(frame).take(1000).collect();
        if frames.iter().any(|frame| frame.file.ends_with(".py")) {
            frames.reverse();
        }
        frames
    };
    failures(output).into_iter().map(of_failure).collect()
}

/// Whether the code failed to compile or parse.
pub fn is_syntax_error(output: &str) -> bool {
    regex!(r"(?m)^(E +|# |\s*)(Syntax|Indentation|Tab)Error|could not compile|\[build failed\]|COMPILATION ERROR|\.\w+:\d+:(\d+:)? (fatal )?error: |error TS\d+").is_match(output)
}
