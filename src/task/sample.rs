//! Sample files: programs to be judged, each for a task.

use std::path::Path;

use super::row::InputRow;
use super::{Bug, Listed, Task, TaskIndex, file};
use crate::error::Result;

/// A program, in one of the three forms that samples come in.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub enum Answer {
    /// Follows the task's stub, as in human-eval.
    Completion(String),
    /// A whole program, as in EvalPlus.
    Solution(String),
    /// Raw chat text.
    Reply(String),
}

impl Answer {
    pub fn text(&self) -> &str {
        let (Self::Completion(text) | Self::Solution(text) | Self::Reply(text)) = self;
        text
    }
}

pub struct Sample<'a> {
    pub task: &'a Task,
    pub answer: Answer,
}

/// A person's feedback on a task's program, or on whichever programs the task starts from.
pub struct Note<'a> {
    pub task: &'a Task,
    pub answer: Option<Answer>,
    pub texts: Vec<String>,
}

/// Reads samples and finds each one's task.
pub fn read_samples<'a>(path: &Path, tasks: &'a [Task]) -> Result<Vec<Sample<'a>>> {
    let samples = read(path, tasks, |row, task| {
        let needs = "a sample needs `completion`, `solution` or `reply`";
        let lacking = || row.fault(format!("{needs}, and this has {}", row.keys()));
        let answers = match (answer(row)?, row.optional::<Vec<String>>("code_list")?) {
            (Some(answer), _) => vec![answer],
            // LiveCodeBench has all of a task's programs in one record.
            (None, codes) => codes.ok_or_else(lacking)?.into_iter().map(Answer::Solution).collect(),
        };
        answers.iter().try_for_each(|answer| row.check_written("a program", answer.text()))?;
        Ok(answers.into_iter().map(move |answer| Sample { task, answer }))
    })?;
    Ok(samples.into_iter().flatten().collect())
}

/// Reads patches for project tasks. Each is a diff that is meant to fix its task's bug, or `None` if
/// the record's patch is null.
pub fn read_patches<'a>(path: &Path, bugs: &'a [Bug]) -> Result<Vec<(&'a Bug, Option<String>)>> {
    read(path, bugs, |row, bug| {
        let keys = ["patch", "model_patch", "solution"];
        let key = row.either(&keys);
        let is_null = !row.has(key) && keys.iter().any(|it| row.is_null(it));
        Ok((bug, if is_null { None } else { Some(row.get(key)?) }))
    })
}

/// Reads a file from `export --format failures` in which a person has filled in `feedback`, as a
/// string or a list of strings.
pub fn read_notes<'a>(path: &Path, tasks: &'a [Task]) -> Result<Vec<Note<'a>>> {
    read(path, tasks, |row, task| {
        let mut texts: Vec<String> =
            row.get("feedback").or_else(|_| row.get("feedback").map(|text| vec![text]))?;
        texts.retain(|text| !text.trim().is_empty());
        Ok(Note { task, answer: answer(row)?, texts })
    })
}

fn read<'a, L: Listed, T>(
    path: &Path,
    tasks: &'a [L],
    make: impl Fn(&InputRow<'_>, &'a L) -> Result<T>,
) -> Result<Vec<T>> {
    let index = TaskIndex::new(tasks);
    let mut records = Vec::new();
    file::read(path, |row| {
        let id = row.id(&["task_id", "problem_id", "question_id", "instance_id"])?;
        let task = index.find(&id).map_err(|cause| row.fault(cause))?;
        make(row, task).map(|record| records.push(record))
    })?;
    Ok(records)
}

/// The program in a record. If there are several, `solution` is preferred, then `completion`, and
/// then `reply`.
fn answer(row: &InputRow<'_>) -> Result<Option<Answer>> {
    let text = |key| {
        let text: Option<String> = row.optional(key)?;
        row.check_written(&format!("`{key}`"), text.as_deref().unwrap_or_default()).map(|()| text)
    };
    let solution = text("solution")?.map(Answer::Solution);
    let completion = text("completion")?.map(Answer::Completion);
    Ok(solution.or(completion).or(text("reply")?.map(Answer::Reply)))
}
