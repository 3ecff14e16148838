//! The last resort for results: the totals that a runner prints when it ends.

use crate::testing::results::{Results, TestOutcome, TestResult};
use crate::text::regex;

/// Reads the closing lines of pytest, unittest and jest, for when a wrapper has kept the probe from
/// loading.
pub fn read(console: &str, results: &mut Results) {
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
        let failure = TestResult {
            is_test: false,
            ..TestResult::new("unnamed failures", TestOutcome::Failed)
        };
        results.tests.extend(regex!(r"\d (failed|error)|FAILED").is_match(line).then_some(failure));
    }
}
