//! Finds errors and stack frames in a run's output.

use crate::problem::Frame;
use crate::text::regex;

const FAILURES_READ: usize = 40;

/// Each of rustc's errors without the warnings around it, or all the output if there is no such
/// error.
pub fn failures(output: &str) -> Vec<&str> {
    let errors = regex!(r"(?m)^error(\[E\d+\])?: .+\n\s+-->.+(\n.+)*").find_iter(output);
    let errors = Vec::from_iter(errors.map(|it| it.as_str()));
    if errors.is_empty() { vec![output] } else { errors }
}

/// A failure's text, cut before each of a compiler's errors if it has any. Each part then starts
/// with the place of its error.
fn compiler_errors(failure: &str) -> Vec<&str> {
    let error = regex!(
        r"(?m)^(\S+:\d+:(\d+:)? (fatal )?error: |\S+[:(]\d+[:,]\d+(\):| -) error TS|\S+\.go:\d+:\d+: |\[ERROR\] \S+:\[\d+,)"
    );
    let mut bounds = Vec::from_iter(error.find_iter(failure).map(|it| it.start()));
    if bounds.is_empty() {
        return vec![failure];
    }
    bounds.push(failure.len());
    bounds.array_windows().map(|&[start, end]| &failure[start..end]).collect()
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
    failures.iter().flat_map(|it| compiler_errors(it)).take(FAILURES_READ).map(of_failure).collect()
}

/// Whether the code failed to compile or parse.
pub fn is_syntax_error(output: &str) -> bool {
    regex!(r"(?m)^(E +|# |\s*)(Syntax|Indentation|Tab)Error|could not compile|\[build failed\]|COMPILATION ERROR|\.\w+:\d+:(\d+:)? (fatal )?error: |error TS\d+|contains invalid JS syntax|Parse failure|RollupError|Transform failed with").is_match(output)
}
