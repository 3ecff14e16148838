//! Runs programs in confined child processes. No other module starts a process.
//!
//! The caller's process may hold a model, so it never forks. It starts a small *supervisor* (this
//! same binary) once, and the supervisor forks a monitor process, called a *keeper*, for each
//! [`Job`]. The keeper confines the program, measures its use of resources and kills any process
//! that it leaves behind. [`plan`] decides what a job may access, and the `linux` module enforces
//! that with Landlock, namespaces and seccomp.

mod credentials;
mod debug_log;
mod detach;
mod job;
mod listing;
mod paths;
mod plan;
mod python;
mod scratch;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod os;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

pub use credentials::are_in as holds_credentials;
pub use detach::detach;
pub use job::{End, Finished, Job, JobWatcher, Limits, Overlay, Profile};
pub use paths::installation;
pub use python::{ForkServer, Python};
pub use scratch::remove;

use crate::cancel::Cancel;
use crate::error::{Blame, Error, Result};
use plan::{JobPlan, JobPlanner};

/// The argument that turns this binary into a supervisor.
const SUPERVISE: &str = "__supervise";

/// Becomes the sandbox's supervisor, and never returns, if this process was started as one.
///
/// A program that runs tests through this crate must call this first in its `main`.
pub fn supervise_if_asked() {
    if asked_to_supervise() {
        os::supervise(std::env::args_os().nth(2).map(Into::into));
    }
}

fn asked_to_supervise() -> bool {
    std::env::args_os().nth(1).is_some_and(|argument| argument == SUPERVISE)
}

/// The sandbox settings of every command that runs tests. `None` selects the caller's default.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub timeout: Option<Duration>,
    pub memory: Option<u64>,
    pub max_output: Option<u64>,
    pub jobs: Option<usize>,
    pub work_dir: Option<PathBuf>,
    pub allow_read: Vec<PathBuf>,
    /// The names of the environment variables to pass on to jobs.
    pub env: Vec<String>,
    pub allow_network: bool,
    pub confinement: Confinement,
    /// Uses no more than these layers, in order to imitate an older host.
    pub at_most: Option<Layers>,
    /// A binary that calls [`supervise_if_asked`], if this one does not.
    pub supervisor: Option<PathBuf>,
}

/// How jobs are confined. In every case the resource limits apply, the environment is filtered, and
/// any process that a job leaves behind is killed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Confinement {
    #[default]
    BuiltIn,
    /// The `--sandbox-command`, which is put before each program's command line. `{dir}` in it is
    /// replaced with the job's folder.
    Site(Vec<String>),
    None,
}

/// The built-in confinement mechanisms in use. seccomp filters are added whenever either one is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layers {
    /// The Landlock ABI version, or 0 if Landlock is not used.
    pub landlock: u32,
    pub namespaces: bool,
}

impl Layers {
    fn any(self) -> bool {
        self != Self::default()
    }
}

/// A running supervisor, with the confinement layers that were found to work on this host.
pub struct Sandbox {
    supervisor: os::Supervisor,
    planner: JobPlanner,
    /// Holds every scratch folder.
    root: scratch::Root,
}

impl Sandbox {
    /// Starts the supervisor and runs a trivial job to find out which layers work. Fails if
    /// built-in confinement is wanted and the host has neither Landlock nor user namespaces.
    pub fn start(options: &Options) -> Result<Self> {
        if asked_to_supervise() {
            let remedy = "call restitch::supervise_if_asked() first in main";
            return Err(Error::Environment(format!("this program cannot supervise: {remedy}")));
        }
        let planner = JobPlanner::new(options)?;
        let root = scratch::Root::make(options.work_dir.as_deref())?;
        let supervisor = os::Supervisor::spawn(options.supervisor.as_deref(), &root.path)?;
        let mut sandbox = Self { supervisor, planner, root };
        match &options.confinement {
            Confinement::BuiltIn => sandbox.find_layers(options.at_most)?,
            Confinement::Site(_) => sandbox.probe().or_environment(|| "--sandbox-command fails")?,
            Confinement::None => sandbox.probe()?,
        }
        Ok(sandbox)
    }

    fn find_layers(&mut self, at_most: Option<Layers>) -> Result<()> {
        let at_most = at_most.unwrap_or(Layers { landlock: u32::MAX, namespaces: true });
        let landlock = os::landlock_abi().min(at_most.landlock);
        self.planner.layers = Layers { landlock, namespaces: true };
        if at_most.namespaces && self.probe().is_ok() {
            return Ok(());
        }
        self.planner.layers.namespaces = false;
        self.probe()?;
        if self.layers().any() {
            return Ok(());
        }
        Err(Error::Environment(
            "this host has neither Landlock nor user namespaces, so nothing can confine the tests; \
             give your site's own confinement with --sandbox-command (bubblewrap or Apptainer, \
             say), or run them unconfined with --no-sandbox"
                .into(),
        ))
    }

    /// Runs a shell that does nothing, to check that a job can be confined and started.
    fn probe(&self) -> Result<()> {
        self.succeed(Job::strict, &["/bin/sh", "-c", ":"], &Cancel::default()).map(drop)
    }

    /// Runs a short toolchain command, such as a version query, and returns its trimmed stdout. A
    /// failure is reported as an environment error.
    pub fn ask(&self, argv: &[&str], cancel: &Cancel) -> Result<String> {
        self.succeed(Job::toolchain, argv, cancel)
    }

    fn succeed(
        &self,
        job: impl FnOnce(Vec<OsString>, PathBuf, Limits) -> Job,
        argv: &[&str],
        cancel: &Cancel,
    ) -> Result<String> {
        let dir = self.scratch()?;
        let limits = Limits::new(Duration::from_secs(20), 2 << 30, 1 << 20);
        let job = job(argv.iter().map(Into::into).collect(), dir.path().into(), limits);
        let finished = self.run(&job, cancel)?;
        if finished.end != End::Exited(0) {
            return Err(Error::Environment(format!("`{}` {}", argv[0], finished.summary())));
        }
        Ok(String::from_utf8_lossy(&finished.stdout).trim().into())
    }

    pub fn confinement(&self) -> &Confinement {
        self.planner.confinement()
    }

    /// The built-in layers that jobs run under.
    pub fn layers(&self) -> Layers {
        self.planner.layers
    }

    /// Whether this host can mount these overlays. Some file systems cannot take part in one.
    pub fn can_mount(&self, overlays: Vec<Overlay>) -> bool {
        let job = |argv, dir, limits| Job { overlays, ..Job::strict(argv, dir, limits) };
        let script = ["/bin/sh", "-c", ":"];
        self.layers().namespaces && self.succeed(job, &script, &Cancel::default()).is_ok()
    }

    /// Whether every toolchain job may read `path`.
    pub fn opens(&self, path: &Path) -> bool {
        self.planner.opens(path)
    }

    /// Whether this environment variable is passed on to every toolchain job.
    pub fn passes(&self, name: &str) -> bool {
        self.planner.passes(name)
    }

    /// The folder that holds every scratch folder.
    pub fn scratch_root(&self) -> &Path {
        &self.root.path
    }

    /// A fresh folder under `--work-dir` that only this user can enter.
    pub fn scratch(&self) -> Result<TempDir> {
        os::private_dir(&self.root.path, "")
    }

    /// Runs `job` to its end. Many threads may call this at once.
    pub fn run(&self, job: &Job, cancel: &Cancel) -> Result<Finished> {
        self.run_watched(job, &mut |_| false, cancel)
    }

    /// The same, but `watch` is called many times a second while the job runs.
    pub fn run_watched(
        &self,
        job: &Job,
        watch: &mut JobWatcher<'_>,
        cancel: &Cancel,
    ) -> Result<Finished> {
        let private = (job.profile == Profile::Toolchain).then(|| self.scratch()).transpose()?;
        let plan: JobPlan = self.planner.plan(job, private.as_ref().map(TempDir::path))?;
        debug_log::log_run(&job.argv, self.supervisor.run(&plan, &job.stdin, None, watch, cancel))
    }
}
