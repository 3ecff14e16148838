//! Running the user's test command on a version of their code, in a confined copy.

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::editable::Editable;
use super::runner::{self, Tally};
use super::workspace::{Layout, Workspace};
use crate::cancel::Cancel;
use crate::error::{Blame, Error, Result};
use crate::problem::Candidate;
use crate::sandbox::{End, Job, Limits, Options, Sandbox};

/// The default for a whole project's tests, compilers included.
const MEMORY: u64 = 8 << 30;
const OUTPUT: u64 = 16 << 20;

pub struct Suite {
    pub sandbox: Sandbox,
    pub editable: Editable,
    pub command: Vec<OsString>,
    layout: Layout,
    options: Options,
    /// Copies that no worker is using.
    idle: Mutex<Vec<Workspace>>,
}

/// One run of the tests.
pub struct Run {
    pub end: End,
    /// Both streams, with paths relative to the project.
    pub output: String,
    pub tally: Option<Tally>,
    pub elapsed: Duration,
}

impl Suite {
    pub fn new(
        editable: Editable,
        command: Vec<OsString>,
        options: &Options,
        cancel: &Cancel,
    ) -> Result<Self> {
        let layout = Layout::survey(&editable.root, cancel)?;
        if let Some((file, _)) =
            editable.files(&Candidate::default()).find(|(file, _)| !layout.is_copied(file))
        {
            return Err(Error::Input(format!(
                "cannot edit {}: it is in a cache, installed dependencies or a huge ignored folder; \
                 name the project's own source",
                file.display()
            )));
        }
        let sandbox = Sandbox::start(options)?;
        Ok(Self {
            sandbox,
            editable,
            command,
            layout,
            options: options.clone(),
            idle: Mutex::default(),
        })
    }

    /// Tests `program` in a copy that earlier runs may have built in. `cpu` holds unless the user
    /// gave `--timeout`.
    pub fn run(&self, program: &Candidate, cpu: Duration, cancel: &Cancel) -> Result<Run> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let used = idle().pop();
        let workspace = match used.filter(|workspace| self.fill(workspace, program).is_ok()) {
            Some(workspace) => workspace,
            None => self.fresh_copy(program, cancel)?,
        };
        let run = self.run_in(&workspace, cpu, cancel)?;
        // A run that was killed may have left anything half written.
        if matches!(run.end, End::Exited(_)) {
            idle().push(workspace);
        }
        Ok(run)
    }

    /// Tests `program` where nothing else has run.
    pub fn run_clean(&self, program: &Candidate, cpu: Duration, cancel: &Cancel) -> Result<Run> {
        self.run_in(&self.fresh_copy(program, cancel)?, cpu, cancel)
    }

    fn fresh_copy(&self, program: &Candidate, cancel: &Cancel) -> Result<Workspace> {
        let workspace = self.layout.copy(&self.sandbox, cancel)?;
        self.fill(&workspace, program)
            .or_environment(|| "cannot write a candidate; is there room in --work-dir?")?;
        Ok(workspace)
    }

    fn fill(&self, workspace: &Workspace, program: &Candidate) -> std::io::Result<()> {
        self.editable.files(program).try_for_each(|(file, contents)| workspace.set(file, contents))
    }

    fn run_in(&self, workspace: &Workspace, cpu: Duration, cancel: &Cancel) -> Result<Run> {
        let Options { timeout, memory, max_output, .. } = self.options;
        let limits = Limits::new(
            timeout.unwrap_or(cpu),
            memory.unwrap_or(MEMORY),
            max_output.unwrap_or(OUTPUT),
        );
        let (root, copy) = (&self.editable.root, workspace.path());
        let mut job = Job::toolchain(self.command.clone(), copy.into(), limits);
        job.read = self.layout.shared();
        // Bytecode is trusted by size and whole seconds, so it would hide a quick small edit.
        job.env.push(("PYTHONDONTWRITEBYTECODE".into(), "1".into()));
        if self.sandbox.can_mount() {
            job.mount_at = Some(root.clone());
        } else {
            // Absolute paths in the command, and `pip install -e`, would lead to the original.
            for word in &mut job.argv {
                if let Ok(inside) = Path::new(word).strip_prefix(root) {
                    *word = copy.join(inside).into();
                }
            }
            let roots = std::env::join_paths([copy.join("src"), copy.into()]);
            job.env.extend(roots.map(|roots| ("PYTHONPATH".into(), roots)));
        }
        let finished = self.sandbox.run(&job, cancel)?;
        let mut output = runner::plain(&[finished.stdout, finished.stderr].concat());
        for folder in [copy, root] {
            output = output.replace(&format!("{}/", folder.display()), "");
        }
        Ok(Run {
            end: finished.end,
            tally: Tally::read(&output),
            output,
            elapsed: finished.elapsed,
        })
    }
}
