//! Edits that cost no generated token: one token for another, and a line left out.

use std::rc::Rc;

use super::proposer::Proposal;
use super::reading::{Reading, Turning};
use super::subject::Subject;
use crate::repair::Proposer;
use crate::source::Edit;

const MOST_SWAPS: usize = 160;
/// Three times the chance that the likeliest swap of like for like mends the faulty passage.
const ALIKE: f64 = 0.25;
/// The least weight of a line that is left out, and the chance that this mends the passage.
const DELETED: f64 = 0.45;
const DELETION: f64 = 0.003;

/// What one token can stand in for and leave the code sound.
#[derive(PartialEq)]
enum Kind {
    Comparison,
    Arithmetic,
    Assignment,
    Connective,
    Truth,
    Number,
    Negation,
}

fn kind(token: &str) -> Option<Kind> {
    Some(match token.trim().trim_start_matches('(') {
        "==" | "!=" | "===" | "!==" | "<" | "<=" | ">" | ">=" | "is" | "in" => Kind::Comparison,
        "+" | "-" | "*" | "/" | "//" | "%" | "&" | "|" | "^" | "<<" | ">>" => Kind::Arithmetic,
        "=" | "+=" | "-=" | "*=" | "/=" | "|=" | "&=" => Kind::Assignment,
        "and" | "or" | "&&" | "||" => Kind::Connective,
        "True" | "False" | "true" | "false" => Kind::Truth,
        "not" | "!" => Kind::Negation,
        text => text.parse::<u32>().ok().map(|_| Kind::Number)?,
    })
}

/// Each turning's token in place of the given one, and before it. If it is the token that comes
/// next anyway, the given one is dropped.
///
/// Most turnings are slips of copying, which a fork can recover from and a swap cannot. So swaps
/// of like for like, such as one comparison for another, also have a ranking of their own.
pub fn swaps(subject: &Rc<Subject>, reading: &Reading, turnings: &[Turning]) -> Vec<Proposal> {
    let is_skip = |it: &Turning| it.token.text.trim() == reading.given(it.at + 1).trim();
    let swap = |turning: &Turning, is_before: bool, promise: f64| {
        let (Turning { at, token, line, .. }, given) = (turning, reading.given(turning.at));
        let end = line + 1 + given.matches('\n').count();
        let rest = reading.text[reading.start(*at) + given.len()..].split('\n').next()?;
        let other = if is_skip(turning) && !is_before { "" } else { &token.text };
        let kept = if is_before { given } else { "" };
        let text = format!("{}{other}{kept}{rest}", reading.line_before(*at));
        let (source, lines) = ((Proposer::Swap, promise), subject.passage.lines_of(*line, &text));
        (end <= subject.lines.len())
            .then(|| Proposal::of_lines(subject, source, *line..end, &lines))
    };
    let any = turnings.iter().take(MOST_SWAPS);
    let any =
        any.flat_map(|it| [swap(it, false, 0.3 * it.promise), swap(it, true, 0.05 * it.promise)]);

    let like = |it: &Turning| match (kind(reading.given(it.at)), kind(&it.token.text)) {
        (Some(Kind::Negation), _) => is_skip(it).then_some(false),
        (_, Some(Kind::Negation)) => Some(true),
        (given, other) => (given.is_some() && given == other).then_some(false),
    };
    let mut alike = Vec::from_iter(turnings.iter().filter_map(|it| Some((it, like(it)?))));
    alike.sort_by(|a, b| b.0.odds.total_cmp(&a.0.odds));
    let alike = alike.into_iter().zip(3..MOST_SWAPS).map(|((turning, is_before), rank)| {
        swap(turning, is_before, ALIKE * subject.weight / rank as f64)
    });
    any.chain(alike).flatten().collect()
}

/// Each suspect line left out, with the block that it opens.
pub fn deletions(subject: &Rc<Subject>) -> impl Iterator<Item = Proposal> {
    let (first, weights) = (usize::from(subject.site.function.is_some()), &subject.lines);
    (first..weights.len()).filter(|&at| weights[at] >= DELETED).map(move |at| {
        let block = subject.passage.block(at);
        let promise = DELETION * subject.weight * weights[at] / block.len() as f64;
        Proposal::of_lines(subject, (Proposer::Deletion, promise), block, &[])
    })
}

/// The site's guesses that lie in this passage.
pub fn guesses(subject: &Rc<Subject>) -> impl Iterator<Item = Proposal> {
    let code = &subject.site.listing.code;
    subject.site.guesses.iter().filter_map(move |(Edit { span, replacement }, chance)| {
        let (before, after) = (&code[..span.start], code[span.end..].split('\n').next()?);
        let at = subject.passage.origins().binary_search(&before.matches('\n').count()).ok()?;
        let line = [before.rsplit('\n').next()?, str::from_utf8(replacement).ok()?, after].concat();
        let source = (Proposer::Ranker, subject.weight * chance);
        Some(Proposal::of_lines(subject, source, at..at + 1, &subject.passage.lines_of(at, &line)))
    })
}
