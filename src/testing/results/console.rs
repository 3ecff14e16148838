//! Runners that only print: ctest, JUnit's own, and any that the probe did not reach.

use super::{Results, Test, TestOutcome};
use crate::text::regex;

pub fn ctest(console: &str, results: &mut Results) {
    for line in regex!(r"(?m)^ *\d+/\d+ Test +#\d+: (.+?) \.* *(?:\*\*\*)?(Passed|Skipped|Not Run \(Disabled|[A-Z]).* sec$").captures_iter(console) {
        let (_, [name, word]) = line.extract();
        let outcome = match word {
            "Passed" => TestOutcome::Passed,
            _ if word.len() > 1 => TestOutcome::Skipped,
            _ => TestOutcome::Failed,
        };
        let next = regex!(r"(?m)^ +Start +\d+: |^ *\d+/\d+ Test |^\d+% tests passed");
        let said = next.split(&console[line.get_match().end()..]).next().unwrap_or_default();
        (results.has_runner, results.trusts_exit_status) = (true, true);
        results.tests.push(Test::new(name, outcome).saying(said));
    }
}

/// `JUnitCore`, and JUnit 5's console launcher. They name only the tests that fail.
pub fn junit(console: &str, results: &mut Results) {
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
        results
            .tests
            .push(Test { is_test: false, ..Test::new(id, TestOutcome::Failed) }.saying(said));
    }
}

/// The closing lines of pytest, unittest and jest, where a wrapper has kept the probe from them.
pub fn summaries(console: &str, results: &mut Results) {
    let closing = regex!(
        r"(?m)^=* ?\d+ (failed|passed).* in \d+\.\d+s.*|^Tests: .* total$|^Ran \d+ tests? in \S+\n\n(OK|FAILED).*"
    );
    for line in closing.find_iter(console).map(|it| it.as_str()) {
        let sum = |pattern: &regex::Regex| {
            let numbers =
                pattern.captures_iter(line).flat_map(|it| it.extract::<1>().1[0].parse::<u32>());
            numbers.map(|it| it as usize).sum::<usize>()
        };
        let unpassed = sum(regex!(r"(?:failures|errors|skipped)=(\d+)"));
        results.add_unnamed(sum(regex!(r"(\d+) passed|^Ran (\d+)")).saturating_sub(unpassed));
        let failure = Test { is_test: false, ..Test::new("unnamed failures", TestOutcome::Failed) };
        results.tests.extend(regex!(r"\d (failed|error)|FAILED").is_match(line).then_some(failure));
    }
}
