//! Reads the tasks that an adapter is trained on, from a task file or from the passing repairs in a
//! run file.

use std::path::Path;

use crate::error::{Error, Result};
use crate::generation::{Prompt, Request};
use crate::record::{self, Run};
use crate::search::Stage;
use crate::source::{carry, diff};
use crate::task::{Bug, Task, TaskTests, Tasks};

#[derive(Clone)]
pub enum TrainingTask {
    Project(Box<Bug>),
    /// A single-program task. It has both a buggy and a correct program, or it is a SAT formula.
    Program(Box<Task>),
    /// A passing repair from a run file, with its task's id. It has no tests.
    Recorded(String, Box<WorkedAnswer>),
}

/// A request whose `read` text is the right answer.
#[derive(Clone)]
pub struct WorkedAnswer {
    pub request: Request,
    /// The code that the answer corrects, in the same form. It is `None` if the answer is all new.
    pub faulty: Option<String>,
}

impl TrainingTask {
    /// Reads every usable task from a task file or a run file.
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        let training_tasks = match record::is_run(path) {
            true => recorded(&Run::open(path)?)?,
            false => match Tasks::read(path)? {
                Tasks::Projects(bugs) => {
                    bugs.into_iter().map(|bug| Self::Project(bug.into())).collect()
                }
                Tasks::Programs(tasks) => {
                    let is_whole = |it: &Task| {
                        it.reference.is_some() && (it.buggy.is_some() || is_formula(it))
                    };
                    tasks.into_iter().filter(is_whole).map(|it| Self::Program(it.into())).collect()
                }
            },
        };
        if training_tasks.is_empty() {
            return Err(Error::Input(format!(
                "{} has nothing to learn from; give project tasks, tasks with a buggy and a right program, or a run with repairs that pass",
                path.display()
            )));
        }
        Ok(training_tasks)
    }

    pub fn id(&self) -> &str {
        match self {
            Self::Project(bug) => &bug.id,
            Self::Program(task) => &task.id,
            Self::Recorded(id, _) => id,
        }
    }

    /// Returns a key that is equal for tasks where one would reveal the answer to another. Such
    /// tasks must be on the same side of the train/test split.
    pub fn family(&self) -> &str {
        match self {
            Self::Project(bug) if !bug.function.is_empty() => &bug.function,
            _ => self.id(),
        }
    }

    pub fn has_tests(&self) -> bool {
        !matches!(self, Self::Recorded(..))
    }

    /// Returns a digest that identifies this task in a run's settings.
    pub fn digest(&self) -> String {
        match self {
            Self::Project(bug) => crate::digest::of_json(&(&bug.id, &bug.diff, &bug.fix)),
            Self::Program(task) => {
                crate::digest::of_json(&(&task.id, &task.tests, &task.buggy, &task.reference))
            }
            Self::Recorded(_, worked) => crate::digest::of_json(&worked.request),
        }
    }
}

pub(super) fn is_formula(task: &Task) -> bool {
    matches!(task.tests, TaskTests::Formula(_))
}

/// Returns the unified diff from one program to another.
pub(super) fn between(old: &str, new: &str) -> String {
    let [old, new] = [old, new].map(|it| format!("{}\n", it.trim_end()));
    String::from_utf8_lossy(&diff("program".as_ref(), Some(old.as_bytes()), Some(new.as_bytes())))
        .into()
}

/// Extracts the passing repairs of a run. A repair that the model wrote in full is used as it was
/// written. A small edit is applied to the passage that the model scored when the edit was found,
/// and that passage becomes the target.
fn recorded(run: &Run) -> Result<Vec<TrainingTask>> {
    let mut training_tasks = Vec::new();
    for task in run.tasks()? {
        let attempts = run.attempts(&task.id)?;
        let is_fit = |row: &record::Row| {
            row.stage == Stage::Repair
                && row.passes()
                && (task.bug.is_none() || Some(&row.path) == task.chosen.as_ref())
        };
        for (row, text) in attempts.iter().filter(|(row, _)| is_fit(row)) {
            let ask = |text: &record::Text, prefix: &str, read: String| Request {
                reply_prefix: prefix.into(),
                read: Some(read),
                ..Request::new(Prompt::Chat(text.turns.clone()))
            };
            let program = text.program.clone().unwrap_or_default();
            let first = attempts.iter().find(|(it, _)| it.path == row.path[..1]);
            let fix = match (&task.bug, first.and_then(|(_, it)| it.program.as_ref())) {
                (None, Some(wrong)) => between(wrong, &program),
                _ => program,
            };
            let edited = |(_, reading): &(_, record::Text)| {
                let read =
                    String::from_iter(reading.reading.iter().map(|it| it.given.text.as_str()));
                let (passage, fence) =
                    read.rsplit_once('\n').filter(|(_, last)| last.starts_with("```"))?;
                let prefix =
                    reading.reply.strip_suffix(&read).filter(|it| it.lines().count() == 1)?;
                let answer = carry(&fix, &Vec::from_iter(passage.lines()))?;
                let request = ask(reading, prefix, format!("{}\n{fence}", answer.join("\n")));
                Some(WorkedAnswer { request, faulty: Some(read) })
            };
            let whole = ask(text, "", format!("{}{}", text.reply, text.closing));
            let worked = match text.proposer {
                None => Some(WorkedAnswer { request: whole, faulty: None }),
                Some(_) => attempts.iter().find_map(edited),
            };
            training_tasks
                .extend(worked.map(|it| TrainingTask::Recorded(task.id.clone(), it.into())));
        }
    }
    Ok(training_tasks)
}
