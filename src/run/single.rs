//! Runs the search of a single problem, and returns its attempts to the caller.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use super::{Event, RunContext, SearchJob, drive};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::generation::{Cost, Finish, Generator, Prompt, Request, Turn};
use crate::patch::Patch;
use crate::patch::reply;
use crate::problem::{Problem, Verdict};
use crate::search::{Attempt, Author, ProposerKind, best_attempt};
use crate::source::extract::without_thinking;
use crate::source::{clip, whole_sentences};

/// All that one search tried, and what that cost.
#[derive(Debug, Default)]
pub struct Findings {
    /// The attempts, in the order that they were made.
    pub attempts: Vec<Attempt>,
    /// The smallest budget that would have allowed one more reply.
    pub least_budget: Option<usize>,
    /// Whether requests were left out because they were too unlikely.
    pub has_stopped_early: bool,
    /// A sentence for each thing that could not be tried.
    pub notes: Vec<String>,
    pub cost: Cost,
}

impl Findings {
    fn programs(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(|it| it.author != Author::Given && it.holds_program())
    }

    /// The attempts that produced `program`, in the order that they came.
    pub fn attempts_at(&self, program: &Patch) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(move |it| it.candidate.as_ref() == Some(program))
    }

    /// Counts the edits, and the rewrites that were not cancelled. Repeats are included.
    pub fn rewrites(&self) -> usize {
        let finish = |attempt: &Attempt| attempt.written.as_ref().map(|it| it.completion.finish);
        self.programs().filter(|attempt| finish(attempt) != Some(Finish::Cancelled)).count()
    }

    /// Asks the model what bug `program` fixes, and stores the answer in its attempt. `failure` is
    /// what the tests said before, and `diff` is the program's patch. Nothing is asked if there is
    /// an explanation already, or the budget is spent.
    pub fn explain(
        &mut self,
        program: &Patch,
        (failure, diff): (&str, &str),
        model: &mut dyn Generator,
        budget: usize,
        cancel: &Cancel,
    ) -> Result<()> {
        const LEAST_TOKENS: usize = 32;
        const MOST_TOKENS: usize = 256;
        const MOST_DIFF_CHARS: usize = 1500;
        const QUESTION: &str = "The tests pass now. In one or two sentences, what was the bug?";
        if self.attempts_at(program).any(|it| !it.explanation.is_empty()) {
            return Ok(());
        }
        let attempt = self.attempts.iter_mut().find(|it| it.candidate.as_ref() == Some(program));
        let Some(Attempt { written, proposer, explanation, .. }) = attempt else { return Ok(()) };
        // The conversation that wrote a whole patch is still cached, so going on with it costs least.
        let diff = clip(diff.trim_end(), MOST_DIFF_CHARS);
        let mut request = Request::new(match written.as_ref() {
            Some(written) if matches!(proposer, None | Some(ProposerKind::Conversation)) => {
                Prompt::After(written.transcript(), vec![Turn::User(QUESTION.into())])
            }
            _ => Prompt::Chat(vec![Turn::User(format!(
                "A test failed:\n```\n{failure}\n```\n\nThis patch was applied:\n```diff\n{diff}\n```\n\n{QUESTION}"
            ))]),
        });
        request.stops = vec!["\n\n".into(), "```".into(), "<<<<<<<".into()];
        request.sampling.temperature = 0.0;
        let room = model.context().saturating_sub(model.prompt_tokens(&request)?);
        let left = budget.saturating_sub(self.cost.generated_tokens as usize);
        request.max_tokens = MOST_TOKENS.min(room).min(left);
        if request.max_tokens < LEAST_TOKENS {
            return Ok(());
        }
        let ticket = model.submit(request)?;
        let mut replies = Vec::new();
        while replies.is_empty() {
            replies = if cancel.check().is_ok() {
                model.step()?
            } else {
                Vec::from_iter(model.cancel(ticket))
            };
        }
        *explanation =
            whole_sentences(&reply::explanation(without_thinking(&replies[0].text))).into();
        self.cost += replies[0].cost;
        Ok(())
    }

    /// The lines that `program` changes without a generated token, because a tool suggested the edit
    /// or it was repeated from another line.
    pub fn free_lines(&self, program: &Patch) -> BTreeSet<(PathBuf, usize)> {
        let Some(last) = self.attempts_at(program).next() else { return BTreeSet::new() };
        let mut steps =
            Vec::from_iter(self.attempts.iter().filter(|it| last.path.starts_with(&it.path)));
        steps.sort_by_key(|it| it.path.len());
        let (mut free, mut earlier) = (BTreeSet::new(), BTreeSet::new());
        for step in steps {
            let Some(changed) = step.candidate.as_ref().map(Patch::changed_lines) else { continue };
            if matches!(step.proposer, Some(ProposerKind::Suggestion | ProposerKind::Repetition)) {
                free.extend(changed.difference(&earlier).cloned());
            }
            earlier = changed;
        }
        free
    }

    fn tested(&self) -> impl Iterator<Item = (&Attempt, &Patch, &Verdict)> {
        self.attempts
            .iter()
            .filter_map(|it| Some((it, it.candidate.as_ref()?, it.verdict.as_ref()?)))
    }

    /// Returns the best edit that passes with too low a confidence, or else the best program that
    /// improves on the `baseline`, or else the best one that passes and is not trusted for another reason.
    pub fn lead(&self, baseline: &Verdict) -> Option<(&Attempt, &Patch, &Verdict)> {
        let better = self.tested().filter(|(_, program, verdict)| {
            !program.is_empty() && verdict.doubts.is_empty() && verdict.improves_on(baseline)
        });
        let doubtful = || self.tested().filter(|it| !it.2.doubts.is_empty()).map(|it| it.0);
        let best = best_attempt(doubtful().filter(|it| it.is_unlikely))
            .or_else(|| best_attempt(better.map(|it| it.0)))
            .or_else(|| best_attempt(doubtful()))?;
        Some((best, best.candidate.as_ref()?, best.verdict.as_ref()?))
    }

    /// Returns the distinct programs that passed the tests too, but were not selected.
    pub fn other_plausible(&self) -> Vec<&Patch> {
        let winners = self.tested().filter(|(attempt, ..)| attempt.is_confirmed);
        let mut known: HashSet<_> = winners.map(|(_, program, _)| program).collect();
        let edits =
            self.tested().filter(|(attempt, ..)| attempt.proposer.is_some() && attempt.passed());
        edits.map(|(_, program, _)| program).filter(|program| known.insert(program)).collect()
    }
}

/// Searches until the method is satisfied, the budget is spent, or `cancel`. In each case the
/// findings cover the work done.
pub fn repair_one(
    context: RunContext<'_>,
    id: &str,
    problem: Arc<dyn Problem + '_>,
    cancel: &Cancel,
    observe: &mut dyn FnMut(&Event<'_>) -> Result<()>,
) -> Result<Findings> {
    let start = Instant::now();
    let before = context.model.cost();
    let mut findings = Findings::default();
    let job = SearchJob { id: id.into(), problem, grader: None, past: Default::default() };
    let driven = drive(context, [Ok(job)].into_iter(), 1, cancel, &mut |event| {
        match &event {
            Event::Note { text, .. } => findings.notes.push((*text).into()),
            Event::Flawed { cause, .. } => return Err(Error::Input((*cause).into())),
            Event::Settled { entry, grades: Some(grades), .. }
                if entry.attempt.author != Author::Given =>
            {
                findings.cost.test_seconds += grades.seconds
            }
            Event::Ended { attempts, least_budget, has_stopped_early, .. } => {
                findings.has_stopped_early = *has_stopped_early;
                findings.attempts = attempts.to_vec();
                findings.least_budget = *least_budget;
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
