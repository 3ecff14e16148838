//! Running the user's test command on a version of their code, in a confined copy.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::layout::Layout;
use super::probe::{self, Observed, TestOutcome};
use super::roles;
use super::runner::{self, Command, Report, Tally};
use super::warm::Interpreter;
use super::workspace::{Files, Workspace};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::sandbox::{End, Finished, Job, Limits, Options, Sandbox};

/// The default for a whole project's tests, compilers included.
const MEMORY: u64 = 8 << 30;
const OUTPUT: u64 = 16 << 20;
/// The CPU time allowed for compiling a project from nothing.
const FIRST_BUILD: Duration = Duration::from_secs(1800);

pub struct Suite {
    pub sandbox: Sandbox,
    pub layout: Layout,
    pub command: Command,
    options: Options,
    /// Where the copies are kept.
    home: PathBuf,
    /// Those that no worker is using.
    idle: Mutex<Vec<Station>>,
    /// The project's tests and their settings.
    guarded: Vec<PathBuf>,
    /// The folders from which Python imports the project's packages.
    import_roots: BTreeSet<PathBuf>,
}

/// What one worker tests with.
pub struct Station {
    /// It runs in the copy, so it must end first.
    pub interpreter: Option<Interpreter>,
    pub workspace: Workspace,
}

/// What the probe is to report, if the command turns out to run Python's tests.
#[derive(Clone, Copy)]
pub enum Watch<'a> {
    Nothing,
    Outcomes,
    /// Each test's lines too. These are the tests that fail.
    Lines(&'a BTreeSet<String>),
}

/// One run of the tests.
pub struct Run {
    pub end: End,
    /// Both streams, with paths relative to the project.
    pub output: String,
    pub report: Report,
    pub observed: Option<Observed>,
    /// A file of the tests that the run changed.
    pub tampered: Option<PathBuf>,
    pub elapsed: Duration,
    /// The time that it took to make the copy match.
    pub copying: Duration,
    /// It was the first in its copy.
    pub was_cold: bool,
}

impl Run {
    /// The ids of the tests that failed.
    pub fn failed(&self) -> BTreeSet<String> {
        let observed = self.observed.as_ref().map(|it| it.ids(TestOutcome::Failed));
        observed.unwrap_or_else(|| self.report.failed.clone())
    }

    /// `None` where nothing names the tests that pass.
    pub fn passed(&self) -> Option<BTreeSet<String>> {
        let observed = self.observed.as_ref().map(|it| it.ids(TestOutcome::Passed));
        observed.or_else(|| self.report.passed.clone())
    }

    /// How many tests the runner will count once they all pass. pytest also counts each failing
    /// subtest and each error in a teardown, so the probe's count is a ceiling on its own.
    pub fn ran(&self) -> usize {
        let counted = self.report.tally.map_or(0, Tally::ran);
        match &self.observed {
            Some(Observed { sessions, tests }) if sessions.len() == 1 => {
                counted.min(tests.iter().filter(|it| it.outcome != TestOutcome::Skipped).count())
            }
            _ => counted,
        }
    }
}

impl Suite {
    pub fn new(
        root: &Path,
        home: &Path,
        command: Command,
        options: &Options,
        cancel: &Cancel,
    ) -> Result<Self> {
        let sandbox = Sandbox::start(options)?;
        let layout = Layout::survey(root, sandbox.can_mount(), cancel)?;
        let guarded =
            layout.files().filter(|file| roles::is_test_code(file)).map(Into::into).collect();
        let is_package = |folder: &Path| layout.entries.contains_key(&folder.join("__init__.py"));
        let packages =
            layout.files().filter(|file| file.ends_with("__init__.py") && !roles::is_test(file));
        let above = packages
            .filter_map(|file| file.parent()?.parent())
            .filter(|folder| !is_package(folder) && folder.iter().count() < 4);
        let import_roots = above.chain(["", "src"].map(Path::new)).map(Into::into).collect();
        Ok(Self {
            sandbox,
            layout,
            command,
            options: options.clone(),
            home: home.into(),
            idle: Mutex::default(),
            guarded,
            import_roots,
        })
    }

    /// Runs `words` on `program`, in a copy that earlier runs may have built in. `cpu` holds unless
    /// the user gave `--timeout`.
    pub fn run(
        &self,
        words: &[OsString],
        program: &Files,
        cpu: Duration,
        watch: Watch<'_>,
        cancel: &Cancel,
    ) -> Result<Run> {
        self.at_station(|it| self.run_in(&mut it.workspace, words, program, cpu, watch, cancel))
    }

    /// The user's own command, where nothing else has run.
    pub fn run_clean(
        &self,
        program: &Files,
        cpu: Duration,
        watch: Watch<'_>,
        cancel: &Cancel,
    ) -> Result<Run> {
        let scratch = self.sandbox.scratch()?;
        let mut workspace = Workspace::claim(scratch.path(), self.sandbox.can_mount())?;
        self.run_in(&mut workspace, &self.command.words, program, cpu, watch, cancel)
    }

    /// Lends `work` a station that no other worker is using.
    pub fn at_station<T>(&self, work: impl FnOnce(&mut Station) -> Result<T>) -> Result<T> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let used = idle().pop();
        let mut station = match used {
            Some(station) => station,
            None => {
                let workspace = Workspace::claim(&self.home, self.sandbox.can_mount())?;
                Station { interpreter: None, workspace }
            }
        };
        let done = work(&mut station)?;
        idle().push(station);
        Ok(done)
    }

    fn run_in(
        &self,
        workspace: &mut Workspace,
        words: &[OsString],
        program: &Files,
        cpu: Duration,
        watch: Watch<'_>,
        cancel: &Cancel,
    ) -> Result<Run> {
        let (start, was_cold) = (Instant::now(), workspace.is_cold);
        workspace.fill(&self.layout, program, cancel)?;
        workspace.is_cold = false;
        let copying = start.elapsed();

        let building = if was_cold && self.command.builds() { FIRST_BUILD } else { Duration::ZERO };
        let mut job = self.job(workspace, words, self.limits(cpu, building));
        let folder = self.sandbox.scratch()?;
        match watch {
            Watch::Nothing => {}
            Watch::Outcomes => probe::attach(&mut job, folder.path(), None)?,
            Watch::Lines(failing) => probe::attach(&mut job, folder.path(), Some(failing))?,
        }
        let finished = self.sandbox.run(&job, cancel)?;
        Ok(Run {
            copying,
            was_cold,
            ..self.study(workspace, finished, Observed::read(folder.path()))
        })
    }

    /// `cpu` holds unless the user gave `--timeout`.
    pub fn limits(&self, cpu: Duration, building: Duration) -> Limits {
        let Options { timeout, memory, max_output, .. } = self.options;
        Limits::new(
            timeout.unwrap_or(cpu) + building,
            memory.unwrap_or(MEMORY),
            max_output.unwrap_or(OUTPUT),
        )
    }

    pub fn job(&self, workspace: &Workspace, words: &[OsString], limits: Limits) -> Job {
        let mut job = Job::toolchain(words.into(), workspace.tree(), limits);
        (job.read, job.write) = (self.layout.shared.clone(), vec![workspace.cache()]);
        // Bytecode is trusted by size and whole seconds, so it would hide a quick small edit.
        job.env = vec![
            ("PYTHONDONTWRITEBYTECODE".into(), "1".into()),
            ("GOCACHE".into(), workspace.cache().into()),
            ("RUST_BACKTRACE".into(), "1".into()),
        ];
        if self.sandbox.can_mount() {
            job.mount_at = Some(self.layout.root.clone());
        } else {
            self.redirect(&mut job, &workspace.tree());
        }
        job
    }

    /// What a job that has just ended in `workspace` came to.
    pub fn study(
        &self,
        workspace: &Workspace,
        finished: Finished,
        observed: Option<Observed>,
    ) -> Run {
        let root = &self.layout.root;
        let mut output = runner::plain(&[finished.stdout, finished.stderr].concat());
        for folder in [&workspace.tree(), root] {
            output = output.replace(&format!("{}/", folder.display()), "");
        }
        let tampered = workspace.tampered(root, self.guarded.iter().map(PathBuf::as_path));
        Run {
            end: finished.end,
            report: Report::read(&output),
            observed,
            output,
            tampered: tampered.map(Into::into),
            elapsed: finished.elapsed,
            copying: Duration::ZERO,
            was_cold: false,
        }
    }

    /// Absolute paths in the command, and `pip install -e`, would lead to the original.
    fn redirect(&self, job: &mut Job, copy: &Path) {
        let moved = |path: &Path| {
            path.strip_prefix(&self.layout.root).map_or(path.into(), |inside| copy.join(inside))
        };
        job.argv.iter_mut().for_each(|word| *word = moved(Path::new(word)).into());
        let own = std::env::var_os("PYTHONPATH").unwrap_or_default();
        let own = std::env::split_paths(&own)
            .filter(|path| !path.as_os_str().is_empty())
            .map(|path| moved(&path));
        let roots =
            std::env::join_paths(own.chain(self.import_roots.iter().map(|root| copy.join(root))));
        job.env.extend(roots.map(|roots| ("PYTHONPATH".into(), roots)));
    }

    /// What `git diff` says of the project, or nothing where it is not in a repository.
    pub fn uncommitted_changes(&self, cancel: &Cancel) -> String {
        let root = &self.layout.root;
        let diff = || {
            let (top, scratch) = (
                root.ancestors().find(|folder| folder.join(".git").is_dir())?,
                self.sandbox.scratch().ok()?,
            );
            let words = "--no-optional-locks -c core.quotepath=off diff -U0 --relative --no-prefix --no-ext-diff --no-color HEAD".split(' ');
            let words = ["git".into(), "-C".into(), root.into()]
                .into_iter()
                .chain(words.map(Into::into))
                .collect();
            let mut job = Job::toolchain(
                words,
                scratch.path().into(),
                Limits::new(Duration::from_secs(2), MEMORY, OUTPUT),
            );
            job.read = vec![top.into()];
            Some(runner::plain(&self.sandbox.run(&job, cancel).ok()?.stdout))
        };
        diff().unwrap_or_default()
    }
}
