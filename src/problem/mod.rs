//! The interface between the repair loop and the code that it repairs. A [`Problem`] is a benchmark
//! task or a user's project. It lists the suspected locations of the bug as [`Location`]s, turns a
//! model's rewrite into a [`Patch`], and tests a candidate to give a [`Verdict`].

mod context;
mod line_error;
mod outcome;
mod scope;
mod verdict;

use std::ops::Range;
use std::path::PathBuf;

pub use context::{CodeSpan, RepairContext};
pub use line_error::{ErrorKey, ErrorPlace, Frame, LineError, LineErrors, Suggestion};
pub use outcome::Outcome;
pub use scope::Scope;
use serde::Serialize;
pub use verdict::{FailureTrace, Progress, Verdict};

use crate::cancel::Cancel;
use crate::error::Result;
use crate::patch::rewrite::EditSpan;
use crate::patch::{Patch, Snapshot};
use crate::source::Edit;

/// Code to write or repair, with the tests whose results a model may be shown. Candidates are
/// tested on several threads at once.
pub trait Problem: Send + Sync {
    fn brief(&self) -> &Brief;
    /// The files of the code as given.
    fn snapshot(&self) -> &Snapshot;
    /// Context for the model to read before it repairs `program`, most useful first. Each listing
    /// is shown whole or not at all.
    fn listings(&self, program: &Patch, failure: &Verdict) -> Vec<Listing>;
    /// All that a model might need to read in order to repair `program`. The caller fits it to a
    /// budget.
    fn context(&self, program: &Patch, failure: &Verdict) -> RepairContext;
    /// The definitions that a model needs in order to mend the line of an error.
    fn definitions_for(&self, _error: &LineError) -> Vec<Listing> {
        Vec::new()
    }
    /// The result of fault localization: where the bug in `program` may be, most suspicious first.
    fn locations(&self, program: &Patch, failure: &Verdict) -> Vec<Location>;
    /// The names that an edit of a location of `program` could use, besides those that it has.
    fn scope(&self, _program: &Patch, _location: &Location) -> Scope {
        Scope::default()
    }
    /// `program` with the code from `rewrite` in place of its location, or `None` if the reply has no
    /// usable code.
    fn candidate(&self, program: &Patch, rewrite: Rewrite<'_>) -> Option<Patch>;
    /// `program` with `code` in place of the code at `location`, or `None` if that edit is not allowed.
    fn edited(&self, program: &Patch, location: &Location, code: &str) -> Option<Patch>;
    /// Tests a candidate as cheaply as possible. A pass must still be confirmed.
    fn test(&self, candidate: &Patch, cancel: &Cancel) -> Result<Verdict>;
    /// The final verdict on a candidate that has passed [`test`](Self::test).
    fn confirm(&self, candidate: &Patch, cancel: &Cancel) -> Result<Verdict>;
    /// The estimated seconds that it takes to reject a wrong candidate. It is constant for a
    /// problem.
    fn test_price(&self) -> f64;
    /// Tests a candidate and, if it passes, confirms it.
    fn check(&self, candidate: &Patch, cancel: &Cancel) -> Result<Verdict> {
        match self.test(candidate, cancel)? {
            verdict if verdict.passed() => self.confirm(candidate, cancel),
            verdict => Ok(verdict),
        }
    }
    /// Tests and confirms, without any shortcut, a candidate whose failure was provisional. If
    /// `is_patient`, the tests also get a longer time limit.
    fn retest(&self, candidate: &Patch, _is_patient: bool, cancel: &Cancel) -> Result<Verdict> {
        self.check(candidate, cancel)
    }
    /// The estimated seconds that a retest of a wrong candidate takes. It is constant for a
    /// problem.
    fn retest_price(&self) -> f64 {
        self.test_price()
    }
    /// A candidate as a person would read it: the program, or its diff.
    fn show(&self, candidate: &Patch) -> String;
}

/// A ranker, which scores the tokens of a function by how likely they are to be wrong. It is much
/// faster than a language model.
pub trait Rank: std::fmt::Debug + Send + Sync {
    /// The suggested replacements for tokens in `listing`, in source order.
    fn guesses(&self, listing: &Listing) -> Result<Vec<Guess>>;
    /// A digest that identifies this ranker in a run's settings.
    fn digest(&self) -> String;
}

/// A ranker's suggestion to replace one token with another.
#[derive(Debug, Clone)]
pub struct Guess {
    pub edit: Edit,
    /// A likelihood ratio. Summed over all the guesses for one token, it says how many times more
    /// likely that token is to be wrong than a typical one.
    pub evidence: f64,
}

/// What is known of a problem before any attempt. Prompt templates see its fields.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Brief {
    /// What the code must do, in words. Empty where a stub or the tests say it all.
    pub statement: String,
    /// Tests to show with the statement.
    pub examples: String,
    pub hint: String,
    pub language: String,
    /// The function that the tests call.
    pub entry: Option<String>,
    /// A program in another language, to translate.
    pub original: Option<Listing>,
    /// No tests are visible, so a pass means only that the program ran.
    pub untested: bool,
    /// The location for writing a program from scratch, if the statement says enough to do that.
    #[serde(skip)]
    pub blank: Option<Location>,
    /// The programs to start from. With none, the model writes them.
    #[serde(skip)]
    pub given: Vec<Given>,
    /// The verdict on a project whose code is still to be written, and so is not among `given`.
    #[serde(skip)]
    pub stub_verdict: Option<Verdict>,
}

/// A starting program that was supplied to this run and not generated by it.
#[derive(Debug, Clone, Default)]
pub struct Given {
    pub candidate: Patch,
    /// Its verdict, if it has been tested already.
    pub verdict: Option<Verdict>,
    /// The time that those tests took.
    pub seconds: f64,
    /// What a person says is wrong with it.
    pub notes: Vec<String>,
}

/// Code as the model sees it.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Listing {
    /// Empty for a program that is not a project's.
    pub file: String,
    /// The language, as a Markdown fence names it.
    pub tag: String,
    pub code: String,
}

/// A file's path from the project's root, and a line number in it, counted from 1.
pub type SourceLine = (PathBuf, usize);

/// A piece of code that may hold the bug: a function, a definition or some lines.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Location {
    pub listing: Listing,
    pub path: PathBuf,
    /// Its byte range in the file.
    pub range: Range<usize>,
    /// How a prompt refers to it, such as "the function `mean`".
    pub name: String,
    pub function: Option<String>,
    /// The text that a rewrite is known to start with, such as the signature and docstring.
    pub head: String,
    /// Stop strings that mark the end of a rewrite.
    pub stops: Vec<String>,
    /// Its suspiciousness score, which is at most 1.
    pub weight: f64,
    /// The suspiciousness of each line of the listing, relative to the others. If this is empty,
    /// all lines are equally suspicious.
    pub lines: Vec<f64>,
    /// The share that fails of the tests which run its most suspicious line, if that was measured.
    pub failing_share: Option<f64>,
    /// A ranker's edits of the listing. Each comes with the probability that it fixes the bug,
    /// given that the bug is in this location.
    pub guesses: Vec<(Edit, f64)>,
    /// The line number in the file of the listing's first line, counted from 1.
    pub first_line: usize,
    /// Why it is suspected, in words.
    pub reasons: Vec<String>,
    /// The decorators and comments above it.
    pub preamble: String,
    /// Related code from elsewhere, such as the places where a constant is used.
    pub related: Vec<Listing>,
}

impl Location {
    pub fn span(&self) -> EditSpan<'_> {
        EditSpan {
            range: self.range.clone(),
            code: &self.listing.code,
            function: self.function.as_deref(),
        }
    }

    pub fn start(&self) -> SourceLine {
        (self.path.clone(), self.first_line)
    }

    /// Its code, preceded by its decorators and comments.
    pub fn in_full(&self) -> Listing {
        self.below_preamble(&self.listing.code)
    }

    /// A listing of `code`, preceded by this location's decorators and comments.
    pub fn below_preamble(&self, code: &str) -> Listing {
        let gap = if self.preamble.is_empty() { "" } else { "\n" };
        Listing { code: format!("{}{gap}{code}", self.preamble), ..self.listing.clone() }
    }
}

/// A model's answer for a location.
#[derive(Debug, Clone, Copy)]
pub struct Rewrite<'a> {
    pub location: &'a Location,
    /// Raw text, with any fence closed.
    pub reply: &'a str,
    /// Whether the reply was truncated at the token limit.
    pub cut_off: bool,
}
