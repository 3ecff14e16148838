//! How often each line ran, from the reports of V8, Go and LLVM.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

/// By file and line, from 1.
pub type Counts = BTreeMap<(PathBuf, usize), u64>;

/// The project's file that a report means, and its text.
pub type Resolve<'a> = &'a dyn Fn(&str) -> Option<(PathBuf, &'a [u8])>;

#[derive(Deserialize)]
struct V8Report {
    result: Vec<Script>,
}

#[derive(Deserialize)]
struct Script {
    url: String,
    functions: Vec<Function>,
}

#[derive(Deserialize)]
struct Function {
    ranges: Vec<Block>,
}

/// Offsets count UTF-16 units.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Block {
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

/// Each line of a profile is `file:line.column,line.column statements count`.
pub fn add_go(counts: &mut Counts, report: &str, resolve: Resolve<'_>) {
    let block = |line: &str| {
        let (file, rest) = line.rsplit_once(':')?;
        let numbers: Vec<u64> =
            rest.split(['.', ',', ' ']).filter_map(|it| it.parse().ok()).collect();
        let (&[first, _, last, _, _, count], (path, text)) = (&numbers[..], resolve(file)?) else {
            return None;
        };
        Some((path, first as usize..=text.len().min(last as usize), count))
    };
    for (path, lines, count) in report.lines().filter_map(block) {
        lines.for_each(|line| add(counts, &path, line, count));
    }
}

/// `SF:file` starts a file, and `DA:line,count` gives one of its lines.
pub fn add_lcov(counts: &mut Counts, report: &str, resolve: Resolve<'_>) {
    let mut file = None;
    for line in report.lines() {
        let numbers = || {
            let (number, count) = line.strip_prefix("DA:")?.split_once(',')?;
            Some((number.parse().ok()?, count.parse().ok()?))
        };
        if let Some(name) = line.strip_prefix("SF:") {
            file = resolve(name).map(|(path, _)| path);
        } else if let Some((path, (number, count))) = file.as_ref().zip(numbers()) {
            add(counts, path, number, count);
        }
    }
}

fn add(counts: &mut Counts, path: &std::path::Path, line: usize, count: u64) {
    let sum = counts.entry((path.into(), line)).or_default();
    *sum = sum.saturating_add(count);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_gives_the_count_of_each_line() {
        let resolve =
            |name: &str| name.ends_with("/a").then(|| ("a".into(), "é😀\n  b\nc\n".as_bytes()));
        let v8 = r#"{"result": [{"url": "file:///p/a", "functions": [{"ranges": [
            {"startOffset": 0, "endOffset": 10, "count": 3}, {"startOffset": 6, "endOffset": 7, "count": 0}]}]}]}"#;
        let go =
            "mode: count\nm/a:1.2,1.9 1 3\nm/a:2.1,2.9 1 0\nm/a:3.1,3.9 1 3\nm/b:1.1,1.2 1 7\n";
        let lcov = "SF:/p/a\nDA:1,3\nDA:2,0\nDA:3,3\nend_of_record\nSF:/p/b\nDA:1,7\n";
        for (add, report) in
            [(add_v8 as fn(&mut Counts, &str, Resolve<'_>), v8), (add_go, go), (add_lcov, lcov)]
        {
            let mut counts = Counts::new();
            add(&mut counts, report, &resolve);
            assert_eq!(Vec::from_iter(counts.into_values()), [3, 0, 3], "{report}");
        }
    }
}
