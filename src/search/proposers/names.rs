//! Ranks the names in scope that could replace each name of a window.
//!
//! A model sees only a few alternatives for each token, and none of the file around the window. So
//! the names come from the scope, and the reading says how likely each one is where it would stand.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::rc::Rc;

use super::Proposal;
use super::alternatives::{SURPRISE, prior_by_rank};
use super::reading::{Departure, Reading};
use super::window::Window;
use crate::search::ProposerKind;
use crate::source::likeness;
use crate::text::regex;

const MOST_ALTERNATIVES: usize = 80;
const MIN_LINE_WEIGHT: f64 = 0.1;
/// The log-probability that is added for a name which is spelt almost as the old one is.
const LIKENESS_BONUS: f64 = 5.0;
/// The log-probability that is taken off for calling a name that the file never calls, or the reverse.
const WRONG_USE: f64 = 6.0;
/// A model that is copying code is sure of it, so its log-probabilities are scaled down.
const LOGPROB_SCALE: f64 = 0.6;
/// The prior of a name, relative to that of an alternative token of the same rank.
const PRIOR_SHARE: f64 = 0.5;

/// A name that could replace another.
pub struct NameAlternative {
    /// The line of the passage, and the bytes of the old name in it.
    pub line: usize,
    span: Range<usize>,
    name: String,
    score: f64,
    pub prior: f64,
}

impl NameAlternative {
    /// The new line up to the end of the name.
    pub fn head(&self, window: &Window) -> String {
        format!("{}{}", &window.passage.lines()[self.line][..self.span.start], self.name)
    }

    pub fn proposal(&self, window: &Rc<Window>) -> Proposal {
        let line = self.head(window) + &window.passage.lines()[self.line][self.span.end..];
        let source = (ProposerKind::Name, self.prior);
        Proposal::of_lines(window, source, self.line..self.line + 1, &[&line])
    }
}

/// Returns the likeliest replacements of names, likeliest first.
pub fn name_alternatives(reading: &Reading, window: &Window) -> Vec<NameAlternative> {
    let code = &window.location.listing.code;
    let ast = window.syntax.ast(code);
    let names = Vec::from_iter(ast.iter().filter(|it| it.is_name()).map(|it| it.span.clone()));
    let scope = &window.names.scope;
    let own = names.iter().filter(|it| !code[..it.start].ends_with('.'));
    let mut values = BTreeSet::from_iter(own.map(|it| code[it.clone()].to_owned()));
    for receiver in ["self", "this"].into_iter().filter(|it| code.contains(it)) {
        let members = scope.members.get(receiver).into_iter().flatten();
        values.extend(members.map(|it| format!("{receiver}.{it}")));
    }
    values.extend(scope.values.iter().cloned());

    let lines = window.passage.lines();
    let mut found = Vec::new();
    for span in names {
        let place = window.passage.position(span.start);
        let Some((line, start)) = place.filter(|it| window.lines[it.0] >= MIN_LINE_WEIGHT) else {
            continue;
        };
        let (before, end) = (&lines[line][..start], start + span.len());
        let mut add =
            |start, others| found.extend(scored(reading, window, line, start..end, others));
        match regex!(r"(\.?)(\w*)\.$").captures(before) {
            None => add(start, &values),
            Some(access) => {
                scope.members.get(&access[2]).into_iter().for_each(|others| add(start, others));
                if access[1].is_empty() && !access[2].is_empty() {
                    add(start - access[0].len(), &values);
                }
            }
        }
    }
    found.sort_by(|a, b| b.score.total_cmp(&a.score));
    found.truncate(MOST_ALTERNATIVES);
    for (rank, it) in found.iter_mut().enumerate() {
        it.prior = PRIOR_SHARE * window.weight * prior_by_rank(rank, it.score);
    }
    found
}

/// Scores each of the `others` in place of `span` of a line.
fn scored(
    reading: &Reading,
    window: &Window,
    line: usize,
    span: Range<usize>,
    others: &BTreeSet<String>,
) -> Vec<NameAlternative> {
    let lines = window.passage.lines();
    let offset = window.passage.text(0..line).len() + span.start;
    let (old, rest) = (&lines[line][span.clone()], &lines[line][span.end..]);
    let others = others.iter().filter(|it| *it != old && it.ends_with("__") == old.ends_with("__"));
    let departures =
        Vec::from_iter(others.filter_map(|name| {
            Some((name, reading.departure(offset, &format!("{name}{rest}\n"))?))
        }));
    // Names that start with the same token share its probability.
    let mut sharers = HashMap::<_, f64>::new();
    departures.iter().for_each(|(_, it)| *sharers.entry((it.at, it.id)).or_default() += 1.0);
    let last = |path: &str| path.rsplit('.').next().unwrap_or_default().to_owned();
    let alternative = |(name, departure): &(&String, Departure)| {
        let given = f64::from(reading.choices[departure.at].given.logprob);
        let logprob = departure.logprob - sharers[&(departure.at, departure.id)].ln();
        let (old, new) = (last(old), last(name));
        let called = window.names.scope.called.get(&new).copied().unwrap_or(0.5);
        let score = LOGPROB_SCALE * (logprob - SURPRISE * given)
            + window.lines[line].ln()
            + window.names.bonus(&new)
            + LIKENESS_BONUS * f64::from(likeness(&old, &new)).powi(2)
            - WRONG_USE * (called - f64::from(rest.starts_with('('))).powi(2);
        NameAlternative { line, span: span.clone(), name: (*name).clone(), score, prior: 0.0 }
    };
    departures.iter().map(alternative).collect()
}
