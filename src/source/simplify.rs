//! Generates simpler variants of a patch, for minimising it. The caller tests which still pass.

use std::collections::HashSet;

use bstr::ByteSlice;
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};

use super::{Edit, Function, Language, Outline, Syntax};

/// Splits text into words. Every other byte is a token by itself.
fn tokens(text: &[u8]) -> Vec<&[u8]> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    text.chunk_by(|a, b| is_word(a) && is_word(b)).collect()
}

fn is_name(token: &[u8]) -> bool {
    token[0].is_ascii_alphabetic() || token[0] == b'_'
}

/// Variants of `new`, each of which reverts one thing: a renaming, an added comment or an added
/// line. Blank lines stay, and so does all of a new function, which no test may cover in full.
pub fn simplify(language: Option<Language>, old: &[u8], new: &[u8]) -> Vec<Vec<u8>> {
    let edits = Edit::between(old, new);
    let mut versions = unrenamed(old, &edits);
    let syntax = Syntax::of(language, "");
    let [before, after] =
        [old, new].map(|text| language.map(|it| Outline::of(it, text)).unwrap_or_default());
    let is_new = |it: &&Function| {
        before.functions.iter().all(|old| (&old.name, &old.class) != (&it.name, &it.class))
    };
    let new_functions = Vec::from_iter(
        after.functions.iter().filter(is_new).map(|it| it.preamble_start..it.range.end),
    );
    for (index, edit) in edits.iter().enumerate() {
        let mut end = Edit::apply(&edits[..index], &old[..edit.span.start]).len();
        let with = |replacement| {
            let mut edits = edits.clone();
            edits[index].replacement = replacement;
            edits
        };
        let lines = Vec::from_iter(edit.replacement.lines_with_terminator());
        let replaced = &old[edit.span.clone()];
        for (at, line) in lines.iter().enumerate() {
            end += line.len();
            if line.trim().is_empty() || new_functions.iter().any(|it| it.contains(&(end - 1))) {
                continue;
            }
            let in_its_place =
                |text: &[u8]| [&lines[..at], &[text], &lines[at + 1..]].concat().concat();
            if lines.len() > 1 {
                versions.push(with(in_its_place(b"")));
            }
            let code = line.trim_end();
            let prose = code.to_str().ok().and_then(|code| syntax.prose(code).pop());
            if let Some(comment) = prose.filter(|it| !replaced.contains_str(&code[it.clone()])) {
                let bare = code[..comment.start].trim_end();
                if !bare.is_empty() && comment.end == code.len() {
                    versions.push(with(in_its_place(&[bare, &line[code.len()..]].concat())));
                }
            }
        }
    }
    versions.iter().map(|edits| Edit::apply(edits, old)).collect()
}

/// For each identifier that the edits renamed, returns the edits with that renaming reverted. A
/// replacement counts as a renaming only if the old lines did not use the new name.
fn unrenamed(old: &[u8], edits: &[Edit]) -> Vec<Vec<Edit>> {
    let had: HashSet<_> = edits.iter().flat_map(|edit| tokens(&old[edit.span.clone()])).collect();
    let mut renamings = Vec::new();
    for edit in edits {
        let from = tokens(&old[edit.span.clone()]);
        let to = tokens(&edit.replacement);
        let operations = capture_diff_slices(Algorithm::Myers, &from, &to);
        for (tag, was, is) in operations.iter().map(DiffOp::as_tag_tuple) {
            if let (DiffTag::Replace, &[was], &[is]) = (tag, &from[was], &to[is])
                && is_name(was)
                && is_name(is)
                && !had.contains(is)
                && !renamings.contains(&(was, is))
            {
                renamings.push((was, is));
            }
        }
    }
    let undo = |(was, is): (&[u8], &[u8])| {
        let restore = |edit: &Edit| {
            let tokens = tokens(&edit.replacement).into_iter();
            let replacement = tokens.flat_map(|it| if it == is { was } else { it }).copied();
            Edit { span: edit.span.clone(), replacement: replacement.collect() }
        };
        edits.iter().map(restore).collect()
    };
    renamings.into_iter().map(undo).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_function_and_its_blank_lines_are_left_whole() {
        let new = b"x = 1\n\n\ndef f(a):\n    'Doc.'\n    check(a)\n    return a\n";
        assert!(simplify(Some(Language::Python), b"x = 1\n", new).is_empty());
    }

    #[test]
    fn a_renaming_a_comment_and_a_line_are_each_undone_alone() {
        let old = b"n = 1\r\nkeep\r\nf(n)\r\n";
        let new = b"count = 1\r\nkeep\r\nidle\r\nf(count) + 1  # Fixed.\r\n";
        let versions = simplify(Some(Language::Python), old, new);
        for wanted in [
            "n = 1\r\nkeep\r\nidle\r\nf(n) + 1  # Fixed.\r\n",
            "count = 1\r\nkeep\r\nf(count) + 1  # Fixed.\r\n",
            "count = 1\r\nkeep\r\nidle\r\nf(count) + 1\r\n",
        ] {
            assert!(versions.contains(&wanted.into()), "{wanted}");
        }
    }
}
