//! The Test Anything Protocol (TAP), which `node --test`, bats and others write.

use super::Runner;
use crate::testing::results::{Results, TestOutcome, TestResult};
use crate::text::regex;

pub const RUNNER: Runner = Runner {
    report: Some(("tap", read)),
    result_line: Some(|| regex!(r"^ *(?<failed>not )?ok \d+( -)? ?(?<name>[^#]*)$")),
    ..Runner::DEFAULT
};

/// One `ok` or `not ok`, with the comment that came last before it and the block below it.
pub struct TapPoint<'a> {
    /// The names of the subtests that it lies in.
    within: Vec<&'a str>,
    pub comment: (usize, &'a str),
    pub name: &'a str,
    pub outcome: TestOutcome,
    pub block: String,
    /// The comments since the point before it, in which node passes on what a file has printed.
    printed: String,
}

/// Parses the test points of `text`. It also returns whether their number matches the plan, and the
/// last comment.
pub fn points(text: &str) -> (Vec<TapPoint<'_>>, bool, (usize, &str)) {
    let mut points = Vec::<TapPoint<'_>>::new();
    let mut within = Vec::new();
    let mut comment = (0, "");
    let mut planned = 0;
    let mut seen = 0;
    let mut in_block = false;
    let mut has_plan = false;
    let mut printed = String::new();
    for (number, line) in text.lines().enumerate() {
        let depth = (line.len() - line.trim_start().len()) / 4;
        let bare = line.trim_start();
        if in_block || bare == "---" {
            in_block = bare != "...";
            points.last_mut().into_iter().for_each(|it| it.block += &format!("{line}\n"));
        } else if let Some(name) = bare.strip_prefix("# Subtest: ") {
            within.truncate(depth);
            within.push(name);
        } else if let Some(found) =
            regex!(r"^(not )?ok \d+(?: -)? ?(.*?)( *# *(?i:skip|todo)\b.*| # time=.*)?$")
                .captures(bare)
        {
            let outcome =
                match (found.get(1), found.get(3).filter(|it| !it.as_str().contains("time="))) {
                    (_, Some(_)) => TestOutcome::Skipped,
                    (Some(_), None) => TestOutcome::Failed,
                    (None, None) => TestOutcome::Passed,
                };
            within.truncate(depth);
            seen += usize::from(depth == 0);
            let name = found.get(2).map_or("", |it| it.as_str());
            points.push(TapPoint {
                within: within.clone(),
                comment,
                name,
                outcome,
                block: String::new(),
                printed: std::mem::take(&mut printed),
            });
        } else if let Some(Ok(count)) =
            line.strip_prefix("1..").and_then(|it| it.split(' ').next()).map(str::parse::<u32>)
        {
            planned += count as usize;
            has_plan = true;
        } else if let Some(text) = line.strip_prefix("# ") {
            comment = (number, text);
            printed += &format!("{text}\n");
            // bats and Perl explain a failure in comments.
            points
                .last_mut()
                .filter(|it| !it.block.contains("---"))
                .into_iter()
                .for_each(|it| it.block += &format!("{text}\n"));
        }
    }
    (points, has_plan && planned == seen, comment)
}

/// Reads `text` if it has a TAP version or a plan. Without either, a line that begins with `ok` may
/// be any output.
pub fn read(text: &str, results: &mut Results) {
    if !regex!(r"(?m)^(TAP version \d+|1\.\.\d+)$").is_match(text) {
        return;
    }
    let (points, is_whole, _) = points(text);
    results.has_runner = true;
    results.is_unfinished |= !is_whole;
    for TapPoint { within, name, outcome, block, printed, .. } in points {
        // node reports a suite, and a file that has no tests or does not load, as it does a test.
        let is_file = regex!(r"^(\S+|/.*)\.[cm]?[jt]sx?$").is_match(name) && within.is_empty();
        let is_test = !is_file && !block.contains("type: 'suite'");
        results.trusts_exit_status |= is_file;
        let is_own = !block.contains("subtestsFailed");
        if is_test || is_own && (is_file || outcome == TestOutcome::Failed) {
            let test = TestResult {
                is_test,
                ..TestResult::new([within, vec![name]].concat().join("::"), outcome)
            };
            results.tests.push(test.with_message(if is_file {
                &printed
            } else if is_own {
                &block
            } else {
                ""
            }));
        }
    }
}
