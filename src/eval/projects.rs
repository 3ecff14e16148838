//! A benchmark whose tasks are projects. Each is opened with its bug applied, and is then searched
//! as `fix` would search it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Benchmark, OpenTask, grade_patch};
use crate::cancel::Cancel;
use crate::digest::of_json;
use crate::error::{Error, Result};
use crate::patch::Patch;
use crate::problem::{Rank, Verdict};
use crate::project::ProjectRequest;
use crate::record::{PlannedTask, RecordedHistory, Recorder, Settings};
use crate::run::{Event, RunContext, RunWriter, SearchJob, drive};
use crate::sandbox::Options;
use crate::task::Bug;
use crate::testing::suite::TaskSetup;

/// How many replies one search keeps under way.
const REPLIES_PER_SEARCH: usize = 12;
/// The most projects that are open at once.
const MOST_OPEN: usize = 8;

/// How project tasks are opened.
#[derive(Clone, Default)]
pub struct ProjectSetup {
    pub options: Options,
    /// Where workspaces are kept.
    pub home: PathBuf,
    /// If set, the search sees a task's hidden tests too.
    pub shows_all: bool,
    /// See [`ProjectRequest::is_fault_known`].
    pub is_fault_known: bool,
    pub ranker: Option<Arc<dyn Rank>>,
}

impl ProjectSetup {
    /// Applies the bug, and runs the tests.
    pub fn open(&self, bug: &Bug, cancel: &Cancel) -> Result<OpenTask> {
        let task_setup = TaskSetup {
            bug: bug.diff.clone(),
            hidden_tests: if self.shows_all {
                Default::default()
            } else {
                bug.hidden_tests.clone()
            },
            hidden_command: bug.hidden_command.clone(),
        };
        let project_request = ProjectRequest {
            dir: bug.project.join(&bug.dir),
            command: bug.command.iter().map(Into::into).collect(),
            home: self.home.clone(),
            task_setup: Some(task_setup),
            is_fault_known: self.is_fault_known,
            ranker: self.ranker.clone(),
            ..ProjectRequest::default()
        };
        OpenTask::open(project_request.resolve_in(&bug.project)?, &self.options, cancel)
    }

    fn hides_tests(&self, bug: &Bug) -> bool {
        bug.hidden_command.is_some() || !self.shows_all && !bug.hidden_tests.is_empty()
    }
}

pub struct ProjectTasks<'t> {
    /// The whole task file.
    pub all: &'t [Bug],
    /// The indices in `all` of the tasks to run.
    pub chosen: Vec<usize>,
    pub project_setup: ProjectSetup,
}

impl Benchmark for ProjectTasks<'_> {
    /// A project's path may differ between machines, so it is left out of a task's digest.
    fn settings(&self) -> Settings {
        let identity = |it: &Bug| of_json(&Bug { project: PathBuf::new(), ..it.clone() });
        let Options { timeout, memory, max_output, .. } = self.project_setup.options;
        let own = [
            ("tasks".into(), of_json(&Vec::from_iter(self.all.iter().map(identity))).into()),
            ("visible".into(), if self.project_setup.shows_all { "all" } else { "usual" }.into()),
            ("timeout".into(), timeout.map(|it| it.as_secs_f64()).into()),
            ("memory".into(), memory.into()),
            ("max-output".into(), max_output.into()),
        ];
        let ranker =
            self.project_setup.ranker.iter().map(|it| ("ranker".into(), it.digest().into()));
        own.into_iter().chain(ranker).collect()
    }

    fn len(&self) -> usize {
        self.chosen.len()
    }

    /// A task that was under way starts again. A project's test output holds addresses and times, so
    /// its search may make different requests the second time, and cannot be replayed.
    fn register(&mut self, recorder: &mut Recorder) -> Result<()> {
        let known = recorder.run().tasks()?;
        self.chosen.retain(|&at| !known.iter().any(|it| it.finished && it.id == self.all[at].id));
        for &position in &self.chosen {
            let bug = &self.all[position];
            let command = shlex::try_join(bug.command.iter().map(String::as_str));
            recorder.forget(&bug.id)?;
            recorder.plan(&PlannedTask {
                id: &bug.id,
                position,
                statement: &command.unwrap_or_default(),
                stub: "",
                hides_tests: self.project_setup.hides_tests(bug),
                bug: Some(&bug.diff),
            })?;
        }
        recorder.commit()
    }

    fn run(
        self,
        context: RunContext<'_>,
        writer: RunWriter<'_>,
        cancel: &Cancel,
        observe: &mut dyn FnMut(&Event<'_>),
    ) -> Result<()> {
        let writer = RefCell::new(writer);
        let observe = RefCell::new(observe);
        let open = RefCell::new(HashMap::new());
        let tell = |event: &Event<'_>| {
            observe.borrow_mut()(event);
            writer.borrow_mut().record(event)
        };
        let job = |bug: &Bug| {
            let task = &bug.id;
            let project =
                match self.project_setup.open(bug, cancel).map(|it| it.into_project(cancel)) {
                    Ok(Ok(project)) => Arc::new(project),
                    Err(Error::Interrupted) | Ok(Err(Error::Interrupted)) => {
                        return Err(Error::Interrupted);
                    }
                    Err(error) => {
                        let cause = &format!("task {task}: {error}");
                        return tell(&Event::Flawed { task, cause }).map(|()| None);
                    }
                    // The task is valid, but `fix` would have given up on it, so it counts as not repaired.
                    Ok(Err(error)) => {
                        tell(&Event::Note { task, text: &error.to_string() })?;
                        let ended = Event::Ended {
                            task,
                            attempts: &[],
                            chosen: None,
                            least_budget: None,
                            has_stopped_early: false,
                            whole: true,
                        };
                        return tell(&ended).map(|()| None);
                    }
                };
            let hides_tests = self.project_setup.hides_tests(bug);
            open.borrow_mut().insert(task.clone(), (project.clone(), hides_tests));
            let problem = project.clone();
            let grade = move |program: &Patch, visible: &Verdict| match visible.passed() {
                true if hides_tests => grade_patch(&project, program, cancel),
                _ => Ok(visible.clone()),
            };
            Ok(Some(SearchJob {
                id: task.clone(),
                problem,
                grader: Some(Arc::new(grade)),
                past: RecordedHistory::default(),
            }))
        };
        let jobs = self.chosen.iter().filter_map(|&at| job(&self.all[at]).transpose());
        let at_once = (context.model.appetite() / REPLIES_PER_SEARCH).clamp(1, MOST_OPEN);
        let driven = drive(context, jobs, at_once, cancel, &mut |event| {
            if let Event::Ended { task, chosen, whole, .. } = event
                && let Some((project, hides_tests)) = open.borrow_mut().remove(task)
                && whole
                && let Some(chosen) = chosen
                && let Some(patch) = project.verified_patch(chosen.candidate.as_ref())
            {
                // Minimising the patch may have removed a line that only a hidden test needs.
                let verdict =
                    hides_tests.then(|| grade_patch(&project, &patch, cancel)).transpose()?;
                writer.borrow_mut().record_patch(
                    task,
                    chosen,
                    &project.diff(&patch),
                    verdict.as_ref(),
                )?;
            }
            tell(&event)
        });
        driven.and(writer.into_inner().close())
    }
}
