//! Reads the APPS benchmark, either as its authors' folders or as Hugging Face records. A record's
//! fields have the same contents as a folder's files.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::file;
use super::row::{InputRow, cause};
use super::{Answer, Dialect, StreamCase, Task, TaskTests, fault};
use crate::error::{Blame, Result};
use crate::source::Language;

pub fn record(row: &InputRow<'_>) -> Result<Task> {
    let embedded = |key| Ok(row.optional::<&RawValue>(key)?.map(as_text).unwrap_or_default());
    let id = row.id(&["problem_id", "task_id", "id"])?;
    let task = task(id, &embedded("input_output")?, &embedded("solutions")?);
    Ok(posed(task, &row.text("question")?, &row.text("starter_code")?))
}

/// Reads the problems at `root`. That may be one problem's folder, a folder of problems, or a
/// folder that holds one split of them.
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
    let task = task(name.into(), &read(&tests)?, &solutions?);
    Ok(posed(task, &question?, &starter?))
}

/// Adds the statement and the examples to `task`. The examples are the leading test cases that the
/// statement quotes, or else just the first case.
pub fn posed(task: Task, question: &str, starter: &str) -> Task {
    let form = match starter.trim() {
        "" if task.entry.is_none() => "Read standard input and write standard output.".into(),
        "" => String::new(),
        starter => format!("Start from this:\n```python\n{starter}\n```"),
    };
    let question = question.replace("\r\n", "\n");
    let examples = match &task.tests {
        TaskTests::Streams(cases) => {
            let quoted = |case: &&StreamCase| {
                [&case.input, &case.output].iter().all(|it| question.contains(it.trim()))
            };
            let count = cases.iter().take_while(quoted).count().max(1);
            TaskTests::Streams(cases.iter().take(count).cloned().collect())
        }
        TaskTests::Calls(cases) => TaskTests::Calls(cases.iter().take(1).cloned().collect()),
        other => other.clone(),
    };
    let statement = format!("{}\n\n{form}", question.trim()).trim().into();
    Task { statement, examples: Some(examples).filter(|it| !it.is_empty()), ..task }
}

/// `tests` and `solutions` are JSON, or empty.
fn task(id: String, tests: &str, solutions: &str) -> Task {
    let (entry, tests) = cases(tests).unwrap_or_else(|cause| (None, TaskTests::Flawed(cause)));
    let solutions: Vec<String> = serde_json::from_str(solutions).unwrap_or_default();
    let reference = solutions.into_iter().next().map(Answer::Solution);
    Task { entry, reference, dialect: Dialect::Apps, ..Task::new(id, Language::Python, tests) }
}

/// The function that the tests call, if any, and the tests.
fn cases(json: &str) -> Result<(Option<String>, TaskTests), String> {
    #[derive(Deserialize)]
    struct Columns<'a> {
        #[serde(borrow)]
        inputs: Option<Vec<&'a RawValue>>,
        outputs: Option<Vec<&'a RawValue>>,
        fn_name: Option<String>,
    }
    let json = &finite(if json.trim().is_empty() { "{}" } else { json });
    let Columns { inputs, outputs, fn_name } = serde_json::from_str(json)
        .map_err(|error| format!("its tests cannot be read: {}", cause(&error)))?;
    let inputs = inputs.unwrap_or_default();
    let outputs = outputs.unwrap_or_default();
    if inputs.len() != outputs.len() {
        return Err(format!("it has {} inputs but {} outputs", inputs.len(), outputs.len()));
    }
    let cases = |read: fn(&RawValue) -> String| {
        inputs
            .iter()
            .zip(&outputs)
            .map(|(i, o)| StreamCase { input: read(i), output: read(o) })
            .collect()
    };
    let tests = match fn_name {
        Some(_) => TaskTests::Calls(cases(|value| value.get().into())),
        None => TaskTests::Streams(cases(as_lines)),
    };
    Ok((fn_name, tests))
}

/// Replaces `Infinity`, which Python writes but is not valid JSON, with `1e999`. Python reads that
/// back as infinity.
fn finite(json: &str) -> Cow<'_, str> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|Infinity"#).expect("the pattern is ours"));
    let number = |found: &Captures<'_>| match &found[0] {
        "Infinity" => "1e999".to_owned(),
        string => string.to_owned(),
    };
    if json.contains("Infinity") { WORD.replace_all(json, number) } else { json.into() }
}

/// A string's content, or any other value as it is written.
pub fn as_text(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().into())
}

/// Text that may be given as a list of lines.
pub fn as_lines(value: &RawValue) -> String {
    match serde_json::from_str::<Vec<&RawValue>>(value.get()) {
        Ok(lines) => lines.into_iter().map(|line| as_text(line) + "\n").collect(),
        Err(_) => as_text(value),
    }
}
