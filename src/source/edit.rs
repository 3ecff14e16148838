//! Represents a version of a file as edits of the original, so that thousands of versions take
//! little memory.

use std::ops::Range;

use bstr::ByteSlice;
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};

use crate::text::regex;

/// A replacement for a range of bytes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Edit {
    pub span: Range<usize>,
    pub replacement: Vec<u8>,
}

fn line_diff<'a>(old: &'a [u8], new: &'a [u8]) -> ([Vec<&'a [u8]>; 2], Vec<DiffOp>) {
    let lines = [old, new].map(|text| text.lines_with_terminator().collect::<Vec<_>>());
    let operations = capture_diff_slices(Algorithm::Myers, &lines[0], &lines[1]);
    (lines, operations)
}

impl Edit {
    /// The edits that turn `old` into `new`, in order. They depend only on the two texts, so equal
    /// versions have equal edits however they were produced.
    pub fn between(old: &[u8], new: &[u8]) -> Vec<Self> {
        let ([old, new], operations) = line_diff(old, new);
        let mut edits = Vec::new();
        let mut start = 0;
        for (tag, from, to) in operations.iter().map(DiffOp::as_tag_tuple) {
            let end = start + old[from].iter().map(|line| line.len()).sum::<usize>();
            if tag != DiffTag::Equal {
                edits.push(Self { span: start..end, replacement: new[to].concat() });
            }
            start = end;
        }
        edits
    }

    /// `edits` are in order, and do not overlap.
    pub fn apply(edits: &[Self], old: &[u8]) -> Vec<u8> {
        let mut new = Vec::with_capacity(old.len());
        let mut done = 0;
        for Self { span, replacement } in edits {
            new.extend(&old[done..span.start]);
            new.extend(replacement);
            done = span.end;
        }
        new.extend(&old[done..]);
        new
    }
}

/// For each line of `new`, the index of the line of `old` that it equals or replaces. Both count
/// from 0.
pub fn origins(old: &[u8], new: &[u8]) -> Vec<usize> {
    let origins = |(_, from, to): (DiffTag, Range<usize>, Range<usize>)| {
        (0..to.len()).map(move |index| from.start + index.min(from.len().saturating_sub(1)))
    };
    line_diff(old, new).1.iter().map(DiffOp::as_tag_tuple).flat_map(origins).collect()
}

/// Splits code into tokens, ignoring whitespace.
fn tokens(code: &str) -> Vec<&str> {
    regex!(r"\bis not\b|\bnot in\b|\w+|[-+*/%<>=!&|]+|\S")
        .find_iter(code)
        .map(|it| it.as_str())
        .collect()
}

/// The length of the longest common subsequence of two sequences.
pub(super) fn shared<T: Eq + std::hash::Hash + Ord>(old: &[T], new: &[T]) -> usize {
    let operations = capture_diff_slices(Algorithm::Myers, old, new);
    operations.iter().filter(|it| it.tag() == DiffTag::Equal).map(|it| it.old_range().len()).sum()
}

/// The number of tokens that `new` removes from `old` or the number that it adds, whichever is
/// larger.
pub fn changed_tokens(old: &str, new: &str) -> usize {
    let [old, new] = [old, new].map(tokens);
    old.len().max(new.len()) - shared(&old, &new)
}

/// The number of words that `new` removes from `old`, plus the number that it adds.
pub fn changed_words(old: &str, new: &str) -> usize {
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.split_whitespace()));
    old.len() + new.len() - 2 * shared(&old, &new)
}

/// Whether `edit` of `now` takes back some of the change from `earlier` to `now`: it restores a
/// line or a token that the change removed, or removes a line that the change added.
pub fn undoes(edit: &Edit, earlier: &[u8], now: &[u8]) -> bool {
    let edited = Edit::apply(std::slice::from_ref(edit), now);
    let [earlier, now, edited] = [earlier, now, &edited].map(ByteSlice::to_str_lossy);
    let differing_lines = |version: &str| {
        let [old, new] = [&*earlier, version].map(|it| Vec::from_iter(it.lines()));
        old.len() + new.len() - 2 * shared(&old, &new)
    };
    let kept_tokens = |version: &str| shared(&tokens(&earlier), &tokens(version));
    differing_lines(&edited) < differing_lines(&now) || kept_tokens(&edited) > kept_tokens(&now)
}

/// How alike two names are, from 0 to 1: the share of their characters that they have in common, in order.
pub fn likeness(one: &str, other: &str) -> f32 {
    rapidfuzz::fuzz::ratio(one.chars(), other.chars()) as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swap_changes_one_token_however_long_it_is() {
        let changed = |new| changed_tokens("if a is b and c <= 1:", new);
        assert_eq!(
            (changed("if a is not b and c <= 1:"), changed("if a is b and c  > 1:")),
            (1, 1)
        );
        assert_eq!((changed("if a is b:"), changed("if a is b and f(c) <= 1:")), (4, 3));
    }

    #[test]
    fn an_edit_undoes_a_change_only_by_going_back_towards_the_earlier_text() {
        let earlier = "a = 1\nb = 2\n";
        let now = "a = 5 + x\nb = 2\nc = n - 1\n";
        let is_undone = |from: &str, to: &str| {
            let edits = Edit::between(now.as_bytes(), now.replace(from, to).as_bytes());
            undoes(&edits[0], earlier.as_bytes(), now.as_bytes())
        };
        assert!(is_undone("5 + x", "1") && is_undone("5", "1") && is_undone("c = n - 1\n", ""));
        assert!(!is_undone("5", "6") && !is_undone("b = 2", "b = 3") && !is_undone(" - 1", ""));
    }

    #[test]
    fn edits_hold_only_the_changed_lines_and_give_the_new_text() {
        let old = b"a\nb\nc\nd";
        let new = b"import\na\nB\nB\nc\nd";
        let edits = Edit::between(old, new);
        assert_eq!(Vec::from_iter(edits.iter().map(|it| it.span.clone())), [0..0, 2..4]);
        assert_eq!(Edit::apply(&edits, old), new);
        assert_eq!(origins(old, new), [0, 0, 1, 1, 2, 3]);
    }
}
