//! Reads benchmark task files and sample files in their published formats. `file` reads JSON, JSON
//! Lines or Parquet into records, and `formats` recognises each record's benchmark by its fields. A
//! record becomes a [`Task`] if it asks for a single program, or a [`Bug`] if it is about a
//! project.

mod apps;
mod bug;
mod contests;
mod examples;
mod file;
mod formats;
mod row;
mod sample;
pub mod sat;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub use bug::{Bug, Planting};
pub use contests::unpack;
use jiff::civil::Date;
pub use sample::{Answer, Sample, read_notes, read_patches, read_samples};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::source::Language;

/// One problem, whichever data set it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub id: String,
    pub language: Language,
    /// The problem statement. It is empty if the stub's documentation states the problem.
    pub statement: String,
    /// The code that a completion is appended to: imports, helpers and the function's signature.
    pub stub: String,
    /// The stub without its documentation, where the file gives one.
    pub declaration: String,
    /// The function that the tests call.
    pub entry: Option<String>,
    /// The tests whose failures a model may be shown.
    pub tests: TaskTests,
    /// The few tests that the statement or the stub shows.
    pub examples: Option<TaskTests>,
    /// Tests that a program must pass too, and that no model is shown.
    pub hidden: Option<TaskTests>,
    pub reference: Option<Answer>,
    pub buggy: Option<Answer>,
    /// The date of the contest in which the problem first appeared.
    pub date: Option<Date>,
    pub dialect: Dialect,
}

/// The benchmark whose conventions apply when a Python program is run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    #[default]
    Plain,
    /// Dictionary keys that JSON turned into strings are converted back to integers, and an
    /// expected result may be wrapped in a list of one item.
    Apps,
    /// Much of the standard library is imported already. Numbers must be equal in value.
    LiveCodeBench,
    /// A whole program runs after the prompt, so it need not repeat the prompt's imports.
    BigCodeBench,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", content = "data", rename_all = "snake_case")]
pub enum TaskTests {
    /// Code in the task's language, which fails by an assertion.
    Script(String),
    /// Text for stdin, and what must be printed.
    Streams(Vec<StreamCase>),
    /// The entry point's arguments and its result, each as JSON text.
    Calls(Vec<StreamCase>),
    /// Differential tests. `inputs` holds JSON arrays of argument lists, and the `reference`
    /// program computes the expected results.
    Oracle { inputs: Vec<String>, reference: String, tolerance: f64 },
    /// An SQL task. A correct query returns the same rows as the `gold` query.
    Query {
        #[serde(skip)]
        database: PathBuf,
        gold: String,
    },
    /// A SAT formula that the answer must satisfy.
    Formula(sat::Formula),
    /// Streams or calls that are still to be [`unpack`]ed.
    Packed { text: String, are_calls: bool },
    /// The file's tests cannot be used, for this reason.
    Flawed(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(expecting = "struct Case")]
pub struct StreamCase {
    pub input: String,
    pub output: String,
}

impl Task {
    /// A task with no stub, entry point, hidden tests or solutions.
    pub fn new(id: String, language: Language, tests: TaskTests) -> Self {
        Self {
            id,
            language,
            tests,
            statement: Default::default(),
            stub: Default::default(),
            declaration: Default::default(),
            entry: Default::default(),
            examples: Default::default(),
            hidden: Default::default(),
            reference: Default::default(),
            buggy: Default::default(),
            date: Default::default(),
            dialect: Default::default(),
        }
    }

    pub fn has_tests(&self) -> bool {
        !self.tests.is_empty() || self.hidden.is_some()
    }
}

impl TaskTests {
    /// Whether there is nothing to run, so that any program would pass. Some APPS problems have no
    /// tests.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Script(code) | Self::Query { gold: code, .. } => code.trim().is_empty(),
            Self::Streams(cases) | Self::Calls(cases) => cases.is_empty(),
            Self::Oracle { inputs, .. } => inputs.is_empty(),
            Self::Formula(_) | Self::Packed { .. } | Self::Flawed(_) => false,
        }
    }
}

/// What [`Task`] and [`Bug`] have in common, so that either kind can be looked up and filtered.
pub trait Listed {
    fn id(&self) -> &str;
    fn date(&self) -> Option<Date> {
        None
    }
}

impl Listed for Task {
    fn id(&self) -> &str {
        &self.id
    }

    fn date(&self) -> Option<Date> {
        self.date
    }
}

/// Finds tasks by id.
pub struct TaskIndex<'a, T> {
    by_id: HashMap<&'a str, &'a T>,
    example: &'a str,
}

impl<'a, T: Listed> TaskIndex<'a, T> {
    pub fn new(tasks: &'a [T]) -> Self {
        let aliases = tasks.iter().map(|task| (number(task.id()), task));
        let by_id = aliases.chain(tasks.iter().map(|task| (task.id(), task))).collect();
        Self { by_id, example: tasks.first().map_or("", T::id) }
    }

    /// Returns the task with this id, or an error message for the user.
    pub fn find(&self, id: &str) -> Result<&'a T, String> {
        let found = self.by_id.get(id).or_else(|| self.by_id.get(number(id)));
        found.copied().ok_or_else(|| {
            format!("there is no task {id}; the task file's ids look like {}", self.example)
        })
    }
}

/// Strips the prefixes that only some files put on an id: EvalPlus's `Mbpp/`, and the leading zeros
/// in APPS's folder names.
fn number(id: &str) -> &str {
    let id = id.strip_prefix("Mbpp/").unwrap_or(id);
    let zeros = id.len() - id.trim_start_matches('0').len();
    &id[zeros.min(id.len().saturating_sub(1))..]
}

/// What a task file holds, in order. A task that is repeated exactly counts once.
pub enum Tasks {
    Programs(Vec<Task>),
    Projects(Vec<Bug>),
}

impl Tasks {
    /// Reads a file or an APPS folder, or makes the SAT tasks of a name such as `sat:3-5-10`.
    pub fn read(path: &Path) -> Result<Self> {
        if let Some(level) = path.to_str().and_then(|it| it.strip_prefix("sat:"))
            && !path.exists()
        {
            let level: sat::Level = level.parse().map_err(|remedy| fault(path, remedy))?;
            return Ok(Self::Programs(
                (0..sat::USUAL_COUNT).map(|number| level.task(number)).collect(),
            ));
        }
        if path.is_dir() {
            return apps::folders(path).map(Self::Programs);
        }
        let mut tasks = Vec::new();
        let mut bugs = Vec::new();
        let mut seen = HashMap::new();
        file::read(path, |row| {
            let is_bug = Bug::is_in(row);
            if is_bug && !tasks.is_empty() || !is_bug && !bugs.is_empty() {
                return Err(row.fault("project tasks cannot share a file with others; split it"));
            } else if is_bug {
                return add(&mut bugs, Bug::read(row)?, row, &mut seen);
            }
            let task = formats::task(row)?;
            row.check_written("the statement", &task.statement)?;
            row.check_written("the starting code", &task.stub)?;
            row.check_written("the buggy program", task.buggy.as_ref().map_or("", Answer::text))?;
            add(&mut tasks, task, row, &mut seen)
        })?;
        Ok(if bugs.is_empty() { Self::Programs(tasks) } else { Self::Projects(bugs) })
    }
}

/// Adds `task` unless it repeats an earlier one exactly, and fails if it only shares the id. `seen`
/// maps each id to its index in `tasks` and its position in the file.
fn add<T: Listed + PartialEq>(
    tasks: &mut Vec<T>,
    task: T,
    row: &row::InputRow<'_>,
    seen: &mut HashMap<String, (usize, row::Place)>,
) -> Result<()> {
    match seen.get(task.id()) {
        None => {
            seen.insert(task.id().into(), (tasks.len(), row.place));
            tasks.push(task);
            Ok(())
        }
        Some((at, _)) if tasks[*at] == task => Ok(()),
        Some((_, first)) => {
            Err(row.fault(format!("a different task has the id {} on {first}", task.id())))
        }
    }
}

/// Reads a task file, and fails if it holds project tasks.
pub fn read_tasks(path: &Path) -> Result<Vec<Task>> {
    match Tasks::read(path)? {
        Tasks::Programs(tasks) => Ok(tasks),
        Tasks::Projects(_) => Err(fault(path, "these are project tasks; give single programs")),
    }
}

fn fault(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Input(format!("{}: {cause}", path.display()))
}
