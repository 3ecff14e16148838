//! Uses a learned ranker's guesses to reweigh the suspect functions and their lines.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::problem::{Guess, Location, Rank};
use crate::source::Edit;
use crate::sync::lock;

/// The chance, before the ranker has looked, that a bug is a swap of one token.
const SWAPPED: f64 = 0.5;
/// The cap on one token's evidence, because correct code of an unusual kind looks wrong too.
const STRONGEST: f64 = 40.0;
const MOST_GUESSES: usize = 24;
/// A guess that is this likely is given as a reason.
const NAMED: f64 = 0.2;

pub struct Ranking {
    ranker: Arc<dyn Rank>,
    /// A cache of the ranker's guesses, keyed by the code that they are about.
    guesses: Mutex<HashMap<String, Arc<[Guess]>>>,
    fault: Mutex<Option<Error>>,
}

impl Ranking {
    pub fn new(ranker: Arc<dyn Rank>) -> Self {
        Self { ranker, guesses: Mutex::default(), fault: Mutex::default() }
    }

    /// Returns the ranker's error, if it has had one. Listing suspects cannot return an error, so
    /// the next step that can must call this.
    pub fn check(&self) -> Result<()> {
        lock(&self.fault).clone().map_or(Ok(()), Err)
    }

    /// Reweighs the locations of one suspect.
    pub fn weigh_all(&self, locations: &mut [Location]) {
        let functions = locations.iter_mut().filter(|location| location.function.is_some());
        let factor = functions.fold(1.0, |_, location| self.weigh(location));
        for location in locations {
            location.weight *= factor;
            let likely = location.guesses.first().filter(|(_, chance)| *chance >= NAMED);
            location.reasons.extend(likely.map(|(Edit { span, replacement }, _)| {
                let given = &location.listing.code[span.clone()];
                let other = String::from_utf8_lossy(replacement);
                let line =
                    location.first_line + location.listing.code[..span.start].matches('\n').count();
                format!("the ranker would put `{other}` for `{given}` on line {line}")
            }));
        }
    }

    /// Gives `location` its guesses and reweighs its lines. Returns how many times likelier it has
    /// become.
    fn weigh(&self, location: &mut Location) -> f64 {
        let ask = || {
            self.ranker
                .guesses(&location.listing)
                .inspect_err(|it| *lock(&self.fault) = Some(it.clone()))
        };
        let code = &location.listing.code;
        let guesses = lock(&self.guesses)
            .entry(code.clone())
            .or_insert_with(|| ask().unwrap_or_default().into())
            .clone();
        location.lines.resize(code.lines().count(), 1.0);

        let mut by_line = vec![(0.0, 0.0); location.lines.len()];
        let mut weighed = Vec::new();
        for place in guesses.chunk_by(|a, b| a.edit.span == b.edit.span) {
            let line = code[..place[0].edit.span.start].matches('\n').count();
            let evidence: f64 = place.iter().map(|it| it.evidence).sum();
            by_line[line] = (by_line[line].0 + evidence.min(STRONGEST), by_line[line].1 + 1.0);
            weighed.extend(
                place.iter().map(|it| (it.edit.clone(), location.lines[line] * it.evidence)),
            );
        }
        // If the bug is a swapped token, it is equally likely to be at any token on lines of equal
        // weight.
        let sum = |part: fn(&(f64, f64)) -> f64| -> f64 {
            by_line.iter().zip(&location.lines).map(|(it, weight)| part(it) * weight).sum()
        };
        let evidence = sum(|it| it.0);
        let places = sum(|it| it.1);
        if evidence <= 0.0 {
            return 1.0;
        }
        let usual = places / location.lines.iter().sum::<f64>();
        for (weight, (evidence, _)) in location.lines.iter_mut().zip(&by_line) {
            *weight *= 1.0 - SWAPPED + SWAPPED * evidence / usual;
        }
        let top = location.lines.iter().copied().fold(0.0, f64::max);
        location.lines.iter_mut().for_each(|weight| *weight /= top);

        let factor = 1.0 - SWAPPED + SWAPPED * evidence / places;
        let swapped = 1.0 - (1.0 - SWAPPED) / factor;
        let all = weighed.iter().map(|it| it.1).sum::<f64>();
        weighed.sort_by(|a, b| b.1.total_cmp(&a.1));
        let likeliest = weighed.into_iter().take(MOST_GUESSES);
        location.guesses = likeliest.map(|(edit, weight)| (edit, swapped * weight / all)).collect();
        factor
    }
}
