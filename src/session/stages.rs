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
use crate::patch::Patch;
use crate::problem::Problem;
use crate::project::{EarlyProject, Project, ResolvedRequest};
use crate::run::{Event, Findings};
use crate::search::Strategy;

impl FixRun<'_> {
    /// Runs the baseline, and searches for a patch if it fails. If the tests pass, no model is needed.
    /// Loading is then cancelled, and its errors are ignored.
    pub fn test_and_search(
        &self,
        resolved: ResolvedRequest,
        (supply, loader): (ModelSupply<'_>, Option<Box<dyn ModelLoader>>),
        observe: &mut Observe<'_>,
    ) -> Result<Searched> {
        let (background, cwd) = (&self.cancel.child(), resolved.cwd.clone());
        std::thread::scope(|scope| {
            let loading = loader.as_deref().map(|it| scope.spawn(|| self.load(it, background)));
            let options = &self.session.sandbox;
            let mut opening =
                Opening::start(scope, resolved, self.allows_early_search(), options, background);
            let is_loaded = || loading.as_ref().is_none_or(ScopedJoinHandle::is_finished);
            let searched = opening.early_project(is_loaded, observe).and_then(|early| {
                let searcher = |observe: &mut Observe<'_>| self.searcher(supply, loading, observe);
                match early {
                    None => self.search_after(opening, &cwd, searcher, observe),
                    Some(early) => {
                        self.keep_command(&cwd);
                        self.search_beside_baseline(early, opening, searcher(observe)?, observe)
                    }
                }
            });
            background.cancel();
            searched
        })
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
    /// failures too, a second search follows.
    fn search_beside_baseline(
        &self,
        early: EarlyProject,
        mut opening: Opening<'_>,
        mut searcher: Searcher<'_>,
        observe: &mut Observe<'_>,
    ) -> Result<Searched> {
        let early = Arc::new(early);
        let mut findings = self.search_early(&early, &mut opening, &mut searcher, observe)?;
        opening.wait(observe)?;
        let is_complete = early.knows_every_failure();
        let partial = Arc::into_inner(early).expect("the search has ended").into_partial();
        let project = opening.finish(|_| None, observe);
        let is_fixed = project.as_ref().is_ok_and(|it| !it.patches().is_empty());
        if !is_fixed && !is_complete && self.cancel.check().is_err() {
            // The partial project has verified nothing, and it can still describe a lead.
            return Ok(self.explained(partial.into(), findings, searcher));
        }
        let project = project?;
        if project.failure().passed() {
            findings = Findings { cost: findings.cost, ..Findings::default() };
        } else if is_fixed && !is_complete {
            self.test_rivals_again(&project, &mut findings);
        } else if !is_complete {
            // A patch for the early failures alone may be wrong, so the search does not go on from one.
            drop(partial);
            let project = Arc::new(project);
            let second = self.search_whole(&project, &mut searcher, observe)?;
            let mut searched = self.explained(project, second, searcher);
            searched.findings.cost += findings.cost;
            return Ok(searched);
        }
        Ok(self.explained(project.into(), findings, searcher))
    }

    /// Searches until the search ends by itself, or the baseline shows that it knows too little.
    fn search_early(
        &self,
        early: &Arc<EarlyProject>,
        opening: &mut Opening<'_>,
        searcher: &mut Searcher<'_>,
        observe: &mut Observe<'_>,
    ) -> Result<Findings> {
        observe(FixEvent::EarlySearch)?;
        let stop = &self.cancel.child();
        let verifier = || early.whole().unwrap_or(&early.partial);
        let problem = (early.clone() as _, &early.partial);
        self.search(problem, &verifier, searcher, stop, &mut |event| {
            match event {
                FixEvent::Search(_, Event::Settled { entry, .. }) if !entry.attempt.passed() => {
                    entry.attempt.candidate.iter().for_each(|it| early.set_aside(it));
                }
                FixEvent::Search(_, Event::Tick { .. }) => {
                    if early.is_outdated() {
                        stop.cancel();
                    }
                    // The baseline's progress is shown in place of the search's.
                    if opening.report(observe)? {
                        return Ok(());
                    }
                }
                _ => {}
            }
            observe(event)
        })
    }

    /// Tests the other plausible patches on the failures that the early search did not know. One that
    /// cannot be tested is no longer said to pass.
    fn test_rivals_again(&self, project: &Project, findings: &mut Findings) {
        let rivals = Vec::from_iter(findings.other_plausible().into_iter().cloned());
        for rival in rivals {
            let verdict = project.test(&rival, self.cancel).ok();
            let attempts = findings.attempts.iter_mut();
            let of_rival = attempts.filter(|it| it.candidate.as_ref() == Some(&rival));
            of_rival.for_each(|it| it.verdict.clone_from(&verdict));
        }
    }
}
