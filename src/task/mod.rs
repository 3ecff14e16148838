//! Reads task and sample files as they are published. `file` turns any container into records,
//! `formats` and `apps` recognise a record by its fields, and all end as one [`Task`].

mod apps;
mod examples;
mod file;
mod formats;
mod row;
mod sample;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

pub use sample::{Answer, Sample, read_notes, read_samples};

use crate::error::{Error, Result};
use crate::source::Language;

/// One problem, whichever data set it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub id: String,
    pub language: Language,
    /// What is asked, in words. Empty where the stub says it.
    pub statement: String,
    /// The code that a completion follows: imports, helpers and the wanted function's head.
    pub stub: String,
    /// The stub without its documentation, where the file gives one.
    pub declaration: String,
    /// The function that the tests call.
    pub entry: Option<String>,
    /// The tests whose failures a model may be shown.
    pub tests: Tests,
    /// The few tests that the statement or the stub shows.
    pub examples: Option<Tests>,
    /// Tests that a program must pass too, and that no model is shown.
    pub hidden: Option<Tests>,
    pub reference: Option<Answer>,
    pub buggy: Option<Answer>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", content = "data", rename_all = "snake_case")]
pub enum Tests {
    /// Code in the task's language, which fails by an assertion.
    Script(String),
    /// Text for stdin, and what must be printed.
    Streams(Vec<Case>),
    /// The entry point's arguments and its result, each as JSON text.
    Calls(Vec<Case>),
    /// JSON arrays of argument lists, for which `reference` gives the results.
    Oracle { inputs: Vec<String>, reference: String, tolerance: f64 },
    /// A query whose rows are the right ones.
    Query {
        #[serde(skip)]
        database: PathBuf,
        gold: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Case {
    pub input: String,
    pub output: String,
}

impl Task {
    /// A task with no stub, entry point, hidden tests or solutions.
    pub fn new(id: String, language: Language, tests: Tests) -> Self {
        let (statement, stub, declaration, entry, examples, hidden, reference, buggy) =
            Default::default();
        Self {
            id,
            language,
            statement,
            stub,
            declaration,
            entry,
            tests,
            examples,
            hidden,
            reference,
            buggy,
        }
    }

    pub fn has_tests(&self) -> bool {
        !self.tests.is_empty() || self.hidden.is_some()
    }
}

impl Tests {
    /// With nothing to run, any program would pass. Some APPS problems are like that.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Script(code) | Self::Query { gold: code, .. } => code.trim().is_empty(),
            Self::Streams(cases) | Self::Calls(cases) => cases.is_empty(),
            Self::Oracle { inputs, .. } => inputs.is_empty(),
        }
    }
}

/// Finds tasks by id.
pub struct Index<'a> {
    by_id: HashMap<&'a str, &'a Task>,
    example: &'a str,
}

impl<'a> Index<'a> {
    pub fn new(tasks: &'a [Task]) -> Self {
        let aliases = tasks.iter().map(|task| (number(&task.id), task));
        let by_id = aliases.chain(tasks.iter().map(|task| (&*task.id, task))).collect();
        Self { by_id, example: tasks.first().map_or("", |task| &task.id) }
    }

    /// The task, or a complaint.
    pub fn find(&self, id: &str) -> Result<&'a Task, String> {
        let found = self.by_id.get(id).or_else(|| self.by_id.get(number(id)));
        found.copied().ok_or_else(|| {
            format!("there is no task {id}; the task file's ids look like {}", self.example)
        })
    }
}

/// An id without what only some files put before it: EvalPlus's `Mbpp/`, the zeros of APPS's folders.
fn number(id: &str) -> &str {
    let id = id.strip_prefix("Mbpp/").unwrap_or(id);
    let zeros = id.len() - id.trim_start_matches('0').len();
    &id[zeros.min(id.len().saturating_sub(1))..]
}

/// The tasks of a file or of an APPS folder, in order. A task that is repeated exactly counts once.
pub fn read_tasks(path: &Path) -> Result<Vec<Task>> {
    if path.is_dir() {
        return apps::folders(path);
    }
    let mut tasks: Vec<Task> = Vec::new();
    let mut seen = HashMap::new();
    file::read(path, |row| {
        let task = formats::task(row)?;
        row.check_written("the statement", &task.statement)?;
        row.check_written("the starting code", &task.stub)?;
        row.check_written("the buggy program", task.buggy.as_ref().map_or("", Answer::text))?;
        match seen.get(&task.id) {
            None => {
                seen.insert(task.id.clone(), (tasks.len(), row.place));
                tasks.push(task);
            }
            Some((at, _)) if tasks[*at] == task => {}
            Some((_, first)) => {
                return Err(
                    row.fault(format!("a different task has the id {} on {first}", task.id))
                );
            }
        }
        Ok(())
    })?;
    Ok(tasks)
}

fn fault(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Input(format!("{}: {cause}", path.display()))
}
