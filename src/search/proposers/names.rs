//! Ranks the names in scope that could replace a name of a window, or be added to one of its
//! conditions or lists.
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
use crate::source::{AstNode, ExtensionKind, extensions, likeness};
use crate::text::regex;

const MOST_ALTERNATIVES: usize = 80;
const MIN_LINE_WEIGHT: f64 = 0.1;
/// The log-probability that is added for a name which is spelt almost as the old one is.
const LIKENESS_BONUS: f64 = 5.0;
/// The log-probability that is taken off for using a name in a way that does not fit it.
const WRONG_USE: f64 = 6.0;
/// The log-probability that is added for extending a condition or a list, in place of any likeness.
const EXTENSION_BONUS: f64 = 2.0;
/// A model that is copying code is sure of it, so its log-probabilities are scaled down.
const LOGPROB_SCALE: f64 = 0.6;
/// The prior of a name, relative to that of an alternative token of the same rank.
const PRIOR_SHARE: f64 = 0.5;

/// A name that could replace another, or be added.
pub struct NameAlternative {
    /// The line of the passage, and the bytes of the old name in it. They are empty for an addition.
    pub line: usize,
    span: Range<usize>,
    /// The new name, after the comma or operator that adds it.
    name: String,
    /// Whether it is an added function, whose arguments a fork has yet to write.
    pub needs_fork: bool,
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

/// Returns the likeliest uses of other names, likeliest first.
pub fn name_alternatives(reading: &Reading, window: &Window) -> Vec<NameAlternative> {
    let ast = window.syntax.ast(&window.location.listing.code);
    let mut found = replacements(reading, window, &ast);
    found.extend(additions(reading, window, &ast));
    found.sort_by(|a, b| b.score.total_cmp(&a.score));
    found.truncate(MOST_ALTERNATIVES);
    for (rank, it) in found.iter_mut().enumerate() {
        it.prior = PRIOR_SHARE * window.weight * prior_by_rank(rank, it.score);
    }
    found
}

/// The line of the passage and the offset in it of a byte of the location, if that line is suspect.
fn suspect_place(window: &Window, offset: usize) -> Option<(usize, usize)> {
    window.passage.position(offset).filter(|it| window.lines[it.0] >= MIN_LINE_WEIGHT)
}

/// Adds each name that a fix is likely to need to each condition and list.
fn additions(reading: &Reading, window: &Window, ast: &[AstNode]) -> Vec<NameAlternative> {
    let lines = window.passage.lines();
    let is_python = window.syntax.comment() == Some("#");
    let mut found = Vec::new();
    for (kind, offset) in extensions(ast) {
        let Some((line, at)) = suspect_place(window, offset) else { continue };
        let joints: &[&str] = match kind {
            ExtensionKind::List => &[", "],
            ExtensionKind::Condition if is_python => &[" or ", " and ", " and not "],
            ExtensionKind::Condition => &[" || ", " && ", " && !"],
        };
        let is_handler = lines[line].trim_start().starts_with("except");
        for path in window.names.likely_needed(&window.location.listing.code, is_handler) {
            let name = last_name(&path);
            let needs_fork = !is_handler && window.names.share_called(name) > 0.5;
            let addition = |(rank, joint): (usize, &&str)| {
                let added = format!("{joint}{path}");
                let departure =
                    reading.departure(window.passage.text(0..line).len() + at, &added)?;
                let score = place_score(reading, window, line, &departure)
                    + window.names.bonus(name)
                    + EXTENSION_BONUS
                    - rank as f64;
                Some(NameAlternative {
                    line,
                    span: at..at,
                    name: added,
                    needs_fork,
                    score,
                    prior: 0.0,
                })
            };
            // A class or a function that is not called would make a condition constant.
            let is_apt = needs_fork == (kind == ExtensionKind::Condition);
            found.extend(joints.iter().enumerate().filter(|_| is_apt).filter_map(addition));
        }
    }
    found
}

fn last_name(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or_default()
}

/// How likely a change is to start at this departure from a line, whatever name it uses.
fn place_score(reading: &Reading, window: &Window, line: usize, departure: &Departure) -> f64 {
    let given = f64::from(reading.choices[departure.at].given.logprob);
    LOGPROB_SCALE * (departure.logprob - SURPRISE * given) + window.lines[line].ln()
}

fn replacements(reading: &Reading, window: &Window, ast: &[AstNode]) -> Vec<NameAlternative> {
    let code = &window.location.listing.code;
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
        let Some((line, start)) = suspect_place(window, span.start) else { continue };
        let (before, end) = (&lines[line][..start], start + span.len());
        if regex!(r"\b(def|fn|function|class) $").is_match(before) {
            continue;
        }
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
    let alternative = |(name, departure): &(&String, Departure)| {
        let (old, new) = (last_name(old), last_name(name));
        let score = place_score(reading, window, line, departure)
            - LOGPROB_SCALE * sharers[&(departure.at, departure.id)].ln()
            + window.names.bonus(new)
            + LIKENESS_BONUS * f64::from(likeness(old, new)).powi(2)
            - WRONG_USE * window.names.misfit(new, rest, &window.location.listing.code);
        let (span, name) = (span.clone(), (*name).clone());
        NameAlternative { line, span, name, needs_fork: false, score, prior: 0.0 }
    };
    departures.iter().map(alternative).collect()
}
