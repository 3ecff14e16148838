//! What the repair loop knows about the thing that it repairs.

mod verdict;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use serde::Serialize;
pub use verdict::{Frame, Outcome, Progress, Trail, Verdict};

use crate::cancel::Cancel;
use crate::error::Result;
use crate::source::Edit;

/// Code to write or mend, and the tests that a model may hear from. Checks run on several threads
/// at once.
pub trait Problem: Send + Sync {
    fn brief(&self) -> &Brief;
    /// Code for the model to read before it mends `program`, most useful first. Each is shown
    /// whole or not at all.
    fn listings(&self, program: &Candidate, failure: &Verdict) -> Vec<Listing>;
    /// Where `program` might be mended, likeliest first.
    fn sites(&self, program: &Candidate, failure: &Verdict) -> Vec<Site>;
    /// `program` with the code of `rewrite` in place of its site, or `None` if it holds none to use.
    fn candidate(&self, program: &Candidate, rewrite: Rewrite<'_>) -> Option<Candidate>;
    /// `program` with `code` in place of a site's, or `None` if that may not be written.
    fn edited(&self, program: &Candidate, site: &Site, code: &str) -> Option<Candidate>;
    /// The tests' verdict, at the least cost. A pass has still to be confirmed.
    fn test(&self, candidate: &Candidate, cancel: &Cancel) -> Result<Verdict>;
    /// The last word on a candidate that has passed its [`test`](Self::test).
    fn confirm(&self, candidate: &Candidate, cancel: &Cancel) -> Result<Verdict>;
    /// About how many seconds it takes to turn a wrong candidate down. It never changes.
    fn test_price(&self) -> f64;
    /// Both steps.
    fn check(&self, candidate: &Candidate, cancel: &Cancel) -> Result<Verdict> {
        match self.test(candidate, cancel)? {
            verdict if verdict.passed() => self.confirm(candidate, cancel),
            verdict => Ok(verdict),
        }
    }
    /// Both steps with no shortcut, for a candidate whose failure is provisional. If `is_patient`,
    /// the tests get more time too.
    fn retest(&self, candidate: &Candidate, _is_patient: bool, cancel: &Cancel) -> Result<Verdict> {
        self.check(candidate, cancel)
    }
    /// About how many seconds that takes for a wrong candidate. It never changes.
    fn retest_price(&self) -> f64 {
        self.test_price()
    }
    /// A candidate as a person would read it: the program, or its diff.
    fn show(&self, candidate: &Candidate) -> String;
}

/// Reads a function far faster than a language model, for tokens that look wrong.
pub trait Rank: std::fmt::Debug + Send + Sync {
    /// In the order of the text.
    fn guesses(&self, listing: &Listing) -> Result<Vec<Guess>>;
    /// Stands for it in a run's settings.
    fn digest(&self) -> String;
}

/// One token in place of another.
#[derive(Debug, Clone)]
pub struct Guess {
    pub edit: Edit,
    /// Summed over a place's guesses, how many times likelier that token is to be wrong than any other.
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
    /// There are no tests to hear from, so a pass means only that the program ran.
    pub untested: bool,
    /// Where a program is written from nothing, if the statement is enough for that.
    #[serde(skip)]
    pub blank: Option<Site>,
    /// The programs to start from. With none, the model writes them.
    #[serde(skip)]
    pub given: Vec<Given>,
}

/// A program that no attempt of this run wrote.
#[derive(Debug, Clone, Default)]
pub struct Given {
    pub candidate: Candidate,
    /// If it has been tested already.
    pub verdict: Option<Verdict>,
    /// The time that those tests took.
    pub seconds: f64,
    /// What a person says is wrong with it.
    pub notes: Vec<String>,
}

/// A version of the code: the edits to each file that differs. The default is the code as given.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Candidate(pub BTreeMap<PathBuf, Vec<Edit>>);

/// Code as the model sees it.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Listing {
    /// Empty for a program that is not a project's.
    pub file: String,
    /// The language, as a Markdown fence names it.
    pub tag: String,
    pub code: String,
}

/// A piece of code that may hold the bug: a function, a definition or some lines.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Site {
    pub listing: Listing,
    pub path: PathBuf,
    /// Its bytes in the file.
    pub range: Range<usize>,
    /// What to call it: "the function `mean`".
    pub name: String,
    pub function: Option<String>,
    /// The start of the rewrite, known beforehand: a signature and docstring, say.
    pub head: String,
    /// Text that shows the rewrite to be over.
    pub stops: Vec<String>,
    /// How strongly it is suspected, up to 1.
    pub weight: f64,
    /// The same for each line of the listing, among themselves. With none, all are alike.
    pub lines: Vec<f64>,
    /// A ranker's edits of the listing, each with the chance that it mends a bug that is here.
    pub guesses: Vec<(Edit, f64)>,
    /// The number in its file of the listing's first line, from 1.
    pub first_line: usize,
    /// Why it is suspected, in words.
    pub reasons: Vec<String>,
    /// The decorators and comments above it.
    pub preamble: String,
    /// Code elsewhere that bears on it: where a constant is used, say.
    pub related: Vec<Listing>,
}

impl Site {
    /// Its code with what stands above it.
    pub fn in_full(&self) -> Listing {
        self.below_preamble(&self.listing.code)
    }

    /// A listing of `code`, as if it stood in this site's place.
    pub fn below_preamble(&self, code: &str) -> Listing {
        let gap = if self.preamble.is_empty() { "" } else { "\n" };
        Listing { code: format!("{}{gap}{code}", self.preamble), ..self.listing.clone() }
    }
}

/// A model's answer for a site.
#[derive(Debug, Clone, Copy)]
pub struct Rewrite<'a> {
    pub site: &'a Site,
    /// Raw text, with any fence closed.
    pub reply: &'a str,
    /// It ran out of tokens.
    pub cut_off: bool,
}
