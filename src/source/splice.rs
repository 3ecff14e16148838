//! Showing part of a file to a model, and putting its rewrite back.
//!
//! The model sees tidy text: UTF-8, `\n`, no outer indentation. The file keeps its own habits,
//! because a line that the model left alone goes back as its very bytes. No encoding is guessed.

use std::ops::Range;

use bstr::ByteSlice;
use similar::{Algorithm, DiffTag, capture_diff_slices};

pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const LEVEL: &str = "    ";

/// Whole lines of a file.
pub struct Excerpt<'a> {
    file: &'a [u8],
    range: Range<usize>,
    /// What every line starts with.
    margin: &'a [u8],
    /// Indents with tabs, which are shown as spaces.
    tabs: bool,
}

impl<'a> Excerpt<'a> {
    /// All of a file, as it is indented.
    pub fn whole(file: &'a [u8]) -> Self {
        let start = if file.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        Self { file, range: start..file.len(), margin: b"", tabs: false }
    }

    /// Some lines, as they are indented.
    pub fn window(file: &'a [u8], range: Range<usize>) -> Self {
        let whole = Self::whole(file);
        Self { range: range.start.max(whole.range.start)..range.end, ..whole }
    }

    /// A function, shown flush left and indented with spaces, as models write them.
    pub fn function(file: &'a [u8], range: Range<usize>) -> Self {
        let text = &file[range.clone()];
        let margin = &text[..text.len() - text.trim_start_with(|c| c == ' ' || c == '\t').len()];
        let tabs = text
            .lines()
            .any(|line| line.strip_prefix(margin).is_some_and(|line| line.starts_with(b"\t")));
        Self { file, range, margin, tabs }
    }

    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// The text for the model, with no final newline.
    pub fn text(&self) -> String {
        self.text_until(self.range.end)
    }

    /// The start of [`text`](Self::text), up to a byte of the file.
    pub fn text_until(&self, end: usize) -> String {
        let lines: Vec<_> =
            self.file[self.range.start..end].lines().map(|line| self.show(line)).collect();
        lines.join("\n").trim_end().to_owned()
    }

    fn show(&self, line: &[u8]) -> String {
        let line = line.strip_prefix(self.margin).unwrap_or(line).to_str_lossy();
        let body = if self.tabs { line.trim_start_matches('\t') } else { &line };
        LEVEL.repeat(line.len() - body.len()) + body.trim_end()
    }

    fn restore(&self, line: &str) -> Vec<u8> {
        if line.is_empty() {
            return Vec::new();
        }
        let body = if self.tabs { line.trim_start_matches(LEVEL) } else { line };
        let tabs = "\t".repeat((line.len() - body.len()) / LEVEL.len());
        [self.margin, tabs.as_bytes(), body.as_bytes()].concat()
    }

    /// The file with `text` in place of this excerpt. `None` if a changed line holds the stand-in
    /// for bytes that were not UTF-8, since writing it would destroy them.
    pub fn replace(&self, text: &str) -> Option<Vec<u8>> {
        let mut old: Vec<&[u8]> = self.file[self.range()].lines_with_terminator().collect();
        // Blank lines at the end were not shown, so they stay.
        while old.pop_if(|line| line.trim().is_empty()).is_some() {}
        let end = self.range.start + old.iter().map(|line| line.len()).sum::<usize>();
        let shown: Vec<String> = old.iter().map(|line| self.show(line)).collect();
        let new: Vec<String> =
            text.trim_end().lines().map(|line| line.trim_end().to_owned()).collect();
        let newline = newline(self.file);

        let mut file = self.file[..self.range.start].to_vec();
        for operation in capture_diff_slices(Algorithm::Myers, &shown, &new) {
            let (tag, from, to) = operation.as_tag_tuple();
            for (offset, line) in new[to].iter().enumerate() {
                match tag {
                    DiffTag::Equal => file.extend(old[from.start + offset]),
                    _ if line.contains(char::REPLACEMENT_CHARACTER) => return None,
                    _ => file.extend([&self.restore(line), newline].concat()),
                }
                if !file.ends_with(b"\n") {
                    file.extend(newline);
                }
            }
        }
        if old.last().is_some_and(|line| !line.ends_with(b"\n")) && file.ends_with(newline) {
            file.truncate(file.len() - newline.len());
        }
        file.extend(&self.file[end..]);
        Some(file)
    }
}

/// The line end that a file uses.
pub(super) fn newline(file: &[u8]) -> &'static [u8] {
    if file.lines_with_terminator().next().is_some_and(|line| line.ends_with(b"\r\n")) {
        b"\r\n"
    } else {
        b"\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{Grammar, Outline};

    /// Rewrites the first function by replacing `from` with `to` in what the model would see.
    fn edit(file: &[u8], from: &str, to: &str) -> Option<bstr::BString> {
        let excerpt =
            Excerpt::function(file, Outline::of(Grammar::Python, file).functions[0].range.clone());
        excerpt.replace(&excerpt.text().replace(from, to)).map(Into::into)
    }

    #[test]
    fn a_method_keeps_its_tabs_line_ends_and_latin_1() {
        let file = b"class A:\r\n\tdef f(self):\r\n\t\t# caf\xe9 \r\n\t\treturn 1\r\n\r\nx = 2\r\n";
        let wanted = b"class A:\r\n\tdef f(self):\r\n\t\t# caf\xe9 \r\n\t\tif x:\r\n\t\t\treturn 2\r\n\r\nx = 2\r\n";
        assert_eq!(edit(file, "return 1", "if x:\n        return 2").unwrap(), &wanted[..]);
    }

    #[test]
    fn a_byte_order_mark_and_a_missing_last_newline_stay() {
        let file = b"\xef\xbb\xbfdef f():\n    return 1";
        assert_eq!(edit(file, "1", "2").unwrap(), &b"\xef\xbb\xbfdef f():\n    return 2"[..]);
        assert_eq!(Excerpt::whole(file).text(), "def f():\n    return 1");
    }

    #[test]
    fn a_changed_line_with_undecodable_bytes_is_refused() {
        assert_eq!(edit(b"def f():\n    return '\xe9' + 1\n", "1", "2"), None);
    }

    #[test]
    fn an_unchanged_rewrite_changes_no_byte() {
        for file in [&b"a \r\n\n\tb\n\n\n"[..], b"", b"\n", b"a\r\nb", b"\xff\n"] {
            let whole = Excerpt::whole(file);
            assert_eq!(whole.replace(&whole.text()).unwrap(), file);
        }
    }
}
