//! A version of a file as its differences from another, so that thousands of versions stay small.

use std::ops::Range;

use bstr::ByteSlice;
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};

/// Bytes to put in place of others.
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
    /// The edits that make `new` of `old`, in order. Equal versions have equal edits, however they
    /// were arrived at.
    pub fn between(old: &[u8], new: &[u8]) -> Vec<Self> {
        let ([old, new], operations) = line_diff(old, new);
        let (mut edits, mut start) = (Vec::new(), 0);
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
        let (mut new, mut done) = (Vec::with_capacity(old.len()), 0);
        for Self { span, replacement } in edits {
            new.extend(&old[done..span.start]);
            new.extend(replacement);
            done = span.end;
        }
        new.extend(&old[done..]);
        new
    }
}

/// For each line of `new`, the line of `old` that it is or stands in for. Both count from 0.
pub fn origins(old: &[u8], new: &[u8]) -> Vec<usize> {
    let origins = |(_, from, to): (DiffTag, Range<usize>, Range<usize>)| {
        (0..to.len()).map(move |index| from.start + index.min(from.len().saturating_sub(1)))
    };
    line_diff(old, new).1.iter().map(DiffOp::as_tag_tuple).flat_map(origins).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_hold_only_the_changed_lines_and_give_the_new_text() {
        let (old, new) = (b"a\nb\nc\nd", b"import\na\nB\nB\nc\nd");
        let edits = Edit::between(old, new);
        assert_eq!(Vec::from_iter(edits.iter().map(|it| it.span.clone())), [0..0, 2..4]);
        assert_eq!(Edit::apply(&edits, old), new);
        assert_eq!(origins(old, new), [0, 0, 1, 1, 2, 3]);
    }
}
