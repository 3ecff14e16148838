//! How often each line ran, in one form for every toolchain's coverage report.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// How often each line ran, by file and line. Lines are counted from 1.
pub type Counts = BTreeMap<(PathBuf, usize), u64>;

/// Maps a file's name in a report to the project's file and its text.
pub type Resolve<'a> = &'a dyn Fn(&str) -> Option<(PathBuf, &'a [u8])>;

/// Adds `count` runs of a line.
pub fn add(counts: &mut Counts, path: &Path, line: usize, count: u64) {
    let sum = counts.entry((path.into(), line)).or_default();
    *sum = sum.saturating_add(count);
}
