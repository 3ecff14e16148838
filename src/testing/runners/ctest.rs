//! CMake's ctest, whose results are read from what it prints.

use super::Runner;
use crate::testing::results::{Results, TestOutcome, TestResult};
use crate::text::regex;

pub const RUNNER: Runner = Runner {
    read_console: Some(read),
    result_line: Some(|| regex!(r"Test +#\d+: (?<name>\S+) \.* *(Passed|(?<failed>\*\*\*[FET]))")),
    ..Runner::DEFAULT
};

fn read(console: &str, results: &mut Results) {
    for line in regex!(r"(?m)^ *\d+/\d+ Test +#\d+: (.+?) \.* *(?:\*\*\*)?(Passed|Skipped|Not Run \(Disabled|[A-Z]).* sec$").captures_iter(console) {
        let (_, [name, word]) = line.extract();
        let outcome = match word {
            "Passed" => TestOutcome::Passed,
            _ if word.len() > 1 => TestOutcome::Skipped,
            _ => TestOutcome::Failed,
        };
        let next = regex!(r"(?m)^ +Start +\d+: |^ *\d+/\d+ Test |^\d+% tests passed");
        let said = next.split(&console[line.get_match().end()..]).next().unwrap_or_default();
        results.has_runner = true;
results.trusts_exit_status = true;
        results.tests.push(TestResult::new(name, outcome).with_message(said));
    }
}
