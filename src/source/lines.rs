//! The parts of a function's lines that can be written again one at a time.

use std::ops::Range;

/// Each line of code that starts at or after `from`, less its first word. Keeping that word keeps
/// the indentation and the kind of statement, and ends a prompt where a token ends.
pub fn line_ends(code: &str, from: usize) -> Vec<Range<usize>> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut start = 0;
    let ends = code.split('\n').filter_map(|line| {
        let at = start;
        start += line.len() + 1;
        let is_comment = ["#", "//", "/*", "* "].iter().any(|it| line.trim_start().starts_with(it));
        let end = line[line.find(is_word)?..].trim_start_matches(is_word);
        (at >= from && !is_comment && end.contains(is_word))
            .then(|| at + line.len() - end.len()..at + line.len())
    });
    ends.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lines_with_something_to_get_wrong_are_offered() {
        let code =
            "fn f(a: u8) {\n    // Why.\n    if a < 2 {\n        *é += 1;\n\n    } else {\n}";
        let ends = line_ends(code, "fn f(a: u8) {".len());
        assert_eq!(Vec::from_iter(ends.into_iter().map(|end| &code[end])), [" a < 2 {", " += 1;"]);
    }
}
