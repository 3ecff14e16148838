//! The one guard against editing tests. Every edit passes through it, whether a search proposed it
//! or another tool's patch is being graded.
//!
//! `localize::test_code` decides which code belongs to the tests, and records that in each
//! [`SourceFile`].

use bstr::ByteSlice;

use crate::source::{Edit, Function};
use crate::text::regex;
use crate::workspace::source_file::SourceFile;

/// Whether `new`, a version of `file`, changes any of its tests or their helpers.
pub fn changes_tests(file: &SourceFile, new: &[u8]) -> bool {
    holds_tests(file)
        && Edit::between(file.text(), new).iter().any(|edit| is_test_edit(file, edit, new))
}

/// Returns `new`, a version of `file`, with the file's own line endings if it has tests. A patch that
/// converts every line ending would otherwise be one edit, which changes those tests.
pub fn with_same_line_ends(file: &SourceFile, new: &[u8]) -> Vec<u8> {
    let lines = |text: &[u8]| text.find_iter("\n").count();
    match file.text().find_iter("\r\n").count() {
        _ if file.bytes.is_none() || !holds_tests(file) => new.into(),
        0 => new.replace("\r\n", "\n"),
        all if all == lines(file.text()) => new.replace("\r\n", "\n").replace("\n", "\r\n"),
        _ => new.into(),
    }
}

/// Returns `new`, a version of `file`, without those of its edits that change the tests.
pub fn without_test_edits(file: &SourceFile, new: &[u8]) -> Vec<u8> {
    let mut edits = Edit::between(file.text(), new);
    edits.retain(|edit| !is_test_edit(file, edit, new));
    Edit::apply(&edits, file.text())
}

/// Returns `new`, a version of `file`, with only those of its edits that change the tests.
pub fn only_test_edits(file: &SourceFile, new: &[u8]) -> Vec<u8> {
    let mut edits = Edit::between(file.text(), new);
    edits.retain(|edit| is_test_edit(file, edit, new));
    Edit::apply(&edits, file.text())
}

/// Whether `new`, a version of `file`, does more to its tests than add others and their imports.
pub fn alters_tests(file: &SourceFile, new: &[u8]) -> bool {
    let is_neutral = regex!(r"^\s*($|(from \S+ )?import\b|use\b|#include\b|.*\brequire\()");
    let removes_code = |edit: &Edit| {
        let old = file.text()[edit.span.clone()].lines();
        // The last line counts as changed if it only gains its line end.
        let mut gone = old.filter(|line| !edit.replacement.lines().any(|it| it == *line));
        gone.any(|line| !is_neutral.is_match(&line.to_str_lossy()))
    };
    let mut tests = file.outline.functions.iter().filter(|it| it.is_test || file.marks.is_test);
    let is_changed =
        |it: &Function| !new.contains_str(&file.text()[it.preamble_start..it.range.end]);
    let edits = Edit::between(file.text(), new);
    let mut test_edits = edits.iter().filter(|edit| is_test_edit(file, edit, new));
    test_edits.any(|it| removes_code(it) || redefines_test(file, &it.replacement))
        || tests.any(is_changed)
}

fn holds_tests(file: &SourceFile) -> bool {
    file.marks.is_test || !file.outline.tests.is_empty()
}

fn is_test_edit(file: &SourceFile, edit: &Edit, new: &[u8]) -> bool {
    let tests = file.outline.tests.iter();
    let mut touched = tests.filter(|it| edit.span.start < it.end && it.start < edit.span.end);
    // A diff may place new code inside a test when the two end with the same lines. So a test that
    // is still there, word for word, has not been changed.
    let is_kept = |text: &[u8]| new.find_iter(text).count() >= file.text().find_iter(text).count();
    file.marks.is_test
        || touched.any(|test| !is_kept(&file.text()[test.clone()]))
        || redefines_test(file, &edit.replacement)
}

/// Whether `added` defines a name that a test or a helper has, which would replace it.
fn redefines_test(file: &SourceFile, added: &[u8]) -> bool {
    let is_guarded = |name: &str| {
        let mut namesakes = file.outline.functions.iter().filter(|it| it.name == name).peekable();
        file.marks.helpers.contains(name)
            || namesakes.peek().is_some() && namesakes.all(|it| it.is_test)
    };
    let definition = regex!(r"(?m)\b(?:def|function)\s+(\w+)|^(\w+)\s*=[^=]");
    definition.captures_iter(&added.to_str_lossy()).any(|it| is_guarded(it.extract::<1>().1[0]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUST: &str = "/// Adds.\nfn f() {\n    1\n}\n\n/// ```\n/// g()\n/// ```\nfn g() {}\n\n#[test]\nfn t() {\n    f()\n}\n";

    #[test]
    fn only_the_edits_of_tests_and_doctests_are_dropped() {
        let file = SourceFile::new("a.rs".into(), Some(RUST.into()), true);
        let allowed =
            RUST.replace("Adds", "Sums").replace("1\n}\n", "2\n}\n\n/// New.\nfn h() {\n}\n");
        assert!(!changes_tests(&file, allowed.as_bytes()));
        for (old, new) in [("    f()", "    ()"), ("/// g()", "/// ()"), ("#[test]\n", "")] {
            let edited = allowed.replace(old, new);
            assert!(changes_tests(&file, edited.as_bytes()), "{old}");
            assert_eq!(without_test_edits(&file, edited.as_bytes()), allowed.as_bytes());
        }
    }

    #[test]
    fn converting_the_line_endings_changes_no_test() {
        let windows = RUST.replace('\n', "\r\n");
        for (old, new) in [(RUST, &*windows), (&*windows, RUST)] {
            let file = SourceFile::new("a.rs".into(), Some(old.into()), true);
            let new = with_same_line_ends(&file, new.replace('1', "2").as_bytes());
            assert_eq!(without_test_edits(&file, &new), old.replace('1', "2").as_bytes());
        }
    }

    #[test]
    fn a_second_definition_of_a_test_counts_as_a_change() {
        let code = "def f():\n    return 1\n\ndef test_f():\n    assert f() == 2\n";
        let file = SourceFile::new("a.py".into(), Some(code.into()), true);
        for added in ["def test_f():\n    pass\n", "test_f = lambda: None\n"] {
            assert!(changes_tests(&file, format!("{code}\n{added}").as_bytes()), "{added}");
        }
    }
}
