//! Sample files: programs to be judged, each for a task.

use std::path::Path;

use super::{Index, Task, rows};
use crate::error::Result;

/// A program, in one of the three forms that samples come in.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// Follows the task's stub, as in human-eval.
    Completion(String),
    /// A whole program, as in EvalPlus.
    Solution(String),
    /// Raw chat text.
    Reply(String),
}

pub struct Sample<'a> {
    pub task: &'a Task,
    pub answer: Answer,
}

/// Reads samples and finds each one's task. Of several forms in a record, the most finished counts.
pub fn read_samples<'a>(path: &Path, tasks: &'a [Task]) -> Result<Vec<Sample<'a>>> {
    let index = Index::new(tasks);
    let mut samples = Vec::new();
    rows::read(path, |row| {
        let id = row.id(&["task_id", "problem_id"])?;
        let task = index.find(&id).map_err(|cause| row.fault(cause))?;
        if !task.has_tests() {
            return Err(row.fault(format!("task {id} has no tests, so it cannot be judged")));
        }
        let answer = if let Some(code) = row.optional("solution")? {
            Answer::Solution(code)
        } else if let Some(code) = row.optional("completion")? {
            Answer::Completion(code)
        } else if let Some(text) = row.optional("reply")? {
            Answer::Reply(text)
        } else {
            let needs = "a sample needs `completion`, `solution` or `reply`";
            return Err(row.fault(format!("{needs}, and this has {}", row.keys())));
        };
        samples.push(Sample { task, answer });
        Ok(())
    })?;
    Ok(samples)
}
