//! Detects elision, where a model writes a comment such as `# ... as before` in place of code that
//! it should have copied.
//!
//! Models word these comments in many ways, so the main test is the shape of the change: lines of
//! code are gone, and a new comment is where they were.

use std::collections::HashSet;

use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};

use super::extract::words;
use super::{Language, without_prose};
use crate::text::regex;

/// Whether a comment says outright that something is left out.
fn admits_elision(comment: &str) -> bool {
    regex!(r"(?i)rest of the (code|file|function)|existing code|remains? (the same|unchanged)|for brevity").is_match(comment)
}

/// Whether a comment explains a deliberate deletion, which is not an elision.
fn explains_deletion(comment: &str) -> bool {
    regex!(r"(?i)^\W*(fix(ed)?\W+)?(remov|delet|dropp)\w+ ").is_match(comment)
}

/// Whether a statement is an ellipsis that stands in for other code.
fn is_placeholder(code: &str) -> bool {
    regex!(r"^[\[(<]?(\.\.\.|…)([^\w\[({]|$)").is_match(code)
}

/// A line that is not blank, as its code and its comment. Either may be empty.
#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct CodeAndComment {
    code: String,
    comment: String,
}

fn lines(language: Option<Language>, text: &str) -> Vec<CodeAndComment> {
    let bare = language.map_or(text.into(), |language| without_prose(language, text));
    let line = |(whole, code): (&str, &str)| {
        let is_comment = match language {
            Some(_) => is_placeholder(code.trim()),
            None => ["#", "//", "/*", "<!--", "-- ", ";", "..."]
                .iter()
                .any(|mark| code.trim().starts_with(mark)),
        };
        let code = if is_comment { "" } else { code.trim_end() };
        let comment = whole.get(code.len()..).unwrap_or_default();
        CodeAndComment { code: code.trim().into(), comment: comment.trim().into() }
    };
    let all = text.lines().zip(bare.lines()).map(line);
    all.filter(|it| !it.code.is_empty() || !it.comment.is_empty()).collect()
}

/// Whether `new`, a version of `old`, has a comment in place of some of the code.
pub fn has_elision(language: Option<Language>, old: &str, new: &str) -> bool {
    let old = lines(language, old);
    let new = lines(language, new);
    let known: HashSet<_> = old.iter().map(|it| &it.comment).collect();
    let is_new_comment =
        |line: &CodeAndComment| !line.comment.is_empty() && !known.contains(&line.comment);
    if new.iter().any(|it| is_new_comment(it) && admits_elision(&it.comment)) {
        return true;
    }
    let is_suspect =
        |line: &CodeAndComment| is_new_comment(line) && !explains_deletion(&line.comment);
    let operations = capture_diff_slices(Algorithm::Myers, &old, &new);
    let changes = operations.iter().map(DiffOp::as_tag_tuple).filter(|it| it.0 == DiffTag::Replace);
    changes.into_iter().any(|(_, from, to)| {
        let removed = code_of(&old[from]);
        let added = &new[to];
        removed.len() > code_of(added).len()
            && (0..added.len())
                .any(|at| is_suspect(&added[at]) && stands_for_code(at, added, &removed))
    })
}

/// Whether the comment on `added[at]` is at a position where some of the `removed` lines were lost.
fn stands_for_code(at: usize, added: &[CodeAndComment], removed: &[&str]) -> bool {
    let written = code_of(added);
    let has_loss = |lines: &[&str]| lines.iter().any(|line| !is_among(line, &written));
    if ["...", "…"].iter().any(|dots| added[at].comment.contains(dots)) {
        return has_loss(removed);
    }
    // Finds the removed line, if any, of which an added line is a slightly changed version.
    let origin = |line: &str| {
        removed.iter().position(|old| is_among(line, &[old]) && is_among(old, &[line]))
    };
    // If the code beside or below the comment is new, the comment just describes that code.
    if code_of(&added[at..]).first().is_some_and(|line| origin(line).is_none()) {
        return false;
    }
    let start = code_of(&added[..=at]).into_iter().rev().find_map(origin).map_or(0, |it| it + 1);
    let end = code_of(&added[at + 1..]).into_iter().find_map(origin).unwrap_or(removed.len());
    removed.get(start..end).is_some_and(has_loss)
}

/// Whether a line holds more than a bracket or `pass`.
fn is_code(line: &str) -> bool {
    line.contains(char::is_alphanumeric) && line != "pass"
}

fn code_of(lines: &[CodeAndComment]) -> Vec<&str> {
    lines.iter().map(|it| it.code.as_str()).filter(|it| is_code(it)).collect()
}

/// Whether `others` have over two thirds of the words of `line`.
fn is_among(line: &str, others: &[&str]) -> bool {
    let known: HashSet<_> = others.iter().flat_map(|it| words(it)).collect();
    3 * words(line).filter(|it| known.contains(it)).count() > 2 * words(line).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "def f(grams, abroad):\n    price = 2 - grams\n    if abroad:\n        price += 5\n    return price";

    fn is_elided(body: &str) -> bool {
        let new = format!("def f(grams, abroad):\n    {body}\n    return price");
        has_elision(Some(Language::Python), OLD, &new)
    }

    #[test]
    fn a_comment_in_place_of_code_is_found_however_it_is_worded() {
        for body in [
            "price = 2 + grams\n    # Zuschläge wie gehabt",
            "price = 2 + grams  # then the surcharge",
            "price = 2 + grams\n    ...",
            "# As it was.\n    if abroad:\n        price += 5",
            "price = base(grams)\n    # surcharge logic here",
            "price = 2 + grams\n    if abroad:\n        pass  # same",
        ] {
            assert!(is_elided(body), "{body}");
        }
        let table = "const T = {\n  a: 1,\n  b: 2,\n  c: 3,\n};";
        let shortened = "const T = {\n  a: 4,\n  /* others */\n};";
        assert!(has_elision(Some(Language::JavaScript), table, shortened));
        assert!(has_elision(None, "a = 1\nb = 2\nc = 3", "a = 2\n; etc"));
    }

    #[test]
    fn a_comment_on_a_change_is_no_elision() {
        for body in [
            "# Add the weight...\n    price = 2 + grams\n    if abroad:\n        price += 5",
            "# One formula serves both.\n    price = sum(parts(grams, abroad))",
            "price = 2 - grams\n    # Removed the surcharge.",
            "# The weight adds to the price.\n    price = 2 + grams",
            "price = 2 + grams",
        ] {
            assert!(!is_elided(body), "{body}");
        }
    }
}
