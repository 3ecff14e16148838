//! Starts a patch's last run before the baseline has ended.
//!
//! A run does not depend on the baseline, although its verdict does. So the validator of an early
//! search makes the run, and the validator of the whole baseline judges it in place of its own.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::mpsc::Receiver;

use super::Validator;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::patch::Patch;
use crate::sandbox::End;
use crate::sync::lock;
use crate::testing::invocation::Invocation;
use crate::testing::run::TestRun;

/// The runs that another validator is making, by their patches.
#[derive(Default)]
pub struct RunsAhead(Mutex<HashMap<Patch, Receiver<TestRun>>>);

impl Validator {
    /// Makes the last run of `patch` for another validator. That one may know of more test files, so
    /// a change to any file is recorded.
    pub fn run_ahead(&self, patch: &Patch, cancel: &Cancel) -> Result<TestRun> {
        let files = &patch.files();
        let plain = Invocation::new(&self.suite.command.words, files, self.cpu());
        self.suite
            .run_with(&Invocation { is_clean: true, guards_every_file: true, ..plain }, cancel)
    }

    /// Says that the last run of `patch` will arrive on `run`, so this validator need not make one.
    pub fn expect_run(&self, patch: Patch, run: Receiver<TestRun>) {
        lock(&self.runs_ahead.0).insert(patch, run);
    }

    /// Waits for the expected run of `patch`. Returns `None` if there is none, or if it was stopped
    /// by its time limit, which was set before the suite's time was known.
    pub(super) fn take_run_ahead(&self, patch: &Patch, cancel: &Cancel) -> Result<Option<TestRun>> {
        let Some(run) = lock(&self.runs_ahead.0).remove(patch) else { return Ok(None) };
        let mut run = cancel.wait_for(move || Ok(run.recv().ok()))?;
        if let Some(run) = &mut run {
            let root = &self.suite.view.layout.root;
            run.tampered.retain(|path| self.suite.guarded.contains(&root.join(path)));
        }
        Ok(run.filter(|it| it.end != End::Timeout))
    }
}
