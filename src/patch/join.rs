//! Joins patches that change different lines, and tells which lines a patch changes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use bstr::ByteSlice;

use super::{FileChange, Patch};
use crate::source::Edit;

fn line_count(text: &[u8]) -> usize {
    text.lines_with_terminator().count()
}

impl FileChange {
    /// Its edits, split into one for each line wherever as many lines are added as removed.
    fn line_edits(&self) -> Vec<Edit> {
        let mut edits = Vec::new();
        for edit in &self.edits {
            let old = &self.old_text()[edit.span.clone()];
            if line_count(old) != line_count(&edit.replacement) {
                edits.push(edit.clone());
                continue;
            }
            let mut start = edit.span.start;
            for (old, new) in
                old.lines_with_terminator().zip(edit.replacement.lines_with_terminator())
            {
                edits.push(Edit { span: start..start + old.len(), replacement: new.into() });
                start += old.len();
            }
        }
        edits
    }

    /// Each edit, with its first line in the old file and in the new one, counted from 1.
    fn numbered_edits(&self) -> impl Iterator<Item = (usize, usize, Edit)> {
        let (mut old_line, mut new_line, mut done) = (1, 1, 0);
        self.line_edits().into_iter().map(move |edit| {
            let kept = line_count(&self.old_text()[done..edit.span.start]);
            let firsts = (old_line + kept, new_line + kept);
            old_line = firsts.0 + line_count(&self.old_text()[edit.span.clone()]);
            new_line = firsts.1 + line_count(&edit.replacement);
            done = edit.span.end;
            (firsts.0, firsts.1, edit)
        })
    }

    /// The lines of the new file that it writes, counted from 1.
    pub fn written_lines(&self) -> impl Iterator<Item = usize> {
        self.numbered_edits()
            .flat_map(|(_, first, edit)| first..first + line_count(&edit.replacement))
    }

    /// The first line of each edit in the new file, counted from 1.
    pub fn first_lines(&self) -> impl Iterator<Item = usize> {
        self.numbered_edits().map(|(_, first, _)| first)
    }

    /// The edit that wrote a line of the new file, counted from 1.
    pub fn edit_at(&self, line: usize) -> Option<Edit> {
        let mut edits = self.numbered_edits().take_while(|(_, first, _)| *first <= line);
        edits.find(|(_, first, edit)| line < first + line_count(&edit.replacement)).map(|it| it.2)
    }

    /// The edit that replaced a line of the old file, counted from 1.
    pub fn edit_of(&self, line: usize) -> Option<Edit> {
        let mut edits = self.numbered_edits().take_while(|(first, ..)| *first <= line);
        let length = |edit: &Edit| line_count(&self.old_text()[edit.span.clone()]);
        edits.find(|(first, _, edit)| line < first + length(edit)).map(|it| it.2)
    }
}

impl Patch {
    /// The lines of the code as given that it replaces, and those above which it adds lines.
    pub fn changed_lines(&self) -> BTreeSet<(PathBuf, usize)> {
        let mut lines = BTreeSet::new();
        for (path, change) in self.changes() {
            for (first, _, edit) in change.numbered_edits() {
                let count = line_count(&change.old_text()[edit.span]).max(1);
                lines.extend((first..first + count).map(|line| (path.into(), line)));
            }
        }
        lines
    }

    /// The patch that makes the changes of both. Returns `None` if they change a line in different
    /// ways.
    pub fn joined(&self, other: &Self) -> Option<Self> {
        let mut joined = self.clone();
        for (path, theirs) in other.changes() {
            let mut edits = self.change(path).map(FileChange::line_edits).unwrap_or_default();
            edits.extend(theirs.line_edits());
            edits.sort_by_key(|it| (it.span.start, it.span.end));
            edits.dedup();
            let clash = |[a, b]: &[Edit; 2]| b.span.start < a.span.end || a.span == b.span;
            if edits.array_windows().any(clash) {
                return None;
            }
            let after = Edit::apply(&edits, theirs.old_text());
            joined = joined.with_file(path, theirs.before.as_ref(), &after);
        }
        Some(joined)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patch(after: &str) -> Patch {
        Patch::default().with_file(
            "f".as_ref(),
            Some(&b"a\nb\nc\nd\n"[..].into()),
            after.as_bytes(),
        )
    }

    #[test]
    fn shared_and_adjacent_edits_join_and_different_edits_of_a_line_do_not() {
        let first = patch("A\nB\nc\nd\n");
        assert_eq!(first.joined(&patch("A\nb\nC\nd\ne\n")), Some(patch("A\nB\nC\nd\ne\n")));
        assert_eq!(first.joined(&patch("a\nX\nc\nd\n")), None);
    }

    #[test]
    fn lines_are_found_in_both_versions() {
        let patch = patch("new\na\nb\nC\nD\n");
        let change = patch.change("f".as_ref()).unwrap();
        assert_eq!(Vec::from_iter(patch.changed_lines().into_iter().map(|it| it.1)), [1, 3, 4]);
        assert_eq!(change.edit_at(5), change.edit_of(4));
        assert_eq!(change.edit_at(5).unwrap().replacement, b"D\n");
        assert_eq!((change.edit_at(2), change.edit_of(1)), (None, None));
    }
}
