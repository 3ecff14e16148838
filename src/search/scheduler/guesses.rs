//! Numbers the guesses, since the [confidence](crate::search::Confidence) in one depends on its number.
//!
//! A guess's number is usually the count of candidates that have been tested since the search last made
//! progress. That count is unfair to two kinds of guess, which may get a lower number:
//!
//! - Reading a window takes time, so the guesses for a second suspect are tested late. Such a guess
//!   gets the number that it would have had if all the windows had been read at once.
//! - An edit that uses a name which nothing used before has evidence of its own. It is counted only
//!   among other such edits.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use crate::search::proposers::{LineEdit, Window};

#[derive(Default)]
pub struct GuessCounts {
    all: usize,
    with_unused_name: usize,
    /// A window is known by its location and its last line.
    by_window: HashMap<(PathBuf, Range<usize>, Option<usize>), usize>,
}

fn key(window: &Window) -> (PathBuf, Range<usize>, Option<usize>) {
    let location = &window.location;
    (location.path.clone(), location.range.clone(), window.passage.origins().last().copied())
}

impl GuessCounts {
    pub fn is_empty(&self) -> bool {
        self.by_window.is_empty()
    }

    /// The number that the next guess in `window` would get, if it had no unused name.
    pub fn next_number(&self, window: &Window) -> usize {
        let own = self.by_window.get(&key(window)).map_or(1, |count| count + 1);
        ((own as f64 / window.weight).ceil() as usize).min(self.all + 1)
    }

    /// Counts a candidate that has been tested, and returns its number if it is a `guess`.
    pub fn add(&mut self, guess: Option<&LineEdit>) -> Option<usize> {
        let number = guess.map(|it| self.next_number(&it.window));
        self.all += 1;
        let guess = guess?;
        *self.by_window.entry(key(&guess.window)).or_default() += 1;
        if guess.has_unused_name() {
            self.with_unused_name += 1;
            return number.min(Some(self.with_unused_name));
        }
        number
    }
}
