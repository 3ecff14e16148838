//! Finds errors and stack frames in a run's output.

use super::diagnostics::diagnostic_reports;
use crate::problem::Frame;
use crate::text::regex;

const FAILURES_READ: usize = 40;

/// The text of each diagnostic, which starts with its place, or else all the output.
pub fn failures(output: &str) -> Vec<&str> {
    let reports = diagnostic_reports(output);
    if reports.is_empty() { vec![output] } else { reports }
}

/// The frames of each failure or compiler error, innermost first.
pub fn frames(failures: &[&str]) -> Vec<Vec<Frame>> {
    let place = regex!(
        r#"(?m)File "([^"]+)", line (\d+)|^([\w./ -]+\.py):(\d+)|([\w@./-]+\.[A-Za-z]\w*)(?::\[?|\()(\d+)"#
    );
    let of_failure = |text: &str| {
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
    failures.iter().flat_map(|it| self::failures(it)).take(FAILURES_READ).map(of_failure).collect()
}

/// Whether the code failed to compile or parse.
pub fn has_compile_error(output: &str) -> bool {
    regex!(r"(?m)^(E +|# |\s*)(Syntax|Indentation|Tab)Error|could not compile|\[build failed\]|COMPILATION ERROR|\.\w+:\d+:(\d+:)? (fatal )?error: |error TS\d+|contains invalid JS syntax|Parse failure|RollupError|Transform failed with").is_match(output)
}
