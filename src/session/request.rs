//! What a caller asks a session to repair.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::patch::Patch;
use crate::project::Project;
use crate::search::{Method, Strategy};

/// The tokens that the default budget adds for each further cause of errors, and the most such causes.
const CAUSE_TOKENS: usize = 300;
const MOST_CAUSES: usize = 120;

/// A project, its test command, and how to search for a patch.
#[derive(Debug, Clone)]
pub struct FixRequest {
    /// The folder in which the tests run.
    pub dir: PathBuf,
    /// If set, the project's root is looked for above `dir` too. Otherwise `dir` is the root.
    pub may_be_subfolder: bool,
    /// The program that runs the tests, and its arguments.
    pub command: Vec<OsString>,
    /// What may be edited, relative to `dir`: files, folders, `FILE:LINE` or `FILE::NAME`. If it is
    /// empty, any source that is not a test may be.
    pub places: Vec<PathBuf>,
    /// Parts of the ids of the failing tests to fix. If it is empty, all of them are to be fixed.
    pub only: Vec<String>,
    /// A shell command that a patch must pass too.
    pub check: Option<String>,
    /// What the code must do. It may be empty.
    pub spec: String,
    /// What the user knows of the bug. It may be empty.
    pub hint: String,
    /// The strategy, budget and sampling. `candidates` overrides its `stop_at_pass`.
    pub method: Method,
    /// Whether the budget is the default one, which grows with the number of causes of errors.
    pub is_budget_default: bool,
    /// Whether to ignore the lead that the same request left last time.
    pub starts_over: bool,
    /// The search goes on until this many different patches are verified.
    pub candidates: usize,
    pub time_limit: Option<Duration>,
    /// A run file to which every attempt is added.
    pub run_file: Option<PathBuf>,
    /// Whether to write the first verified patch into the user's files.
    pub apply: bool,
    /// A patch of an earlier `fix` to reject for good, before the search starts.
    pub reject: Option<Reject>,
    /// Patches that this search must not offer. Later searches may.
    pub skipped: Vec<Patch>,
}

#[derive(Debug, Clone)]
pub struct Reject {
    /// The patch's ID, or `None` for the one that the last `fix` showed.
    pub id: Option<String>,
    pub reason: String,
}

impl FixRequest {
    /// A request for one patch by the default search, which writes none of the user's files.
    pub fn new(dir: PathBuf, command: Vec<OsString>) -> Self {
        Self {
            dir,
            may_be_subfolder: false,
            command,
            places: Vec::new(),
            only: Vec::new(),
            check: None,
            spec: String::new(),
            hint: String::new(),
            method: Method::for_project(Strategy::Forks),
            is_budget_default: false,
            starts_over: false,
            candidates: 1,
            time_limit: None,
            run_file: None,
            apply: false,
            reject: None,
            skipped: Vec::new(),
        }
    }

    /// The most tokens that the search may generate.
    pub fn budget(&self, project: &Project) -> usize {
        let usual = self.method.budget.unwrap_or(Method::BUDGET);
        let causes =
            if self.is_budget_default { project.failure().trace.lines.causes() } else { 0 };
        usual + CAUSE_TOKENS * causes.saturating_sub(1).min(MOST_CAUSES)
    }

    /// A digest that is the same for requests which set the same task, whatever their methods.
    pub(super) fn task_digest(&self) -> String {
        let paths = self.places.iter().chain([&self.dir]).map(|it| it.to_string_lossy());
        crate::digest::of_json(&(
            &self.command,
            Vec::from_iter(paths),
            &self.only,
            &self.spec,
            &self.check,
        ))
    }
}
