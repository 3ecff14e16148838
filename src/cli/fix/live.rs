//! Shows a search as it runs. Each step that makes progress gets a line, and a bar below says what is
//! being read, written and tested now. `--verbose` adds every prompt, candidate and test output.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::cli::output::counted;
use crate::cli::progress::ProgressDisplay;
use crate::problem::{Candidate, Outcome, Problem, Verdict};
use crate::project::Project;
use crate::record::AttemptRecord;
use crate::repair::{Attempt, Author, BranchId, Stage, TestMode};
use crate::report::{RepairRenderer, outcome};
use crate::run::Event;
use crate::session::BaselineSummary;

pub struct Live<'a> {
    progress: &'a ProgressDisplay,
    budget: usize,
    /// This is set only with `--verbose`.
    renderer: Option<RepairRenderer>,
    tested: usize,
    /// The verdict of the best candidate so far, or at first that of the baseline.
    best: Verdict,
    /// The file and line of each site that the baseline points at.
    places: HashMap<String, String>,
    /// What is being done, and to which site, by the path of its attempt.
    under_way: BTreeMap<BranchId, (&'static str, String)>,
    /// The activities that have been announced. Each happens many times, and is announced once.
    said: HashSet<(&'static str, String)>,
}

impl<'a> Live<'a> {
    pub fn new(
        progress: &'a ProgressDisplay,
        project: &Project,
        budget: usize,
        is_verbose: bool,
    ) -> Self {
        let sites = project.sites(&Candidate::default(), project.failure()).into_iter().rev();
        let places = sites.filter(|it| !it.name.contains(&*it.path.to_string_lossy()));
        let places = places
            .map(|it| (it.name, format!(" ({}:{})", it.path.display(), it.first_line)))
            .collect();
        Self {
            progress,
            budget,
            renderer: is_verbose.then(RepairRenderer::default),
            tested: 0,
            best: project.failure().clone(),
            places,
            under_way: BTreeMap::new(),
            said: HashSet::new(),
        }
    }

    pub fn show(&mut self, event: &Event<'_>) {
        match event {
            Event::Tick { model, .. } => {
                self.progress.count("budget spent", model.generated_tokens as usize, self.budget);
                self.progress.status(format!("{}{} tested", self.doing(), self.tested));
            }
            Event::Note { text, .. } => self.progress.note(text),
            Event::Asked { request, stage, site } => {
                let verb = match stage {
                    Stage::Reading => "reading",
                    Stage::Fork | Stage::Hunk => "writing edits of",
                    Stage::Repair => "rewriting",
                    Stage::Program => "writing",
                    Stage::Feedback | Stage::Review => "explaining",
                };
                self.under_way.insert(request.path.clone(), (verb, (*site).into()));
                if self.said.insert((verb, (*site).into())) {
                    self.progress.note(format!(
                        "{verb} {site}{}",
                        self.places.get(*site).map_or("", String::as_str)
                    ));
                }
                let prompt =
                    self.renderer.as_mut().and_then(|it| it.prompt(&request.prompt.turns()));
                prompt.into_iter().for_each(|text| self.progress.note(text));
            }
            Event::Replied(entry) => _ = self.under_way.remove(&entry.attempt.path),
            // No event follows a final check that passes, so it is not added to `under_way`.
            Event::Testing { attempt, trial: TestMode::Confirm } => {
                self.progress.note(format!(
                    "checking the best edit of {} with the whole command",
                    attempt.site
                ));
            }
            Event::Testing { trial: TestMode::Retest { .. }, .. } => {
                if self.said.insert(("retesting", String::new())) {
                    self.progress
                        .note("trying the likeliest rejected edits again, with the whole command");
                }
            }
            Event::Testing { attempt, .. } => {
                _ = self.under_way.insert(attempt.path.clone(), ("testing", attempt.site.clone()))
            }
            Event::Settled { entry, repeat, .. } => self.settled(entry, *repeat),
            Event::Ended { .. } | Event::Flawed { .. } => {}
        }
    }

    fn settled(
        &mut self,
        AttemptRecord { attempt, program, .. }: &AttemptRecord<'_>,
        repeat: bool,
    ) {
        let Attempt { path, stage, site, explanation, verdict, author, .. } = attempt;
        self.under_way.remove(path);
        if *stage == Stage::Feedback {
            let line = format!("the model says: {}", explanation.replace('\n', " "));
            return self.progress.note(console::truncate_str(&line, 120, "..."));
        }
        let Some(verdict) = verdict else { return };
        let Some(diff) = program else { return };
        if repeat || *author == Author::Given {
            return;
        }
        self.tested += 1;
        if let Some(renderer) = &mut self.renderer {
            self.progress.note(renderer.candidate(attempt.proposer, diff, Some(verdict)));
        } else if let Some(doubt) = verdict.doubts.first() {
            if self.said.insert(("doubting", doubt.clone())) {
                self.progress
                    .note(format!("an edit of {site} passes, but is not trusted. {doubt}"));
            }
        } else if verdict.improves_on(&self.best) {
            // Candidates come by the hundred, so only one that gets further than all before has a line.
            self.best = verdict.clone();
            self.progress.note(format!("an edit of {site}: {}", outcome(verdict)));
        }
    }

    /// Lists each kind of work under way, with the first site that it is being done on.
    fn doing(&self) -> String {
        let mut kinds = BTreeMap::new();
        self.under_way.values().for_each(|(verb, site)| _ = kinds.entry(verb).or_insert(site));
        let short = |site: &str| site.split('`').nth(1).unwrap_or(site).to_owned();
        kinds.into_iter().map(|(verb, site)| format!("{verb} {}, ", short(site))).collect()
    }
}

/// Describes what the tests do on the code as given, so that the user can tell at once if it differs
/// from what they see themselves.
pub fn baseline_notes(baseline: &BaselineSummary) -> Vec<String> {
    let failure = &baseline.verdict;
    let mut notes = baseline.notes.clone();
    if baseline.runs_in_subfolder {
        notes.insert(0, format!("the project is {}", baseline.root.display()));
    }
    let words = outcome(&Verdict { share: 0.0, progress: None, ..failure.clone() });
    notes.push(match ((baseline.passing, baseline.failing), failure.outcome) {
        ((0, 0), _) => format!("baseline: {words}"),
        ((passed, failed), Outcome::WrongAnswer | Outcome::Error) if failed > 0 => {
            format!("baseline: {} failed, {passed} passed", counted(failed, "test"))
        }
        ((passed, failed), _) => format!("baseline: {words} ({passed} passing, {failed} failing)"),
    });
    if !failure.passed() {
        let failed = &failure.trail.failed;
        notes.extend((!failed.is_empty()).then(|| format!("failing: {}", listed(failed))));
        notes.extend(baseline.first_error.lines().map(|line| format!("  | {line}")));
    }
    notes
}

pub fn listed(tests: &BTreeSet<String>) -> String {
    const MOST: usize = 5;
    let names = Vec::from_iter(tests.iter().take(MOST).map(String::as_str)).join(", ");
    if tests.len() > MOST { format!("{names} and {} more", tests.len() - MOST) } else { names }
}
