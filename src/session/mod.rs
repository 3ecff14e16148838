//! One `fix`, from a [`FixRequest`] to a [`FixReport`], and one `verify`.
//!
//! The command line and the library's [`Fix`] are both adapters on [`Session`]. Nothing here prints
//! or asks a question. A caller supplies the model, and follows the work through [`FixEvent`]s.

mod baseline;
mod event;
mod library;
mod model;
mod opening;
mod recording;
mod report;
mod request;
mod search;
mod stages;
mod suspects;
mod verify;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::baseline::BaselineSummary;
pub use self::event::{EventRecord, FixEvent};
pub use self::library::{Fix, Fixed};
pub use self::model::{CheckIdentity, KeptModel, ModelInfo, ModelLoader, ModelSupply, ReadyModel};
pub use self::report::{
    FixReport, FixStatus, LeadPatch, NotFixed, Review, Verification, VerifiedPatch,
};
pub use self::request::{FixRequest, Reject};
use self::search::FixRun;
pub use self::suspects::{SuspectLocation, SuspectReport};
pub use self::verify::{VerifyRequest, VerifyResult};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::generation::Cost;
use crate::patch::{Rejection, SavedPatches};
use crate::problem::Rank;
use crate::project::{Project, ProjectRequest, ResolvedRequest};
use crate::sandbox::Options;
use crate::search::{Method, Prompts};
use crate::workspace::store::Store;

/// The settings that stay the same from one request to the next.
pub struct Session {
    /// How tests are confined, and how many run at once.
    pub sandbox: Options,
    pub prompts: Prompts,
    /// A trained ranker, which weighs the suspects and proposes edits.
    pub ranker: Option<Arc<dyn Rank>>,
    /// The folder for the workspaces in which tests run.
    pub workspaces: PathBuf,
    /// The folder that keeps each project's last test command, last run file and recent patches.
    /// If it is `None`, none of these is kept.
    pub cache: Option<PathBuf>,
    /// The command line that run files record as their origin.
    pub command_line: String,
}

impl Session {
    /// Runs the tests, and if they fail, searches for patches that make them pass.
    ///
    /// `observe` receives the report before the patches are saved or applied, so a failure to write
    /// them does not lose them. An error from `observe` ends the call, and is returned. A search
    /// that is cancelled still gives a report.
    pub fn fix(
        &self,
        request: &FixRequest,
        model: ModelSupply<'_>,
        cancel: &Cancel,
        observe: &mut dyn FnMut(FixEvent<'_>) -> Result<()>,
    ) -> Result<FixReport> {
        let mut resolved = self.resolve(request)?;
        // Choosing a model may wait for the user's answer, so it comes before the clock starts.
        let loader = model.choose()?;
        let start = Instant::now();
        let store = self.cache.as_ref().map(|it| Store::open(it, &resolved.root)).transpose()?;
        resolved.request.rejections = self.rejections(request, &resolved.cwd, store.as_ref())?;
        let cancel = &cancel.child();
        if let Some(limit) = request.time_limit {
            cancel_after(limit, cancel.clone());
        }
        let is_late = || request.time_limit.is_some_and(|limit| start.elapsed() >= limit);

        let method = Method { stop_at_pass: Some(request.candidates), ..request.method.clone() };
        let run = FixRun { session: self, request, method, store: store.as_ref(), cancel };
        let searched = match run.test_and_search(resolved, (model, loader), observe) {
            Err(Error::Interrupted) if is_late() => {
                let report = FixReport::without_search(NotFixed::TimeLimitBeforeSearch);
                observe(FixEvent::Finished(&report))?;
                return Ok(report);
            }
            searched => searched?,
        };

        let project = &searched.project;
        let mut cost = searched.findings.cost;
        cost += Cost { test_seconds: project.baseline_time().as_secs_f64(), ..Cost::default() };
        cost.seconds = start.elapsed().as_secs_f64() - cost.load_seconds;
        // The time limit sets `cancel` too, so the flag is read first and the clock second.
        let is_cancelled = cancel.check().is_err();
        let stopped_by = if is_late() {
            Some(NotFixed::TimeLimit)
        } else {
            is_cancelled.then_some(NotFixed::Interrupted)
        };
        let report = FixReport {
            cost,
            pace: searched.pace,
            is_model_resident: searched.is_model_resident,
            ..FixReport::new(project, &searched.findings, request, stopped_by)
        };
        observe(FixEvent::Finished(&report))?;

        if let Some(store) = &store {
            let verified = Vec::from_iter(report.patches.iter().map(|it| it.patch.clone()));
            let lead = report.lead.as_ref();
            let task =
                lead.filter(|it| it.verdict.doubts.is_empty()).map(|_| request.task_digest());
            store.save(&verified, lead.map(|lead| &lead.patch), task)?;
        }
        if request.apply
            && let Some(first) = report.patches.first()
        {
            first.patch.apply(project.root())?;
        }
        Ok(report)
    }

    /// Runs the tests and localizes the fault, without searching. This needs no model.
    pub fn suspects(&self, request: &FixRequest, cancel: &Cancel) -> Result<SuspectReport> {
        let project = Project::open(self.resolve(request)?, &self.sandbox, cancel)?;
        Ok(SuspectReport::new(&project))
    }

    /// Records the rejection that the request makes, if any, and returns all the patches that must
    /// not be offered.
    fn rejections(
        &self,
        request: &FixRequest,
        cwd: &Path,
        store: Option<&Store>,
    ) -> Result<Vec<Rejection>> {
        let Some((home, store)) = self.cache.as_ref().zip(store) else { return Ok(Vec::new()) };
        if let Some(Reject { id, reason }) = &request.reject {
            let saved = SavedPatches::read(home, cwd)?;
            let (root, patch) = match id {
                Some(id) => saved.with_id(id, true),
                None => saved.last_shown(),
            }?;
            if patch
                .changes()
                .all(|(path, it)| std::fs::read(root.join(path)).ok() == it.contents())
            {
                return Err(Error::Input(format!(
                    "the patch {} has been applied; undo it first, as with `git restore`, and then reject it",
                    patch.id()
                )));
            }
            Store::open(home, root)?.reject(&Rejection::new(patch.clone(), reason.clone()))?;
        }
        let skipped = request.skipped.iter().map(|it| Rejection::new(it.clone(), String::new()));
        Ok(store.rejections()?.into_iter().map(|it| it.1).chain(skipped).collect())
    }

    /// Finds the project's root, and checks the files that the request names.
    fn resolve(&self, request: &FixRequest) -> Result<ResolvedRequest> {
        let project_request = ProjectRequest {
            dir: request.dir.clone(),
            may_be_subfolder: request.may_be_subfolder,
            files: request.places.clone(),
            command: request.command.clone(),
            check: request.check.clone(),
            only: request.only.clone(),
            spec: request.spec.clone(),
            hint: request.hint.clone(),
            home: self.workspaces.clone(),
            ranker: self.ranker.clone(),
            ..ProjectRequest::default()
        };
        project_request.resolve()
    }
}

/// Returns the test command that `fix` last ran in `here`, or else in the project's `root`, and the
/// folder that it ran in.
pub fn last_command(
    cache: &Path,
    here: &Path,
    root: &Path,
) -> Result<Option<(Vec<OsString>, PathBuf)>> {
    let store = Store::open(cache, root)?;
    Ok([here, root].into_iter().find_map(|dir| Some((store.last_command(dir)?, dir.into()))))
}

fn cancel_after(limit: Duration, cancel: Cancel) {
    std::thread::spawn(move || {
        std::thread::sleep(limit);
        cancel.cancel();
    });
}
