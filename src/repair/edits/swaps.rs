//! Edits that cost no generated token: one token for another, and a line left out.

use std::rc::Rc;

use super::proposer::{Proposal, code_lines};
use super::reading::{Reading, Turning};
use super::subject::Subject;
use crate::repair::Proposer;

const MOST_SWAPS: usize = 160;
/// The least weight of a line that is left out, and the chance that this mends the passage.
const DELETED: f64 = 0.45;
const DELETION: f64 = 0.003;

/// Each turning's token in place of the given one, and before it. If it is the token that comes
/// next anyway, the given one is dropped.
pub fn swaps(subject: &Rc<Subject>, reading: &Reading, turnings: &[Turning]) -> Vec<Proposal> {
    let mut swaps = Vec::new();
    for Turning { at, token, line, promise } in turnings.iter().take(MOST_SWAPS) {
        let given = reading.given(*at);
        let end = line + 1 + given.matches('\n').count();
        let rest = reading.text[reading.start(*at) + given.len()..].split('\n').next();
        let is_skip = token.text.trim() == reading.given(at + 1).trim();
        let ways = [
            (if is_skip { "" } else { &token.text }.to_owned(), 0.4),
            (format!("{}{given}", token.text), 0.08),
        ];
        for (text, share) in ways.into_iter().filter(|_| end <= subject.lines.len()) {
            let text = format!("{}{text}{}", reading.line_before(*at), rest.unwrap_or_default());
            let source = (Proposer::Swap, share * promise);
            swaps.push(Proposal::of_lines(subject, source, *line..end, &code_lines(&text)));
        }
    }
    swaps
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
