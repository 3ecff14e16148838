//! Proposes the edits that need no generated tokens: swapping one token for an alternative,
//! deleting a line, and applying a trained ranker's guess.

use std::rc::Rc;

use super::Proposal;
use super::alternatives::Alternative;
use super::reading::Reading;
use super::window::Window;
use crate::search::ProposerKind;
use crate::source::Edit;

const MAX_SWAPS: usize = 160;
/// This is divided by a swap's rank, counted from 3, to give the prior of a swap between tokens of
/// the same kind.
const SAME_KIND_PRIOR: f64 = 0.25;
/// Swaps keep their whole prior if this share of the tests that run the code fails, and they always
/// keep `LEAST_PRIOR_SHARE` of it.
const USUAL_FAILING_SHARE: f64 = 0.25;
const LEAST_PRIOR_SHARE: f64 = 0.2;
/// The lowest weight at which deleting a line is proposed, and the chance that a deletion fixes the
/// bug.
const MIN_DELETION_WEIGHT: f64 = 0.45;
const DELETION_PRIOR: f64 = 0.003;

/// A class of tokens that can usually replace each other and leave the code valid.
#[derive(PartialEq)]
enum TokenKind {
    Comparison,
    Arithmetic,
    Assignment,
    Connective,
    Truth,
    Number,
    Negation,
}

fn kind(token: &str) -> Option<TokenKind> {
    Some(match token.trim().trim_start_matches('(') {
        "==" | "!=" | "===" | "!==" | "<" | "<=" | ">" | ">=" | "is" | "in" => {
            TokenKind::Comparison
        }
        "+" | "-" | "*" | "/" | "//" | "%" | "&" | "|" | "^" | "<<" | ">>" => TokenKind::Arithmetic,
        "=" | "+=" | "-=" | "*=" | "/=" | "|=" | "&=" => TokenKind::Assignment,
        "and" | "or" | "&&" | "||" => TokenKind::Connective,
        "True" | "False" | "true" | "false" => TokenKind::Truth,
        "not" | "!" => TokenKind::Negation,
        text => text.parse::<u32>().ok().map(|_| TokenKind::Number)?,
    })
}

/// Proposes each alternative both as a replacement for the existing token and as an insertion
/// before it. If the alternative equals the following token, the replacement deletes the existing
/// token.
///
/// Most alternatives are copying mistakes, which a fork can recover from and a swap cannot. So
/// swaps within a kind, such as one comparison for another, are also ranked separately.
pub fn swaps(
    window: &Rc<Window>,
    reading: &Reading,
    alternatives: &[Alternative],
) -> Vec<Proposal> {
    // One wrong token usually fails many of the tests that run it. A bug that few of them notice is
    // more often a case that is missing.
    let by_failures = window
        .location
        .failing_share
        .map_or(1.0, |share| (share / USUAL_FAILING_SHARE).sqrt().clamp(LEAST_PRIOR_SHARE, 1.0));
    let is_skip = |it: &Alternative| it.token.text.trim() == reading.given(it.at + 1).trim();
    let swap = |alternative: &Alternative, is_before: bool, prior: f64| {
        let Alternative { at, token, line, .. } = alternative;
        let given = reading.given(alternative.at);
        let end = line + 1 + given.matches('\n').count();
        let rest = reading.text[reading.start(*at) + given.len()..].split('\n').next()?;
        let other = if is_skip(alternative) && !is_before { "" } else { &token.text };
        let kept = if is_before { given } else { "" };
        let text = format!("{}{other}{kept}{rest}", reading.line_before(*at));
        if !alternative.is_in_string && window.names.has_invented_name(&text, other) {
            return None;
        }
        let source = (ProposerKind::Swap, prior * by_failures);
        let lines = window.passage.lines_of(*line, &text);
        (end <= window.lines.len()).then(|| Proposal::of_lines(window, source, *line..end, &lines))
    };
    let any = alternatives.iter().take(MAX_SWAPS);
    let any = any.flat_map(|it| [swap(it, false, 0.3 * it.prior), swap(it, true, 0.05 * it.prior)]);

    let like = |it: &Alternative| match (kind(reading.given(it.at)), kind(&it.token.text)) {
        (Some(TokenKind::Negation), _) => is_skip(it).then_some(false),
        (_, Some(TokenKind::Negation)) => Some(true),
        (given, other) => (given.is_some() && given == other).then_some(false),
    };
    let mut alike = Vec::from_iter(alternatives.iter().filter_map(|it| Some((it, like(it)?))));
    alike.sort_by(|a, b| b.0.logprob.total_cmp(&a.0.logprob));
    let alike = alike.into_iter().zip(3..MAX_SWAPS).map(|((alternative, is_before), rank)| {
        swap(alternative, is_before, SAME_KIND_PRIOR * window.weight / rank as f64)
    });
    any.chain(alike).flatten().collect()
}

/// Proposes deleting each suspect line, together with any block that it opens.
pub fn deletions(window: &Rc<Window>) -> impl Iterator<Item = Proposal> {
    let first = usize::from(window.location.function.is_some());
    let weights = &window.lines;
    (first..weights.len()).filter(|&at| weights[at] >= MIN_DELETION_WEIGHT).map(move |at| {
        let block = window.passage.block(at);
        let prior = DELETION_PRIOR * window.weight * weights[at] / block.len() as f64;
        Proposal::of_lines(window, (ProposerKind::Deletion, prior), block, &[])
    })
}

/// Proposes those of the ranker's guesses for the location that lie in this window.
pub fn guesses(window: &Rc<Window>) -> impl Iterator<Item = Proposal> {
    let code = &window.location.listing.code;
    window.location.guesses.iter().filter_map(move |(Edit { span, replacement }, chance)| {
        let before = &code[..span.start];
        let after = code[span.end..].split('\n').next()?;
        let at = window.passage.origins().binary_search(&before.matches('\n').count()).ok()?;
        let line = [before.rsplit('\n').next()?, str::from_utf8(replacement).ok()?, after].concat();
        let source = (ProposerKind::Ranker, window.weight * chance);
        Some(Proposal::of_lines(window, source, at..at + 1, &window.passage.lines_of(at, &line)))
    })
}
