//! Runs the user's test command on a version of their code.
//!
//! Each run takes place in the sandbox, in a fresh view of the user's files. For a benchmark task,
//! the suite also applies the task's bug and removes the hidden tests from the results.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::command::TestCommand;
use super::invocation::Invocation;
use super::probe::TracedTests;
use super::progress::{RunFollower, SharedProgress};
use super::run::TestRun;
use super::runners::{junit, read_results};
use super::worker::Worker;
use super::{output, probe};
use crate::cancel::Cancel;
use crate::error::{Blame, Error, Result};
use crate::patch::Patch;
use crate::sandbox::{End, Finished, Job, Limits, Options, Sandbox};
use crate::sync::{join, lock};
use crate::workspace::layout::Layout;
use crate::workspace::store::Store;
use crate::workspace::variables::Variables;
use crate::workspace::view::{Files, ProjectView, Scratch, Workspace};
use crate::workspace::{roles, tools};

/// The default memory limit for a project's tests, including any compiler.
pub const MEMORY: u64 = 8 << 30;
pub const OUTPUT: u64 = 16 << 20;
/// The CPU time allowed for compiling a project from nothing.
const FIRST_BUILD: Duration = Duration::from_secs(1800);
/// The CPU time allowed for compiling it again with coverage counters.
const BUILD_WITH_COUNTERS: Duration = Duration::from_secs(120);

/// The bug and the hidden tests that turn a project into a benchmark task.
#[derive(Debug, Clone, Default)]
pub struct TaskSetup {
    /// A diff from the folder to the code as given. The folder is never written.
    pub bug: String,
    /// The ids of tests that run with the others, but whose results a search never sees.
    pub hidden_tests: BTreeSet<String>,
    /// A shell command that a correct patch passes too.
    pub hidden_command: Option<String>,
}

/// What a [`Suite`] runs, and where.
pub struct SuiteConfig<'a> {
    pub root: &'a Path,
    /// Where the tests run: the root, or a folder in it.
    pub cwd: &'a Path,
    /// Where workspaces are kept between runs.
    pub home: &'a Path,
    pub command: &'a [OsString],
    /// `None` unless the project is a benchmark task.
    pub task_setup: Option<&'a TaskSetup>,
    /// The files in which the code as given differs from the folder, besides a task's bug.
    pub base: &'a Files,
    pub progress: &'a SharedProgress,
}

/// A project's test command, with the sandbox and the workspaces that it runs in.
pub struct Suite {
    /// The workers that no thread is using. Their interpreters must end before the sandbox does, so
    /// this field comes first.
    idle: Mutex<Vec<Worker>>,
    pub sandbox: Sandbox,
    pub view: ProjectView,
    pub command: TestCommand,
    pub variables: Variables,
    pub options: Options,
    /// The project's tests and their settings, by absolute path.
    pub guarded: HashSet<PathBuf>,
    pub task_setup: Option<TaskSetup>,
    /// The files in which the code as given differs from the folder.
    pub base: Files,
    pub progress: SharedProgress,
}

impl Suite {
    pub fn new(config: SuiteConfig<'_>, options: &Options, cancel: &Cancel) -> Result<Self> {
        let SuiteConfig { root, cwd, home, command, task_setup, base, progress } = config;
        let store = Store::open(home, root)?;
        let command = TestCommand::new(command.to_vec());
        let diff = task_setup.map_or("", |it| &it.bug);
        let bug = Patch::parse(diff.as_bytes(), |path| read_within(root, path))
            .map_err(|cause| Error::Input(format!("its bug {cause}")))?;
        let sandbox = Sandbox::start(options)?;
        let mut layout = Layout::survey(root, cwd, home, &sandbox, cancel)?;
        let base = Files::from_iter(base.clone().into_iter().chain(bug.files()));
        layout.added = base.keys().map(|path| root.join(path)).filter(|it| !it.exists()).collect();
        let guarded = layout
            .files()
            .filter(|file| roles::is_test_code(file))
            .map(|it| root.join(it))
            .collect();
        let variables = Variables::choose(&layout, &command.line, &sandbox, options.allow_network);
        let view =
            ProjectView::new(layout, command.runs_cargo(cwd), &store.folder, &sandbox, cancel)?;
        Ok(Self {
            sandbox,
            view,
            command,
            variables,
            options: options.clone(),
            idle: Mutex::default(),
            guarded,
            task_setup: task_setup.cloned(),
            base,
            progress: progress.clone(),
        })
    }

    /// A file of the code as given, by its path from the root.
    pub fn read(&self, path: &Path) -> Option<Vec<u8>> {
        self.base.get(path).cloned().unwrap_or_else(|| self.read_original(path))
    }

    /// A file as it is on disk.
    pub fn read_original(&self, path: &Path) -> Option<Vec<u8>> {
        read_within(&self.view.layout.root, path)
    }

    /// All the files in which `program` differs from the folder.
    pub fn with_base(&self, program: &Files) -> Files {
        self.base.iter().chain(program).map(|(path, it)| (path.clone(), it.clone())).collect()
    }

    /// Runs `words` on `program`. See [`Invocation`] for the arguments.
    pub fn run(
        &self,
        words: &[OsString],
        program: &Files,
        cpu: Duration,
        cancel: &Cancel,
    ) -> Result<TestRun> {
        self.run_with(&Invocation::new(words, program, cpu), cancel)
    }

    pub fn run_with(&self, invocation: &Invocation<'_>, cancel: &Cancel) -> Result<TestRun> {
        cancel.check()?;
        self.with_worker(|Worker { workspace, .. }| {
            let start = Instant::now();
            let scratch = workspace.scratch()?;
            let cache =
                if invocation.is_clean { scratch.0.join("cache") } else { workspace.cache() };
            let probe = scratch.0.join("probe");
            self.view.fill(
                workspace,
                &self.with_base(invocation.program),
                probe::hooks(&self.view.layout, &probe),
                &cache,
                cancel,
            )?;
            let copying = start.elapsed();

            let is_cold = std::mem::take(&mut workspace.is_cold) || invocation.is_clean;
            let counters = scratch.0.join("counters");
            let mut job = self.job(
                workspace,
                &invocation.instrumented_words(&counters),
                self.limits_of(invocation, is_cold),
                &scratch,
                &cache,
                invocation.trace,
            )?;
            if let Some(tool) = invocation.counters {
                std::fs::create_dir(&counters)
                    .or_environment(|| "cannot measure coverage; is there room in --work-dir?")?;
                tools::set(&mut job, tool.variable, &counters);
            }
            let shared = (invocation.words == self.command.words).then_some(&self.progress);
            let mut follower = RunFollower::new(&probe, invocation.renewal, shared);
            let (mut listener, launch) = (invocation.unfinished_run, Instant::now());
            let mut watch = |console: &[Vec<u8>; 2]| {
                let has_progress = follower.update(console);
                if let Some((sender, _)) = listener.take_if(|it| follower.has_failed_after(it.1)) {
                    let [stdout, stderr] = console.clone();
                    let so_far =
                        Finished { end: End::Exited(1), stdout, stderr, elapsed: launch.elapsed() };
                    // The receiver is dropped if it has no use for the run any more.
                    _ = sender.send(self.read_run(
                        workspace,
                        &scratch,
                        so_far,
                        probe::reports(&probe),
                    ));
                }
                has_progress
            };
            let finished = self.sandbox.run_watched(&job, &mut watch, cancel)?;
            let waiting = follower.first_result.unwrap_or(finished.elapsed).min(finished.elapsed);
            let building = if self.command.builds() { waiting } else { Duration::ZERO };
            tracing::debug!(
                is_whole = shared.is_some(),
                seconds = finished.elapsed.as_secs_f64(),
                building_seconds = building.as_secs_f64(),
                "tests ran"
            );

            let mut reports = probe::reports(&probe);
            let mut built = Vec::new();
            let mut tampered = BTreeSet::new();
            self.view.sweep(workspace, &mut |path, now| {
                let contents = || now.and_then(probe::read_report);
                let own = path.strip_prefix(&self.view.layout.root).unwrap_or(path);
                let placed =
                    || invocation.program.get(own).cloned().unwrap_or_else(|| self.read(own));
                let is_guarded = self.guarded.contains(path)
                    || invocation.guards_every_file && placed().is_some();
                if is_guarded && contents() != placed() {
                    tampered.insert(own.into());
                } else if junit::is_report(path) {
                    built.extend(contents().map(|it| (path.to_owned(), it)));
                }
            })?;
            built.sort();
            reports.extend(built);
            Ok(TestRun {
                counters: read_counters(&counters),
                building,
                copying,
                tampered,
                ..self.read_run(workspace, &scratch, finished, reports)
            })
        })
    }

    /// Calls `work` with a worker that no other thread is using.
    pub fn with_worker<T>(&self, work: impl FnOnce(&mut Worker) -> Result<T>) -> Result<T> {
        let used = lock(&self.idle).pop();
        let mut worker = match used {
            Some(worker) => worker,
            None => Worker { interpreter: None, workspace: self.view.claim()? },
        };
        let done = work(&mut worker)?;
        lock(&self.idle).push(worker);
        Ok(done)
    }

    /// Whether two runs at the same time each have their own files and ports, and need no second build.
    pub fn can_overlap_runs(&self) -> bool {
        !(self.view.is_copy()
            || self.options.allow_network
            || self.options.jobs == Some(1)
            || self.command.builds())
    }

    /// Calls two functions that run tests, at the same time if runs can overlap, and else in order.
    pub fn run_both<A, B: Send>(
        &self,
        first: impl FnOnce() -> A,
        second: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        if !self.can_overlap_runs() {
            return (first(), second());
        }
        std::thread::scope(|scope| {
            let second = scope.spawn(second);
            (first(), join(second))
        })
    }

    fn limits_of(&self, invocation: &Invocation<'_>, is_cold: bool) -> Limits {
        let building = match self.command.builds() {
            true if is_cold => FIRST_BUILD,
            true if invocation.counters.is_some() => BUILD_WITH_COUNTERS,
            _ => Duration::ZERO,
        };
        let limits = self.limits(invocation.cpu, building);
        match invocation.wall {
            Some(wall) => Limits { wall, ..limits },
            None => Limits { is_renewable: self.options.timeout.is_none(), ..limits },
        }
    }

    /// The limits for a run. The user's `--timeout` overrides `cpu`, and `building` is added to
    /// either.
    pub fn limits(&self, cpu: Duration, building: Duration) -> Limits {
        let Options { timeout, memory, max_output, .. } = self.options;
        Limits::new(
            timeout.unwrap_or(cpu) + building,
            memory.unwrap_or(MEMORY),
            max_output.unwrap_or(OUTPUT),
        )
    }

    /// A job in `workspace`, whose home and probe are in `scratch`.
    pub fn job(
        &self,
        workspace: &Workspace,
        words: &[OsString],
        limits: Limits,
        scratch: &Scratch,
        cache: &Path,
        trace: Option<TracedTests<'_>>,
    ) -> Result<Job> {
        let layout = &self.view.layout;
        let moved = |text: &OsStr| self.view.moved(workspace, text);
        let mut job = Job::toolchain(
            words.iter().map(|it| moved(it)).collect(),
            workspace.folder().into(),
            limits,
        );
        self.view.mount(workspace, &mut job);
        let is_passed =
            |name: &str| self.sandbox.passes(name) || self.variables.passed().any(|it| it == name);
        let passed = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed));
        job.env.extend(passed.map(|(name, value)| (name, moved(&value))));
        job.read.extend(self.variables.paths().into_iter().filter(|it| !layout.holds(it)));
        tools::set(&mut job, "PWD", moved(layout.cwd.as_ref()));
        if let Some(tree) = workspace.tree() {
            let folders = [tree].into_iter().chain(layout.tops.iter().map(PathBuf::as_path));
            tools::set(
                &mut job,
                "RESTITCH_MOVED",
                Vec::from_iter(folders.map(Path::as_os_str)).join("\n".as_ref()),
            );
        }
        let root = moved(layout.root.as_ref());
        let is_python = self.command.is_python_runner();
        tools::set_up_tools(&mut job, &self.view, &self.options, &scratch.0.join("home"), cache)
            .and_then(|()| {
                probe::attach(&mut job, &scratch.0.join("probe"), root.as_ref(), trace, is_python)
            })
            .or_environment(|| "cannot prepare a run of the tests; is there room in --work-dir?")?;
        Ok(job)
    }

    /// Reads the output and the reports of a job that has just ended.
    pub fn read_run(
        &self,
        workspace: &Workspace,
        scratch: &Scratch,
        finished: Finished,
        reports: Vec<(PathBuf, Vec<u8>)>,
    ) -> TestRun {
        let Layout { root, .. } = &self.view.layout;
        // cargo names a file from its workspace, which may lie above the project.
        let workspace_root = root
            .ancestors()
            .skip(1)
            .filter(|it| self.view.builds_with_cargo() && it.join("Cargo.toml").exists());
        let member = workspace_root
            .filter_map(|it| root.strip_prefix(it).ok())
            .next()
            .map(|it| format!(" {}/", it.display()));
        let shorten = |text: &str| {
            let text = text.replace(&format!("{}/", scratch.0.join("home").display()), "~/");
            let text = output::plain(&text)
                .replace(&format!("file://{}/", root.display()), "")
                .replace(&format!("{}/", root.display()), "");
            member.iter().fold(text, |text, member| text.replace(member, " "))
        };
        let read =
            |bytes: &[u8]| String::from_utf8_lossy(&workspace.restore_paths(bytes)).into_owned();
        let output = shorten(&read(&[finished.stdout, finished.stderr].concat()));
        let mut results = read_results(
            &Vec::from_iter(reports.into_iter().map(|(path, it)| (path, read(&it)))),
            &output,
        );
        for test in &mut results.tests {
            test.id = shorten(&test.id);
            test.message = shorten(&test.message);
        }
        let run = TestRun {
            end: finished.end,
            output,
            results,
            hidden: Vec::new(),
            tampered: BTreeSet::new(),
            counters: Vec::new(),
            elapsed: finished.elapsed,
            building: Duration::ZERO,
            copying: Duration::ZERO,
        };
        self.task_setup.iter().fold(run, |run, task_setup| run.hide(&task_setup.hidden_tests))
    }
}

/// Reads the coverage reports that a toolchain has left in `folder`.
fn read_counters(folder: &Path) -> Vec<String> {
    let entries = walkdir::WalkDir::new(folder).follow_root_links(false).max_depth(1);
    let reports = entries.into_iter().flatten().filter_map(|it| probe::read_report(it.path()));
    reports.map(|it| String::from_utf8_lossy(&it).into()).collect()
}

/// Reads a file of the project. Returns `None` for a link too, since it could lead out of the
/// project.
pub fn read_within(root: &Path, path: &Path) -> Option<Vec<u8>> {
    let file = root.join(path);
    (file.canonicalize().ok()? == file && file.is_file()).then(|| std::fs::read(file).ok())?
}
