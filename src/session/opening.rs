//! Runs the baseline on another thread, and reports its progress meanwhile. If the suite is slow, a
//! third thread opens an [`EarlyProject`] on the first failures.

use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, OnceLock};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

use super::baseline::BaselineSummary;
use super::event::{FixEvent, Observe};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::project::{EarlyProject, Project, ResolvedRequest, SharedProgress};
use crate::sandbox::Options;
use crate::sync::join;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A run that is over sooner than this is only summarised.
const QUIET_TIME: Duration = Duration::from_millis(1500);

/// A project that is being opened.
pub(super) struct Opening<'scope> {
    thread: ScopedJoinHandle<'scope, ()>,
    /// This is disconnected when the thread ends.
    running: Receiver<()>,
    opened: Arc<OnceLock<Result<Project>>>,
    progress: SharedProgress,
    early: Option<(ScopedJoinHandle<'scope, Option<EarlyProject>>, Cancel)>,
    has_reported_failure: bool,
    has_reported_end: bool,
}

impl<'scope> Opening<'scope> {
    pub fn start(
        scope: &'scope Scope<'scope, '_>,
        mut resolved: ResolvedRequest,
        allows_early_search: bool,
        options: &'scope Options,
        cancel: &'scope Cancel,
    ) -> Self {
        let opened = Arc::new(OnceLock::new());
        let early = allows_early_search.then(|| {
            let (request, root) = (resolved.request.clone(), resolved.root.clone());
            let (sender, unfinished_run) = channel();
            resolved.request.unfinished_run = Some(sender);
            let (whole, cancel) = (opened.clone(), cancel.child());
            let stop = cancel.clone();
            // The whole project reports any error that matters, so one is only logged here.
            let open = move || {
                let run = unfinished_run.recv().ok()?;
                let resolved = request.resolve_in(&root);
                let early =
                    resolved.and_then(|it| EarlyProject::open(it, run, whole, options, &cancel));
                early.inspect_err(|error| tracing::debug!(%error, "no early search")).ok()?
            };
            (scope.spawn(open), stop)
        });
        let progress = SharedProgress::default();
        resolved.request.progress = progress.clone();
        let (alive, running) = channel();
        let result = opened.clone();
        let thread = scope.spawn(move || {
            _ = result.set(Project::open(resolved, options, cancel));
            drop(alive);
        });
        Self {
            thread,
            running,
            opened,
            progress,
            early,
            has_reported_failure: false,
            has_reported_end: false,
        }
    }

    /// Waits for a project that can be searched while the tests go on, and until `is_model_ready`.
    /// Returns `None` if the tests end first.
    pub fn early_project(
        &mut self,
        is_model_ready: impl Fn() -> bool,
        observe: &mut Observe<'_>,
    ) -> Result<Option<EarlyProject>> {
        let Some((opening, stop)) = self.early.take() else { return Ok(None) };
        while self.goes_on(observe)? {
            match self.progress.get() {
                Some(_) if opening.is_finished() && is_model_ready() => return Ok(join(opening)),
                None if self.has_reported_failure => break,
                _ => {}
            }
        }
        stop.cancel();
        self.early = Some((opening, stop));
        Ok(None)
    }

    /// Waits a moment, and reports the progress. Returns false as soon as the thread ends.
    fn goes_on(&mut self, observe: &mut Observe<'_>) -> Result<bool> {
        let goes_on = self.running.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout);
        self.report_progress(observe)?;
        Ok(goes_on)
    }

    /// Returns whether there was any progress to report.
    fn report_progress(&mut self, observe: &mut Observe<'_>) -> Result<bool> {
        let Some(progress) =
            self.progress.get().filter(|it| it.elapsed > QUIET_TIME && self.opened.get().is_none())
        else {
            return Ok(false);
        };
        if let Some(failure) =
            progress.first_failure.as_ref().filter(|_| !self.has_reported_failure)
        {
            self.has_reported_failure = true;
            observe(FixEvent::FirstFailure(failure))?;
        }
        observe(FixEvent::BaselineProgress(&progress)).map(|()| true)
    }

    /// Reports the baseline's progress or its end, while an early search goes on. Returns whether its
    /// tests are running.
    pub fn report(&mut self, observe: &mut Observe<'_>) -> Result<bool> {
        let has_ended = self.thread.is_finished();
        match self.opened.get() {
            Some(Ok(project)) if !self.has_reported_end => {
                self.has_reported_end = true;
                observe(FixEvent::Baseline(&BaselineSummary::new(project)))?;
            }
            // The thread has panicked, which `finish` will pass on.
            None if has_ended => return Err(Error::Interrupted),
            _ => {}
        }
        self.report_progress(observe)
    }

    /// Waits until the project is open, or has failed to open.
    pub fn wait(&mut self, observe: &mut Observe<'_>) -> Result<()> {
        while self.goes_on(observe)? {}
        Ok(())
    }

    /// Waits for the project, lets `resume` give it a lead, and reports its baseline if that has not
    /// been done. `resume` returns the lead's ID. Any early project must have been dropped.
    pub fn finish(
        mut self,
        resume: impl FnOnce(&mut Project) -> Option<String>,
        observe: &mut Observe<'_>,
    ) -> Result<Project> {
        self.wait(observe)?;
        join(self.thread);
        drop(self.early.map(|(opening, _)| join(opening)));
        let opened = Arc::into_inner(self.opened).and_then(OnceLock::into_inner);
        let mut project = opened.expect("the threads have ended")?;
        let resumed_lead = resume(&mut project);
        if !self.has_reported_end {
            let summary = BaselineSummary { resumed_lead, ..BaselineSummary::new(&project) };
            observe(FixEvent::Baseline(&summary))?;
        }
        Ok(project)
    }
}
