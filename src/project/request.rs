//! The request to open a project, and the checks on the paths that it names.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::Sender;

use crate::error::{Blame, Error, Result};
use crate::localize::targets::EditTargets;
use crate::patch::Rejection;
use crate::problem::Rank;
use crate::testing::progress::SharedProgress;
use crate::testing::run::TestRun;
use crate::testing::suite::{SuiteConfig, TaskSetup};
use crate::workspace::discovery::{folder, project_of};
use crate::workspace::view::Files;

/// Which project to open, how to test it, and what may be edited.
#[derive(Debug, Clone, Default)]
pub struct ProjectRequest {
    /// Where the tests run.
    pub dir: PathBuf,
    /// If set, the project's root may be a folder above `dir`.
    pub may_be_subfolder: bool,
    /// The files and folders that may be edited, each with an optional line or name. If there are
    /// none, any source file that is not a test may be edited.
    pub files: Vec<PathBuf>,
    pub command: Vec<OsString>,
    /// A shell command that a patch must pass besides the tests.
    pub check: Option<String>,
    /// Parts of the ids of the failing tests that must be fixed. If there are none, all must be.
    pub only: Vec<String>,
    pub spec: String,
    pub hint: String,
    /// Where workspaces are kept between runs.
    pub home: PathBuf,
    /// This is `None` unless the project is a benchmark task.
    pub task_setup: Option<TaskSetup>,
    /// Set if the caller has the fix. No coverage is measured, and every function near the failure
    /// is a suspect.
    pub is_fault_known: bool,
    pub ranker: Option<Arc<dyn Rank>>,
    /// The files in which the code as given differs from the folder.
    pub base: Files,
    /// The files of a patch that is to be verified. They are read however large the project is.
    pub patched_files: Vec<PathBuf>,
    /// The patches that must not be offered.
    pub rejections: Vec<Rejection>,
    pub progress: SharedProgress,
    /// If set, and the suite is slow, this is sent the baseline as it stands once a test has failed.
    pub unfinished_run: Option<Sender<TestRun>>,
}

/// A [`ProjectRequest`] whose root has been found and whose files have been read.
pub struct ResolvedRequest {
    pub root: PathBuf,
    pub cwd: PathBuf,
    pub(crate) request: ProjectRequest,
    pub(crate) places: EditTargets,
}

impl ProjectRequest {
    pub fn resolve(self) -> Result<ResolvedRequest> {
        let cwd = folder(&self.dir)?;
        let root = if self.may_be_subfolder { project_of(&cwd) } else { cwd };
        self.resolve_in(&root)
    }

    /// Resolves the request for a project whose root is known.
    pub fn resolve_in(self, root: &Path) -> Result<ResolvedRequest> {
        let real =
            |it: &Path| it.canonicalize().or_input(|| format!("cannot enter {}", it.display()));
        let root = real(root)?;
        let cwd = real(&self.dir)?;
        if !cwd.starts_with(&root) {
            return Err(Error::Input(format!("{} is outside the project", cwd.display())));
        }
        let files = Vec::from_iter(
            self.files.iter().map(|it| cwd.strip_prefix(&root).unwrap_or(&cwd).join(it)),
        );
        let places = EditTargets::read(&root, &files, !self.spec.is_empty())?;
        Ok(ResolvedRequest { root, cwd, request: self, places })
    }
}

impl ResolvedRequest {
    pub(crate) fn suite_config(&self) -> SuiteConfig<'_> {
        SuiteConfig {
            root: &self.root,
            cwd: &self.cwd,
            home: &self.request.home,
            command: &self.request.command,
            task_setup: self.request.task_setup.as_ref(),
            base: &self.request.base,
            progress: &self.request.progress,
        }
    }
}
