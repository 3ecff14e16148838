//! APPS, as its authors' folders and as the Hub's records, whose fields hold the same files.

use std::path::{Path, PathBuf};

use serde_json::value::RawValue;

use super::file;
use super::row::{Place, Row};
use super::{Answer, Case, Task, Tests, fault};
use crate::error::{Blame, Result};
use crate::source::Language;

pub fn record(row: &Row<'_>) -> Result<Task> {
    let embedded = |key| Ok(row.optional::<&RawValue>(key)?.map(as_text).unwrap_or_default());
    let id = row.id(&["problem_id", "task_id", "id"])?;
    let task = task(row.path, row.place, id, &embedded("input_output")?, &embedded("solutions")?)?;
    Ok(posed(task, &row.text("question")?, &row.text("starter_code")?))
}

/// One problem's folder, or a folder of them, or of one split of them.
pub fn folders(root: &Path) -> Result<Vec<Task>> {
    let mut level =
        vec![root.canonicalize().or_input(|| format!("cannot read {}", root.display()))?];
    for _ in 0..3 {
        let is_problem = |dir: &&PathBuf| {
            ["question.txt", "input_output.json"].iter().any(|file| dir.join(file).exists())
        };
        let problems: Vec<_> = level.iter().filter(is_problem).collect();
        if problems.windows(2).any(|pair| pair[0].parent() != pair[1].parent()) {
            return Err(fault(root, "its splits use the same numbers; give one, such as test/"));
        } else if !problems.is_empty() {
            return problems.into_iter().map(|dir| folder(dir)).collect();
        }
        let entries = level.iter().flat_map(|dir| dir.read_dir().into_iter().flatten().flatten());
        level = entries.map(|entry| entry.path()).collect();
        level.sort();
    }
    Err(fault(root, "this folder holds no APPS problems; for other tasks, give the file"))
}

fn folder(dir: &Path) -> Result<Task> {
    let read = |path: &Path| if path.exists() { file::read_text(path) } else { Ok(String::new()) };
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    let tests = dir.join("input_output.json");
    let [solutions, question, starter] =
        ["solutions.json", "question.txt", "starter_code.py"].map(|file| read(&dir.join(file)));
    let task = task(&tests, Place::Line(1), name.into(), &read(&tests)?, &solutions?)?;
    Ok(posed(task, &question?, &starter?))
}

/// Adds the statement. The examples are the cases that it quotes, or else the first.
fn posed(task: Task, question: &str, starter: &str) -> Task {
    let form = match starter.trim() {
        "" if task.entry.is_none() => "Read standard input and write standard output.".into(),
        "" => String::new(),
        starter => format!("Start from this:\n```python\n{starter}\n```"),
    };
    let question = question.replace("\r\n", "\n");
    let examples = match &task.tests {
        Tests::Streams(cases) => {
            let quoted = |case: &&Case| {
                [&case.input, &case.output].iter().all(|it| question.contains(it.trim()))
            };
            let count = cases.iter().take_while(quoted).count().max(1);
            Tests::Streams(cases.iter().take(count).cloned().collect())
        }
        Tests::Calls(cases) => Tests::Calls(cases.iter().take(1).cloned().collect()),
        other => other.clone(),
    };
    let statement = format!("{}\n\n{form}", question.trim()).trim().into();
    Task { statement, examples: Some(examples).filter(|it| !it.is_empty()), ..task }
}

/// `tests` and `solutions` are JSON, or empty.
fn task(path: &Path, place: Place, id: String, tests: &str, solutions: &str) -> Result<Task> {
    let row = Row::parse(path, place, 0, if tests.trim().is_empty() { "{}" } else { tests })?;
    let column = |key| row.optional::<Vec<&RawValue>>(key).map(Option::unwrap_or_default);
    let (inputs, outputs) = (column("inputs")?, column("outputs")?);
    if inputs.len() != outputs.len() {
        return Err(row.fault(format!("{} inputs but {} outputs", inputs.len(), outputs.len())));
    }
    let cases = |read: fn(&RawValue) -> String| {
        inputs.iter().zip(&outputs).map(|(i, o)| Case { input: read(i), output: read(o) }).collect()
    };
    let entry: Option<String> = row.optional("fn_name")?;
    let tests = match entry {
        Some(_) => Tests::Calls(cases(|value| value.get().into())),
        None => Tests::Streams(cases(as_lines)),
    };
    let solutions: Vec<String> = match solutions.trim() {
        "" => Vec::new(),
        json => serde_json::from_str(json).map_err(|error| {
            row.fault(format!("its solutions are not a JSON list of programs: {error}"))
        })?,
    };
    let reference = solutions.into_iter().next().map(Answer::Solution);
    Ok(Task { entry, reference, ..Task::new(id, Language::Python, tests) })
}

/// A string's content, or any other value as it is written.
fn as_text(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().into())
}

/// Text that may be given as a list of lines.
pub fn as_lines(value: &RawValue) -> String {
    match serde_json::from_str::<Vec<&RawValue>>(value.get()) {
        Ok(lines) => lines.into_iter().map(|line| as_text(line) + "\n").collect(),
        Err(_) => as_text(value),
    }
}
