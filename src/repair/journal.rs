//! What a search has tried, and what it is waiting for. Every strategy keeps its work here.

use std::collections::HashMap;

use super::{Attempt, Author, BranchId, Stage};
use crate::generation::Request;
use crate::problem::{Candidate, Outcome, Verdict};

/// What a search wants done, or known. Numbers are indices of its attempts.
#[derive(Debug)]
pub enum Want {
    /// Answer with [`Search::replied`](super::Search::replied).
    Write { author: Author, request: Box<Request>, stage: Stage, site: String },
    /// Answer with [`Search::judged`](super::Search::judged). Equal programs share one verdict.
    Judge(usize, TestMode),
    /// An attempt is whole: its text is in, and its verdict if it holds a program. It settles once
    /// more if its pass is not confirmed, or if it is retested.
    Settled { attempt: usize, repeat: bool },
    /// Something could not be tried, and this says why.
    Note(String),
}

/// Which of a problem's methods gives a verdict.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TestMode {
    Test,
    Confirm,
    /// One and then the other.
    Check,
    /// The same without shortcuts, after a provisional failure.
    Retest {
        is_patient: bool,
    },
}

#[derive(Default)]
pub struct Journal {
    /// In the order that they came.
    pub attempts: Vec<Attempt>,
    pub wants: Vec<Want>,
    /// The tokens that the model has generated.
    pub spent: usize,
    /// The replies and verdicts that are still to come.
    pub awaited: usize,
    indices: HashMap<BranchId, usize>,
    /// How many attempts have been given a place right below each path.
    children: HashMap<BranchId, u32>,
    /// For each distinct program, its verdict or else the attempts that wait for it.
    verdicts: HashMap<Candidate, Result<Verdict, Vec<usize>>>,
}

impl Journal {
    pub fn at(&self, path: &[u32]) -> Option<&Attempt> {
        self.indices.get(path).map(|&index| &self.attempts[index])
    }

    /// The attempts on the way down to `path`, its own too, nearest first.
    pub fn lineage<'a>(&'a self, path: &'a [u32]) -> impl Iterator<Item = &'a Attempt> {
        (1..=path.len()).rev().filter_map(|length| self.at(&path[..length]))
    }

    /// An attempt's code. For one that holds none, that of the nearest program above it.
    pub fn code_of(&self, index: usize) -> Candidate {
        self.lineage(&self.attempts[index].path)
            .find_map(|it| it.candidate.clone())
            .unwrap_or_default()
    }

    /// The next free path below `parent`.
    pub fn below(&mut self, parent: &[u32]) -> BranchId {
        let next = self.children.entry(parent.into()).or_default();
        [parent, &[std::mem::replace(next, *next + 1)]].concat()
    }

    pub fn has_tried(&self, candidate: &Candidate) -> bool {
        self.verdicts.contains_key(candidate)
    }

    /// The latest verdict on a program.
    pub fn verdict_on(&self, candidate: &Candidate) -> Option<&Verdict> {
        self.verdicts.get(candidate)?.as_ref().ok()
    }

    pub fn set_verdict(&mut self, candidate: Candidate, verdict: Verdict) {
        self.verdicts.insert(candidate, Ok(verdict));
    }

    pub fn write(&mut self, author: Author, request: Request, stage: Stage, site: &str) {
        tracing::debug!(
            task = request.task,
            branch = ?request.path,
            ?stage,
            site,
            max_tokens = request.max_tokens,
            "request"
        );
        self.awaited += 1;
        self.wants.push(Want::Write {
            author,
            request: Box::new(request),
            stage,
            site: site.into(),
        });
    }

    /// For an attempt that has a verdict already.
    pub fn judge_again(&mut self, attempt: usize, mode: TestMode) {
        self.awaited += 1;
        self.wants.push(Want::Judge(attempt, mode));
    }

    /// Returns its index. A program that is new goes to its `trial`.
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
                attempt.verdict = attempt.holds_program().then(no_code);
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
        // A second verdict on a program replaces the first for every attempt that holds it.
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
