//! Presents a user's project to the search as a [`Problem`].
//!
//! This module only connects others. It runs the baseline, asks `localize` where the bug may be,
//! has `patch` turn replies into candidates, and gives the candidates to `validate`.

mod baseline;
mod early;
mod request;
mod verification;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bstr::ByteSlice;

use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::localize::ranking::Ranking;
use crate::localize::{Localizer, locations};
use crate::patch::{Patch, Snapshot, guard, rewrite};
use crate::problem::{
    Brief, Given, LineError, Listing, Location, Problem, RepairContext, Rewrite, Scope, Verdict,
};
use crate::sandbox::Options;
use crate::source::clip;
use crate::testing::warm::WarmTests;
use crate::testing::{git, output};
use crate::validate::oracle::Oracle;
use crate::validate::{PatchEvidence, Validator, canary};
use crate::workspace::source_file::SourceFile;

pub use self::baseline::Baseline;
pub use self::early::EarlyProject;
pub use self::request::{ProjectRequest, ResolvedRequest};
pub use self::verification::{PatchSource, VerifyStatus, verify};
pub use crate::testing::progress::{FirstFailure, RunProgress, SharedProgress};
pub use crate::validate::patch_coverage::PatchCoverage;

/// Roughly the shortest time that a verdict takes in a warm interpreter, in a new process, and
/// after a build.
const FORK_SECONDS: f64 = 0.125;
const LAUNCH_SECONDS: f64 = 0.5;
const BUILD_SECONDS: f64 = 2.0;
const MOST_REJECTIONS_SHOWN: usize = 3;

/// A project whose tests have been run, and which a search can repair.
pub struct Project {
    pub(crate) validator: Validator,
    localizer: Arc<Localizer>,
    brief: Brief,
    /// The files that the user or the failure names, and that may be edited.
    named_files: Vec<PathBuf>,
}

impl Project {
    /// Runs the tests on the code as given, and finds the suspects.
    pub fn open(resolved: ResolvedRequest, options: &Options, cancel: &Cancel) -> Result<Self> {
        Self::from_baseline(Baseline::run(resolved, options, cancel)?, cancel)
    }

    /// Localizes the fault that the baseline shows, if it shows one, and prepares for a search.
    pub(crate) fn from_baseline(baseline: Baseline, cancel: &Cancel) -> Result<Self> {
        let start = baseline.start;
        let mut project = Self::localized(baseline, cancel)?;
        if !project.validator.baseline.is_green() {
            project.prepare(cancel)?;
            let seconds = start.elapsed().as_secs_f64();
            project.brief.given.iter_mut().for_each(|given| given.seconds = seconds);
        }
        Ok(project)
    }

    /// A project that can judge patches, and cannot be searched yet.
    fn localized(baseline: Baseline, cancel: &Cancel) -> Result<Self> {
        let Baseline {
            suite,
            oracle,
            run,
            coverage,
            request,
            index,
            snapshot,
            points,
            history,
            named_files,
            ..
        } = baseline;
        let mut localizer = Localizer::new(index, history, points, request.hint.clone());
        localizer.coverage = coverage;
        localizer.ranking = request.ranker.map(Ranking::new);
        localizer.is_fault_known = request.is_fault_known;
        let mut failure = Verdict::pass();
        if !run.is_green() {
            failure = localizer.locate(oracle.judge(&run), &Patch::default());
            let Oracle { wanted, is_slow, cpu, .. } = &oracle;
            localizer.measure_coverage(&suite, &failure, wanted, *is_slow, *cpu, cancel)?;
            localizer.read_commits(&suite, &oracle.wanted, cancel);
            // The commits may tell what a missing name has been renamed to.
            failure = localizer.locate(oracle.judge(&run), &Patch::default());
        }
        let localizer = Arc::new(localizer);
        let mut validator =
            Validator::new(suite, oracle, localizer.clone(), snapshot, run, failure, request.check);
        validator.rejections = request.rejections;
        validator.rejections.retain(|it| it.still_applies(|path| validator.suite.read(path)));
        let latest = Vec::from_iter(validator.rejections.iter().rev().take(MOST_REJECTIONS_SHOWN));
        let is_new = !request.hint.is_empty() && latest.iter().all(|it| it.reason != request.hint);
        let said = latest.iter().map(|it| it.describe()).chain(is_new.then_some(request.hint));
        let hint = Vec::from_iter(said).join("\n\n");
        let brief = Brief { statement: request.spec, hint, ..Brief::default() };
        Ok(Self { validator, localizer, brief, named_files })
    }

    /// Checks that there is something to repair, and fills in the brief from which the search
    /// starts.
    fn prepare(&mut self, cancel: &Cancel) -> Result<()> {
        let index = &self.localizer.index;
        let locations = self.locations(&Patch::default(), &self.validator.failure);
        self.localizer.ranking.iter().try_for_each(Ranking::check)?;
        let files: Vec<_> = index
            .0
            .iter()
            .filter(|file| locations.iter().any(|location| location.path == file.path))
            .collect();
        if files.is_empty() {
            return Err(Error::Input("nothing that may be edited bears on the failure; name the files: restitch fix FILE... -- TEST COMMAND".into()));
        }
        let stub =
            files.iter().find(|file| !self.brief.statement.is_empty() && rewrite::is_stub(file));
        let Some(stub) = stub else {
            self.brief.given =
                vec![Given { verdict: Some(self.validator.failure.clone()), ..Given::default() }];
            let Validator { suite, baseline, oracle, .. } = &self.validator;
            let start_warm = || WarmTests::start(suite, baseline, &oracle.wanted, cancel);
            let (checked, warm) = suite.run_both(
                || canary::check(suite, baseline, oracle, &files, cancel),
                || if oracle.is_flaky { Ok(None) } else { start_warm() },
            );
            self.validator.warm = checked.and(warm)?;
            return Ok(());
        };
        let blank = locations::around_line(stub, 1, 1.0);
        if !blank.listing.code.is_empty() {
            self.brief.statement += &format!(
                "\n\nComplete this:\n```{}\n{}\n```",
                blank.listing.tag, blank.listing.code
            );
        }
        let stem = stub.path.file_stem().unwrap_or_default().to_string_lossy();
        let user =
            index.0.iter().filter(|file| file.text().contains_str(&*stem)).find_map(|file| {
                Some((file, file.outline.functions.iter().find(|it| it.is_test)?))
            });
        self.brief.examples = user
            .map(|(file, test)| clip(&file.excerpt(test.range.clone()).text(), 800))
            .unwrap_or_default();
        self.brief.blank = Some(blank);
        self.brief.stub_verdict = Some(self.validator.failure.clone());
        Ok(())
    }

    /// Lets the search start from `lead` too, which an earlier search left. Returns false if it is not
    /// [allowed](Self::allows) now.
    pub fn resume_from(&mut self, lead: Patch) -> bool {
        let is_rejected = self.validator.rejections.iter().any(|it| it.covers(&lead));
        let is_resumed = self.allows(&lead) && !is_rejected && !self.brief.given.is_empty();
        let given = Given { candidate: lead, ..Given::default() };
        self.brief.given.extend(is_resumed.then_some(given));
        is_resumed
    }

    /// Whether a patch from another search was made for the files as they are, and changes only what
    /// this search may change.
    fn allows(&self, patch: &Patch) -> bool {
        patch.changes().all(|(path, change)| match self.snapshot().given(path) {
            Some(file) => {
                file.is_editable
                    && file.bytes == change.before
                    && !guard::changes_tests(file, &change.after())
            }
            None => change.before.is_none() && self.snapshot().may_create(path),
        })
    }

    /// The verdict on the code as given.
    pub fn failure(&self) -> &Verdict {
        &self.validator.failure
    }

    /// The first error of the code as given, as a person would want to see it.
    pub fn first_error(&self) -> String {
        let failures = self.validator.baseline.failures(Some(&self.validator.oracle.wanted));
        output::excerpt(&failures[..1])
    }

    /// How many tests pass on the code as given, and how many fail.
    pub fn test_counts(&self) -> (usize, usize) {
        (
            self.validator.baseline.results.passed().len(),
            self.validator.baseline.results.failed().len(),
        )
    }

    pub fn root(&self) -> &Path {
        &self.validator.suite.view.layout.root
    }

    /// The folder in which the tests run, relative to the root.
    pub fn subfolder(&self) -> &Path {
        self.validator.suite.view.layout.cwd.strip_prefix(self.root()).unwrap_or("".as_ref())
    }

    /// The patch as a unified diff, with paths relative to where the tests run. They are relative
    /// to the root instead if a file is outside that folder, or if the project is a benchmark task.
    pub fn diff(&self, patch: &Patch) -> Vec<u8> {
        if self.validator.suite.task_setup.is_some() {
            return patch.diff();
        }
        patch.within(self.subfolder()).as_ref().unwrap_or(patch).diff()
    }

    pub fn notes(&self) -> &[String] {
        &self.validator.oracle.notes
    }

    pub fn baseline_time(&self) -> Duration {
        self.validator.baseline.elapsed
    }

    /// Whether a pass rests on the runner's results, not on exit status alone.
    pub fn counts_tests(&self) -> bool {
        self.validator.counts_tests()
    }

    /// Whether candidates are first tried in a warm interpreter.
    pub fn is_warm(&self) -> bool {
        self.validator.warm.is_some()
    }

    /// Whether failures that `--only` did not pick may remain.
    pub fn is_partial(&self) -> bool {
        self.validator.oracle.is_partial
    }

    /// Whether the command is a runner that goes on after a failure. A script or a build tool may
    /// stop at its first failing step.
    pub fn runs_every_test(&self) -> bool {
        self.validator.suite.command.runner.is_some_and(|it| it.runs_every_test)
    }

    /// What the user should know before they accept `patch`.
    pub fn warnings(&self, patch: &Patch) -> Vec<String> {
        let undone = git::undone_changes(&self.validator.suite, patch, &Cancel::default());
        let undoes = undone.into_iter().map(|(path, line)| {
            format!(
                "this patch undoes your uncommitted change at {}:{line}; if you meant that change, update the test instead",
                path.display()
            )
        });
        let hurried = self.validator.flakiness.used_fewer_rounds().then(|| {
            "the tests are slow, so they were repeated less; a flaky test could have passed this patch by luck, at most once in 64 times".into()
        });
        undoes.chain(hurried).collect()
    }

    pub fn evidence_for(&self, verified: &Patch) -> PatchEvidence {
        self.validator.evidence_for(verified)
    }

    /// Whether a candidate counts as passing before the whole command has run on it.
    pub fn is_slow(&self) -> bool {
        self.validator.oracle.is_slow
    }

    /// How far the whole command has come, if it is running.
    pub fn run_progress(&self) -> Option<RunProgress> {
        self.validator.suite.progress.get()
    }

    /// The verified candidates and their minimised patches, in the order that they were found.
    pub fn patches(&self) -> Vec<(Patch, Patch)> {
        self.validator.patches()
    }

    /// The minimised patch of a candidate, if the candidate was verified.
    pub fn verified_patch(&self, program: Option<&Patch>) -> Option<Patch> {
        self.patches().into_iter().find(|(it, _)| Some(it) == program).map(|(_, patch)| patch)
    }

    /// Runs the user's whole test command without first trying a few tests, so that a benchmark can
    /// compare the two verdicts.
    #[cfg(feature = "internals")]
    pub fn test_cold(&self, program: &Patch, cancel: &Cancel) -> Result<Verdict> {
        self.validator.test_whole(program, cancel)
    }

    /// The fewest seconds that a run of the command takes.
    fn least_run_seconds(&self) -> f64 {
        if self.validator.suite.command.builds() { BUILD_SECONDS } else { LAUNCH_SECONDS }
    }

    /// Returns `program` with the file at `path` changed. `change` receives the file as given and
    /// its text in `program`, and returns the new text.
    fn changing(
        &self,
        program: &Patch,
        path: &Path,
        change: impl FnOnce(&SourceFile, &[u8]) -> Option<Vec<u8>>,
    ) -> Option<Patch> {
        let snapshot = self.snapshot().with(program);
        let text = change(snapshot.given(path)?, &snapshot.read(path)?)?;
        Some(snapshot.patch_with(path, &text))
    }
}

impl Problem for Project {
    fn brief(&self) -> &Brief {
        &self.brief
    }

    fn snapshot(&self) -> &Snapshot {
        &self.validator.snapshot
    }

    fn context(&self, program: &Patch, failure: &Verdict) -> RepairContext {
        self.localizer.context(&self.snapshot().with(program), failure, &self.named_files)
    }

    fn definitions_for(&self, error: &LineError) -> Vec<Listing> {
        self.localizer.definitions_for(error)
    }

    fn listings(&self, program: &Patch, failure: &Verdict) -> Vec<Listing> {
        self.localizer.suspect_listings(program, failure)
    }

    fn locations(&self, program: &Patch, failure: &Verdict) -> Vec<Location> {
        self.localizer.suspect_locations(program, failure)
    }

    fn scope(&self, program: &Patch, location: &Location) -> Scope {
        let snapshot = self.snapshot().with(program);
        let file = snapshot.file(&location.path);
        file.map(|file| self.localizer.names_in_scope(file, location)).unwrap_or_default()
    }

    fn candidate(&self, program: &Patch, rewrite: Rewrite<'_>) -> Option<Patch> {
        let Rewrite { location, reply, cut_off } = rewrite;
        if cut_off {
            return None;
        }
        self.changing(program, &location.path, |given, now| {
            rewrite::rewrite(given, now, &location.span(), reply)
        })
    }

    fn edited(&self, program: &Patch, location: &Location, code: &str) -> Option<Patch> {
        self.changing(program, &location.path, |given, now| {
            rewrite::edit(given, now, &location.span(), code)
        })
    }

    fn test(&self, candidate: &Patch, cancel: &Cancel) -> Result<Verdict> {
        self.localizer.ranking.iter().try_for_each(Ranking::check)?;
        self.validator.test(candidate, cancel)
    }

    fn confirm(&self, candidate: &Patch, cancel: &Cancel) -> Result<Verdict> {
        self.validator.verify(candidate, cancel)
    }

    fn test_price(&self) -> f64 {
        match (&self.validator.warm, &self.validator.oracle.focused) {
            (Some(_), _) => FORK_SECONDS,
            (None, Some(_)) => self.retest_price().min(2.0 * self.least_run_seconds()),
            (None, None) => self.retest_price(),
        }
    }

    fn retest(&self, candidate: &Patch, is_patient: bool, cancel: &Cancel) -> Result<Verdict> {
        match self.validator.retest(candidate, is_patient, cancel)? {
            verdict if verdict.passed() => self.confirm(candidate, cancel),
            verdict => Ok(verdict),
        }
    }

    /// The estimate is rounded to a power of two, so that noise in a timing seldom changes a
    /// search.
    fn retest_price(&self) -> f64 {
        self.validator
            .oracle
            .elapsed
            .as_secs_f64()
            .max(self.least_run_seconds())
            .log2()
            .round()
            .exp2()
    }

    fn show(&self, candidate: &Patch) -> String {
        String::from_utf8_lossy(&self.diff(candidate)).into_owned()
    }
}
