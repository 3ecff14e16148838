//! The view of a search as it goes: a line for each attempt, above the branches, tests and budget.

use std::collections::{BTreeSet, HashSet};

use crate::cli::progress::Progress;
use crate::problem::{Outcome, Verdict};
use crate::project::Project;
use crate::record::Entry;
use crate::repair::{Attempt, Stage};
use crate::run::Event;

pub struct Live<'a> {
    progress: &'a Progress,
    baseline: &'a Verdict,
    budget: usize,
    tried: usize,
    best_share: f64,
    /// The sites that have been read. One is read many times, and said once.
    read: HashSet<String>,
}

impl<'a> Live<'a> {
    pub fn new(progress: &'a Progress, baseline: &'a Verdict, budget: usize) -> Self {
        Self {
            progress,
            baseline,
            budget,
            tried: 0,
            best_share: baseline.share,
            read: HashSet::new(),
        }
    }

    pub fn show(&mut self, event: &Event<'_>) {
        match event {
            Event::Tick { model, writing, .. } => {
                self.progress.count("budget spent", model.generated_tokens as usize, self.budget);
                self.progress.status(format!(
                    "{writing} branches, {} tried, best passes {:.0}%",
                    self.tried,
                    (100.0 * self.best_share).floor()
                ));
            }
            Event::Note { text, .. } => self.progress.note(text),
            Event::Settled { entry: Entry { attempt, .. }, repeat, .. }
                if attempt.written.is_none() =>
            {
                // Edits come by the hundred, so only those that get somewhere have a line.
                let Some(verdict) = attempt.verdict.as_ref().filter(|_| attempt.proposer.is_some())
                else {
                    return;
                };
                (self.tried, self.best_share) =
                    (self.tried + 1, self.best_share.max(verdict.share));
                if !repeat && verdict.improves_on(self.baseline) {
                    self.progress.note(format!(
                        "edit {} of {}: {}",
                        self.tried,
                        attempt.site,
                        summary(verdict)
                    ));
                }
            }
            Event::Settled { entry, repeat, .. } => {
                let Attempt { path, stage, site, explanation, verdict, .. } = entry.attempt;
                let (path, repeat) = (
                    Vec::from_iter(path.iter().map(u32::to_string)).join("."),
                    if *repeat { " (seen before)" } else { "" },
                );
                let line = match verdict {
                    Some(verdict) => {
                        (self.tried, self.best_share) =
                            (self.tried + 1, self.best_share.max(verdict.share));
                        format!("rewrite {path} of {site}: {}{repeat}", summary(verdict))
                    }
                    None if *stage == Stage::Feedback => {
                        format!("feedback {path}: {}", explanation.replace('\n', " "))
                    }
                    None if *stage == Stage::Reading && self.read.insert(site.clone()) => {
                        format!("read {site}")
                    }
                    None => return,
                };
                self.progress.note(console::truncate_str(&line, 120, "..."));
            }
            _ => {}
        }
    }
}

/// What the tests do on the code as given. The user can then tell at once if it is not what they see.
pub fn baseline(project: &Project) -> Vec<String> {
    let (failure, mut notes) = (project.failure(), project.notes().to_vec());
    if project.subfolder() != "" {
        notes.insert(0, format!("the project is {}", project.root().display()));
    }
    let counts = match project.tally() {
        (0, 0) => String::new(),
        (passed, failed) => format!(" ({passed} passing, {failed} failing)"),
    };
    notes
        .push(format!("baseline: {}{counts}", summary(&Verdict { share: 0.0, ..failure.clone() })));
    if !failure.passed() {
        let failed = &failure.trail.failed;
        notes.extend((!failed.is_empty()).then(|| format!("failing: {}", listed(failed))));
        notes.extend(project.first_error().lines().map(|line| format!("  | {line}")));
    }
    notes
}

pub fn listed(tests: &BTreeSet<String>) -> String {
    const MOST: usize = 5;
    let names = Vec::from_iter(tests.iter().take(MOST).map(String::as_str)).join(", ");
    if tests.len() > MOST { format!("{names} and {} more", tests.len() - MOST) } else { names }
}

pub fn summary(verdict: &Verdict) -> String {
    let what = match verdict.outcome {
        Outcome::Timeout => "timeout (see --timeout)".into(),
        Outcome::Memory => "out of memory (see --memory)".into(),
        Outcome::OutputLimit => "too much output (see --max-output)".into(),
        Outcome::NoCode => "nothing new to test".into(),
        outcome => outcome.to_string(),
    };
    match verdict.share {
        share if share > 0.0 && share < 1.0 => {
            format!("{what}, {:.0}% of tests pass", (100.0 * share).floor())
        }
        _ => what,
    }
}
