//! The journal holds a search's attempts, their verdicts, and the work that the search is waiting
//! for. Every strategy records its work here. The journal also ensures that equal programs share
//! one test.

use std::collections::HashMap;

use super::{Attempt, Author, BranchId, Confidence, Stage};
use crate::generation::Request;
use crate::patch::Patch;
use crate::problem::{Outcome, SourceLine, Verdict};

/// Something that a search asks its driver to do or to report. The numbers are indices of attempts.
#[derive(Debug)]
pub enum Want {
    /// Generate a reply, and pass it to [`Search::replied`](super::Search::replied).
    Write {
        author: Author,
        request: Box<Request>,
        stage: Stage,
        location: String,
        start: Option<SourceLine>,
    },
    /// Test a program, and pass the verdict to [`Search::judged`](super::Search::judged). Equal
    /// programs share one verdict.
    Judge(usize, TestMode),
    /// Pass this verdict to [`Search::judged`](super::Search::judged), as that of a confirmation.
    Overrule(usize, Box<Verdict>),
    /// An attempt is complete: it has its text, and its verdict if it holds a program. This is sent
    /// again if the attempt fails confirmation or is retested.
    Settled { attempt: usize, repeat: bool },
    /// Tell the user why something could not be tried.
    Note(String),
}

/// Selects the method of `Problem` that gives a verdict.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TestMode {
    Test,
    Confirm,
    /// Test the program, and confirm it if it passes.
    Check,
    /// Check the program without shortcuts, after a provisional failure.
    Retest {
        is_patient: bool,
    },
}

#[derive(Default)]
pub struct Journal {
    /// The attempts, in the order in which they were added.
    pub attempts: Vec<Attempt>,
    pub wants: Vec<Want>,
    /// The number of tokens that the model has generated.
    pub spent: usize,
    /// The number of replies and verdicts that are outstanding.
    pub awaited: usize,
    /// Whether requests were left out because they were too unlikely, although the budget allowed them.
    pub has_stopped_early: bool,
    indices: HashMap<BranchId, usize>,
    /// The number of child ids that have been allocated under each branch id.
    children: HashMap<BranchId, u32>,
    /// The verdict on each distinct program or, while it is being tested, the attempts that wait
    /// for it.
    verdicts: HashMap<Patch, Result<Verdict, Vec<usize>>>,
}

impl Journal {
    pub fn at(&self, path: &[u32]) -> Option<&Attempt> {
        self.indices.get(path).map(|&index| &self.attempts[index])
    }

    /// Returns the attempt at `path` and then its ancestors, nearest first.
    pub fn lineage<'a>(&'a self, path: &'a [u32]) -> impl Iterator<Item = &'a Attempt> {
        (1..=path.len()).rev().filter_map(|length| self.at(&path[..length]))
    }

    /// Returns an attempt's code or, if it holds none, that of its nearest ancestor that does.
    pub fn code_of(&self, index: usize) -> Patch {
        self.lineage(&self.attempts[index].path)
            .find_map(|it| it.candidate.clone())
            .unwrap_or_default()
    }

    /// Allocates the branch id of the next child of `parent`.
    pub fn below(&mut self, parent: &[u32]) -> BranchId {
        let next = self.children.entry(parent.into()).or_default();
        [parent, &[std::mem::replace(next, *next + 1)]].concat()
    }

    pub fn has_tried(&self, candidate: &Patch) -> bool {
        self.verdicts.contains_key(candidate)
    }

    /// Returns the latest verdict on a program.
    pub fn verdict_on(&self, candidate: &Patch) -> Option<&Verdict> {
        self.verdicts.get(candidate)?.as_ref().ok()
    }

    pub fn set_verdict(&mut self, candidate: Patch, verdict: Verdict) {
        self.verdicts.insert(candidate, Ok(verdict));
    }

    pub fn write(
        &mut self,
        author: Author,
        request: Request,
        stage: Stage,
        (location, start): (&str, Option<SourceLine>),
    ) {
        tracing::debug!(
            task = request.task,
            branch = ?request.path,
            ?stage,
            location,
            max_tokens = request.max_tokens,
            "request"
        );
        self.awaited += 1;
        self.wants.push(Want::Write {
            author,
            request: Box::new(request),
            stage,
            location: location.into(),
            start,
        });
    }

    /// Requests another verdict for an attempt that already has one.
    pub fn judge_again(&mut self, attempt: usize, mode: TestMode) {
        self.awaited += 1;
        self.wants.push(Want::Judge(attempt, mode));
    }

    /// Sets aside an attempt that has passed its tests, because its confidence is too low.
    pub fn doubt(&mut self, attempt: usize, confidence: Confidence) {
        self.attempts[attempt].is_unlikely = true;
        self.attempts[attempt].score = confidence.chance().ln();
        self.awaited += 1;
        self.wants
            .push(Want::Overrule(attempt, Verdict::doubtful(vec![confidence.reason()]).into()));
    }

    /// Adds an attempt and returns its index. If it holds a new program, a test in `mode` is
    /// requested.
    pub fn add(&mut self, mut attempt: Attempt, mode: TestMode) -> usize {
        let index = self.attempts.len();
        let settled = |repeat| Want::Settled { attempt: index, repeat };
        match attempt.candidate.as_ref().map(|it| (it, self.verdicts.get_mut(it))) {
            Some((_, Some(Ok(verdict)))) => {
                attempt.verdict = Some(verdict.clone());
                self.wants.push(settled(attempt.author != Author::Given));
            }
            Some((_, Some(Err(waiting)))) => waiting.push(index),
            Some((candidate, None)) => {
                self.verdicts.insert(candidate.clone(), Err(vec![index]));
                self.awaited += 1;
                self.wants.push(Want::Judge(index, mode));
            }
            None => {
                let no_code =
                    || Verdict::fail(Outcome::NoCode, "The reply holds no whole program.");
                if attempt.holds_program() {
                    attempt.verdict.get_or_insert_with(no_code);
                }
                self.wants.push(settled(false));
            }
        }
        self.indices.insert(attempt.path.clone(), index);
        self.attempts.push(attempt);
        index
    }

    pub fn judged(&mut self, attempt: usize, mode: TestMode, verdict: Verdict) {
        self.awaited -= 1;
        self.attempts[attempt].is_confirmed = verdict.passed() && mode != TestMode::Test;
        if mode == TestMode::Confirm && verdict.passed() {
            return;
        }
        let candidate = self.attempts[attempt].candidate.as_ref();
        let known =
            candidate.and_then(|it| self.verdicts.get_mut(it)).expect("its test was wanted");
        // A second verdict on a program replaces the first in every attempt that holds that
        // program.
        let holders = std::mem::replace(known, Ok(verdict.clone())).err().unwrap_or_else(|| {
            let is_same = |it: &usize| self.attempts[*it].candidate.as_ref() == candidate;
            (0..self.attempts.len()).filter(is_same).collect()
        });
        for index in holders {
            self.attempts[index].verdict = Some(verdict.clone());
            self.wants.push(Want::Settled { attempt: index, repeat: index != attempt });
        }
    }
}
