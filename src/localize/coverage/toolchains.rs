//! Coverage by a toolchain's own counters. They do not tell tests apart, so the failing tests are
//! run once alone, and then all of them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use super::Coverage;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::localize::index::SourceIndex;
use crate::sandbox::Job;
use crate::testing::line_counts::Counts;
use crate::testing::probe::read_report;
use crate::testing::runners::CoverageTool;
use crate::testing::suite::{Invocation, Suite};
use crate::workspace::tools::set;
use crate::workspace::view::Files;

/// The most CPU time that is spent on building with coverage counters.
const BUILD: Duration = Duration::from_secs(120);

impl Coverage {
    /// Measures the coverage of the `failed` tests, the first of which is in `test_file`. Returns
    /// `None` if the toolchain has no counters, or if those tests cannot be run alone.
    pub fn measure(
        suite: &Suite,
        index: &SourceIndex,
        failed: &BTreeSet<String>,
        test_file: Option<&Path>,
        cpu: Duration,
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let Some((tool, alone)) = suite.command.coverage(failed, test_file) else {
            return Ok(None);
        };
        let given = &Files::new();
        let failing = count_lines(suite, index, tool, (alone, given), cpu, cancel)?;
        if failing.is_empty() {
            return Ok(None);
        }
        Ok(Self::of_counts(
            &failing,
            &count_lines(suite, index, tool, (suite.command.words.clone(), given), cpu, cancel)?,
        ))
    }
}

/// Runs the `words` on a `program`, and returns how often each line of the indexed files ran.
pub fn count_lines(
    suite: &Suite,
    index: &SourceIndex,
    tool: CoverageTool,
    (mut words, program): (Vec<OsString>, &Files),
    cpu: Duration,
    cancel: &Cancel,
) -> Result<Counts> {
    let folder = suite.sandbox.scratch()?;
    (tool.instrument)(&mut words, folder.path());
    let building = if suite.command.builds() { BUILD } else { Duration::ZERO };
    let adjust = |job: &mut Job| {
        job.limits = suite.limits(2 * cpu, building);
        job.write.push(folder.path().into());
        set(job, tool.variable, folder.path());
    };
    let invocation = Invocation { words: &words, program, cpu, trace: None, is_clean: false };
    suite.run_with(&invocation, adjust, cancel)?;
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
    for entry in folder.path().read_dir().into_iter().flatten().flatten() {
        let report = read_report(&entry.path()).unwrap_or_default();
        (tool.read)(&mut counts, &String::from_utf8_lossy(&report), &resolve);
    }
    Ok(counts)
}
