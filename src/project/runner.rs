//! Reading what a test runner printed: how many tests ran, and the part worth showing a model.

use std::ffi::OsString;
use std::sync::LazyLock;

use regex::Regex;

use crate::source::clip;

/// The most characters of a failure that a prompt carries.
const EXCERPT: usize = 1200;
const FAILURES_SHOWN: usize = 2;

macro_rules! regex {
    ($pattern:literal) => {{
        static REGEX: LazyLock<Regex> =
            LazyLock::new(|| Regex::new($pattern).expect("the pattern is ours"));
        &*REGEX
    }};
}

/// A runner's own count of its tests. Skipped ones are in neither number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
}

impl Tally {
    /// Reads the closing lines of pytest, unittest, `cargo test` or `node --test`.
    pub fn read(output: &str) -> Option<Self> {
        pytest(output)
            .or_else(|| unittest(output))
            .or_else(|| cargo(output))
            .or_else(|| node(output))
    }

    pub fn ran(self) -> usize {
        self.passed + self.failed
    }
}

/// Whether the command is one whose silence about its tests means that it never got to the end.
pub fn always_tallies(command: &[OsString]) -> bool {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    regex!(r"^(\S*/)?(pytest|py\.test|cargo test|node --test|\S+( -\w)* -m (pytest|unittest))( |$)")
        .is_match(&words.join(" "))
        && !words.iter().any(|word| word.starts_with("-qq"))
}

/// The sum of the numbers that `pattern` captures first.
fn sum(pattern: &Regex, text: &str) -> usize {
    pattern
        .captures_iter(text)
        .filter_map(|found| found[1].parse::<u32>().ok())
        .map(|n| n as usize)
        .sum()
}

fn pytest(output: &str) -> Option<Tally> {
    let summary = regex!(
        r"(?m)^=* ?(no tests ran|\d+ (subtests )?\w+(, \d+ (subtests )?\w+)*) in \d+\.\d+s( \(\S+\))? ?=*$"
    );
    let line = summary.find_iter(output).last()?.as_str();
    // An error may be a second report on a test that is counted already.
    let failed = sum(regex!(r"(\d+) failed"), line).max(sum(regex!(r"(\d+) error"), line));
    Some(Tally { passed: sum(regex!(r"(\d+) passed"), line), failed })
}

fn unittest(output: &str) -> Option<Tally> {
    let closing = regex!(r"(?m)^Ran (\d+) tests? in \S+\n\n(OK|FAILED|NO TESTS RAN)(.*)$");
    let closing = closing.captures_iter(output).last()?;
    let ran = closing[1]
        .parse::<usize>()
        .ok()?
        .saturating_sub(sum(regex!(r"skipped=(\d+)"), &closing[3]));
    // Each failing subtest is reported, but only its test is counted as run.
    let failed = sum(regex!(r"(?:\(|, )(?:failures|errors)=(\d+)"), &closing[3]).min(ran);
    Some(Tally { passed: ran - failed, failed })
}

fn cargo(output: &str) -> Option<Tally> {
    let results = regex!(r"(?m)^test result: ").find_iter(output).count();
    let started = regex!(r"(?m)^running \d+ tests?$").find_iter(output).count();
    (results > 0 && results == started).then(|| Tally {
        passed: sum(regex!(r"(?m)^test result: \w+\. (\d+) passed"), output),
        failed: sum(regex!(r"(?m)^test result: .*; (\d+) failed"), output),
    })
}

fn node(output: &str) -> Option<Tally> {
    regex!(r"(?m)^[#ℹ] duration_ms ").is_match(output).then(|| Tally {
        passed: sum(regex!(r"(?m)^[#ℹ] pass (\d+)$"), output),
        failed: sum(regex!(r"(?m)^[#ℹ] (?:fail|cancelled) (\d+)$"), output),
    })
}

/// Output as text, without colours or `\r`.
pub fn plain(output: &[u8]) -> String {
    console::strip_ansi_codes(&String::from_utf8_lossy(output)).replace("\r\n", "\n")
}

/// Python's message when `-m` names a module that is not installed.
pub fn missing_module(output: &str) -> Option<&str> {
    Some(
        regex!(r"^\S*python[\d.]*: No module named (\S+)")
            .captures(output.trim())?
            .get(1)?
            .as_str(),
    )
}

/// The first few failures without the runner's furniture, or all the output where none stand out.
pub fn excerpt(output: &str) -> String {
    let heading =
        regex!(r"(?m)^(_{3,} .+ _{3,}|={20,}\n(FAIL|ERROR): .+|---- .+ ----|\s*not ok \d+ - .+)$");
    let closing = regex!(
        r"(?m)^(=+ (short test summary|warnings summary|\d+ \w+).*|Ran \d+ tests? in .*|failures:|\s*(ok \d+|1\.\.\d+).*|\s*stack: .*)$"
    );
    let starts: Vec<usize> = heading.find_iter(output).map(|found| found.start()).collect();
    let failure = |(index, &start): (usize, &usize)| {
        let block = &output[start..starts.get(index + 1).copied().unwrap_or(output.len())];
        &block[..closing.find(block).map_or(block.len(), |found| found.start())]
    };
    let failures: Vec<&str> = starts.iter().enumerate().take(FAILURES_SHOWN).map(failure).collect();
    let text = if failures.is_empty() { output.to_owned() } else { failures.concat() };

    let furniture = regex!(
        r"^[-=_^~. ]*$|^Traceback \(most|^\s*(duration_ms|failureType|code|location): |^note: run with|^E\s+Use -v"
    );
    let lines: Vec<_> = text.lines().filter(|line| !furniture.is_match(line)).collect();
    let text = lines.join("\n");
    clip(&regex!(r"(?m)^_{3,} (.+) _{3,}$").replace_all(&text, "FAIL: $1"), EXCERPT)
}

/// The file and line of each frame of a Python traceback.
pub fn python_frames(text: &str) -> impl Iterator<Item = (&str, usize)> {
    let frames = regex!(r#"File "([^"]+)", line (\d+)"#).captures_iter(text);
    frames.filter_map(|found| Some((found.get(1)?.as_str(), found[2].parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runner_is_counted() {
        let tally = |output| Tally::read(output).map(|tally| (tally.passed, tally.failed));
        assert_eq!(tally("==== 1 failed, 2 passed, 1 skipped in 0.03s ====\n"), Some((2, 1)));
        assert_eq!(tally("3 passed in 61.20s (0:01:01)\n"), Some((3, 0)));
        assert_eq!(tally("no tests ran in 0.01s\n"), Some((0, 0)));
        let unittest =
            "Ran 5 tests in 0.1s\n\nFAILED (failures=1, skipped=2, expected failures=1)\n";
        assert_eq!(tally(unittest), Some((2, 1)));
        let cargo = "running 2 tests\ntest result: FAILED. 1 passed; 1 failed; 0 ignored\n";
        assert_eq!(tally(cargo), Some((1, 1)));
        assert_eq!(tally("# pass 4\n# fail 1\n# cancelled 0\n# duration_ms 50\n"), Some((4, 1)));
    }

    #[test]
    fn a_run_that_stopped_early_has_no_count() {
        assert_eq!(Tally::read("all passed\nOK\n"), None);
        let cargo = "running 1 test\ntest result: ok. 1 passed; 0 failed\nrunning 3 tests\n";
        assert_eq!(Tally::read(cargo), None);
    }
}
