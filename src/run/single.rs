//! A run of one problem, whose attempts are wanted back.

use std::sync::Arc;
use std::time::Instant;

use super::{Crew, Event, Job, drive};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::generation::{Cost, Finish, Generator, Prompt, Request, Turn};
use crate::problem::{Candidate, Problem};
use crate::repair::{Attempt, Author};
use crate::source::extract::without_thinking;

#[derive(Debug, Default)]
pub struct Findings {
    /// In the order that they came.
    pub attempts: Vec<Attempt>,
    /// The least budget that could have paid for one more rewrite.
    pub least_budget: Option<usize>,
    /// What could not be tried.
    pub notes: Vec<String>,
    pub cost: Cost,
}

impl Findings {
    fn programs(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(|it| it.author != Author::Given && it.holds_program())
    }

    /// Rewrites that were written to their end, repeats included.
    pub fn rewrites(&self) -> usize {
        let finish = |attempt: &Attempt| attempt.written.as_ref().map(|it| it.completion.finish);
        self.programs().filter(|attempt| finish(attempt) != Some(Finish::Cancelled)).count()
    }

    /// Asks what the rewrite that gave `program` changed, unless feedback has said so or the budget
    /// is spent. Its conversation is still cached, so this costs little more than the sentence.
    pub fn explain(
        &mut self,
        program: &Candidate,
        model: &mut dyn Generator,
        budget: usize,
        cancel: &Cancel,
    ) -> Result<()> {
        const TOKENS: usize = 64;
        let attempt = self.attempts.iter_mut().find(|it| it.candidate.as_ref() == Some(program));
        let Some(Attempt { written: Some(written), explanation, .. }) = attempt else {
            return Ok(());
        };
        let question = Turn::User("The tests pass now. In one sentence, what was the bug?".into());
        let mut request = Request::new(Prompt::After(written.transcript(), vec![question]));
        (request.max_tokens, request.stops, request.sampling.temperature) =
            (TOKENS, vec!["\n".into(), "```".into()], 0.0);
        let fits = model.prompt_tokens(&request)? + TOKENS <= model.context()
            && self.cost.generated_tokens as usize + TOKENS <= budget;
        if !fits || !explanation.is_empty() {
            return Ok(());
        }
        let (ticket, mut replies) = (model.submit(request)?, Vec::new());
        while replies.is_empty() {
            replies = if cancel.check().is_ok() {
                model.step()?
            } else {
                Vec::from_iter(model.cancel(ticket))
            };
        }
        *explanation = without_thinking(&replies[0].text).trim().into();
        self.cost += replies[0].cost;
        Ok(())
    }

    /// Of the changed programs, the first that passed the most tests.
    pub fn lead(&self) -> Option<&Attempt> {
        let changed =
            self.programs().filter(|it| it.candidate.as_ref().is_some_and(|it| !it.0.is_empty()));
        let shares = changed.filter_map(|attempt| Some((attempt, attempt.verdict.as_ref()?.share)));
        shares.reduce(|best, next| if next.1 > best.1 { next } else { best }).map(|(best, _)| best)
    }
}

/// Searches until the method is satisfied, the budget is spent, or `cancel`. In each case the
/// findings cover the work done.
pub fn repair_one(
    crew: Crew<'_>,
    id: &str,
    problem: Arc<dyn Problem + '_>,
    cancel: &Cancel,
    observe: &mut dyn FnMut(&Event<'_>) -> Result<()>,
) -> Result<Findings> {
    let (start, before, mut findings) = (Instant::now(), crew.model.cost(), Findings::default());
    let job = Job { id: id.into(), problem, grader: None, past: Default::default() };
    let driven = drive(crew, [Ok(job)].into_iter(), cancel, &mut |event| {
        match &event {
            Event::Note { text, .. } => findings.notes.push((*text).into()),
            Event::Settled { grades: Some(grades), .. } => {
                findings.cost.test_seconds += grades.seconds
            }
            Event::Ended { attempts, least_budget, .. } => {
                (findings.attempts, findings.least_budget) = (attempts.to_vec(), *least_budget)
            }
            Event::Tick { model, .. } => {
                findings.cost =
                    Cost { test_seconds: findings.cost.test_seconds, ..model.since(&before) }
            }
            _ => {}
        }
        observe(&event)
    });
    match driven {
        Ok(seconds) => findings.cost.test_seconds = seconds,
        Err(Error::Interrupted) => {}
        Err(error) => return Err(error),
    }
    findings.cost.seconds = start.elapsed().as_secs_f64();
    Ok(findings)
}
