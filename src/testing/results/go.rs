//! What `go test -v` prints, or the same within `-json`.

use std::collections::HashMap;

use super::{Results, Test, TestOutcome};
use crate::text::regex;

pub fn read(console: &str, results: &mut Results) {
    let plain = |line: &str| {
        let event = line
            .starts_with("{\"Time\"")
            .then(|| serde_json::from_str::<serde_json::Value>(line).ok())
            .flatten();
        event.map_or(line.to_owned(), |it| {
            it["Output"].as_str().unwrap_or_default().trim_end().to_owned()
        })
    };
    // Each test with its log, its place by name within the package, and the one that is printing.
    let (mut tests, mut places, mut current) = (Vec::new(), HashMap::new(), None);
    for line in console.lines().map(plain) {
        if let Some(found) =
            regex!(r"^(?:=== | *--- )(RUN|CONT|NAME|PAUSE|PASS|FAIL|SKIP):? +(\S+)").captures(&line)
        {
            let (_, [word, name]) = found.extract();
            if word == "RUN" {
                places.insert(name.to_owned(), tests.len());
                tests.push((name.to_owned(), None, String::new()));
            }
            current = places.get(name).copied();
            let outcomes = [
                ("PASS", TestOutcome::Passed),
                ("FAIL", TestOutcome::Failed),
                ("SKIP", TestOutcome::Skipped),
            ];
            if let Some((at, (_, outcome))) =
                current.zip(outcomes.into_iter().find(|it| it.0 == word))
            {
                tests[at].1 = Some(outcome);
            }
        } else if regex!(r"^(ok +|FAIL|PASS|\? +)(\t|$)").is_match(&line) {
            current = None;
        } else if let Some(at) = current {
            tests[at].2 += &(line + "\n");
        }
    }
    for (name, outcome, log) in tests {
        (results.has_runner, results.is_unfinished) =
            (true, results.is_unfinished || outcome.is_none());
        results.tests.push(Test::new(name, outcome.unwrap_or(TestOutcome::Failed)).saying(&log));
    }
}
