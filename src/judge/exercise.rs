//! Presents a benchmark task as a [`Problem`]. This module decides which tests are visible, meaning
//! that a model may be shown their failures. The other tests are run only by [`Exercise::grade`],
//! which the repair loop cannot call.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use super::{Judge, Program, no_tests, python, sql};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::patch::{Patch, Snapshot};
use crate::problem::{
    Brief, CodeSpan, Given, Listing, Location, Problem, RepairContext, Rewrite, Verdict,
};
use crate::source::Language;
use crate::task::{Answer, Task, TaskTests};
use crate::workspace::source_file::SourceFile;

/// Stop strings for Python. At the left margin, each starts example or test code that follows the
/// answer. `def` is not one of them, because a helper function may follow the answer.
const PYTHON_DEMOS: [&str; 5] =
    ["\nprint(", "\nassert ", "\nif __name__", "\n# Test", "\n# Example"];

/// Which of a task's tests may give feedback to a model.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Visible {
    /// All tests except those that the task file marks as hidden. An SQL task's gold query is also
    /// hidden.
    #[default]
    Usual,
    All,
    Examples,
    First(usize),
}

impl FromStr for Visible {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text {
            "all" => Self::All,
            "examples" => Self::Examples,
            "none" => Self::First(0),
            _ => Self::First(text.parse().or(Err("give all, examples, none or a number"))?),
        })
    }
}

impl fmt::Display for Visible {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Usual => out.write_str("usual"),
            Self::All => out.write_str("all"),
            Self::Examples => out.write_str("examples"),
            Self::First(0) => out.write_str("none"),
            Self::First(count) => write!(out, "{count}"),
        }
    }
}

/// The options for presenting a task to a model.
#[derive(Debug, Clone, Default)]
pub struct Setup {
    pub visible: Visible,
    /// Whether a failure's message includes the values of variables.
    pub values: bool,
    /// Programs to start from, each with a person's notes on it.
    pub given: Vec<(Answer, Vec<String>)>,
    /// The same task in another language, whose solution is to be translated.
    pub original: Option<Task>,
}

impl Setup {
    /// Whether a program could pass some visible tests and still be wrong.
    pub fn hides_tests(&self, task: &Task) -> bool {
        visible_tests(task, self.visible).is_ok_and(|(visible, first)| {
            visible.is_some_and(|it| it != task.tests || first.is_some() || task.hidden.is_some())
        })
    }
}

pub struct Exercise<'a> {
    judge: &'a Judge<'a>,
    task: Task,
    brief: Brief,
    snapshot: Snapshot,
    /// `None` if no test is visible.
    visible: Option<TaskTests>,
    first: Option<usize>,
    values: bool,
}

impl<'a> Exercise<'a> {
    pub fn new(judge: &'a Judge<'a>, task: &Task, setup: Setup) -> Result<Self> {
        let refuse = |why: &str| Error::Input(format!("task {}: {why}", task.id));
        let mut task = task.clone();
        if setup.values && task.language != Language::Python {
            return Err(refuse("--feedback values needs Python"));
        }
        let (visible, first) = visible_tests(&task, setup.visible).map_err(refuse)?;
        let original = setup.original.as_ref().map(|other| {
            translation_source(other)
                .ok_or_else(|| refuse("--translate-from has no solution for it"))
        });
        let original = original.transpose()?;
        let given = setup.given.into_iter().map(|(answer, notes)| {
            let code = Program::assemble(&task, &answer).map(|program| program.standalone(&task));
            Given {
                candidate: holding(&task, &code.unwrap_or_default()),
                notes,
                ..Given::default()
            }
        });
        let given = given.collect();
        if original.is_some() && !task.declaration.is_empty() {
            // With its documentation, the task could be solved without reading the original.
            task.stub.clone_from(&task.declaration);
        }
        let statement = match &task.tests {
            _ if original.is_some() => String::new(),
            TaskTests::Query { database, .. } => {
                format!(
                    "{}\nWrite one SQLite query that answers: {}",
                    sql::schema(database)?,
                    task.statement
                )
            }
            _ => task.statement.clone(),
        };
        if statement.is_empty() && task.stub.trim().is_empty() && original.is_none() {
            return Err(refuse("nothing says what to write; give it a `statement` or a `starter`"));
        }
        // Without a stub, the model can learn the function's name and arguments only from a test.
        let examples = match (&task.examples, &visible) {
            (Some(TaskTests::Script(code)), Some(_)) if task.stub.is_empty() => code.clone(),
            _ => String::new(),
        };
        let brief = Brief {
            statement,
            examples,
            hint: String::new(),
            language: task.language.to_string(),
            entry: task.entry.clone(),
            original,
            untested: visible.is_none(),
            blank: Some(location(&task, "")),
            given,
            stub_verdict: None,
        };
        let snapshot = Snapshot::new(Arc::new(SourceFile::new(program_path(&task), None, true)));
        Ok(Self { judge, task, brief, snapshot, visible, first, values: setup.values })
    }

    /// The verdict by all tests, including the hidden ones. `visible` is the verdict by the visible
    /// tests, which is reused when running the rest could not change it.
    pub fn grade(&self, candidate: &Patch, visible: &Verdict) -> Result<Verdict> {
        let saw_all = self.visible.as_ref() == Some(&self.task.tests) && self.first.is_none();
        if saw_all && (self.task.hidden.is_none() || !visible.passed()) {
            return Ok(visible.clone());
        }
        self.judge.score(&self.task, &Answer::Solution(self.show(candidate)))
    }
}

/// The tests that `visible` selects. If they cannot be split before they run, this also returns how
/// many of them the harness should run.
fn visible_tests(
    task: &Task,
    visible: Visible,
) -> Result<(Option<TaskTests>, Option<usize>), &'static str> {
    let some = |tests: TaskTests| Some(tests).filter(|tests| !tests.is_empty());
    Ok(match (visible, &task.tests) {
        (Visible::First(0), _) | (Visible::Usual, TaskTests::Query { .. }) => (None, None),
        (Visible::Examples, _) => (task.examples.clone(), None),
        (Visible::Usual | Visible::All, tests) | (_, tests @ TaskTests::Query { .. }) => {
            (some(tests.clone()), None)
        }
        (Visible::First(count), TaskTests::Streams(cases)) => {
            (some(TaskTests::Streams(cases.iter().take(count).cloned().collect())), None)
        }
        (Visible::First(count), tests) if task.language == Language::Python => {
            (some(tests.clone()), Some(count))
        }
        _ => return Err("only Python's tests can be counted off; use --visible examples"),
    })
}

fn translation_source(task: &Task) -> Option<Listing> {
    let bare = Task { stub: task.declaration.clone(), ..task.clone() };
    let task = if bare.stub.is_empty() { task } else { &bare };
    let code = Program::assemble(task, task.reference.as_ref()?)?.standalone(task);
    Some(Listing { file: String::new(), tag: task.language.tag().into(), code })
}

/// A task has no original file, so a candidate is a patch that creates this one.
fn program_path(task: &Task) -> PathBuf {
    format!("solution.{}", task.language.extension()).into()
}

fn holding(task: &Task, code: &str) -> Patch {
    Patch::default().with_file(&program_path(task), None, code.as_bytes())
}

fn location(task: &Task, code: &str) -> Location {
    let name = match (&task.entry, task.language) {
        (Some(entry), _) => format!("the function `{entry}`"),
        (None, Language::Sql) => "the query".into(),
        (None, _) => "the program".into(),
    };
    let is_python_function = task.language == Language::Python && task.entry.is_some();
    let demos = if is_python_function { &PYTHON_DEMOS[..] } else { &[] };
    Location {
        listing: Listing {
            file: String::new(),
            tag: task.language.tag().into(),
            code: code.trim().into(),
        },
        name,
        function: task.entry.clone(),
        head: task.stub.trim().into(),
        stops: demos.iter().map(|&stop| stop.into()).collect(),
        weight: 1.0,
        ..Location::default()
    }
}

impl Problem for Exercise<'_> {
    fn brief(&self) -> &Brief {
        &self.brief
    }

    fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    fn context(&self, _: &Patch, failure: &Verdict) -> RepairContext {
        let whole =
            CodeSpan { path: program_path(&self.task), lines: 1..usize::MAX, relevance: 1.0 };
        RepairContext {
            errors: vec![failure.message.clone()],
            spans: vec![whole],
            ..RepairContext::default()
        }
    }

    fn listings(&self, program: &Patch, _: &Verdict) -> Vec<Listing> {
        vec![location(&self.task, &self.show(program)).listing]
    }

    fn locations(&self, program: &Patch, _: &Verdict) -> Vec<Location> {
        vec![location(&self.task, &self.show(program))]
    }

    /// A truncated reply is judged like any other, because it may already contain the whole answer.
    fn candidate(&self, _: &Patch, rewrite: Rewrite<'_>) -> Option<Patch> {
        let program = Program::assemble(&self.task, &Answer::Reply(rewrite.reply.into()))?;
        Some(holding(&self.task, &program.standalone(&self.task)))
    }

    fn edited(&self, _: &Patch, _: &Location, code: &str) -> Option<Patch> {
        Some(holding(&self.task, &format!("{code}\n")))
    }

    /// There is nothing to confirm, because `test` already runs the program in a fresh process.
    fn confirm(&self, _: &Patch, _: &Cancel) -> Result<Verdict> {
        Ok(Verdict::pass())
    }

    fn check(&self, candidate: &Patch, cancel: &Cancel) -> Result<Verdict> {
        self.test(candidate, cancel)
    }

    fn test_price(&self) -> f64 {
        match self.task.language {
            Language::Python | Language::JavaScript | Language::Sql => 0.1,
            _ => 1.0,
        }
    }

    fn test(&self, candidate: &Patch, _: &Cancel) -> Result<Verdict> {
        let Self { judge, task, .. } = self;
        let program = &Program { code: self.show(candidate), after_stub: false };
        let Some(tests) = &self.visible else {
            return match &task.tests {
                TaskTests::Query { database, .. } => sql::try_out(judge, database, &program.code),
                TaskTests::Streams(_) => {
                    judge.check(task, program, &TaskTests::Streams(vec![]), None)
                }
                _ => judge.check(task, program, &no_tests(task.language), None),
            };
        };
        let mut verdict = judge.check(task, program, tests, self.first)?;
        if self.values
            && let Some(values) = python::trace(judge, task, program, tests, &verdict)?
        {
            verdict.message += &format!("\nValues along the run:\n{values}");
        }
        Ok(verdict)
    }

    fn show(&self, candidate: &Patch) -> String {
        candidate.files().values().flatten().map(|code| String::from_utf8_lossy(code)).collect()
    }
}
