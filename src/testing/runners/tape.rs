//! tape. It reports in TAP, with a line for each assertion instead of each test.

use std::ffi::OsString;
use std::path::Path;

use super::Runner;
use super::tap::points;
use crate::testing::results::{Results, TestOutcome, TestResult};

pub const RUNNER: Runner = Runner { report: Some(("tape", read)), ..Runner::DEFAULT };

/// Groups the assertions into tests, each of which starts with a comment. An assertion cannot be
/// identified by its own text, which may hold the values that it compares.
fn read(text: &str, results: &mut Results) {
    if !text.contains("TAP version") {
        return;
    }
    let (points, is_whole, last) = points(text);
    results.has_runner = true;
    results.is_unfinished |= !is_whole;
    for test in points
        .chunk_by(|a, b| a.comment == b.comment)
        .filter(|it| is_whole || it[0].comment != last)
    {
        let of = |outcome| test.iter().filter(move |it| it.outcome == outcome);
        // An assertion may be skipped for good in a test that still has to pass.
        let outcome = [TestOutcome::Failed, TestOutcome::Passed]
            .into_iter()
            .find(|it| of(*it).next().is_some());
        let said =
            of(TestOutcome::Failed).take(2).map(|it| format!("not ok {}\n{}", it.name, it.block));
        results.tests.push(
            TestResult::new(test[0].comment.1, outcome.unwrap_or(TestOutcome::Skipped))
                .with_message(&String::from_iter(said)),
        );
    }
    // An exception ends tape's process, so the test that was running has failed.
    results.tests.extend(
        (!is_whole && !last.1.is_empty()).then(|| TestResult::new(last.1, TestOutcome::Failed)),
    );
}

/// If `words` start tape, the words that run only `test_file`. tape cannot pick tests by name.
pub fn select_file(words: &[OsString], test_file: &Path) -> Option<Vec<OsString>> {
    let is_launcher =
        |word: &OsString| ["node", "npx"].iter().any(|it| Path::new(word).ends_with(it));
    let at = usize::from(is_launcher(words.first()?));
    Path::new(words.get(at)?)
        .ends_with("tape")
        .then(|| [&words[..=at], &[test_file.into()]].concat())
}
