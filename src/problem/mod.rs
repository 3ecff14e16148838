//! What the repair loop knows about the thing that it repairs.

mod verdict;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use serde::Serialize;
pub use verdict::{Outcome, Verdict};

use crate::cancel::Cancel;
use crate::error::Result;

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
    fn check(&self, candidate: &Candidate, cancel: &Cancel) -> Result<Verdict>;
    /// A candidate as a person would read it: the program, or its diff.
    fn show(&self, candidate: &Candidate) -> String;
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
    /// What a person says is wrong with it.
    pub notes: Vec<String>,
}

/// A version of the code: the new contents of each file that differs. The default is the code as given.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Candidate(pub BTreeMap<PathBuf, Vec<u8>>);

/// Code as the model sees it.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Listing {
    /// Empty for a program that is not a project's.
    pub file: String,
    /// The language, as a Markdown fence names it.
    pub tag: String,
    pub code: String,
}

/// A piece of code that one reply rewrites whole.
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
