//! The tasks that can be practised, whatever they came from, and the marking of replies to them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::generation::{Completion, Generator, Prompt, Request};
use crate::judge::{Exercise, Judge, Program, Setup};
use crate::problem::{Candidate, Outcome, Problem, Verdict};
use crate::project::Project;
use crate::record::{self, Run};
use crate::repair::{Method, Prompts, Question, Stage};
use crate::run::Grounds;
use crate::source::{carry, diff};
use crate::task::{Answer, Bug, Task, Tasks, Tests};

#[derive(Clone)]
pub enum Drill {
    Project(Box<Bug>),
    /// It has a buggy program and a right one, or it is a formula.
    Program(Box<Task>),
    /// A passing repair from a run file: its request, whose text to read is the repair. No tests come with it.
    Recorded(String, Box<Request>),
}

/// Poses drills, and marks replies.
pub struct Examiner<'a> {
    pub judge: &'a Judge<'a>,
    pub grounds: Grounds,
    pub method: &'a Method,
    pub prompts: &'a Prompts,
    pub cancel: &'a Cancel,
}

/// Gives a program its verdict by all tests.
type Grader<'a> = Box<dyn Fn(&Candidate) -> Result<Verdict> + Sync + 'a>;

pub struct Posed<'a> {
    pub question: Question<'a>,
    grade: Grader<'a>,
    /// The reward for a reply with no answer in it.
    blank: f32,
}

impl Drill {
    /// All that a task file or a run file offers.
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        let drills = match record::is_run(path) {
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
        if drills.is_empty() {
            return Err(Error::Input(format!(
                "{} has nothing to learn from; give project tasks, tasks with a buggy and a right program, or a run with repairs that pass",
                path.display()
            )));
        }
        Ok(drills)
    }

    pub fn id(&self) -> &str {
        match self {
            Self::Project(bug) => &bug.id,
            Self::Program(task) => &task.id,
            Self::Recorded(id, _) => id,
        }
    }

    /// The same for drills of which one would give away another's answer.
    pub fn family(&self) -> &str {
        match self {
            Self::Project(bug) if !bug.function.is_empty() => &bug.function,
            _ => self.id(),
        }
    }

    pub fn has_tests(&self) -> bool {
        !matches!(self, Self::Recorded(..))
    }

    /// Stands for it in a run's settings.
    pub fn digest(&self) -> String {
        match self {
            Self::Project(bug) => crate::digest::of_json(&(&bug.id, &bug.diff, &bug.fix)),
            Self::Program(task) => {
                crate::digest::of_json(&(&task.id, &task.tests, &task.buggy, &task.reference))
            }
            Self::Recorded(_, request) => crate::digest::of_json(request),
        }
    }
}

fn is_formula(task: &Task) -> bool {
    matches!(task.tests, Tests::Formula(_))
}

impl<'a> Examiner<'a> {
    /// An [`Error::Input`] says why this one drill cannot be used.
    pub fn pose(&self, drill: &Drill, ruler: &dyn Generator) -> Result<Posed<'a>> {
        let cancel = self.cancel;
        let rules = (self.method, self.prompts);
        let (question, grade, blank): (_, Grader<'a>, _) = match drill {
            Drill::Recorded(..) => return Err(Error::Input("a run file holds no tests".into())),
            Drill::Project(bug) => {
                let opened = self
                    .grounds
                    .open(bug, cancel)
                    .and_then(|exam| Ok((exam.undoing(), Project::of(exam, cancel)?)));
                let (undoing, project) = opened.map_err(|error| {
                    if error == Error::Interrupted {
                        error
                    } else {
                        Error::Input(error.to_string())
                    }
                })?;
                let project = Arc::new(project);
                let fix = bug.fix.as_ref().unwrap_or(&undoing);
                let question = Question::of_bug(
                    project.clone(),
                    (&Candidate::default(), project.failure()),
                    fix,
                    rules,
                    ruler,
                )?;
                let grade = move |it: &Candidate| match project.test(it, cancel)? {
                    verdict if verdict.passed() => project.grade(&project.patch(it), cancel),
                    verdict => Ok(verdict),
                };
                (question, Box::new(grade), 0.0)
            }
            Drill::Program(task) => {
                let given = task.buggy.iter().map(|it| (it.clone(), Vec::new())).collect();
                let exercise =
                    Arc::new(Exercise::new(self.judge, task, Setup { given, ..Setup::default() })?);
                let code = |it: &Answer| Program::assemble(task, it).map(|it| it.standalone(task));
                let right = task.reference.as_ref().and_then(code).unwrap_or_default();
                let question = match exercise.brief().given.first() {
                    None => Question::of_blank(exercise.clone(), Some(&right), rules)?,
                    Some(given) => {
                        let verdict = exercise.test(&given.candidate, cancel)?;
                        let wrong = exercise.show(&given.candidate);
                        if verdict.passed() {
                            return Err(Error::Input(
                                "its buggy program passes the visible tests".into(),
                            ));
                        }
                        Question::of_bug(
                            exercise.clone(),
                            (&given.candidate, &verdict),
                            &between(&wrong, &right),
                            rules,
                            ruler,
                        )?
                    }
                };
                let grade = move |it: &Candidate| exercise.grade(it, &exercise.test(it, cancel)?);
                (question, Box::new(grade), if is_formula(task) { -1.0 } else { 0.0 })
            }
        };
        let lost = || Error::Input("its fix is not within one function or definition".into());
        let mut question = question.ok_or_else(lost)?;
        if let (true, Some(answer)) = (blank < 0.0, &question.answer) {
            // An assignment takes at most a token for each digit, and a few more to close.
            question.request.max_tokens = answer.len() + 6;
        }
        question.request.task = drill.id().into();
        Ok(Posed { question, grade, blank })
    }
}

impl Posed<'_> {
    /// 1 for a reply that passes every test.
    pub fn rewards(&self, replies: &[Completion]) -> Result<Vec<f32>> {
        let programs = Vec::from_iter(replies.iter().map(|reply| self.question.candidate(reply)));
        let distinct = std::collections::HashSet::<_>::from_iter(programs.iter().flatten());
        let grade = &self.grade;
        let graded = distinct.into_par_iter().map(|it| Ok((it, grade(it)?.outcome)));
        let outcomes: HashMap<_, _> = graded.collect::<Result<_>>()?;
        let reward = |program: &Option<Candidate>| match program.as_ref().map(|it| outcomes[it]) {
            Some(Outcome::Passed) => 1.0,
            Some(Outcome::NoCode) | None => self.blank,
            Some(_) => 0.0,
        };
        Ok(programs.iter().map(reward).collect())
    }

    /// Reads the known answer.
    pub fn lesson(&self) -> Option<Request> {
        let Question { request, answer, .. } = &self.question;
        Some(Request {
            read: Some(format!("{}{}", answer.as_ref()?, request.stops[0])),
            ..request.clone()
        })
    }
}

fn between(old: &str, new: &str) -> String {
    let [old, new] = [old, new].map(|it| format!("{}\n", it.trim_end()));
    String::from_utf8_lossy(&diff("program".as_ref(), Some(old.as_bytes()), new.as_bytes())).into()
}

/// A repair that was written whole is learnt as it was written. An edit is made in the passage that was read for it.
fn recorded(run: &Run) -> Result<Vec<Drill>> {
    let mut drills = Vec::new();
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
                Some(ask(reading, prefix, format!("{}\n{fence}", answer.join("\n"))))
            };
            let request = match text.proposer {
                None => Some(ask(text, "", format!("{}{}", text.reply, text.closing))),
                Some(_) => attempts.iter().find_map(edited),
            };
            drills.extend(request.map(|it| Drill::Recorded(task.id.clone(), it.into())));
        }
    }
    Ok(drills)
}
