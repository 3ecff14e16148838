//! Runs each tool call as a job on its own thread, so that the work can outlast the call.
//!
//! Many clients give up on a call after 60 s. A call therefore waits only for a while, and then
//! returns the job's number, with which a later call waits again.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread::JoinHandle;
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::sync::lock;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// The results of this many finished jobs are kept, in case a reply was lost.
const FINISHED_KEPT: usize = 20;

#[derive(Clone, Default)]
struct JobState {
    activity: String,
    result: Option<Result<Value>>,
}

/// What a job's work uses to report progress, and to learn that it should stop.
pub struct JobContext {
    pub cancel: Cancel,
    state: watch::Sender<JobState>,
}

impl JobContext {
    pub fn report(&self, activity: impl Into<String>) {
        self.state.send_modify(|state| state.activity = activity.into());
    }
}

struct ToolJob {
    cancel: Cancel,
    state: watch::Receiver<JobState>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
pub struct ToolJobs(Mutex<BTreeMap<u32, ToolJob>>);

impl ToolJobs {
    /// Returns the new job's number.
    pub fn start(&self, work: impl FnOnce(&JobContext) -> Result<Value> + Send + 'static) -> u32 {
        let (sender, state) = watch::channel(JobState::default());
        let cancel = Cancel::default();
        let context = JobContext { cancel: cancel.clone(), state: sender };
        context.report("running the tests");
        let thread = std::thread::spawn(move || {
            let result = work(&context);
            context.state.send_modify(|state| state.result = Some(result));
        });
        let mut jobs = lock(&self.0);
        let number = jobs.last_key_value().map_or(1, |(last, _)| last + 1);
        let finished = jobs.iter().rev().filter(|(_, job)| job.thread.is_finished());
        let forgotten = Vec::from_iter(finished.skip(FINISHED_KEPT).map(|(number, _)| *number));
        jobs.retain(|number, _| !forgotten.contains(number));
        jobs.insert(number, ToolJob { cancel, state, thread });
        number
    }

    /// Returns the job's result or, after `patience`, an object which says that it is still running.
    /// Cancelling the call cancels the job.
    pub async fn wait(
        &self,
        number: u32,
        patience: Duration,
        call: &RequestContext<RoleServer>,
    ) -> Result<Value> {
        let found = lock(&self.0).get(&number).map(|job| (job.cancel.clone(), job.state.clone()));
        let (cancel, mut state) = found.ok_or_else(|| {
            Error::Input(format!("there is no job {number}; call again without `job`"))
        })?;
        let latest = state.clone();
        let activity = || latest.borrow().activity.clone();
        let finished =
            async { state.wait_for(|it| it.result.is_some()).await.ok()?.result.clone() };
        let reporting = async {
            let Some(token) = call.meta.get_progress_token() else {
                return std::future::pending().await;
            };
            for step in 1u32.. {
                let progress = ProgressNotificationParam::new(token.clone(), step.into());
                _ = call.peer.notify_progress(progress.with_message(activity())).await;
                tokio::time::sleep(PROGRESS_INTERVAL).await;
            }
        };
        let waiting = tokio::time::timeout(patience, reporting);
        tokio::select! {
            biased;
            result = finished => {
                result.unwrap_or_else(|| Err(Error::Environment("the job ended early; see the server's log".into())))
            }
            () = call.ct.cancelled() => {
                cancel.cancel();
                Err(Error::Interrupted)
            }
            _ = waiting => Ok(json!({
                "status": "running",
                "job": number,
                "activity": activity(),
                "next": format!("Call this tool again with job={number} to wait for the result."),
            })),
        }
    }

    pub fn cancel(&self, number: u32) {
        lock(&self.0).get(&number).inspect(|job| job.cancel.cancel());
    }

    /// Stops every job, and waits until each has removed its sandbox.
    pub fn cancel_and_join(&self) {
        let jobs = std::mem::take(&mut *lock(&self.0));
        jobs.values().for_each(|job| job.cancel.cancel());
        jobs.into_values().for_each(|job| _ = job.thread.join());
    }
}
