//! The work of one `fix`: it runs the baseline while the model loads, and then runs the search.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Session;
use super::baseline::BaselineSummary;
use super::event::{FixEvent, Observe};
use super::model::{CheckIdentity, KeptModel, ModelInfo, ModelLoader, ModelSupply};
use super::opening::open_observed;
use super::recording::{RunFiles, replace_last_run};
use super::request::FixRequest;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::generation::Generator;
use crate::project::{Project, ResolvedRequest};
use crate::record::{PlannedTask, Recorder, RunOrigin, Settings};
use crate::run::{Findings, RunContext, cores, method_settings, repair_one};
use crate::search::{Method, Pace, Strategy};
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
struct Loaded {
    model: KeptModel,
    /// The request's run file, which has accepted this model.
    run_file: Option<Recorder>,
    /// How long loading took, with any download.
    seconds: f64,
}

impl FixRun<'_> {
    /// Runs the baseline, and searches for a patch if it fails.
    pub fn test_and_search(
        &self,
        resolved: ResolvedRequest,
        (mut supply, loader): (ModelSupply<'_>, Option<Box<dyn ModelLoader>>),
        observe: &mut Observe<'_>,
    ) -> Result<Searched> {
        let cwd = resolved.cwd.clone();
        let (project, loaded) = match loader {
            None => (self.run_baseline(resolved, observe)?, None),
            Some(loader) => self.run_baseline_while_loading(resolved, &*loader, observe)?,
        };
        if let Some(store) = self.store {
            store.keep_command(&cwd, &self.request.command);
        }
        if project.failure().passed() {
            return Ok(Searched {
                project,
                findings: Findings::default(),
                is_model_resident: false,
                pace: None,
            });
        }
        let (mut run_file, mut load_seconds) = (None, 0.0);
        if let (Some(loaded), ModelSupply::OnDemand { kept, .. }) = (loaded, &mut supply) {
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
        let pace = self.pace(&project, generator)?;
        let mut findings = self.search(&project, (generator, &info, pace), run_file, observe)?;
        findings.cost.load_seconds = load_seconds;
        Ok(Searched { project, findings, is_model_resident: info.is_resident, pace })
    }

    fn run_baseline(
        &self,
        resolved: ResolvedRequest,
        observe: &mut Observe<'_>,
    ) -> Result<Arc<Project>> {
        let mut project = open_observed(resolved, &self.session.sandbox, self.cancel, observe)?;
        let resumes = !self.request.starts_over && self.method.strategy == Strategy::Forks;
        let store = self.store.filter(|_| resumes);
        let lead = store.and_then(|it| it.unfinished_lead(&self.request.task_digest()));
        let resumed_lead =
            lead.map(|it| (it.id(), it)).and_then(|(id, it)| project.resume_from(it).then_some(id));
        observe(FixEvent::Baseline(&BaselineSummary {
            resumed_lead,
            ..BaselineSummary::new(&project)
        }))?;
        Ok(Arc::new(project))
    }

    /// If the tests pass, no model is needed. Loading is then cancelled, and its errors are ignored.
    fn run_baseline_while_loading(
        &self,
        resolved: ResolvedRequest,
        loader: &dyn ModelLoader,
        observe: &mut Observe<'_>,
    ) -> Result<(Arc<Project>, Option<Loaded>)> {
        let cancel_loading = Cancel::default();
        std::thread::scope(|scope| {
            let loading = scope.spawn(|| self.load(loader, &cancel_loading));
            let project = self.run_baseline(resolved, observe);
            let is_needed = project.as_ref().is_ok_and(|project| !project.failure().passed());
            while is_needed && self.cancel.check().is_ok() && !loading.is_finished() {
                std::thread::sleep(Duration::from_millis(10));
            }
            cancel_loading.cancel();
            let loaded = loading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            Ok((project?, is_needed.then_some(loaded).transpose()?))
        })
    }

    fn load(&self, loader: &dyn ModelLoader, cancel: &Cancel) -> Result<Loaded> {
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

    fn search(
        &self,
        project: &Arc<Project>,
        (model, info, pace): (&mut dyn Generator, &ModelInfo, Option<Pace>),
        run_file: Option<Recorder>,
        observe: &mut Observe<'_>,
    ) -> Result<Findings> {
        // A run file holds each `fix` as one more task.
        let position = match &run_file {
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
        let mut recorders = Vec::from_iter(run_file);
        if let Some(store) = self.store {
            recorders.push(replace_last_run(store, &self.settings())?);
        }
        let mut recording = RunFiles::start(&mut recorders, &task, &origin)?;

        observe(FixEvent::SearchStarted(project))?;
        let budget = self.request.budget(project);
        let reserve = if budget >= 10 * EXPLANATION_TOKENS { EXPLANATION_TOKENS } else { 0 };
        let context = RunContext {
            model: &mut *model,
            second_model: None,
            method: &Method { budget: Some(budget - reserve), pace, ..self.method.clone() },
            prompts: &self.session.prompts,
            jobs: self.test_jobs(project),
            eager: true,
        };
        let searched = repair_one(context, &id, project.clone(), self.cancel, &mut |event| {
            observe(FixEvent::Search(project, event))?;
            recording.record(project, event)
        });
        let closed = recording.close();
        let mut findings = searched?;
        closed?;
        self.explain_patches(project, &mut findings, model);
        Ok(findings)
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

    fn explain_patches(
        &self,
        project: &Project,
        findings: &mut Findings,
        model: &mut dyn Generator,
    ) {
        for (program, patch) in project.patches() {
            let diff = String::from_utf8_lossy(&patch.diff()).into_owned();
            // An error is ignored, so that a model that fails now does not cost the user their patch.
            _ = findings.explain(
                &program,
                (&project.first_error(), &diff),
                model,
                self.request.budget(project),
                self.cancel,
            );
        }
    }
}
