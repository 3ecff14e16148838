//! The caller's side of a fork server. The server is one long job, and its keeper applies the
//! limits to each run that it forks.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use super::client::{Keeper, Output, Supervisor};
use super::keeper::end_of;
use super::wire;
use crate::cancel::Cancel;
use crate::error::{Blame, Error, Result};
use crate::sandbox::{End, Finished, JobPlan, Limits};

/// The number of runs after which a server is replaced. Its own CPU time accumulates towards its
/// `RLIMIT_CPU`, and this keeps it well below that limit.
const MOST_RUNS: u32 = 1000;

const START_UP: Duration = Duration::from_secs(60);

pub struct Server {
    keeper: Keeper,
    control: OwnedFd,
    runs_left: u32,
}

impl Server {
    /// Starts the server and waits until it is ready. The plan's program must follow the protocol
    /// of `fork_server.py` on the socket that is its stdin.
    pub fn start(supervisor: &Supervisor, plan: &JobPlan, cancel: &Cancel) -> Result<Self> {
        let (control, theirs) = wire::packet_pair().or_environment(|| "cannot start Python")?;
        let limits = Limits { wall: START_UP, output: 1 << 20, ..plan.limits };
        let (mut output, mut fds) = Output::open(b"", None, limits)?;
        fds[0] = theirs;
        let keeper = supervisor.launch(plan, fds)?;
        let breach = output.gather(control.as_fd(), &mut |_| false, cancel)?;
        if breach.is_none() && wire::receive(&control).is_some() {
            return Ok(Self { keeper, control, runs_left: MOST_RUNS });
        }
        let finished = output.finish(breach.unwrap_or(keeper.stop()?))?;
        Err(Error::Environment(format!(
            "Python cannot start in the sandbox: it {}",
            finished.summary()
        )))
    }

    pub fn run(
        &mut self,
        stdin: &[u8],
        channel: &File,
        limits: Limits,
        cancel: &Cancel,
    ) -> Result<Finished> {
        let (mut output, fds) = Output::open(stdin, Some(channel), limits)?;
        let borrowed: Vec<_> = fds.iter().map(OwnedFd::as_fd).collect();
        wire::send(&self.control, b"r", &borrowed)
            .or_environment(|| "the sandbox's Python has died; run the command again")?;
        drop(fds);
        let runs_left = std::mem::take(&mut self.runs_left);
        if let Some(breach) = output.gather(self.control.as_fd(), &mut |_| false, cancel)? {
            self.keeper.stop()?;
            return output.finish(breach);
        }
        let reply =
            wire::receive(&self.control).and_then(|(bytes, _)| serde_json::from_slice(&bytes).ok());
        let Some((status, microseconds, peak, clean)): Option<(i32, u64, u64, u8)> = reply else {
            // There is no reply if the keeper has killed the server because the run exceeded a
            // limit.
            return output.finish(self.keeper.stop()?);
        };
        let end =
            limits.breach(Duration::from_micros(microseconds), peak).unwrap_or(end_of(status));
        if clean == 1 && matches!(end, End::Exited(_) | End::Timeout) {
            self.runs_left = runs_left - 1;
        } else {
            self.keeper.stop()?;
        }
        output.finish(end)
    }

    pub fn is_reusable(&self) -> bool {
        self.runs_left > 0
    }
}
