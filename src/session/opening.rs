//! Runs the baseline on another thread, and reports its progress meanwhile.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::event::{FixEvent, Observe};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::project::{Project, ResolvedRequest, SharedProgress};
use crate::sandbox::Options;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A run that is over sooner than this is only summarised.
const QUIET_TIME: Duration = Duration::from_millis(1500);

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
