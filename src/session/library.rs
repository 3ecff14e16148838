//! The public API for repairing a project, as an adapter on [`Session`].

use std::ffi::OsString;
use std::path::PathBuf;

use super::{FixRequest, FixStatus, ModelSupply, Session};
use crate::cancel::Cancel;
use crate::error::{Blame, Result};
use crate::generation::{Cost, Generator, Sampling};
use crate::sandbox::Options;
use crate::search::{Method, Prompts};

/// How many candidates are tested at once.
const TEST_JOBS: usize = 2;

/// A project to repair, as `restitch fix` does. Its files are never written.
///
/// Tests run in the sandbox, so the program must call [`supervise_if_asked`](crate::supervise_if_asked) first in `main`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Fix {
    /// The project's folder.
    pub dir: PathBuf,
    /// The program that runs the tests, and its arguments.
    pub command: Vec<OsString>,
    /// The files that may be edited. With none, any source that is not a test.
    pub files: Vec<PathBuf>,
    /// The most tokens to generate.
    pub budget: usize,
    /// How tokens are chosen.
    pub sampling: Sampling,
}

/// What came of a [`Fix`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Fixed {
    /// A verified patch for `git apply`: empty if the tests pass already, and `None` if none was found.
    pub diff: Option<Vec<u8>>,
    /// What a person should know before they accept it: that it undoes an uncommitted change, say.
    pub warnings: Vec<String>,
    /// What the model says that the bug was.
    pub explanation: Option<String>,
    /// What the search spent.
    pub cost: Cost,
}

impl Fix {
    /// With a budget of 4,000 tokens and default sampling.
    pub fn new(
        dir: impl Into<PathBuf>,
        command: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let command = command.into_iter().map(Into::into).collect();
        Self {
            dir: dir.into(),
            command,
            files: Vec::new(),
            budget: Method::BUDGET,
            sampling: Sampling::default(),
        }
    }

    /// Searches until a patch is verified, the budget is spent, or `cancel`.
    pub fn run(&self, model: &mut dyn Generator, cancel: &Cancel) -> Result<Fixed> {
        let workspaces = tempfile::tempdir().or_environment(|| "cannot make a temporary folder")?;
        let session = Session {
            sandbox: Options { jobs: Some(TEST_JOBS), ..Options::default() },
            prompts: Prompts::load("default")?,
            ranker: None,
            workspaces: workspaces.path().into(),
            cache: None,
            command_line: String::new(),
        };
        let mut request = FixRequest::new(self.dir.clone(), self.command.clone());
        request.places = self.files.clone();
        request.method.budget = Some(self.budget);
        request.method.sampling = self.sampling.clone();

        let report = session.fix(&request, ModelSupply::Ready(model), cancel, &mut |_| Ok(()))?;
        let cost = report.search_cost;
        Ok(match report.patches.into_iter().next() {
            Some(patch) => Fixed {
                diff: Some(patch.diff),
                warnings: patch.warnings,
                explanation: patch.explanation,
                cost,
            },
            None => {
                let diff = (report.status == FixStatus::AlreadyPassing).then(Vec::new);
                Fixed { diff, warnings: Vec::new(), explanation: None, cost }
            }
        })
    }
}
