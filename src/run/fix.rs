//! The library's way to repair a project.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Crew, repair_one};
use crate::cancel::Cancel;
use crate::error::{Blame, Result};
use crate::generation::{Cost, Generator, Sampling};
use crate::project::{Order, Project};
use crate::repair::{Method, Prompts, Strategy};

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
        let Self { dir, command, files, budget, sampling } = self.clone();
        let home = tempfile::tempdir().or_environment(|| "cannot make a temporary folder")?;
        let order = Order { dir, files, command, home: home.path().into(), ..Order::default() };
        let project = Arc::new(Project::open(order.accept()?, &Default::default(), cancel)?);
        if project.failure().passed() {
            return Ok(Fixed {
                diff: Some(Vec::new()),
                warnings: Vec::new(),
                cost: Cost::default(),
            });
        }
        let (method, prompts) = (
            &Method { budget: Some(budget), sampling, ..Method::for_project(Strategy::Forks) },
            &Prompts::load("default")?,
        );
        let crew = Crew { model, second_model: None, method, prompts, jobs: 2, eager: true };
        let cost = repair_one(crew, "fix/0", project.clone(), cancel, &mut |_| Ok(()))?.cost;
        let patch = project.patches().into_iter().next().map(|(_, patch)| patch);
        let warnings = patch.iter().flat_map(|it| project.warnings(it)).collect();
        Ok(Fixed { diff: patch.map(|it| it.diff()), warnings, cost })
    }
}
