//! Ranks the tokens that the model would rather have written in a window. Swaps and forks both
//! start from these alternatives, so this ranking decides which small edits are tried first.

use std::collections::HashMap;

use super::reading::Reading;
use super::window::Window;
use crate::generation::{Choice, Token};
use crate::source::Syntax;

/// An alternative's score is lowered by these amounts for each likelier alternative at the same
/// token and on the same line. That spreads the search over more places.
const SAME_TOKEN: f64 = 0.7;
const SAME_LINE: f64 = 0.3;
/// How much an alternative gains when the model finds the existing token unlikely.
pub const SURPRISE: f64 = 0.5;

/// A token that could replace one token of the existing code.
#[derive(Debug, Clone)]
pub struct Alternative {
    /// The index of the existing token.
    pub at: usize,
    pub token: Token,
    /// The line of the passage on which the existing token starts.
    pub line: usize,
    pub is_in_string: bool,
    /// The token's log-probability, adjusted for how unlikely the existing token is, how suspect
    /// the line is, and whether the failure mentions the token.
    pub logprob: f64,
    pub prior: f64,
}

/// Returns the alternatives that could change the code's behaviour, likeliest first.
pub fn alternatives(reading: &Reading, window: &Window) -> Vec<Alternative> {
    let weight = |line: usize| window.lines.get(line).or(window.lines.last()).map_or(0.0, |it| *it);
    let mut alternatives = Vec::new();
    let mut line = 0;
    let code = reading.text.strip_suffix(&window.fence).unwrap_or(&reading.text);
    let prose = window.syntax.prose(code);
    let strings = window.syntax.strings(code);
    for (at, Choice { given, others }) in reading.choices.iter().enumerate() {
        let start = reading.start(at);
        let breaks = given.text.matches('\n').count();
        let is_prose = prose.iter().any(|it| it.start < start && start <= it.end);
        // The text before the parameters is left alone, because callers depend on the function's
        // name.
        let is_name = window.location.function.is_some()
            && line + breaks == 0
            && !reading.text[..start + given.text.len()].contains('(');
        let weight =
            if is_prose || is_name { 0.0 } else { weight(line).max(weight(line + breaks)) };
        let end = start + given.text.len();
        let is_in_string = strings.iter().any(|it| it.start < start && end < it.end);
        let others = others.iter().filter(|other| {
            weight > 0.0
                && line <= window.lines.len()
                && is_whole(&other.text)
                && (is_in_string
                    || is_change(&window.syntax, &given.text, &other.text)
                        && !window.names.is_unknown(reading.line_before(at), &other.text))
        });
        let is_inside = !reading.line_before(at).trim().is_empty();
        for (rank, token) in others.enumerate() {
            let logprob = f64::from(token.logprob) - SURPRISE * f64::from(given.logprob);
            let failure_bonus =
                if is_inside { window.names.failure_bonus(&token.text) } else { 0.0 };
            let logprob = logprob + failure_bonus + weight.ln();
            let token = token.clone();
            let alternative = Alternative { at, token, line, is_in_string, logprob, prior: 0.0 };
            alternatives.push((logprob - SAME_TOKEN * rank as f64, alternative));
        }
        line += breaks;
    }
    let sort = |all: &mut Vec<(f64, Alternative)>| all.sort_by(|a, b| b.0.total_cmp(&a.0));
    sort(&mut alternatives);
    let mut counts = HashMap::<usize, f64>::new();
    for (score, alternative) in &mut alternatives {
        let count = counts.entry(alternative.line).or_default();
        *score -= SAME_LINE * std::mem::replace(count, *count + 1.0);
    }
    sort(&mut alternatives);
    let weigh = |(rank, (score, alternative)): (usize, (f64, Alternative))| Alternative {
        prior: window.weight * prior_by_rank(rank, score),
        ..alternative
    };
    alternatives.into_iter().enumerate().map(weigh).collect()
}

/// The prior depends mostly on rank, because the fix is often among the first few alternatives but
/// may be far down the list. Log-probabilities say little here, since a model that is copying code
/// is sure of every token.
pub fn prior_by_rank(rank: usize, score: f64) -> f64 {
    0.25 / (rank + 3) as f64 * (0.1 * (score + 4.0)).exp().clamp(0.4, 1.5)
}

/// Whether a token is complete text that can be inserted into the code by itself.
fn is_whole(token: &str) -> bool {
    !token.is_empty() && !token.contains([char::REPLACEMENT_CHARACTER, '\r'])
}

/// Whether replacing `given` with `other`, outside a string, could change what the code does. A
/// change of indentation could. A comment, or a change of spacing or quote style, could not.
fn is_change(syntax: &Syntax, given: &str, other: &str) -> bool {
    let gist = |text: &str| text.split_whitespace().collect::<String>().replace('\'', "\"");
    let indentation =
        |text: &str| text.rsplit('\n').next().map(str::len).filter(|&width| width > 1);
    let mut openers = ["/*", "``", "\"\"\""].into_iter().chain(syntax.comment());
    let is_prose = openers.any(|it| other.trim_start().starts_with(it));
    let moves = gist(given).is_empty()
        && indentation(given)
            .zip(indentation(other))
            .is_some_and(|(a, b)| a != b && a.abs_diff(b) % 2 == 0);
    !is_prose && (moves || gist(given) != gist(other) && !gist(other).is_empty())
}
