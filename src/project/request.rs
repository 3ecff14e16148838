//! What a user asks to have repaired.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Blame, Error, Result};
use crate::localize::targets::Places;
use crate::problem::Rank;
use crate::testing::suite::{Staging, SuiteConfig};
use crate::workspace::discovery::{folder, project_of};

/// What the user asks for.
#[derive(Debug, Clone, Default)]
pub struct Order {
    /// Where the tests run.
    pub dir: PathBuf,
    /// `dir` may be only a part of the project.
    pub climbs: bool,
    /// What may be edited, each perhaps with a line or a name. With none, any source but tests.
    pub files: Vec<PathBuf>,
    pub command: Vec<OsString>,
    /// A shell command that a winner must pass too.
    pub check: Option<String>,
    /// Parts of the ids of the failing tests that matter. With none, all do.
    pub only: Vec<String>,
    pub spec: String,
    pub hint: String,
    /// Where workspaces are kept between runs.
    pub home: PathBuf,
    /// `None` unless the project is a task.
    pub staging: Option<Staging>,
    /// The caller has the fix. So no coverage is taken, and every function near the failure is a suspect.
    pub is_fault_known: bool,
    pub ranker: Option<Arc<dyn Rank>>,
}

/// An [`Order`] whose files have been read and accepted.
pub struct Accepted {
    pub root: PathBuf,
    pub cwd: PathBuf,
    pub(crate) order: Order,
    pub(crate) places: Places,
}

impl Order {
    pub fn accept(self) -> Result<Accepted> {
        let cwd = folder(&self.dir)?;
        let root = if self.climbs { project_of(&cwd) } else { cwd };
        self.accept_in(&root)
    }

    /// For a project whose root is known.
    pub fn accept_in(self, root: &Path) -> Result<Accepted> {
        let real =
            |it: &Path| it.canonicalize().or_input(|| format!("cannot enter {}", it.display()));
        let (root, cwd) = (real(root)?, real(&self.dir)?);
        if !cwd.starts_with(&root) {
            return Err(Error::Input(format!("{} is outside the project", cwd.display())));
        }
        let files = Vec::from_iter(
            self.files.iter().map(|it| cwd.strip_prefix(&root).unwrap_or(&cwd).join(it)),
        );
        let places = Places::read(&root, &files, !self.spec.is_empty())?;
        Ok(Accepted { root, cwd, order: self, places })
    }
}

impl Accepted {
    pub(crate) fn suite_config(&self) -> SuiteConfig<'_> {
        SuiteConfig {
            root: &self.root,
            cwd: &self.cwd,
            home: &self.order.home,
            command: &self.order.command,
            staging: self.order.staging.as_ref(),
        }
    }
}
