//! Which tests a runner says that it ran, and how many passed.

use std::collections::BTreeSet;

use regex::Regex;

/// A runner's own count of its tests. Skipped ones are in neither number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
}

impl Tally {
    pub fn ran(self) -> usize {
        self.passed + self.failed
    }
}

#[derive(Debug, Clone, Default)]
pub struct Report {
    /// `None` if no runner that we know reached its end.
    pub tally: Option<Tally>,
    /// By the names that the runner gives them.
    pub failed: BTreeSet<String>,
    /// `None` for a runner that does not name them.
    pub passed: Option<BTreeSet<String>>,
}

/// Reads one runner's closing lines.
type Counter = fn(&str) -> Option<Tally>;

impl Report {
    pub fn read(output: &str) -> Self {
        let names = |pattern: &Regex| {
            let name = |found: regex::Captures<'_>| {
                Vec::from_iter(found.iter().skip(1).flatten().map(|part| part.as_str())).join("::")
            };
            // A test file that fails to load is named as if it were a test.
            pattern
                .captures_iter(output)
                .map(name)
                .filter(|name| !regex!(r"^[^:]+\.[cm]?[jt]sx?$").is_match(name))
                .collect()
        };
        let names_all = regex!(r"(?m)^([#ℹ] duration_ms |=== RUN |test .+ \.\.\. (ok|FAILED)$)")
            .is_match(output);
        let none = regex!(r"[^\s\S]");
        let runners: [(Counter, &Regex, &Regex); 8] = [
            (pytest, regex!(r"(?m)^(?:FAILED|ERROR) (\S.*?::[\w.:]+)"), none),
            (
                unittest,
                regex!(r"(?m)^(?:FAIL|ERROR): (?:\w+ \(([\w.]*)\.\w+\.(\w+)\)|(\w+) \()"),
                none,
            ),
            (
                cargo,
                regex!(r"(?m)^---- (.+?)(?: \(line \d+\))? stdout ----$"),
                regex!(r"(?m)^test (.+?)(?: \(line \d+\))?(?: - [a-z ]+)? \.\.\. ok$"),
            ),
            (
                node,
                regex!(r"(?m)^\s*(?:not ok \d+ - ([^#\n]+)|✖ (.+) \([\d.]+ms\))$"),
                regex!(r"(?m)^\s*(?:ok \d+ - ([^#\n]+)|[✔▶] (.+) \([\d.]+ms\))$"),
            ),
            (jest, regex!(r"(?m)^  ● (?:(.+) › )?(.+)$"), none),
            (mocha, regex!(r"(?m)^\s+\d+\) (.+)$"), none),
            (go, regex!(r"(?m)^--- FAIL: (\w+)"), regex!(r"(?m)^--- PASS: (\w+)")),
            (
                junit,
                regex!(
                    r"(?m)^(?:\d+\) |\[ERROR\] )([\w.]+)(?:\([\w.]+\)(?:$|\s+Time)|\s+(?:-- )?Time)|className = '([\w.]+)', methodName = '(\w+)'"
                ),
                none,
            ),
        ];
        let read = |(count, failed, passed): (Counter, &Regex, &Regex)| {
            Some(Self {
                tally: Some(count(output)?),
                failed: names(failed),
                passed: Some(names(passed)).filter(|_| names_all),
            })
        };
        runners.into_iter().find_map(read).unwrap_or_default()
    }
}

/// A test's own name, without its module, class or suite.
pub fn bare_name(test: &str) -> &str {
    let test = test.split_once('[').filter(|_| test.contains("::")).map_or(test, |(name, _)| name);
    let last = test.rsplit("::").next().unwrap_or(test);
    let last = last.rsplit_once(".rs - ").map_or(last, |(_, item)| item);
    if last.contains(' ') { last } else { last.rsplit('.').next().unwrap_or(last) }
}

/// The sum of the numbers that `pattern` captures.
fn sum(pattern: &Regex, text: &str) -> usize {
    let numbers = |found: regex::Captures<'_>| {
        found
            .iter()
            .skip(1)
            .filter_map(|it| it?.as_str().parse::<u32>().ok())
            .map(|it| it as usize)
            .sum::<usize>()
    };
    pattern.captures_iter(text).map(numbers).sum()
}

fn last<'a>(pattern: &Regex, text: &'a str) -> Option<&'a str> {
    pattern.find_iter(text).last().map(|found| found.as_str())
}

fn pytest(output: &str) -> Option<Tally> {
    let line = last(
        regex!(
            r"(?m)^=* ?(no tests ran|\d+ (subtests )?\w+(, \d+ (subtests )?\w+)*) in \d+\.\d+s( \(\S+\))? ?=*$"
        ),
        output,
    )?;
    // An error may be a second report on a test that is counted already.
    let failed = sum(regex!(r"(\d+) failed"), line).max(sum(regex!(r"(\d+) error"), line));
    Some(Tally { passed: sum(regex!(r"(\d+) passed"), line), failed })
}

fn unittest(output: &str) -> Option<Tally> {
    let closing =
        last(regex!(r"(?m)^Ran \d+ tests? in \S+\n\n(OK|FAILED|NO TESTS RAN).*$"), output)?;
    let ran =
        sum(regex!(r"Ran (\d+)"), closing).saturating_sub(sum(regex!(r"skipped=(\d+)"), closing));
    // Each failing subtest is reported, but only its test is counted as run.
    let failed = sum(regex!(r"(?:\(|, )(?:failures|errors)=(\d+)"), closing).min(ran);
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

/// A file that exits before it reports any test is counted by node as one that passed.
fn node(output: &str) -> Option<Tally> {
    let files = regex!(r"(?m)^(ok \d+ - .+\.[cm]?[jt]s|✔ .+\.[cm]?[jt]s \([\d.]+ms\))$")
        .find_iter(output)
        .count();
    regex!(r"(?m)^[#ℹ] duration_ms ").is_match(output).then(|| {
        let passed = sum(regex!(r"(?m)^[#ℹ] pass (\d+)$"), output);
        Tally {
            passed: if files < passed { passed - files } else { passed },
            failed: sum(regex!(r"(?m)^[#ℹ] (?:fail|cancelled) (\d+)$"), output),
        }
    })
}

fn jest(output: &str) -> Option<Tally> {
    let closing = last(regex!(r"(?m)^Test Suites: .*\nTests: .*total$"), output)?;
    let (suites, tests) = closing.split_once('\n')?;
    let [suites_failed, failed] = [suites, tests].map(|line| sum(regex!(r"(\d+) failed"), line));
    Some(Tally { passed: sum(regex!(r"(\d+) passed"), tests), failed: failed.max(suites_failed) })
}

fn mocha(output: &str) -> Option<Tally> {
    let passed =
        sum(regex!(r"(\d+) passing"), last(regex!(r"(?m)^  \d+ passing \(\w+\)$"), output)?);
    Some(Tally { passed, failed: sum(regex!(r"(?m)^  (\d+) failing$"), output) })
}

/// Only `go test -v` names the tests that pass.
fn go(output: &str) -> Option<Tally> {
    let is_whole =
        output.contains("=== RUN ") && regex!(r"(?m)^(ok|FAIL) *\t\S+\t").is_match(output);
    is_whole.then(|| Tally {
        passed: regex!(r"(?m)^--- PASS: ").find_iter(output).count(),
        failed: regex!(r"(?m)^--- FAIL: ").find_iter(output).count(),
    })
}

/// JUnit 4's own runner, JUnit 5's console, and Maven's total.
fn junit(output: &str) -> Option<Tally> {
    if let Some(line) = last(
        regex!(
            r"(?m)^OK \(\d+ tests?\)$|Tests run: \d+, +Failures: \d+(, Errors: \d+, Skipped: \d+)?$"
        ),
        output,
    ) {
        let (ran, failed) = (
            sum(regex!(r"(?:\(|run: )(\d+)"), line),
            sum(regex!(r"(?:Failures|Errors): (\d+)"), line),
        );
        return Some(Tally {
            passed: ran.saturating_sub(failed + sum(regex!(r"Skipped: (\d+)"), line)),
            failed,
        });
    }
    let closing = last(regex!(r"\[ +\d+ tests successful +\]\n\[ +\d+ tests failed"), output)?;
    Some(Tally {
        passed: sum(regex!(r"(\d+) tests successful"), closing),
        failed: sum(regex!(r"(\d+) tests failed"), closing),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closing_lines_are_counted_and_failures_named() {
        for (output, passed, failed, name) in [
            (
                "FAILED t.py::A::test_b[1 2] - x\n==== 1 failed, 2 passed, 1 skipped in 0.03s ====\n",
                2,
                1,
                Some("test_b"),
            ),
            ("3 passed in 61.20s (0:01:01)\n", 3, 0, None),
            (
                "FAIL: test_b (t.A.test_b)\nRan 5 tests in 0.1s\n\nFAILED (failures=1, skipped=2, expected failures=1)\n",
                2,
                1,
                Some("test_b"),
            ),
            (
                "running 2 tests\n---- src/lib.rs - f (line 3) stdout ----\ntest result: FAILED. 1 passed; 1 failed; 0 ignored\n",
                1,
                1,
                Some("f"),
            ),
            ("✖ adds up (1.2ms)\nℹ pass 4\nℹ fail 1\nℹ duration_ms 50\n", 4, 1, Some("adds up")),
            ("    1) adds up\n  4 passing (9ms)\n  1 failing\n", 4, 1, Some("adds up")),
            (
                "[ERROR] p.ATest.adds -- Time elapsed: 0 s <<< FAILURE!\n[ERROR] Tests run: 4, Failures: 1, Errors: 0, Skipped: 1\n",
                2,
                1,
                Some("adds"),
            ),
            (
                "MethodSource [className = 'p.A', methodName = 'adds', x]\n[   2 tests successful  ]\n[   1 tests failed  ]",
                2,
                1,
                Some("adds"),
            ),
        ] {
            let report = Report::read(output);
            assert_eq!(
                (report.tally, report.failed.first().map(|it| bare_name(it))),
                (Some(Tally { passed, failed }), name),
                "{output}"
            );
        }
    }

    #[test]
    fn a_run_that_stopped_early_has_no_count() {
        for output in [
            "all passed\nOK\n",
            "running 1 test\ntest result: ok. 1 passed; 0 failed\nrunning 3 tests\n",
        ] {
            assert_eq!(Report::read(output).tally, None);
        }
    }
}
