//! `node --test`, and the test script of a package. The probe has Node report in TAP, which `tap`
//! reads, and coverage comes from V8's counters.

use std::ffi::OsString;
use std::path::Path;

use serde::Deserialize;

use super::{CoverageTool, Runner, SelectedTests, Selection, UsualCommand, any_of, file_contains};
use crate::testing::line_counts::{Counts, Resolve, add};
use crate::text::regex;

pub const RUNNER: Runner = Runner {
    is_command: |line| regex!(r"^node --test( |$)").is_match(line),
    usual_command,
    select: Some(select),
    coverage: Some(COVERAGE),
    ..Runner::DEFAULT
};

pub const COVERAGE: CoverageTool =
    CoverageTool { variable: "NODE_V8_COVERAGE", instrument: |_, _| {}, read: add_v8 };

fn select(_: &[OsString], SelectedTests { names, .. }: &SelectedTests<'_>) -> Selection {
    Selection { at: 2, words: vec![format!("--test-name-pattern={}", any_of(names))] }
}

fn usual_command(root: &Path) -> Option<UsualCommand> {
    let says = |text| file_contains(root, "package.json", text);
    if !says("\"test\"") || says("no test specified") {
        return None;
    }
    let managers =
        [("pnpm test", "pnpm-lock.yaml"), ("yarn test", "yarn.lock"), ("npm test", "package.json")];
    managers.into_iter().find(|(_, file)| root.join(file).exists())
}

#[derive(Deserialize)]
struct V8Report {
    result: Vec<V8Script>,
}

#[derive(Deserialize)]
struct V8Script {
    url: String,
    functions: Vec<V8Function>,
}

#[derive(Deserialize)]
struct V8Function {
    ranges: Vec<V8Block>,
}

/// Offsets count UTF-16 units.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct V8Block {
    start_offset: usize,
    end_offset: usize,
    count: u64,
}

/// A line has the count of the innermost block around its first character.
pub fn add_v8(counts: &mut Counts, report: &str, resolve: Resolve<'_>) {
    for script in serde_json::from_str(report).map_or(vec![], |it: V8Report| it.result) {
        let Some((path, text)) = resolve(&script.url) else { continue };
        let blocks: Vec<_> = script.functions.iter().flat_map(|it| &it.ranges).collect();
        let mut offset = 0;
        for (number, line) in (1..).zip(String::from_utf8_lossy(text).split_inclusive('\n')) {
            let first = offset + crate::source::indentation(line);
            let around =
                blocks.iter().filter(|it| (it.start_offset..it.end_offset).contains(&first));
            if let Some(block) = around.min_by_key(|it| it.end_offset - it.start_offset) {
                add(counts, &path, number, block.count);
            }
            offset += line.encode_utf16().count();
        }
    }
}
