//! Tests mutants of a project whose tests pass, to find those that would make good benchmark tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rayon::prelude::*;

use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::localize::locations;
use crate::localize::targets::EditTargets;
use crate::patch::{Patch, rewrite};
use crate::problem::Location;
use crate::project::ResolvedRequest;
use crate::sandbox::{End, Options};
use crate::source::{Function, Language, clip};
use crate::testing::invocation::Invocation;
use crate::testing::output;
use crate::testing::probe::TracedTests;
use crate::testing::progress::Renewal;
use crate::testing::results::TestOutcome;
use crate::testing::run::TestRun;
use crate::testing::suite::Suite;
use crate::text::regex;
use crate::validate::baseline_runs::baseline_cpu;
use crate::validate::blame;
use crate::validate::oracle::candidate_cpu;
use crate::workspace::roles;
use crate::workspace::source_file::SourceFile;
use crate::workspace::view::Files;

pub struct Planter {
    suite: Suite,
    files: BTreeMap<PathBuf, SourceFile>,
    /// A location for each function that may be mutated. A line that may not be has a weight of 0.
    pub locations: Vec<Location>,
    passed: BTreeSet<String>,
    cpu: Duration,
}

/// The tests that fail on a mutant.
pub struct KillingTests {
    /// Their ids. This is empty if the runner does not name its tests.
    pub failed: BTreeSet<String>,
    /// The ids in `failed` that passed before under the same id, so that a task can refer to them.
    pub nameable: Vec<String>,
}

impl Planter {
    pub fn open(resolved: ResolvedRequest, options: &Options, cancel: &Cancel) -> Result<Self> {
        let suite = Suite::new(resolved.suite_config(), options, cancel)?;
        let given = &Files::new();
        let run = |trace| {
            let plain = Invocation::new(&suite.command.words, given, baseline_cpu());
            suite.run_with(&Invocation { trace, renewal: Renewal::NewOutput, ..plain }, cancel)
        };
        let baseline = run(None)?;
        let none = BTreeSet::new();
        blame::check(&suite, &baseline, &baseline.results.failed())?;
        if !baseline.is_green() {
            let failed = clip(&Vec::from_iter(baseline.results.failed()).join("\n"), 1200);
            let told =
                if failed.is_empty() { output::excerpt(&baseline.failures(None)) } else { failed };
            return Err(Error::Input(format!(
                "the tests must pass before a bug is planted; mend these, or leave them out of the command:\n{told}"
            )));
        }
        let again = run(Some(TracedTests::Failing(&none)))?;
        let mut ran = BTreeSet::new();
        for (path, lines) in again.results.tests.iter().flat_map(|test| &test.lines) {
            ran.extend(lines.iter().map(|&line| (path.as_path(), line)));
        }
        let EditTargets { files, folders, points } = resolved.places;
        let files = sources(&suite, files, &folders);
        let is_meant = |file: &SourceFile, function: &Function| {
            let lines = file.lines_of(&function.range);
            let mut here = points.iter().filter(|point| point.path == file.path).peekable();
            here.peek().is_none() || here.any(|point| lines.contains(&point.line))
        };
        let functions = files.values().flat_map(|file| {
            let tested = file.outline.functions.iter().filter(|it| file.outline.is_tested_code(it));
            tested.map(move |function| (file, function))
        });
        let locations = functions.filter(|(file, function)| is_meant(file, function));
        let locations =
            Vec::from_iter(locations.filter_map(|(file, function)| location(file, function, &ran)));
        if locations.is_empty() {
            return Err(Error::Input(
                "the tests run no function there that a bug could go into; name other places, or \
                 install the project with `pip install -e` if the tests import another copy"
                    .into(),
            ));
        }
        // An id that holds a random value will never be seen again.
        let passed = &baseline.results.passed() & &again.results.ids(|_| true);
        let cpu = candidate_cpu(&suite, baseline.elapsed.min(again.elapsed));
        Ok(Self { suite, files, locations, passed, cpu })
    }

    /// The patch that puts `code` in place of a location, unless that would touch a test or cannot be
    /// written.
    pub fn mutant(&self, location: &Location, code: &str) -> Option<Patch> {
        let file = &self.files[&location.path];
        let after = rewrite::edit(file, file.text(), &location.span(), code)?;
        Some(Patch::default().with_file(&file.path, file.bytes.as_ref(), &after))
    }

    /// The tests that fail on `bug`. Returns `None` unless the code compiles, the tests finish, and
    /// the same ones fail twice.
    pub fn killing_tests(&self, bug: &Patch, cancel: &Cancel) -> Result<Option<KillingTests>> {
        let run = || self.suite.run(&self.suite.command.words, &bug.files(), self.cpu, cancel);
        let first = run()?;
        let failed = first.results.failed();
        if !self.is_usable_failure(&first) || run()?.results.failed() != failed {
            return Ok(None);
        }
        Ok(Some(KillingTests {
            nameable: failed.intersection(&self.passed).cloned().collect(),
            failed,
        }))
    }

    fn is_usable_failure(&self, run: &TestRun) -> bool {
        let TestRun { results, end, tampered, .. } = run;
        // An undefined name makes an unrealistic bug, since a compiler would have rejected it.
        let is_unknown = |it: &&str| regex!(r"\b(Name|UnboundLocal|Reference)Error\b").is_match(it);
        matches!(end, End::Exited(1..))
            && !run.has_compile_error()
            && !results.is_unfinished
            && tampered.is_empty()
            && results.tests.iter().all(|it| it.is_test || it.outcome != TestOutcome::Failed)
            && (self.passed.is_empty() || !results.failed().is_empty())
            && !run.failures(None).iter().any(is_unknown)
            && blame::check(&self.suite, run, &results.failed()).is_ok()
    }
}

/// The `named` files and the source files in `folders`. If there are neither, all the project's own
/// source files.
fn sources(
    suite: &Suite,
    named: Vec<SourceFile>,
    folders: &[PathBuf],
) -> BTreeMap<PathBuf, SourceFile> {
    let layout = &suite.view.layout;
    let is_wanted = |path: &&Path| match named.is_empty() && folders.is_empty() {
        true => !roles::is_aside(path),
        false => folders.iter().any(|folder| path.starts_with(folder)),
    };
    let paths = layout.files().filter(|path| Language::of(path).is_some()).filter(is_wanted);
    let found = Vec::from_iter(paths).into_par_iter();
    let found: Vec<_> =
        found.filter_map(|path| SourceFile::named(&layout.root, path, false).ok()).collect();
    // A diff is kept as JSON, which holds only UTF-8.
    let files = found.into_iter().chain(named).filter(|file| str::from_utf8(file.text()).is_ok());
    files.map(|file| (file.path.clone(), file)).collect()
}

/// The location for a function. Only the lines of its body that `ran` may change, or all of them if
/// nothing was traced.
fn location(
    file: &SourceFile,
    function: &Function,
    ran: &BTreeSet<(&Path, usize)>,
) -> Option<Location> {
    let is_traced = !ran.is_empty() && Language::of(&file.path) == Some(Language::Python);
    let head = file.line_at(function.head_end.min(function.range.end).saturating_sub(1));
    let may_change = |line| line > head && (!is_traced || ran.contains(&(&*file.path, line)));
    let lines = Vec::from_iter(file.lines_of(&function.range).map(may_change).map(f64::from));
    let location = locations::around_function(file, function, 1.0).into_iter().next()?;
    lines.contains(&1.0).then_some(Location { lines, ..location })
}
