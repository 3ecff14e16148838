//! Keeps cheap requests about unlikely code from going before those about likely code.
//!
//! The scheduler prefers the request with the highest prior per second. A constant is far shorter
//! than a function, so by that measure alone many constants would be tried before the function that
//! all the evidence points at. So a location must wait while a likelier one has had no more requests
//! than it has.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use crate::search::BranchId;
use crate::search::proposers::Window;

/// A location holds back only those whose weight is below this share of its own.
const CLEARLY_LESS: f64 = 0.7;

/// The number of requests so far about each location of each program.
#[derive(Default)]
pub struct RequestCounts(HashMap<(BranchId, PathBuf, Range<usize>), usize>);

/// A location that has a request to make.
pub struct WaitingLocation<'a> {
    program: &'a BranchId,
    weight: f64,
    requests: usize,
}

fn key(window: &Window) -> (BranchId, PathBuf, Range<usize>) {
    (window.parent.clone(), window.location.path.clone(), window.location.range.clone())
}

impl RequestCounts {
    pub fn add(&mut self, window: &Window) {
        *self.0.entry(key(window)).or_default() += 1;
    }

    fn of(&self, window: &Window) -> usize {
        self.0.get(&key(window)).copied().unwrap_or(0)
    }

    pub fn waiting<'a>(
        &self,
        windows: impl Iterator<Item = &'a Window>,
    ) -> Vec<WaitingLocation<'a>> {
        let waiting = |window: &'a Window| WaitingLocation {
            program: &window.parent,
            weight: window.location.weight,
            requests: self.of(window),
        };
        windows.map(waiting).collect()
    }

    /// Whether every likelier location of the same program has had more requests than this one.
    pub fn is_turn_of(&self, window: &Window, waiting: &[WaitingLocation<'_>]) -> bool {
        let requests = self.of(window);
        let is_likelier = |other: &&WaitingLocation<'_>| {
            *other.program == window.parent && window.location.weight < CLEARLY_LESS * other.weight
        };
        waiting.iter().filter(is_likelier).all(|other| other.requests > requests)
    }
}
