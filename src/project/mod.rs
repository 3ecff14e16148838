//! A user's project as a [`Problem`]: its source, and a command that tests it.

macro_rules! regex {
    ($pattern:literal) => {{
        static REGEX: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).expect("the pattern is ours"));
        &*REGEX
    }};
}

mod assertions;
mod blame;
mod calls;
mod canary;
mod comparison;
mod coverage;
mod doubts;
mod evasion;
mod exam;
mod file;
mod git;
mod helpers;
mod imported;
mod index;
mod layout;
mod leads;
mod luck;
mod order;
mod patch;
mod place;
mod planter;
mod probe;
mod ranking;
mod reach;
mod results;
mod roles;
mod runner;
mod sites;
mod standard;
mod store;
mod suite;
mod suspects;
mod test_code;
mod tools;
mod usual;
mod variables;
mod verify;
mod view;
mod warm;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bstr::ByteSlice;

use self::coverage::Coverage;
pub use self::exam::{Exam, Staging};
use self::file::File;
use self::luck::Luck;
pub use self::order::{Accepted, Order, folder};
pub use self::patch::Patch;
pub use self::planter::{Catch, Planter};
use self::ranking::Ranking;
pub use self::reach::project_of;
pub use self::roles::{is_aside, is_test};
use self::standard::Standard;
pub use self::store::{SavedPatches, Store};
use self::suite::{Run, Suite};
use self::suspects::Detective;
pub use self::usual::usual_command;
use self::warm::Warm;
#[cfg(feature = "internals")]
pub use self::{
    results::Results,
    runner::{excerpt, frames},
};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::problem::{Brief, Candidate, Given, Listing, Outcome, Problem, Rewrite, Site, Verdict};
use crate::sandbox::Options;
use crate::source::{Edit, clip};

/// About the least that a verdict takes in a warm fork, from a new process, and after a build.
const FORK_SECONDS: f64 = 0.125;
const LAUNCH_SECONDS: f64 = 0.5;
const BUILD_SECONDS: f64 = 2.0;

pub struct Project {
    suite: Suite,
    standard: Standard,
    detective: Detective,
    ranking: Option<Ranking>,
    is_fault_known: bool,
    brief: Brief,
    check: Option<Vec<OsString>>,
    baseline: Run,
    failure: Verdict,
    warm: Option<Warm>,
    /// The longest that a run of only the failing tests has taken.
    focused_time: Mutex<Option<Duration>>,
    /// A shortcut has turned down a candidate that mends a test, so none is taken any more.
    shortcuts_mislead: AtomicBool,
    /// The CPU time for the whole command. It grows if the tests turn out slower once they are mended.
    cpu: Mutex<Duration>,
    luck: Luck,
    /// A patch has been verified test by test, which code that does not compile gives no sign of.
    has_counted: AtomicBool,
    /// Each program that has passed, and the patch that it came to.
    patches: Mutex<Vec<(Candidate, Patch)>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Project {
    /// Runs the tests on the code as given, and finds the suspects.
    pub fn open(accepted: Accepted, options: &Options, cancel: &Cancel) -> Result<Self> {
        Self::of(Exam::open(accepted, options, cancel)?, cancel)
    }

    /// Finds the suspects.
    pub fn of(exam: Exam, cancel: &Cancel) -> Result<Self> {
        let Exam { suite, standard, baseline, coverage, order, index, points, changes, start } =
            exam;
        let mut detective = Detective::new(index, &changes, points, order.hint.clone());
        detective.coverage = coverage;

        let mut project = Self {
            cpu: standard.cpu.into(),
            luck: Luck::new(standard.is_flaky),
            shortcuts_mislead: AtomicBool::default(),
            suite,
            standard,
            detective,
            ranking: order.ranker.map(Ranking::new),
            is_fault_known: order.is_fault_known,
            brief: Brief { statement: order.spec, hint: order.hint, ..Brief::default() },
            check: order.check.map(|line| ["sh".into(), "-c".into(), line.into()].into()),
            baseline,
            failure: Verdict::pass(),
            warm: None,
            focused_time: Mutex::default(),
            has_counted: AtomicBool::default(),
            patches: Mutex::default(),
        };
        if !project.baseline.is_green() {
            project.failure = project.judge(&project.baseline);
            project.measure_coverage(cancel)?;
            project.prepare(cancel)?;
            let seconds = start.elapsed().as_secs_f64();
            project.brief.given.iter_mut().for_each(|given| given.seconds = seconds);
        }
        Ok(project)
    }

    /// The probe has traced Python already. Other toolchains need runs of their own.
    fn measure_coverage(&mut self, cancel: &Cancel) -> Result<()> {
        if self.detective.coverage.is_none()
            && !self.is_fault_known
            && !matches!(self.failure.outcome, Outcome::SyntaxError | Outcome::Timeout)
        {
            let Self { suite, standard, detective: Detective { index, .. }, .. } = &*self;
            let file = self
                .failing_test(&self.failure.trail)
                .map(|(file, _)| index.0[file].path.as_path());
            self.detective.coverage =
                Coverage::measure(suite, index, &standard.wanted, file, standard.cpu, cancel)?;
        }
        Ok(())
    }

    /// Makes sure that there is something to mend, and says where the search starts.
    fn prepare(&mut self, cancel: &Cancel) -> Result<()> {
        let (index, sites) =
            (&self.detective.index, self.sites(&Candidate::default(), &self.failure));
        self.ranking.iter().try_for_each(Ranking::check)?;
        let files: Vec<_> =
            index.0.iter().filter(|file| sites.iter().any(|site| site.path == file.path)).collect();
        if files.is_empty() {
            return Err(Error::Input("nothing that may be edited bears on the failure; name the files: restitch fix FILE... -- TEST COMMAND".into()));
        }
        let stub =
            files.iter().find(|file| !self.brief.statement.is_empty() && sites::is_stub(file));
        let Some(stub) = stub else {
            self.brief.given =
                vec![Given { verdict: Some(self.failure.clone()), ..Given::default() }];
            canary::check(&self.suite, &self.baseline, &files, self.standard.cpu, cancel)?;
            if !self.standard.is_flaky {
                self.warm =
                    Warm::start(&self.suite, &self.baseline, &self.standard.wanted, cancel)?;
            }
            return Ok(());
        };
        let blank = sites::around_line(stub, 1, 1.0);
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
        Ok(())
    }

    /// The verdict on the code as given.
    pub fn failure(&self) -> &Verdict {
        &self.failure
    }

    /// The first error of the code as given, as a person would want to see it.
    pub fn first_error(&self) -> String {
        let failures = self.baseline.failures(Some(&self.standard.wanted));
        runner::excerpt(&failures[..1])
    }

    /// How many tests pass on the code as given, and how many fail.
    pub fn tally(&self) -> (usize, usize) {
        (self.baseline.results.passed().len(), self.baseline.results.failed().len())
    }

    pub fn root(&self) -> &Path {
        &self.suite.view.layout.root
    }

    /// The way from the root to where the tests run.
    pub fn subfolder(&self) -> &Path {
        self.suite.view.layout.cwd.strip_prefix(self.root()).unwrap_or("".as_ref())
    }

    /// Its paths start where the tests run. They start at the root if a file lies outside that folder,
    /// and in a task, whose own diffs do.
    pub fn diff(&self, patch: &Patch) -> Vec<u8> {
        let within = patch.within(self.subfolder()).filter(|_| self.suite.staging.is_none());
        within.as_ref().unwrap_or(patch).diff()
    }

    pub fn notes(&self) -> &[String] {
        &self.standard.notes
    }

    pub fn baseline_time(&self) -> Duration {
        self.baseline.elapsed
    }

    /// Whether a pass rests on the runner's results, not on exit status alone.
    pub fn counts_tests(&self) -> bool {
        self.standard.counts_tests || self.has_counted.load(Ordering::Relaxed)
    }

    /// Whether candidates are first tried in a warm interpreter.
    pub fn is_warm(&self) -> bool {
        self.warm.is_some()
    }

    /// Whether failures that `--only` did not pick may remain.
    pub fn is_partial(&self) -> bool {
        self.standard.is_partial
    }

    /// Whether the command is a runner that goes on after a failure. A script or a build tool may stop at its first failing step.
    pub fn runs_every_test(&self) -> bool {
        self.suite.command.runner.is_some_and(|it| it != runner::Runner::Maven)
    }

    /// What the user should know before they accept `patch`.
    pub fn warnings(&self, patch: &Patch) -> Vec<String> {
        let undone = git::undone_changes(&self.suite, patch, &Cancel::default());
        let undoes = undone.into_iter().map(|(path, line)| {
            format!(
                "this patch undoes your uncommitted change at {}:{line}; if you meant that change, update the test instead",
                path.display()
            )
        });
        let hurried = self.luck.was_hurried().then(|| {
            "the tests are slow, so they were repeated less; a flaky test could have passed this patch by luck, at most once in 64 times".into()
        });
        undoes.chain(hurried).collect()
    }

    /// The verified patches, in the order that they were found, each with the program that it is the gist of.
    pub fn patches(&self) -> Vec<(Candidate, Patch)> {
        lock(&self.patches).clone()
    }

    /// The verified patch that a program came to, if it did.
    pub fn trimmed(&self, program: Option<&Candidate>) -> Option<Patch> {
        self.patches().into_iter().find(|(it, _)| Some(it) == program).map(|(_, patch)| patch)
    }

    /// The verdict by a task's hidden tests too. No search may call it.
    pub fn grade(&self, patch: &Patch, cancel: &Cancel) -> Result<Verdict> {
        exam::grade(&self.suite, &self.standard, &patch.files(), cancel)
    }

    pub fn patch(&self, program: &Candidate) -> Patch {
        let edit = |(path, edits): (&PathBuf, &Vec<Edit>)| {
            let before = self.given(path).and_then(|file| file.bytes.clone());
            let after = Edit::apply(edits, before.as_deref().unwrap_or_default());
            patch::Edit { path: path.clone(), before, after }
        };
        Patch(program.0.iter().map(edit).collect())
    }

    /// The fewest seconds that a run of the command takes.
    fn least_price(&self) -> f64 {
        if self.suite.command.builds() { BUILD_SECONDS } else { LAUNCH_SECONDS }
    }

    fn given(&self, path: &Path) -> Option<&File> {
        self.detective.index.position(path).map(|file| &self.detective.index.0[file])
    }

    /// `program` with one file as `change` makes it, from the file as given and its text in `program`.
    fn changing(
        &self,
        program: &Candidate,
        path: &Path,
        change: impl FnOnce(&File, Vec<u8>) -> Option<Vec<u8>>,
    ) -> Option<Candidate> {
        let (given, mut candidate) = (self.given(path)?, program.clone());
        let now = Edit::apply(&candidate.0.remove(path).unwrap_or_default(), given.text());
        let edits = Edit::between(given.text(), &change(given, now)?);
        candidate.0.extend((!edits.is_empty()).then(|| (path.into(), edits)));
        Some(candidate)
    }
}

impl Problem for Project {
    fn brief(&self) -> &Brief {
        &self.brief
    }

    fn listings(&self, program: &Candidate, failure: &Verdict) -> Vec<Listing> {
        self.suspect_listings(program, failure)
    }

    fn sites(&self, program: &Candidate, failure: &Verdict) -> Vec<Site> {
        self.suspect_sites(program, failure)
    }

    fn candidate(&self, program: &Candidate, rewrite: Rewrite<'_>) -> Option<Candidate> {
        self.changing(program, &rewrite.site.path, |given, now| {
            sites::rewrite(&given.version(now), rewrite)
        })
    }

    fn edited(&self, program: &Candidate, site: &Site, code: &str) -> Option<Candidate> {
        self.changing(program, &site.path, |given, now| sites::edit(given, &now, site, code))
    }

    fn test(&self, candidate: &Candidate, cancel: &Cancel) -> Result<Verdict> {
        self.ranking.iter().try_for_each(Ranking::check)?;
        self.try_out(&self.patch(candidate).files(), cancel)
    }

    fn confirm(&self, candidate: &Candidate, cancel: &Cancel) -> Result<Verdict> {
        self.verify(candidate, cancel)
    }

    fn test_price(&self) -> f64 {
        match (&self.warm, &self.standard.focused) {
            (Some(_), _) => FORK_SECONDS,
            (None, Some(_)) => self.retest_price().min(2.0 * self.least_price()),
            (None, None) => self.retest_price(),
        }
    }

    fn retest(&self, candidate: &Candidate, is_patient: bool, cancel: &Cancel) -> Result<Verdict> {
        match self.try_again(&self.patch(candidate).files(), is_patient, cancel)? {
            verdict if verdict.passed() => self.confirm(candidate, cancel),
            verdict => Ok(verdict),
        }
    }

    /// It is a power of two, so that the noise in a timing seldom changes a search.
    fn retest_price(&self) -> f64 {
        self.standard.elapsed.as_secs_f64().max(self.least_price()).log2().round().exp2()
    }

    fn show(&self, candidate: &Candidate) -> String {
        String::from_utf8_lossy(&self.diff(&self.patch(candidate))).into_owned()
    }
}
