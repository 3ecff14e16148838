//! Lets a search start while the baseline of a slow suite is still running.
//!
//! The search works on a project that knows only the tests which had ended by then. That project can
//! reject a candidate, but it verifies nothing. Whatever needs the whole command is left to the
//! *whole* project, which is opened on the finished baseline as usual.

use std::collections::HashSet;
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::{Baseline, Project, ResolvedRequest};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::patch::{Patch, Snapshot};
use crate::problem::{
    Brief, LineError, Listing, Location, Outcome, Problem, Progress, RepairContext, Rewrite, Scope,
    Verdict,
};
use crate::sandbox::Options;
use crate::sync::lock;
use crate::testing::run::TestRun;

/// The price of a run of the whole command, whose time is not known yet.
const WHOLE_RUN_SECONDS: f64 = 64.0;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct EarlyProject {
    /// The project that knows only the tests which had ended when it was opened.
    pub partial: Project,
    /// Another thread sets this once it has opened the whole project, or has failed to.
    whole: Arc<OnceLock<Result<Project>>>,
    /// The candidates that have passed their tests and that the search may still choose.
    plausible: Mutex<HashSet<Patch>>,
}

impl EarlyProject {
    /// Opens a project on the unfinished `run`. Returns `None` unless its failing tests fail alone too.
    pub fn open(
        resolved: ResolvedRequest,
        run: TestRun,
        whole: Arc<OnceLock<Result<Project>>>,
        options: &Options,
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let Some(baseline) = Baseline::of_unfinished_run(resolved, run, options, cancel)? else {
            return Ok(None);
        };
        let mut partial = Project::localized(baseline, cancel)?;
        // The two projects have different numbers of tests, so their shares of passing tests cannot be
        // compared. With this, a candidate is compared by the tests that it fixes instead.
        let still_failing = partial.validator.oracle.wanted.clone();
        partial.validator.failure.progress =
            Some(Progress { still_failing, ..Progress::default() });
        partial.prepare(cancel)?;
        Ok(Some(Self { partial, whole, plausible: Mutex::default() }))
    }

    /// Lets go of the whole project, so that its owner can take it.
    pub fn into_partial(self) -> Project {
        self.partial
    }

    /// The whole project, once it is open.
    pub fn whole(&self) -> Option<&Project> {
        self.whole.get()?.as_ref().ok()
    }

    /// Whether the whole baseline has ended with the failures that this project knows, and no others.
    pub fn knows_every_failure(&self) -> bool {
        let known = &self.partial.validator.oracle.wanted;
        self.whole().is_some_and(|it| it.is_slow() && it.validator.oracle.wanted == *known)
    }

    /// Whether the search should end, because the whole baseline has shown something else. A plausible
    /// patch gets its chance first, since one bug often fails tests throughout a suite.
    pub fn is_outdated(&self) -> bool {
        self.whole.get().is_some()
            && !self.knows_every_failure()
            && (lock(&self.plausible).is_empty() || self.failing_whole().is_none())
    }

    /// Notes that the search will not choose `candidate`, even if it has passed its tests.
    pub fn set_aside(&self, candidate: &Patch) {
        lock(&self.plausible).remove(candidate);
    }

    fn failing_whole(&self) -> Option<&Project> {
        self.whole().filter(|it| !it.failure().passed())
    }

    /// Waits for the whole project, and has it `judge` a candidate that it allows.
    fn ask_whole(
        &self,
        candidate: &Patch,
        cancel: &Cancel,
        judge: impl FnOnce(&Project) -> Result<Verdict>,
    ) -> Result<Verdict> {
        while self.whole.get().is_none() {
            cancel.sleep(POLL_INTERVAL)?;
        }
        match self.failing_whole().ok_or(Error::Interrupted)? {
            whole if whole.allows(candidate) => judge(whole),
            _ => Ok(Verdict::fail(
                Outcome::NoCode,
                "It changes the tests, or other code that may not be edited.",
            )),
        }
    }

    /// Starts the last run of `candidate` at once, and has the whole project verify it with that run.
    fn verify_beside_baseline(&self, candidate: &Patch, cancel: &Cancel) -> Result<Verdict> {
        let validator = &self.partial.validator;
        let (patch, run_ahead) = (&validator.minimise_in_part(candidate, cancel)?, &cancel.child());
        let (sender, run) = channel();
        std::thread::scope(|scope| {
            // If this fails, the whole project makes its own run, and reports any error.
            scope
                .spawn(move || validator.run_ahead(patch, run_ahead).map(|it| _ = sender.send(it)));
            let verdict = self.ask_whole(candidate, cancel, |whole| {
                match whole.is_slow() {
                    true => whole.validator.expect_run(patch.clone(), run),
                    false => run_ahead.cancel(),
                }
                whole.check(candidate, cancel)
            });
            run_ahead.cancel();
            verdict
        })
    }
}

impl Problem for EarlyProject {
    fn brief(&self) -> &Brief {
        self.partial.brief()
    }

    fn snapshot(&self) -> &Snapshot {
        self.partial.snapshot()
    }

    fn listings(&self, program: &Patch, failure: &Verdict) -> Vec<Listing> {
        self.partial.listings(program, failure)
    }

    fn context(&self, program: &Patch, failure: &Verdict) -> RepairContext {
        self.partial.context(program, failure)
    }

    fn definitions_for(&self, error: &LineError) -> Vec<Listing> {
        self.partial.definitions_for(error)
    }

    fn locations(&self, program: &Patch, failure: &Verdict) -> Vec<Location> {
        self.partial.locations(program, failure)
    }

    fn scope(&self, program: &Patch, location: &Location) -> Scope {
        self.partial.scope(program, location)
    }

    fn candidate(&self, program: &Patch, rewrite: Rewrite<'_>) -> Option<Patch> {
        self.partial.candidate(program, rewrite)
    }

    fn edited(&self, program: &Patch, location: &Location, code: &str) -> Option<Patch> {
        self.partial.edited(program, location, code)
    }

    fn test(&self, candidate: &Patch, cancel: &Cancel) -> Result<Verdict> {
        let verdict = match self.whole.get() {
            None => self.partial.validator.test_in_part(candidate, cancel)?,
            Some(_) => None,
        };
        let ask_whole = || self.ask_whole(candidate, cancel, |it| it.test(candidate, cancel));
        let verdict = verdict.map_or_else(ask_whole, Ok)?;
        lock(&self.plausible).extend(verdict.passed().then(|| candidate.clone()));
        Ok(verdict)
    }

    fn confirm(&self, candidate: &Patch, cancel: &Cancel) -> Result<Verdict> {
        match self.whole.get() {
            None => self.verify_beside_baseline(candidate, cancel),
            Some(_) => self.ask_whole(candidate, cancel, |it| it.check(candidate, cancel)),
        }
    }

    fn test_price(&self) -> f64 {
        self.partial.test_price()
    }

    fn retest(&self, candidate: &Patch, is_patient: bool, cancel: &Cancel) -> Result<Verdict> {
        self.ask_whole(candidate, cancel, |it| it.retest(candidate, is_patient, cancel))
    }

    fn retest_price(&self) -> f64 {
        WHOLE_RUN_SECONDS.max(self.partial.retest_price())
    }

    fn show(&self, candidate: &Patch) -> String {
        self.partial.show(candidate)
    }
}
