//! The state of one problem's repair, moved on by replies and verdicts as they come.
//!
//! Within a round nothing waits: rewrites start as their feedback ends, and are tested as they end.
//! The next round is planned only when all verdicts are in, and from the attempts in path order. So
//! the tree that grows depends on what the replies say, and never on when they came.

use std::collections::HashMap;
use std::sync::Arc;

use super::round::{Planner, Thread};
use super::{Attempt, Author, Method, Path, Prompts, Stage, Strategy, Written};
use crate::error::Result;
use crate::generation::{Completion, Finish, Generator, Request};
use crate::problem::{Candidate, Outcome, Problem, Rewrite, Verdict};
use crate::source::extract::without_thinking;

/// What a search wants done, or known. Numbers are indices of [`Search::attempts`].
#[derive(Debug)]
pub enum Want {
    /// Answer with [`Search::replied`].
    Write(Author, Box<Request>),
    /// Answer with [`Search::judged`]. No program is asked for twice.
    Test(usize),
    /// An attempt is whole: its text is in, and its verdict if it holds a program.
    Settled { attempt: usize, repeat: bool },
    /// Something could not be tried, and this says why.
    Note(String),
}

pub struct Search<'a> {
    problem: Arc<dyn Problem + 'a>,
    method: &'a Method,
    planner: Planner<'a>,
    attempts: Vec<Attempt>,
    writing: HashMap<Path, Thread>,
    /// For each distinct program, its verdict or else the attempts that wait for it.
    trials: HashMap<Candidate, Result<Verdict, Vec<usize>>>,
    testing: usize,
    passes: usize,
    spent: usize,
    wants: Vec<Want>,
}

impl<'a> Search<'a> {
    pub fn new(
        task: &str,
        problem: Arc<dyn Problem + 'a>,
        method: &'a Method,
        prompts: &'a Prompts,
    ) -> Self {
        let planner = Planner::new(task, problem.clone(), method, prompts);
        let (attempts, writing, trials, testing, passes, spent, wants) = Default::default();
        let mut search = Self {
            problem: problem.clone(),
            method,
            planner,
            attempts,
            writing,
            trials,
            testing,
            passes,
            spent,
            wants,
        };
        for (index, given) in (0..).zip(&problem.brief().given) {
            if let Some(verdict) = &given.verdict {
                search.trials.insert(given.candidate.clone(), Ok(verdict.clone()));
            }
            let candidate = Some(given.candidate.clone());
            search.add(Attempt {
                candidate,
                ..unwritten(vec![index], Stage::Program, Author::Given)
            });
        }
        search
    }

    /// In the order that they came.
    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts
    }

    /// Whether as many different programs have passed as the method stops at.
    pub fn is_satisfied(&self) -> bool {
        self.method.stop_at_pass.is_some_and(|wanted| self.passes >= wanted)
    }

    /// The least budget that could have paid for one more rewrite.
    pub fn least_budget(&self) -> Option<usize> {
        self.planner.cheapest_lead()
    }

    /// Starts a round if none is under way, and hands over what is wanted. `None` when the search
    /// is over. `ruler` only counts tokens.
    pub fn wants(&mut self, ruler: &dyn Generator) -> Result<Option<Vec<Want>>> {
        if self.wants.is_empty() && self.writing.is_empty() && self.testing == 0 {
            if self.is_satisfied() {
                return Ok(None);
            }
            let left = self.method.budget.map_or(usize::MAX, |all| all.saturating_sub(self.spent));
            let threads = self.planner.next_round(&self.attempts, left, ruler)?;
            let is_over = threads.is_empty();
            threads.into_iter().try_for_each(|thread| self.pursue(thread, ruler))?;
            self.wants.extend(self.planner.notes.drain(..).map(Want::Note));
            if is_over && self.wants.is_empty() {
                return Ok(None);
            }
        }
        Ok(Some(std::mem::take(&mut self.wants)))
    }

    /// Asks for a thread's next reply. A person's feedback is there already.
    fn pursue(&mut self, mut thread: Thread, ruler: &dyn Generator) -> Result<()> {
        if thread.author == Author::Person {
            let explanation = self.planner.note_for(&thread);
            let note = unwritten(thread.path.clone(), Stage::Feedback, Author::Person);
            return self.follow(&thread, Attempt { explanation, ..note }, ruler);
        }
        if let Some(request) = self.planner.request(&mut thread, &self.attempts, ruler)? {
            self.wants.push(Want::Write(thread.author, Box::new(request)));
            self.writing.insert(thread.path.clone(), thread);
        }
        self.wants.extend(self.planner.notes.drain(..).map(Want::Note));
        Ok(())
    }

    /// Returns the new attempt's index.
    pub fn replied(
        &mut self,
        path: &[u32],
        completion: Completion,
        ruler: &dyn Generator,
    ) -> Result<usize> {
        let thread = self.writing.remove(path).expect("only wanted replies are written");
        if thread.author == Author::Model {
            self.spent += completion.cost.generated_tokens as usize;
        }
        let (text, finish) = (without_thinking(&completion.text), completion.finish);
        let mut attempt = unwritten(thread.path.clone(), thread.stage, thread.author);
        let closing = thread.closing(&completion);
        if attempt.holds_program() {
            let (program, site) = self.planner.subject(&thread, &self.attempts);
            let (reply, cut_off) = (&format!("{text}{closing}"), finish == Finish::Length);
            let candidate = self.problem.candidate(&program, Rewrite { site, reply, cut_off });
            attempt.candidate = candidate.filter(|_| finish != Finish::Cancelled);
            let preamble = text.split("```").next().unwrap_or_default().trim();
            attempt.explanation = thread.feedback.clone().unwrap_or_else(|| preamble.into());
        } else {
            attempt.explanation = text.trim().into();
        }
        attempt.written = Some(Written { parent: thread.parent.clone(), completion, closing });
        let index = self.attempts.len();
        self.follow(&thread, attempt, ruler).map(|()| index)
    }

    /// Adds an attempt, and starts whatever comes after it in its lead.
    fn follow(
        &mut self,
        thread: &Thread,
        mut attempt: Attempt,
        ruler: &dyn Generator,
    ) -> Result<()> {
        attempt.site.clone_from(&self.planner.subject(thread, &self.attempts).1.name);
        let next = self.planner.after(thread, &attempt, self.attempts.len());
        self.add(attempt);
        next.into_iter().try_for_each(|thread| self.pursue(thread, ruler))
    }

    fn add(&mut self, mut attempt: Attempt) {
        let index = self.attempts.len();
        let settled = |repeat| Want::Settled { attempt: index, repeat };
        match attempt.candidate.as_ref().map(|it| (it, self.trials.get_mut(it))) {
            Some((_, Some(Ok(verdict)))) => {
                attempt.verdict = Some(verdict.clone());
                self.wants.push(settled(attempt.author != Author::Given));
            }
            Some((_, Some(Err(waiting)))) => waiting.push(index),
            Some((candidate, None)) => {
                self.trials.insert(candidate.clone(), Err(vec![index]));
                self.testing += 1;
                self.wants.push(Want::Test(index));
            }
            None => {
                let no_code =
                    || Verdict::fail(Outcome::NoCode, "The reply holds no whole program.");
                attempt.verdict = attempt.holds_program().then(no_code);
                self.wants.push(settled(false));
            }
        }
        self.attempts.push(attempt);
    }

    pub fn judged(&mut self, attempt: usize, verdict: Verdict) {
        let candidate = self.attempts[attempt].candidate.as_ref();
        let trial = candidate.and_then(|it| self.trials.get_mut(it)).expect("its test was wanted");
        let waiting = std::mem::replace(trial, Ok(verdict.clone())).err().unwrap_or_default();
        self.testing -= 1;
        // A chain with no tests has still to review a program that runs, and an edit is always made.
        let goes_on = match self.method.strategy {
            Strategy::Chain => self.problem.brief().untested,
            strategy => {
                strategy == Strategy::Edit && self.attempts[attempt].stage == Stage::Program
            }
        };
        self.passes += usize::from(verdict.passed() && !goes_on);
        for index in waiting {
            self.attempts[index].verdict = Some(verdict.clone());
            self.wants.push(Want::Settled { attempt: index, repeat: index != attempt });
        }
    }
}

fn unwritten(path: Path, stage: Stage, author: Author) -> Attempt {
    let (site, written, explanation, candidate, verdict) = Default::default();
    Attempt { path, stage, author, site, written, explanation, candidate, verdict }
}
