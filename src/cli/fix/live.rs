//! The view of a search as it goes: a line for each attempt, above the branches, tests and budget.

use crate::cli::progress::Progress;
use crate::problem::{Outcome, Verdict};
use crate::repair::{Attempt, Stage};
use crate::run::Event;

pub struct Live<'a> {
    progress: &'a Progress,
    budget: usize,
    tried: usize,
    best_share: f64,
}

impl<'a> Live<'a> {
    pub fn new(progress: &'a Progress, baseline: &Verdict, budget: usize) -> Self {
        Self { progress, budget, tried: 0, best_share: baseline.share }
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
            Event::Settled { entry, repeat, .. } if entry.attempt.written.is_some() => {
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
                    None => return,
                };
                self.progress.note(console::truncate_str(&line, 120, "..."));
            }
            _ => {}
        }
    }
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
