//! Shows a search as it runs. Each step that makes progress gets a line, and a bar below says what is
//! being read, written and tested now. `--verbose` adds every prompt, candidate and test output.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use crate::cli::output::{counted, listed};
use crate::cli::progress::ProgressDisplay;
use crate::problem::{Outcome, Verdict};
use crate::project::{FirstFailure, Project, RunProgress};
use crate::record::AttemptRecord;
use crate::report::{RepairRenderer, outcome};
use crate::run::Event;
use crate::search::{Attempt, Author, BranchId, ProposerKind, Stage, TestMode};
use crate::session::BaselineSummary;

/// A run of the whole command gets the progress line once it has taken this long.
const LONG_RUN: Duration = Duration::from_secs(3);

pub struct Live<'a> {
    progress: &'a ProgressDisplay,
    budget: usize,
    /// This is set only with `--verbose`.
    renderer: Option<RepairRenderer>,
    tested: usize,
    /// The verdict of the best candidate so far, or at first that of the baseline.
    best: Verdict,
    /// What is being done, and to which location, by the path of its attempt.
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
        Self {
            progress,
            budget,
            renderer: is_verbose.then(RepairRenderer::default),
            tested: 0,
            best: project.failure().clone(),
            under_way: BTreeMap::new(),
            said: HashSet::new(),
        }
    }

    pub fn show(&mut self, project: &Project, event: &Event<'_>) {
        match event {
            Event::Tick { .. }
                if let Some(run) = project.run_progress().filter(|it| it.elapsed > LONG_RUN) =>
            {
                self.progress.activity(run_status(&run))
            }
            Event::Tick { model, .. } => {
                self.progress.count("budget spent", model.generated_tokens as usize, self.budget);
                self.progress.status(format!(
                    "{}{} tested, {} left",
                    self.doing(),
                    self.tested,
                    counted(self.best.failures(), "failure")
                ));
            }
            Event::Note { text, .. } => self.progress.note(text),
            Event::Asked { request, stage, location, start } => {
                let verb = match stage {
                    Stage::Reading => "reading",
                    Stage::Fork | Stage::Hunk => "writing edits of",
                    Stage::Repair => "rewriting",
                    Stage::Program => "writing",
                    Stage::Feedback => "diagnosing",
                    Stage::Review => "reviewing",
                };
                self.under_way.insert(request.path.clone(), (verb, (*location).into()));
                if self.said.insert((verb, (*location).into())) {
                    let place = start
                        .filter(|(path, _)| !location.contains(&*path.to_string_lossy()))
                        .map(|(path, line)| format!(" ({}:{line})", path.display()));
                    self.progress.note(format!("{verb} {location}{}", place.unwrap_or_default()));
                }
                let prompt =
                    self.renderer.as_mut().and_then(|it| it.prompt(&request.prompt.turns()));
                prompt.into_iter().for_each(|text| self.progress.note(text));
            }
            Event::Replied(entry) => _ = self.under_way.remove(&entry.attempt.path),
            // No event follows a final check that passes, so it is not added to `under_way`.
            Event::Testing { attempt, mode: TestMode::Confirm } => {
                self.progress.note(format!(
                    "checking the best edit of {} with the whole command",
                    attempt.location
                ));
            }
            Event::Testing { mode: TestMode::Retest { .. }, .. } => {
                if self.said.insert(("retesting", String::new())) {
                    self.progress
                        .note("trying the likeliest rejected edits again, with the whole command");
                }
            }
            Event::Testing { attempt, .. } => {
                _ = self
                    .under_way
                    .insert(attempt.path.clone(), ("testing", attempt.location.clone()))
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
        let Attempt { path, stage, location, explanation, verdict, author, .. } = attempt;
        self.under_way.remove(path);
        if *stage == Stage::Feedback && !explanation.is_empty() {
            let line = format!("the model says: {}", explanation.replace('\n', " "));
            return self.progress.note(console::truncate_str(&line, 120, "..."));
        }
        let Some(verdict) = verdict else { return };
        let Some(diff) = program else { return };
        // A lead that the search goes on from takes a number too, as it does in `report`.
        self.renderer.iter_mut().filter(|_| !diff.is_empty()).for_each(|it| _ = it.number(diff));
        if *author == Author::Given && verdict.improves_on(&self.best) {
            self.best = verdict.clone();
            self.progress.note(format!("with that lead: {}", outcome(verdict)));
        }
        if repeat || *author == Author::Given {
            return;
        }
        self.tested += 1;
        if let Some(renderer) = &mut self.renderer {
            self.progress.note(renderer.candidate(attempt.proposer, diff, Some(verdict)));
            if verdict.improves_on(&self.best) {
                self.best = verdict.clone();
            }
        } else if let Some(doubt) = verdict.doubts.first() {
            if self.said.insert(("doubting", doubt.clone())) {
                self.progress
                    .note(format!("an edit of {location} passes, but is not trusted. {doubt}"));
            }
        } else if verdict.improves_on(&self.best) {
            // Candidates come by the hundred, so only one that gets further than all before has a line.
            let is_hidden = !verdict.passed()
                && verdict.diagnostics == 0
                && verdict.failures() >= self.best.failures();
            let result = match verdict.mends_errors_of(&self.best) && is_hidden {
                true => "an error is gone, and the tests fail further on".into(),
                false => outcome(verdict),
            };
            self.best = verdict.clone();
            let what = match attempt.proposer {
                Some(ProposerKind::Suggestion) => "the suggested edits of",
                Some(ProposerKind::Repetition) => "the same edit, repeated in",
                Some(ProposerKind::Join) => "the joined edits of",
                _ => "an edit of",
            };
            self.progress.note(format!("{what} {location}: {result}"));
        }
    }

    /// Lists each kind of work under way, with the first location that it is being done on.
    fn doing(&self) -> String {
        let mut kinds = BTreeMap::new();
        self.under_way
            .values()
            .for_each(|(verb, location)| _ = kinds.entry(verb).or_insert(location));
        let short = |location: &str| location.split('`').nth(1).unwrap_or(location).to_owned();
        kinds.into_iter().map(|(verb, location)| format!("{verb} {}, ", short(location))).collect()
    }
}

pub fn run_status(RunProgress { passed, failed, elapsed, .. }: &RunProgress) -> String {
    let counts = (passed + failed > 0).then(|| format!("{passed} passed, {failed} failed, "));
    format!("running the tests: {}{} s", counts.unwrap_or_default(), elapsed.as_secs())
}

fn quoted(text: &str) -> impl Iterator<Item = String> {
    text.lines().map(|line| format!("  | {line}"))
}

pub fn failure_notes(failure: &FirstFailure) -> impl Iterator<Item = String> {
    [format!("first failure: {}", failure.test)].into_iter().chain(quoted(&failure.message))
}

/// Describes what the tests do on the code as given, so that the user can tell at once if it differs
/// from what they see themselves. An error that has been shown already is not repeated.
pub fn baseline_notes(baseline: &BaselineSummary, shown_error: &str) -> Vec<String> {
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
        let failed = &failure.trace.failed;
        notes.extend((!failed.is_empty()).then(|| format!("failing: {}", listed(failed))));
        notes.extend(quoted(&baseline.first_error).filter(|_| baseline.first_error != shown_error));
        notes.extend(baseline.resumed_lead.iter().map(|id| {
            format!("going on from the lead {id} of the last run; --start-over ignores it")
        }));
    }
    notes
}
