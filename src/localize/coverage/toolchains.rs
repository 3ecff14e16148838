//! Coverage by a toolchain's own counters. They do not tell tests apart, so the counts of the failing
//! tests alone are compared with those of all the tests. Counters can make a test three times as slow,
//! so a slow suite has only its failing tests counted.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use super::Coverage;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::localize::index::SourceIndex;
use crate::testing::invocation::Invocation;
use crate::testing::line_counts::Counts;
use crate::testing::runners::CoverageTool;
use crate::testing::suite::Suite;
use crate::workspace::view::Files;

impl Coverage {
    /// Measures the coverage of the `failed` tests, the first of which is in `test_file`. Returns
    /// `None` if the toolchain has no counters, or if those tests cannot be run alone.
    pub fn measure(
        suite: &Suite,
        index: &SourceIndex,
        (failed, test_file): (&BTreeSet<String>, Option<&Path>),
        is_slow: bool,
        cpu: Duration,
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let Some((tool, alone)) = suite.command.coverage(failed, test_file) else {
            return Ok(None);
        };
        let given = &Files::new();
        let failing = count_lines(suite, index, tool, (&alone, given), cpu, cancel)?;
        if failing.is_empty() || is_slow {
            return Ok(Self::of_counts(&failing, None));
        }
        let all = count_lines(suite, index, tool, (&suite.command.words, given), cpu, cancel)?;
        Ok(Self::of_counts(&failing, Some(&all)))
    }
}

/// Runs the `words` on a `program`, and returns how often each line of the indexed files ran.
pub fn count_lines(
    suite: &Suite,
    index: &SourceIndex,
    tool: CoverageTool,
    (words, program): (&[OsString], &Files),
    cpu: Duration,
    cancel: &Cancel,
) -> Result<Counts> {
    let invocation =
        Invocation { counters: Some(tool), ..Invocation::new(words, program, 2 * cpu) };
    let reports = suite.run_with(&invocation, cancel)?.counters;
    // A report names a file by its URL, its absolute path or its module's path. The longest suffix
    // of that name which is in the index identifies the file.
    let resolve = |name: &str| {
        let is_foreign =
            ["/node_modules/", "/.cargo/", "/rustc/"].iter().any(|it| name.contains(it));
        if is_foreign {
            return None;
        }
        let mut tails = name.match_indices('/').map(|(at, _)| Path::new(&name[at + 1..]));
        let file = &index.0[tails.find_map(|tail| index.position(tail))?];
        let patched = program.get(&file.path).and_then(Option::as_deref);
        Some((file.path.clone(), patched.unwrap_or(file.text())))
    };
    let mut counts = Counts::new();
    reports.iter().for_each(|report| (tool.read)(&mut counts, report, &resolve));
    Ok(counts)
}
