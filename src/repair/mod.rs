//! The repair loop: explain the failure, rewrite, test, and go deeper while the budget lasts.
//! It knows a [`Generator`] and a [`Problem`], and nothing of tensors or processes.

mod prompts;
mod search;
mod strategy;
mod testers;

use std::time::Instant;

use self::search::Search;
use self::testers::Testers;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::generation::{Cost, Generator, Sampling};
use crate::problem::{Candidate, Problem, Site, Verdict};

#[derive(Debug, Clone)]
pub struct Settings {
    /// Generated tokens. It is never exceeded.
    pub budget: usize,
    /// For one reply. If `None`, twice what the code being rewritten suggests.
    pub max_tokens: Option<usize>,
    pub sampling: Sampling,
    /// Candidates tested at once.
    pub jobs: usize,
}

/// What the loop tells whoever is watching. A path is a reply's place in the tree of replies.
#[derive(Debug)]
pub enum Event<'a> {
    Feedback {
        path: &'a [u32],
        site: &'a Site,
        text: &'a str,
    },
    /// `repeat` if the same program was seen before, and so not tested again.
    Judged {
        path: &'a [u32],
        verdict: &'a Verdict,
        repeat: bool,
    },
    /// The tokens generated so far.
    Spent(usize),
}

/// A rewrite that was tested.
#[derive(Debug, Clone)]
pub struct Attempt {
    pub candidate: Candidate,
    pub verdict: Verdict,
    /// The feedback that it followed.
    pub explanation: String,
}

#[derive(Debug)]
pub struct Report {
    /// The verified repair, or else the failing one that passed the most tests.
    pub best: Option<Attempt>,
    /// Repairs written to their end, repeats included.
    pub attempts: usize,
    /// The least budget that could have paid for one repair.
    pub least_budget: usize,
    pub cost: Cost,
}

/// Searches until the first verified pass, the end of the budget, or `cancel`. In each case the
/// report covers the work done.
pub fn repair(
    generator: &mut dyn Generator,
    problem: &dyn Problem,
    settings: &Settings,
    cancel: &Cancel,
    observe: &mut dyn FnMut(Event),
) -> Result<Report> {
    let (start, before) = (Instant::now(), generator.cost());
    let mut report = std::thread::scope(|scope| {
        let testers = Testers::start(scope, problem, settings.jobs);
        Search::new(generator, problem, settings, testers, observe)?.run(cancel)
    })?;
    // Replies share their steps, so those cannot be summed.
    report.cost.steps = generator.cost().steps - before.steps;
    report.cost.graph_steps = generator.cost().graph_steps - before.graph_steps;
    report.cost.seconds = start.elapsed().as_secs_f64();
    Ok(report)
}
