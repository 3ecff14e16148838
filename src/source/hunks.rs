//! Splits a change to a file into the smallest hunks that can be reverted independently.

use std::ops::Range;

use bstr::ByteSlice;
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::EditPattern;

pub struct Hunks<'a> {
    old: Vec<&'a [u8]>,
    new: Vec<&'a [u8]>,
    /// Old lines, and the new ones that take their place.
    parts: Vec<(Range<usize>, Range<usize>)>,
}

impl<'a> Hunks<'a> {
    pub fn between(old: &'a [u8], new: &'a [u8]) -> Self {
        let [old, new] = [old, new].map(|text| text.lines_with_terminator().collect::<Vec<_>>());
        let is_aside = |line: &[u8]| {
            line.trim().is_empty()
                || [&b"# "[..], b"//"].iter().any(|sign| line.trim().starts_with(sign))
        };
        let mut parts = Vec::new();
        for (tag, mut from, mut to) in capture_diff_slices(Algorithm::Myers, &old, &new)
            .iter()
            .map(similar::DiffOp::as_tag_tuple)
        {
            if tag == DiffTag::Equal {
                continue;
            }
            // New code keeps the comments and blank lines that introduce it.
            if from.is_empty() {
                parts.push((from, to));
                continue;
            }
            // Comments and blank lines at the start of a replacement form a hunk of their own.
            let dropped = from.clone().take_while(|&at| is_aside(old[at])).count();
            let added = to.clone().take_while(|&at| is_aside(new[at])).count();
            parts.push((from.start..from.start + dropped, to.start..to.start + added));
            from.start += dropped;
            to.start += added;
            if from.len() == to.len() {
                parts.extend(from.zip(to).map(|(from, to)| (from..from + 1, to..to + 1)));
            } else {
                parts.push((from, to));
            }
        }
        parts.retain(|(from, to)| !from.is_empty() || !to.is_empty());
        Self { old, new, parts }
    }

    pub fn count(&self) -> usize {
        self.parts.len()
    }

    /// The edit that a hunk makes, if it replaces one line with one line.
    pub fn pattern(&self, hunk: usize) -> Option<EditPattern> {
        let (from, to) = self.parts[hunk].clone();
        let ([old], [new]) = (&self.old[from], &self.new[to]) else { return None };
        EditPattern::between(&old.to_str_lossy(), &new.to_str_lossy(), None)
    }

    /// The old text with the selected hunks applied. `keep` has one flag for each hunk.
    pub fn apply(&self, keep: &[bool]) -> Vec<u8> {
        let mut lines = Vec::new();
        let mut done = 0;
        for ((from, to), _) in self.parts.iter().zip(keep).filter(|(_, keep)| **keep) {
            lines.extend(self.old[done..from.start].iter().chain(&self.new[to.clone()]).copied());
            done = from.end;
        }
        [lines.concat(), self.old[done..].concat()].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_comment_and_each_changed_line_are_parts_of_their_own() {
        let old = b"a\n  # why\nb\nc\nd\n";
        let new = b"a\nB\nC\nd\ne\n";
        let hunks = Hunks::between(old, new);
        assert_eq!(hunks.apply(&[false, true, false, false]), b"a\n  # why\nB\nc\nd\n");
        assert_eq!((hunks.apply(&[true; 4]), hunks.apply(&[])), (new.to_vec(), old.to_vec()));
    }
}
