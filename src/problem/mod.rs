//! What the repair loop knows about the thing that it repairs.

mod verdict;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

pub use verdict::{Outcome, Verdict};

use crate::cancel::Cancel;
use crate::error::Result;

/// Failing code and its tests. Checks run on several threads at once.
pub trait Problem: Sync {
    /// How the code fails as given.
    fn failure(&self) -> &Verdict;
    /// Code for the model to read first, most useful first. Each is shown whole or not at all.
    fn listings(&self) -> Vec<Listing>;
    /// Where `program` might be mended, given how it fails.
    fn sites(&self, program: &Candidate, failure: &Verdict) -> Vec<Site>;
    /// `program` with `code` in place of `site`, or `None` if that is no usable rewrite.
    fn candidate(&self, program: &Candidate, site: &Site, code: &str) -> Option<Candidate>;
    fn check(&self, candidate: &Candidate, cancel: &Cancel) -> Result<Verdict>;
}

/// A version of the code: the new contents of each file that differs. The default is the code as given.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Candidate(pub BTreeMap<PathBuf, Vec<u8>>);

/// Code as the model sees it.
#[derive(Debug, Clone, PartialEq)]
pub struct Listing {
    pub file: PathBuf,
    /// The language, as a Markdown fence names it.
    pub tag: String,
    pub code: String,
}

/// A piece of code that one reply rewrites whole.
#[derive(Debug, Clone, PartialEq)]
pub struct Site {
    pub listing: Listing,
    /// Its bytes in the file.
    pub range: Range<usize>,
    /// `None` for a whole file.
    pub function: Option<String>,
    /// The start of the rewrite, known beforehand: a signature and docstring, say.
    pub head: String,
    /// Text that shows the rewrite to be over.
    pub stops: Vec<String>,
    /// How strongly it is suspected, up to 1.
    pub weight: f64,
}

impl std::fmt::Display for Site {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.function {
            Some(name) => write!(out, "the function `{name}`"),
            None => write!(out, "the file `{}`", self.listing.file.display()),
        }
    }
}
