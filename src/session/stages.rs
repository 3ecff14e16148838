//! The order of the work in one `fix`. The baseline runs while the model loads, and the search follows
//! it. On a slow suite, an early search starts before the baseline has ended.

use std::path::Path;
use std::sync::Arc;
use std::thread::ScopedJoinHandle;

use super::event::{FixEvent, Observe};
use super::model::{ModelLoader, ModelSupply};
use super::opening::Opening;
use super::request::FixRequest;
use super::search::{FixRun, Searched, Searcher};
use crate::error::Result;
use crate::generation::Cost;
use crate::patch::Patch;
use crate::project::{EarlyProject, Project, ResolvedRequest};
use crate::run::{Event, Findings};
use crate::search::Strategy;

impl FixRun<'_> {
    /// Runs the baseline, and searches for a patch if it fails. If the tests pass, no model is needed.
    /// Loading is then cancelled, and its errors are ignored.
    pub fn test_and_search(
        &mut self,
        resolved: ResolvedRequest,
        (supply, loader): (ModelSupply<'_>, Option<Box<dyn ModelLoader>>),
        observe: &mut Observe<'_>,
    ) -> Result<Searched> {
        let (background, mut early_cost) = (&self.cancel.child(), Cost::default());
        let (run, cwd) = (&*self, resolved.cwd.clone());
        let searched = std::thread::scope(|scope| {
            let loading = loader.as_deref().map(|it| scope.spawn(|| run.load(it, background)));
            let options = &run.session.sandbox;
            let mut opening =
                Opening::start(scope, resolved, run.allows_early_search(), options, background);
            let is_loaded = || loading.as_ref().is_none_or(ScopedJoinHandle::is_finished);
            let searched = opening.early_project(is_loaded, observe).and_then(|early| {
                let searcher = |observe: &mut Observe<'_>| run.searcher(supply, loading, observe);
                match early {
                    None => run.search_after(opening, &cwd, searcher, observe),
                    Some(early) => {
                        run.keep_command(&cwd);
                        let searcher = searcher(observe)?;
                        run.search_early(early, opening, searcher, &mut early_cost, observe)
                    }
                }
            });
            background.cancel();
            searched
        });
        self.early_cost = early_cost;
        searched
    }

    /// An early search depends on timing, and a second search may follow it. So there is none if the
    /// user limits the tokens, or wants a search that can be repeated. It also knows too little to
    /// select tests, to write new code, or to go on from a lead.
    fn allows_early_search(&self) -> bool {
        let FixRequest { is_budget_default, run_file, only, spec, candidates, .. } = self.request;
        let is_repeatable = run_file.is_some() || self.method.pace.is_some();
        let is_plain = only.is_empty() && spec.is_empty() && *candidates == 1;
        self.method.strategy == Strategy::Forks
            && *is_budget_default
            && !is_repeatable
            && is_plain
            && self.saved_lead().is_none()
    }

    /// The lead that the same request left last time, if the search is to go on from it.
    fn saved_lead(&self) -> Option<Patch> {
        let resumes = !self.request.starts_over && self.method.strategy == Strategy::Forks;
        self.store.filter(|_| resumes)?.unfinished_lead(&self.request.task_digest())
    }

    fn keep_command(&self, cwd: &Path) {
        self.store.iter().for_each(|it| it.keep_command(cwd, &self.request.command));
    }

    /// Searches once the baseline has ended, unless its tests pass.
    fn search_after<'m>(
        &self,
        opening: Opening<'_>,
        cwd: &Path,
        searcher: impl FnOnce(&mut Observe<'_>) -> Result<Searcher<'m>>,
        observe: &mut Observe<'_>,
    ) -> Result<Searched> {
        let resume = |project: &mut Project| {
            let lead = self.saved_lead()?;
            let id = lead.id();
            project.resume_from(lead).then_some(id)
        };
        let project = Arc::new(opening.finish(resume, observe)?);
        self.keep_command(cwd);
        if project.failure().passed() {
            let findings = Findings::default();
            return Ok(Searched { project, findings, is_model_resident: false, pace: None });
        }
        let mut searcher = searcher(observe)?;
        let findings = self.search_whole(&project, &mut searcher, observe)?;
        Ok(self.explained(project, findings, searcher))
    }

    /// Searches while the baseline goes on. If that finds no patch, and the baseline ends with other
    /// failures too, a second search starts from any lead of the first.
    fn search_early(
        &self,
        early: EarlyProject,
        mut opening: Opening<'_>,
        mut searcher: Searcher<'_>,
        early_cost: &mut Cost,
        observe: &mut Observe<'_>,
    ) -> Result<Searched> {
        let (early, stop) = (Arc::new(early), &self.cancel.child());
        observe(FixEvent::EarlySearch)?;
        let verifier = || early.whole().unwrap_or(&early.partial);
        let problem = (early.clone() as _, &early.partial);
        let findings = self.search(problem, &verifier, &mut searcher, stop, &mut |event| {
            if let FixEvent::Search(_, Event::Tick { .. }) = event {
                if early.is_outdated() {
                    stop.cancel();
                }
                // The baseline's progress is shown in place of the search's.
                if opening.report(observe)? {
                    return Ok(());
                }
            }
            observe(event)
        })?;
        *early_cost = findings.cost;
        opening.wait(observe)?;
        let is_complete = early.knows_every_failure();
        let lead = findings.lead(early.partial.failure()).filter(|it| it.2.doubts.is_empty());
        let lead = lead.filter(|it| !it.2.passed()).map(|it| it.1.clone());
        drop(early);
        let mut project = opening.finish(|_| None, observe)?;
        if is_complete || !project.patches().is_empty() || project.failure().passed() {
            return Ok(self.explained(project.into(), findings, searcher));
        }
        if let Some(lead) = lead {
            project.resume_from(lead);
        }
        let project = Arc::new(project);
        let findings = self.search_whole(&project, &mut searcher, observe)?;
        let mut searched = self.explained(project, findings, searcher);
        searched.findings.cost += *early_cost;
        Ok(searched)
    }
}
