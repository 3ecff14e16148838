//! A benchmark whose tasks are single programs. This module sets up each task, finds those that a
//! run file has not finished, and runs them.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Benchmark;
use crate::cancel::Cancel;
use crate::digest::of_json;
use crate::error::{Error, Result};
use crate::judge::{Exercise, Judge, Program, Setup};
use crate::patch::Patch;
use crate::problem::{Problem, Verdict};
use crate::record::{self, PlannedTask, RecordedHistory, Recorder, Run, Settings};
use crate::run::{Event, RunContext, RunWriter, SearchJob, drive};
use crate::task::{Answer, Task, read_notes, read_samples, read_tasks};

/// Where a run's starting points come from, if not from the model.
#[derive(Debug, Default)]
pub struct Sources {
    pub buggy: bool,
    /// A run file or a sample file that holds the programs to start from.
    pub programs: Option<PathBuf>,
    /// The most programs to take for a task.
    pub most_programs: Option<usize>,
    pub feedback: Option<PathBuf>,
    pub originals: Option<PathBuf>,
}

pub struct ProgramTask<'t> {
    /// The task's index in the task file.
    pub position: usize,
    pub task: &'t Task,
    pub setup: Setup,
}

pub struct ProgramTasks<'t> {
    judge: &'t Judge<'t>,
    pub chosen: Vec<ProgramTask<'t>>,
    /// Digests of the inputs, taken before any task was left out.
    settings: Settings,
}

type Programs = HashMap<String, Vec<(Answer, Vec<String>)>>;

impl<'t> ProgramTasks<'t> {
    /// Takes every task that has tests, and for which `sources` have what they should supply. Each
    /// task's setup starts as a copy of `usual`.
    pub fn new(
        judge: &'t Judge<'t>,
        tasks: &'t [Task],
        usual: &Setup,
        sources: &Sources,
    ) -> Result<Self> {
        let mut given = sources.programs(tasks)?;
        if let Some(path) = &sources.feedback {
            given = Some(annotate(given, path, tasks)?);
        }
        let originals = sources.originals.as_deref().map(read_tasks).transpose()?;
        let number = |task: &Task| task.id.rsplit('/').next().unwrap_or_default().to_owned();
        let originals: Option<HashMap<_, _>> =
            originals.map(|all| all.into_iter().map(|it| (number(&it), it)).collect());

        let mut chosen = Vec::new();
        for (position, task) in tasks.iter().enumerate().filter(|(_, task)| task.has_tests()) {
            let programs = given.as_mut().map(|given| given.remove(&task.id));
            let original = originals.as_ref().map(|all| all.get(&number(task)).cloned());
            if !matches!(programs, Some(None)) && !matches!(original, Some(None)) {
                let setup = Setup {
                    given: programs.flatten().unwrap_or_default(),
                    original: original.flatten(),
                    ..usual.clone()
                };
                chosen.push(ProgramTask { position, task, setup });
            }
        }
        let each = |part: &dyn Fn(&ProgramTask<'_>) -> String| {
            of_json(&Vec::from_iter(chosen.iter().map(part))).into()
        };
        let identity = |task: &Task| {
            of_json(&(&task.id, &task.statement, &task.stub, &task.tests, &task.hidden))
        };
        let mut settings = Settings::from([
            ("tasks".into(), of_json(&Vec::from_iter(tasks.iter().map(identity))).into()),
            ("visible".into(), usual.visible.to_string().into()),
        ]);
        if given.is_some() {
            settings.insert(
                "given-programs".into(),
                each(&|entry| of_json(&(&entry.task.id, &entry.setup.given))),
            );
        }
        if originals.is_some() {
            settings.insert(
                "translate-from".into(),
                each(&|entry| {
                    of_json(&entry.setup.original.as_ref().map(|it| (identity(it), &it.reference)))
                }),
            );
        }
        settings.extend(judge.limits().map(|(name, value)| (name.into(), value.into())));
        Ok(Self { judge, chosen, settings })
    }

    /// Fails now, rather than hours from now, if a task cannot be posed or judged. Returns how many
    /// have no visible test.
    pub fn check(&self) -> Result<usize> {
        self.judge.prepare_all(self.chosen.iter().map(|entry| entry.task))?;
        let untested = |entry: &ProgramTask<'_>| {
            let exercise = Exercise::new(self.judge, entry.task, entry.setup.clone())?;
            Ok(usize::from(exercise.brief().untested))
        };
        self.chosen.iter().map(untested).sum()
    }
}

impl Benchmark for ProgramTasks<'_> {
    fn settings(&self) -> Settings {
        self.settings.clone()
    }

    fn len(&self) -> usize {
        self.chosen.len()
    }

    fn register(&mut self, recorder: &mut Recorder) -> Result<()> {
        for ProgramTask { position, task, setup } in &self.chosen {
            recorder.plan(&PlannedTask {
                id: &task.id,
                position: *position,
                statement: &task.statement,
                stub: &task.stub,
                hides_tests: setup.hides_tests(task),
                bug: None,
            })?;
        }
        let known = recorder.run().tasks()?.into_iter();
        let over: HashSet<_> =
            known.filter(|it| it.finished || it.flaw.is_some()).map(|it| it.id).collect();
        self.chosen.retain(|entry| !over.contains(&entry.task.id));
        recorder.commit()
    }

    fn run(
        self,
        context: RunContext<'_>,
        writer: RunWriter<'_>,
        cancel: &Cancel,
        observe: &mut dyn FnMut(&Event<'_>),
    ) -> Result<()> {
        let judge = self.judge;
        let writer = RefCell::new(writer);
        let jobs = self.chosen.into_iter().map(|ProgramTask { task, setup, .. }| {
            let exercise = Arc::new(Exercise::new(judge, task, setup)?);
            let problem = exercise.clone();
            let past = RecordedHistory::of(writer.borrow().run(), &task.id)?;
            let grader =
                move |candidate: &Patch, visible: &Verdict| exercise.grade(candidate, visible);
            Ok(SearchJob { id: task.id.clone(), problem, grader: Some(Arc::new(grader)), past })
        });
        let driven = drive(context, jobs, usize::MAX, cancel, &mut |event| {
            observe(&event);
            writer.borrow_mut().record(&event)
        });
        let closed = writer.into_inner().close();
        driven.and(closed)
    }
}

impl Sources {
    fn programs(&self, tasks: &[Task]) -> Result<Option<Programs>> {
        let mut programs = Programs::new();
        let mut add = |task: &Task, answer| {
            let own = programs.entry(task.id.clone()).or_default();
            own.extend(
                (own.len() < self.most_programs.unwrap_or(usize::MAX)).then(|| (answer, vec![])),
            );
        };
        match &self.programs {
            Some(path) if record::is_run(path) => {
                let run = Run::open(path)?;
                let finished: HashSet<_> =
                    run.tasks()?.into_iter().filter(|it| it.finished).map(|it| it.id).collect();
                for task in tasks.iter().filter(|task| finished.contains(&task.id)) {
                    run.programs(&task.id, true)?
                        .into_iter()
                        .for_each(|code| add(task, Answer::Solution(code)));
                }
            }
            Some(path) => {
                read_samples(path, tasks)?.into_iter().for_each(|it| add(it.task, it.answer))
            }
            None if self.buggy => {
                tasks.iter().for_each(|task| task.buggy.iter().for_each(|it| add(task, it.clone())))
            }
            None => return Ok(None),
        }
        if programs.is_empty() {
            let flag = if self.buggy { "--buggy: the task file" } else { "--from: that file" };
            return Err(Error::Input(format!("{flag} has no programs for these tasks")));
        }
        Ok(Some(programs))
    }
}

/// Attaches a person's feedback to the `given` programs. If none are given, the programs in the
/// feedback file are used.
fn annotate(given: Option<Programs>, path: &Path, tasks: &[Task]) -> Result<Programs> {
    let adopts = given.is_none();
    let mut programs = given.unwrap_or_default();
    for note in read_notes(path, tasks)?.into_iter().filter(|note| !note.texts.is_empty()) {
        let code = |answer: &Answer| {
            Program::assemble(note.task, answer)
                .map(|it| it.standalone(note.task).trim().to_owned())
        };
        let own = programs.entry(note.task.id.clone()).or_default();
        let is_meant =
            |answer: &Answer| note.answer.as_ref().is_none_or(|meant| code(meant) == code(answer));
        if adopts && !own.iter().any(|(answer, _)| is_meant(answer)) {
            own.extend(note.answer.clone().map(|answer| (answer, vec![])));
        }
        let meant = own.iter_mut().filter(|(answer, _)| is_meant(answer));
        if meant.map(|(_, notes)| notes.extend(note.texts.clone())).count() == 0 {
            return Err(Error::Input(format!(
                "{}: its feedback on {} is about no program that the run starts from; keep the \
                 `solution` that `export --format failures` wrote, or give --from or --buggy",
                path.display(),
                note.task.id
            )));
        }
    }
    if programs.values().flatten().all(|(_, notes)| notes.is_empty()) {
        return Err(Error::Input(format!("{}: no `feedback` has been filled in", path.display())));
    }
    Ok(programs)
}
