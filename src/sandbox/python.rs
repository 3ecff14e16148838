//! Runs Python through confined fork servers. Starting an interpreter and its namespaces takes ten
//! times as long as a typical test, so each worker keeps an interpreter running and forks it for
//! each run. A server is reused only after a run that left nothing behind. Otherwise it is killed
//! with all its processes.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::Deserialize;
use tempfile::TempDir;

use super::debug_log::log_run;
use super::{Confinement, Finished, Job, JobPlan, Limits, Sandbox, os, paths};
use crate::cancel::Cancel;
use crate::error::{Blame, Result};

const SERVER: &str = include_str!("fork_server.py");

/// Stands for the command in the debug log, since a forked run has no command line of its own.
const LOGGED_AS: &str = "python (fork server)";

const ASK_FOR_PLACES: &str = "import json, site, sys; print(json.dumps({'executable': sys.executable, \
    'prefixes': [sys.prefix, sys.base_prefix], 'user_base': site.getuserbase()}))";

/// Where the interpreter on PATH is installed. It is queried once, because a pyenv shim is slow.
#[derive(Deserialize)]
struct PythonPaths {
    executable: PathBuf,
    prefixes: Vec<PathBuf>,
    user_base: PathBuf,
}

/// Runs one Python entry point many times, each in a fresh confined process.
pub struct Python<'a> {
    sandbox: &'a Sandbox,
    places: PythonPaths,
    modules: &'a [(&'a str, &'a str)],
    limits: Limits,
    /// The servers that are not in use, each with its scratch folder, which must outlive it.
    idle: Mutex<Vec<(os::Server, TempDir)>>,
}

impl<'a> Python<'a> {
    /// Locates `python3`. `modules` holds the name and source of each Python module to load, in
    /// order. Each run calls `main()` of the last one.
    pub fn find(
        sandbox: &'a Sandbox,
        modules: &'a [(&'a str, &'a str)],
        limits: Limits,
        cancel: &Cancel,
    ) -> Result<Self> {
        let answer = sandbox.ask(&["python3", "-c", ASK_FOR_PLACES], cancel)?;
        let places = serde_json::from_str(answer.lines().last().unwrap_or_default())
            .or_environment(|| "python3 does not say where it is installed")?;
        Ok(Self { sandbox, places, modules, limits, idle: Mutex::default() })
    }

    /// Runs the entry point once. Its file descriptor 3 is a file that holds `request`. Returns the
    /// result, and the contents of that file after the run.
    pub fn run(
        &self,
        request: &[u8],
        stdin: &[u8],
        cancel: &Cancel,
    ) -> Result<(Finished, Vec<u8>)> {
        exchange(request, |channel| {
            log_run(&[LOGGED_AS.into()], self.run_with(channel, stdin, cancel))
        })
    }

    fn run_with(&self, channel: &File, stdin: &[u8], cancel: &Cancel) -> Result<Finished> {
        Ok(if matches!(self.sandbox.confinement(), Confinement::Site(_)) {
            // The `--sandbox-command` must wrap every test process, so no fork server is used.
            let dir = self.sandbox.scratch()?;
            let plan = self.plan(&dir, false)?;
            self.sandbox.supervisor.run(&plan, stdin, Some(channel), &mut |_| false, cancel)?
        } else {
            let (mut server, dir) = self.server(cancel)?;
            let finished = server.run(stdin, channel, self.limits, cancel)?;
            if server.is_reusable() {
                self.idle.lock().expect("no holder panics").push((server, dir));
            }
            finished
        })
    }

    fn server(&self, cancel: &Cancel) -> Result<(os::Server, TempDir)> {
        cancel.check()?;
        if let Some(warm) = self.idle.lock().expect("no holder panics").pop() {
            return Ok(warm);
        }
        let dir = self.sandbox.scratch()?;
        Ok((os::Server::start(&self.sandbox.supervisor, &self.plan(&dir, true)?, cancel)?, dir))
    }

    fn plan(&self, dir: &TempDir, serves: bool) -> Result<JobPlan> {
        let PythonPaths { executable, prefixes, user_base } = &self.places;
        let argv = argv(executable, if serves { "serve" } else { "once" }, self.modules);
        let mut job = Job::strict(argv, dir.path().into(), self.limits);
        job.dir_is_tmp = true;
        job.stack = Some(self.limits.deep_stack());
        job.read = prefixes
            .iter()
            .chain([user_base])
            .flat_map(|prefix| paths::installation(prefix))
            .collect();
        // A fixed hash seed makes verdicts repeatable. The thread limit stops numpy from starting a
        // thread for each core when it is imported.
        let fixed = [("PYTHONHASHSEED", "0"), ("PYTHONUTF8", "1"), ("OPENBLAS_NUM_THREADS", "1")];
        job.env = fixed.map(|(name, value)| (name.into(), value.into())).into();
        job.env.push(("MPLBACKEND".into(), "agg".into()));
        job.env.push(("PYTHONUSERBASE".into(), user_base.into()));
        job.env.extend(
            std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH".into(), path)),
        );
        Ok(JobPlan { serves, ..self.sandbox.planner.plan(&job, None)? })
    }
}

/// A fork server in a project's folder, under the profile of its tests.
pub struct ForkServer {
    server: os::Server,
    _home: TempDir,
}

impl ForkServer {
    /// Starts a fork server in place of `job`'s command. `modules` are as for [`Python::find`].
    /// Returns `None` under `--sandbox-command`, which must wrap every test process separately.
    pub fn start(
        sandbox: &Sandbox,
        job: Job,
        executable: &Path,
        modules: &[(&str, &str)],
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        if matches!(sandbox.confinement(), Confinement::Site(_)) {
            return Ok(None);
        }
        let job = Job { argv: argv(executable, "serve-project", modules), ..job };
        let home = sandbox.scratch()?;
        let plan = JobPlan { serves: true, ..sandbox.planner.plan(&job, Some(home.path()))? };
        Ok(Some(Self {
            server: os::Server::start(&sandbox.supervisor, &plan, cancel)?,
            _home: home,
        }))
    }

    /// As [`Python::run`].
    pub fn run(
        &mut self,
        request: &[u8],
        limits: Limits,
        cancel: &Cancel,
    ) -> Result<(Finished, Vec<u8>)> {
        exchange(request, |channel| {
            log_run(&[LOGGED_AS.into()], self.server.run(b"", channel, limits, cancel))
        })
    }

    /// Whether the last run ended by itself and left no process behind.
    pub fn is_reusable(&self) -> bool {
        self.server.is_reusable()
    }
}

fn argv(executable: &Path, mode: &str, modules: &[(&str, &str)]) -> Vec<OsString> {
    let sources = modules.iter().flat_map(|(name, source)| [*name, *source]);
    let arguments = ["-B", "-c", SERVER, mode].into_iter().chain(sources);
    [executable.into()].into_iter().chain(arguments.map(OsString::from)).collect()
}

fn exchange(
    request: &[u8],
    run: impl FnOnce(&File) -> Result<Finished>,
) -> Result<(Finished, Vec<u8>)> {
    let what = || "cannot exchange a file with Python";
    let mut channel = os::memory_file(request).or_environment(what)?;
    let finished = run(&channel)?;
    let mut report = Vec::new();
    channel.rewind().and_then(|()| channel.read_to_end(&mut report)).or_environment(what)?;
    Ok((finished, report))
}
