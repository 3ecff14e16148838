//! What `cargo test` prints. Its harness has no other stable way to report.

use std::collections::BTreeMap;

use super::{Results, Test, TestOutcome};
use crate::text::regex;

pub fn read(console: &str, results: &mut Results) {
    let binaries = Vec::from_iter(regex!(r"(?m)^running \d+ tests?$").split(console).skip(1));
    // A binary with a harness of its own has run tests that we know nothing of.
    let started = regex!(r"(?m)^ +(Running|Doc-tests) ").find_iter(console).count();
    results.has_runner |= !binaries.is_empty() && binaries.len() >= started;
    for text in binaries {
        let end = regex!(r"(?m)^test result: \w+\. (\d+) passed").captures(text);
        let text = end.as_ref().map_or(text, |it| &text[..it.get_match().start()]);
        let (listing, details) = text.split_once("\nfailures:\n").unwrap_or((text, ""));
        let (messages, failed) = details.rsplit_once("\nfailures:\n").unwrap_or(("", details));
        // With --nocapture a test's own output comes before its outcome, so the last list decides.
        let mut tests = BTreeMap::new();
        for line in regex!(r"(?m)^test (.+?)(?: - should panic| - compile(?: fail)?)? \.\.\. (\w*)")
            .captures_iter(listing)
        {
            let (_, [name, word]) = line.extract();
            tests.insert(
                order(name),
                match word {
                    "ignored" => TestOutcome::Skipped,
                    "FAILED" => TestOutcome::Failed,
                    _ if word == "ok" || end.is_some() => TestOutcome::Passed,
                    _ => TestOutcome::Failed,
                },
            );
        }
        let failed = failed.lines().filter_map(|it| it.strip_prefix("    "));
        tests.extend(failed.map(|name| (order(name), TestOutcome::Failed)));
        let named = tests.values().filter(|it| **it == TestOutcome::Passed).count();
        for ((id, _, name), outcome) in tests {
            let message =
                messages.split_once(&format!("---- {name} stdout ----\n")).unwrap_or_default().1;
            results.tests.push(
                Test::new(id, outcome).saying(message.split("\n---- ").next().unwrap_or_default()),
            );
        }
        results.is_unfinished |= end.is_none();
        results.add_unnamed(
            end.map_or(0, |it| it[1].parse().unwrap_or(0_usize)).saturating_sub(named),
        );
    }
}

/// A doctest's line moves with any edit above it, so it only tells the order of an item's examples.
fn order(name: &str) -> (&str, usize, &str) {
    let (id, line) = name.rsplit_once(" (line ").unwrap_or((name, ""));
    (id, line.trim_end_matches(')').parse().unwrap_or(0), name)
}
