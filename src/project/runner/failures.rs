//! The failures in a runner's or a compiler's output: what to show a model, and the lines they name.

use crate::source::clip;

/// The most characters of a failure that a prompt carries.
const EXCERPT: usize = 1200;
const FAILURES_SHOWN: usize = 2;
const FAILURES_READ: usize = 40;

/// A line that a traceback or a compiler names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame<'a> {
    /// As printed, which may be only its last part.
    pub file: &'a str,
    pub line: usize,
}

/// The text of each failure, or all the output where none stand out.
fn failures(output: &str) -> Vec<&str> {
    let heading = regex!(
        r"(?mx)^( _{3,}\ .+\ _{3,} | ={20,}\n(FAIL|ERROR):\ .+ | ----\ .+\ ---- | error(\[E\d+\])?:\ .+\n\s+-->.+ | \ *not\ ok\ \d+\ -\ .+
        | test\ at\ .+ | \ \ ●\ .+ | \ \ \d+\)\ .+\n\ {5,}\S.* | ===\ RUN\ .+\n(\ +\S+\.go:\d+:|panic:).+ | panic:\ .+ | \d+\)\ \w+\(.+ | \[ERROR\].+<<<.+ )$"
    );
    let closing = regex!(
        r"(?m)^(=+ (short test summary|warnings summary|\d+ \w+|RUN).*|Ran \d+ tests? in .*|failures:|\s*(ok \d+|1\.\.\d+|# Subtest).*|warning: .*|Test Suites:.*|FAILURES!!!|FAIL|\[INFO\].*|For more information.*)$"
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

/// The first few failures without the runner's furniture.
pub fn excerpt(output: &str) -> String {
    let furniture = regex!(
        r"(?x)^[-=_^~.\ |]*$ | ^Traceback\ \(most | ^\s*(duration_ms|failureType|code|location|type|name|operator|stack):\  | ^note:\ (run\ with|Some\ details)
        | ^E\s+Use\ -v | node:internal|node:async_hooks|node_modules/|/rustc/ | ^\s+at\ (org\.junit|java\.base|org\.apache) | ^\s+(Compiling|Running|Finished)\  | ^\[INFO\] | ^\s+\d+:\ (core|std|rust|__rust)"
    );
    let failures = failures(output);
    let lines = failures.iter().take(FAILURES_SHOWN).flat_map(|failure| failure.lines());
    let text = Vec::from_iter(lines.filter(|line| !furniture.is_match(line))).join("\n");
    clip(&regex!(r"(?m)^_{3,} (.+) _{3,}$").replace_all(&text, "FAIL: $1"), EXCERPT)
}

/// The frames of each failure, innermost first.
pub fn frames(output: &str) -> Vec<Vec<Frame<'_>>> {
    let place = regex!(
        r#"(?m)File "([^"]+)", line (\d+)|^([\w./ -]+\.py):(\d+)|([\w@./-]+\.[A-Za-z]\w*)(?::\[?|\()(\d+)"#
    );
    let of_failure = |text| {
        let frame = |found: regex::Captures<'_>| {
            let mut parts = found.iter().skip(1).flatten();
            let (file, line): (_, &str) = (parts.next()?.range(), parts.next()?.as_str());
            Some(Frame { file: str::get(text, file)?, line: line.parse().ok()? })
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
