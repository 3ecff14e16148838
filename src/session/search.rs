//! Loads the model for one `fix`, and runs and records a search with it.

use std::sync::Arc;
use std::thread::ScopedJoinHandle;
use std::time::Instant;

use super::Session;
use super::event::{FixEvent, Observe};
use super::model::{CheckIdentity, KeptModel, ModelInfo, ModelLoader, ModelSupply};
use super::recording::{RunFiles, replace_last_run};
use super::request::FixRequest;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::generation::Generator;
use crate::problem::Problem;
use crate::project::Project;
use crate::record::{PlannedTask, Recorder, RunOrigin, Settings};
use crate::run::{Findings, RunContext, method_settings, repair_one};
use crate::search::{Method, Pace, Strategy};
use crate::sync::{cores, join};
use crate::workspace::store::Store;

/// The tokens that the search leaves for explaining its patch, unless the budget is very small.
const EXPLANATION_TOKENS: usize = 100;
/// The most tests that run at once by default. A test outside a warm interpreter may need a build,
/// which uses several cores and much memory.
const MOST_WARM_JOBS: usize = 16;
const MOST_COLD_JOBS: usize = 4;

/// One call of [`Session::fix`].
pub struct FixRun<'a> {
    pub session: &'a Session,
    pub request: &'a FixRequest,
    /// The request's method, set to stop at the number of patches that the request wants.
    pub method: Method,
    pub store: Option<&'a Store>,
    pub cancel: &'a Cancel,
}

/// A project after its search. The findings are empty if its tests passed already.
pub struct Searched {
    pub project: Arc<Project>,
    pub findings: Findings,
    pub is_model_resident: bool,
    pub pace: Option<Pace>,
}

/// What the loading thread returns.
pub struct Loaded {
    model: KeptModel,
    /// The request's run file, which has accepted this model.
    run_file: Option<Recorder>,
    /// How long loading took, with any download.
    seconds: f64,
}

/// A model that is ready, and the run files that record its searches.
pub struct Searcher<'a> {
    generator: &'a mut dyn Generator,
    info: ModelInfo,
    recorders: Vec<Recorder>,
    load_seconds: f64,
    /// The pace of the latest search.
    pace: Option<Pace>,
}

impl FixRun<'_> {
    /// Waits for the model, and opens the run files.
    pub fn searcher<'m>(
        &self,
        mut supply: ModelSupply<'m>,
        loading: Option<ScopedJoinHandle<'_, Result<Loaded>>>,
        observe: &mut Observe<'_>,
    ) -> Result<Searcher<'m>> {
        let (mut run_file, mut load_seconds) = (None, 0.0);
        if let (Some(loaded), ModelSupply::OnDemand { kept, .. }) =
            (loading.map(join).transpose()?, &mut supply)
        {
            (**kept, run_file, load_seconds) =
                (Some(loaded.model), loaded.run_file, loaded.seconds);
        }
        let (generator, info, identity): (&mut dyn Generator, _, _) = match supply {
            ModelSupply::Ready(generator) => (generator, ModelInfo::default(), Settings::new()),
            ModelSupply::OnDemand { kept, .. } => {
                let KeptModel { model, identity } = kept.as_mut().expect("it has been loaded");
                (&mut *model.generator, model.info.clone(), identity.clone())
            }
        };
        if run_file.is_none() {
            run_file = self.open_run_file(identity)?;
        }
        observe(FixEvent::ModelReady(&info))?;
        let mut recorders = Vec::from_iter(run_file);
        if let Some(store) = self.store {
            recorders.push(replace_last_run(store, &self.settings())?);
        }
        Ok(Searcher { generator, info, recorders, load_seconds, pace: None })
    }

    pub fn load(&self, loader: &dyn ModelLoader, cancel: &Cancel) -> Result<Loaded> {
        let start = Instant::now();
        let (mut run_file, mut identity) = (None, Settings::new());
        let check: CheckIdentity<'_> = &mut |found| {
            identity = found;
            run_file = self.open_run_file(identity.clone())?;
            Ok(())
        };
        // A model's identity is a digest of its files, so it is computed only for a run file.
        let model = loader.load(self.request.run_file.is_some().then_some(check), cancel)?;
        Ok(Loaded {
            model: KeptModel { model, identity },
            run_file,
            seconds: start.elapsed().as_secs_f64(),
        })
    }

    /// Opens the run file that the request names, if it names one.
    fn open_run_file(&self, model_identity: Settings) -> Result<Option<Recorder>> {
        let Some(path) = &self.request.run_file else { return Ok(None) };
        let mut settings = self.settings();
        settings.extend(model_identity);
        Recorder::open(path, &settings).map(Some)
    }

    /// What a run file records of the method, the prompts and the ranker.
    fn settings(&self) -> Settings {
        let mut settings = method_settings(&self.method, &self.session.prompts);
        if let Some(ranker) = &self.session.ranker {
            settings.insert("ranker".into(), ranker.digest().into());
        }
        settings
    }

    pub fn search_whole(
        &self,
        project: &Arc<Project>,
        searcher: &mut Searcher<'_>,
        observe: &mut Observe<'_>,
    ) -> Result<Findings> {
        self.search((project.clone(), project), &|| project, searcher, self.cancel, observe)
    }

    /// Searches `problem`, whose failure is that of `project`. `verifier` returns the project that
    /// holds the verified patches.
    pub fn search<'p>(
        &self,
        (problem, project): (Arc<dyn Problem + '_>, &Project),
        verifier: &dyn Fn() -> &'p Project,
        searcher: &mut Searcher<'_>,
        cancel: &Cancel,
        observe: &mut Observe<'_>,
    ) -> Result<Findings> {
        let pace = self.pace(project, searcher.generator)?;
        searcher.pace = pace;
        let Searcher { generator, info, recorders, .. } = searcher;
        // A run file holds each search as one more task.
        let position = match recorders.first() {
            Some(recorder) => recorder.run().tasks()?.len(),
            None => 0,
        };
        let id = format!("fix/{position}");
        let statement = &project.failure().message;
        let task = PlannedTask { id: &id, position, statement, ..PlannedTask::default() };
        let origin = RunOrigin {
            model: info.name.clone(),
            // One run file holds many searches, so a measured pace cannot be one of its settings.
            device: pace.iter().fold(info.device.clone(), |it, pace| format!("{it}, pace {pace}")),
            command: self.session.command_line.clone(),
            task_file: None,
        };
        let mut recording = RunFiles::start(recorders, &task, &origin)?;

        observe(FixEvent::SearchStarted(project))?;
        let budget = self.request.budget(project);
        let reserve = if budget >= 10 * EXPLANATION_TOKENS { EXPLANATION_TOKENS } else { 0 };
        let context = RunContext {
            model: *generator,
            second_model: None,
            method: &Method { budget: Some(budget - reserve), pace, ..self.method.clone() },
            prompts: &self.session.prompts,
            jobs: self.test_jobs(project),
            eager: true,
        };
        let searched = repair_one(context, &id, problem, cancel, &mut |event| {
            observe(FixEvent::Search(project, event))?;
            recording.record(verifier(), event)
        });
        let closed = recording.close();
        searched.and_then(|findings| closed.map(|()| findings))
    }

    /// The pace that the request gives, or else that of this machine. Only the edit search has one.
    fn pace(&self, project: &Project, model: &mut dyn Generator) -> Result<Option<Pace>> {
        if self.method.strategy != Strategy::Forks || self.method.pace.is_some() {
            return Ok(self.method.pace);
        }
        Ok(Some(Pace::measured(model.tokens_per_second()?, self.test_jobs(project))))
    }

    /// How many candidates are tested at once.
    fn test_jobs(&self, project: &Project) -> usize {
        // Tests in a warm interpreter are so quick that they run between the model's steps, and can
        // use every core. Other tests run beside the model, and leave it half of them.
        let available = match project.is_warm() {
            true => cores().min(MOST_WARM_JOBS),
            false => (cores() / 2).min(MOST_COLD_JOBS),
        };
        self.session.sandbox.jobs.unwrap_or(available.max(1))
    }

    /// Has the model explain each verified patch.
    pub fn explained(
        &self,
        project: Arc<Project>,
        mut findings: Findings,
        searcher: Searcher<'_>,
    ) -> Searched {
        for (program, patch) in project.patches() {
            let diff = String::from_utf8_lossy(&patch.diff()).into_owned();
            // An error is ignored, so that a model that fails now does not cost the user their patch.
            _ = findings.explain(
                &program,
                (&project.first_error(), &diff),
                searcher.generator,
                self.request.budget(&project),
                self.cancel,
            );
        }
        findings.cost.load_seconds = searcher.load_seconds;
        let is_model_resident = searcher.info.is_resident;
        Searched { project, findings, is_model_resident, pace: searcher.pace }
    }
}
