//! The baseline: what the tests do on the code as given.

use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::event::{FixEvent, Observe};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::problem::Verdict;
use crate::project::{Project, ResolvedRequest, SharedProgress};
use crate::sandbox::Options;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A run that is over sooner than this is only summarised.
const QUIET_TIME: Duration = Duration::from_millis(1500);

/// Opens the project on another thread, and reports how its tests go meanwhile.
pub(super) fn open_observed(
    mut resolved: ResolvedRequest,
    options: &Options,
    cancel: &Cancel,
    observe: &mut Observe<'_>,
) -> Result<Project> {
    let shared = SharedProgress::default();
    resolved.request.progress = shared.clone();
    let cancel = &cancel.child();
    std::thread::scope(|scope| {
        let (sender, opened) = channel();
        scope.spawn(move || _ = sender.send(Project::open(resolved, options, cancel)));
        let mut has_failed = false;
        let mut report = || {
            let Some(progress) = shared.get().filter(|it| it.elapsed > QUIET_TIME) else {
                return Ok(());
            };
            if let Some(failure) = progress.first_failure.as_ref().filter(|_| !has_failed) {
                has_failed = true;
                observe(FixEvent::FirstFailure(failure))?;
            }
            observe(FixEvent::BaselineProgress(&progress))
        };
        loop {
            match opened.recv_timeout(POLL_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => report().inspect_err(|_| cancel.cancel())?,
                project => return project.expect("only a panic leaves no project"),
            }
        }
    })
}

#[derive(Debug, Clone)]
pub struct BaselineSummary {
    /// The project's root.
    pub root: PathBuf,
    /// Whether the tests run in a folder below the root.
    pub runs_in_subfolder: bool,
    pub verdict: Verdict,
    /// How many tests pass.
    pub passing: usize,
    /// How many tests fail.
    pub failing: usize,
    /// An excerpt of the first failure's output. It is empty if the tests pass.
    pub first_error: String,
    /// What the user should know about how their tests ran.
    pub notes: Vec<String>,
    /// The ID of the lead from which the search goes on, if the last run left one.
    pub resumed_lead: Option<String>,
}

impl BaselineSummary {
    pub(super) fn new(project: &Project) -> Self {
        let verdict = project.failure().clone();
        let (passing, failing) = project.test_counts();
        Self {
            root: project.root().into(),
            runs_in_subfolder: project.subfolder() != "",
            first_error: if verdict.passed() { String::new() } else { project.first_error() },
            verdict,
            passing,
            failing,
            notes: project.notes().to_vec(),
            resumed_lead: None,
        }
    }
}
