//! The baseline: what the tests do on the code as given.

use std::path::PathBuf;

use crate::problem::Verdict;
use crate::project::Project;

#[derive(Debug, Clone)]
pub struct BaselineSummary {
    /// The project's root.
    pub root: PathBuf,
    /// Whether the tests run in a folder below the root.
    pub runs_in_subfolder: bool,
    pub verdict: Verdict,
    /// How many tests pass.
    pub passing: usize,
    /// How many tests fail.
    pub failing: usize,
    /// An excerpt of the first failure's output. It is empty if the tests pass.
    pub first_error: String,
    /// What the user should know about how their tests ran.
    pub notes: Vec<String>,
    /// The ID of the lead from which the search goes on, if the last run left one.
    pub resumed_lead: Option<String>,
}

impl BaselineSummary {
    pub(super) fn new(project: &Project) -> Self {
        let verdict = project.failure().clone();
        let (passing, failing) = project.test_counts();
        Self {
            root: project.root().into(),
            runs_in_subfolder: project.subfolder() != "",
            first_error: if verdict.passed() { String::new() } else { project.first_error() },
            verdict,
            passing,
            failing,
            notes: project.notes().to_vec(),
            resumed_lead: None,
        }
    }
}
