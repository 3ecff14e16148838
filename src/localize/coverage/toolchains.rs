//! Coverage by a toolchain's own counters. They do not tell tests apart, so the failing tests are
//! run once alone, and then all of them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use super::Coverage;
use super::counts::{Counts, Resolve, add_go, add_lcov, add_v8};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::localize::index::Index;
use crate::sandbox::Job;
use crate::testing::probe::read_report;
use crate::testing::runner::Runner;
use crate::testing::suite::{Errand, Suite};
use crate::workspace::tools::set;
use crate::workspace::view::Files;

const CARGO: &str = include_str!("cargo.sh");
/// The CPU time for building with counters. Coverage is not worth more.
const BUILD: Duration = Duration::from_secs(120);

impl Coverage {
    /// `None` where the toolchain has no counters, or the `failed` tests cannot be run alone.
    /// `test_file` holds the first of them.
    pub fn measure(
        suite: &Suite,
        index: &Index,
        failed: &BTreeSet<String>,
        test_file: Option<&Path>,
        cpu: Duration,
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let (command, words) = (&suite.command, &suite.command.words);
        let is_tape = words.first().is_some_and(|program| Path::new(program).ends_with("tape"));
        let alone = match command.runner {
            Some(Runner::Cargo | Runner::Go | Runner::Node) => command.focused(failed),
            // tape cannot pick tests by name, but a file of them is a fair start.
            None if is_tape => test_file.map(|file| vec![words[0].clone(), file.into()]),
            _ => None,
        };
        let Some(alone) = alone else { return Ok(None) };
        let failing = count(suite, index, alone, cpu, cancel)?;
        if failing.is_empty() {
            return Ok(None);
        }
        Ok(Self::of_counts(&failing, &count(suite, index, words.clone(), cpu, cancel)?))
    }
}

fn count(
    suite: &Suite,
    index: &Index,
    mut words: Vec<OsString>,
    cpu: Duration,
    cancel: &Cancel,
) -> Result<Counts> {
    let folder = suite.sandbox.scratch()?;
    let (add, variable): (fn(&mut Counts, &str, Resolve<'_>), _) = match suite.command.runner {
        Some(Runner::Cargo) => {
            words.splice(..0, ["sh", "-c", CARGO, "sh"].map(Into::into));
            (add_lcov, "RESTITCH_COVERAGE")
        }
        Some(Runner::Go) => {
            let profile = format!("-coverprofile={}", folder.path().join("profile").display());
            let at = suite.command.go_flags_at();
            words.splice(at..at, ["-covermode=count", "-coverpkg=./...", &profile].map(Into::into));
            (add_go, "RESTITCH_COVERAGE")
        }
        _ => (add_v8, "NODE_V8_COVERAGE"),
    };
    let building = if suite.command.builds() { BUILD } else { Duration::ZERO };
    let adjust = |job: &mut Job| {
        job.limits = suite.limits(2 * cpu, building);
        job.write.push(folder.path().into());
        set(job, variable, folder.path());
    };
    let errand =
        Errand { words: &words, program: &Files::new(), cpu, trace: None, is_clean: false };
    suite.run_with(&errand, adjust, cancel)?;
    // Reports give a file's URL, its absolute path or its module's. The longest tail is the file.
    let resolve = |name: &str| {
        let is_foreign =
            ["/node_modules/", "/.cargo/", "/rustc/"].iter().any(|it| name.contains(it));
        let mut tails = name.match_indices('/').map(|(at, _)| Path::new(&name[at + 1..]));
        let file = &index.0[tails.find_map(|tail| index.position(tail)).filter(|_| !is_foreign)?];
        Some((file.path.clone(), file.text()))
    };
    let mut counts = Counts::new();
    for entry in folder.path().read_dir().into_iter().flatten().flatten() {
        let report = read_report(&entry.path()).unwrap_or_default();
        add(&mut counts, &String::from_utf8_lossy(&report), &resolve);
    }
    Ok(counts)
}
