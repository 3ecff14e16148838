//! Shows part of a file to a model, and splices the model's rewrite back into the file.
//!
//! The model sees normalised text: UTF-8, `\n` line ends and no outer indentation. The file keeps
//! its own conventions, because each line that the model left unchanged is written back as its
//! original bytes. No encoding is guessed. Whitespace inside a string literal is data, so it is
//! shown and written back exactly.

use std::ops::Range;

use bstr::ByteSlice;
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::Language;
use super::strings::{CodeLine, code_lines};

pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const LEVEL: &str = "    ";

/// Whole lines of a file.
pub struct Excerpt<'a> {
    file: &'a [u8],
    range: Range<usize>,
    /// The common indentation, which is removed from each line before it is shown.
    margin: &'a [u8],
    /// Indents with tabs, which are shown as spaces.
    tabs: bool,
    language: Option<Language>,
}

impl<'a> Excerpt<'a> {
    /// An excerpt that is shown with its original indentation.
    pub fn window(language: Option<Language>, file: &'a [u8], range: Range<usize>) -> Self {
        let start = if file.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        Self { file, range: range.start.max(start)..range.end, margin: b"", tabs: false, language }
    }

    /// A function, shown flush left and indented with spaces, as models write them.
    pub fn function(language: Option<Language>, file: &'a [u8], range: Range<usize>) -> Self {
        let text = &file[range.clone()];
        let margin = &text[..text.len() - text.trim_start_with(|c| c == ' ' || c == '\t').len()];
        let indents_with_tabs = |line: &CodeLine<'_>| {
            let inner = line.text.as_bytes().strip_prefix(margin);
            !line.starts_in_string && inner.is_some_and(|it| it.starts_with(b"\t"))
        };
        let tabs = code_lines(language, &text.to_str_lossy()).iter().any(indents_with_tabs);
        Self { file, range, margin, tabs, language }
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
        self.lines_until(end).join("\n").trim_end_matches('\n').to_owned()
    }

    fn lines_until(&self, end: usize) -> Vec<String> {
        let text = self.file[self.range.start..end].to_str_lossy();
        code_lines(self.language, &text).into_iter().map(|line| self.show(line)).collect()
    }

    fn show(&self, CodeLine { text, starts_in_string, .. }: CodeLine<'_>) -> String {
        if starts_in_string {
            return text.into();
        }
        let line = text.strip_prefix(&*self.margin.to_str_lossy()).unwrap_or(text);
        let body = if self.tabs { line.trim_start_matches('\t') } else { line };
        LEVEL.repeat(line.len() - body.len()) + body
    }

    fn restore(&self, CodeLine { text: line, starts_in_string, .. }: CodeLine<'_>) -> Vec<u8> {
        if line.is_empty() || starts_in_string {
            return line.into();
        }
        let body = if self.tabs { line.trim_start_matches(LEVEL) } else { line };
        let tabs = "\t".repeat((line.len() - body.len()) / LEVEL.len());
        [self.margin, tabs.as_bytes(), body.as_bytes()].concat()
    }

    /// The file with `text` in place of this excerpt. Returns `None` if a changed line contains
    /// U+FFFD, which is how bytes that are not UTF-8 were shown, since writing it would destroy
    /// them.
    pub fn replace(&self, text: &str) -> Option<Vec<u8>> {
        let mut old: Vec<&[u8]> = self.file[self.range()].lines_with_terminator().collect();
        // Blank lines at the end were not shown, so they stay.
        while old.pop_if(|line| line.trim().is_empty()).is_some() {}
        let end = self.range.start + old.iter().map(|line| line.len()).sum::<usize>();
        let shown = self.lines_until(end);
        let shown = Vec::from_iter(shown.iter().map(String::as_str));
        let mut new = code_lines(self.language, text);
        while new.pop_if(|line| line.text.trim().is_empty()).is_some() {}
        let written = Vec::from_iter(new.iter().map(|line| line.text));
        let newline = newline(self.file);

        let mut file = self.file[..self.range.start].to_vec();
        for operation in capture_diff_slices(Algorithm::Myers, &shown, &written) {
            let (tag, from, to) = operation.as_tag_tuple();
            for (offset, line) in new[to].iter().enumerate() {
                match tag {
                    DiffTag::Equal => file.extend(old[from.start + offset]),
                    _ if line.text.contains(char::REPLACEMENT_CHARACTER) => return None,
                    _ => file.extend([&self.restore(*line), newline].concat()),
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
pub fn newline(file: &[u8]) -> &'static [u8] {
    if file.lines_with_terminator().next().is_some_and(|line| line.ends_with(b"\r\n")) {
        b"\r\n"
    } else {
        b"\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Outline;

    fn whole(file: &[u8]) -> Excerpt<'_> {
        Excerpt::window(None, file, 0..file.len())
    }

    /// Rewrites the first function by replacing `from` with `to` in what the model would see.
    fn edit(file: &[u8], from: &str, to: &str) -> Option<bstr::BString> {
        let range = Outline::of(Language::Python, file).functions[0].range.clone();
        let excerpt = Excerpt::function(Some(Language::Python), file, range);
        excerpt.replace(&excerpt.text().replace(from, to)).map(Into::into)
    }

    #[test]
    fn a_method_keeps_its_tabs_line_ends_and_latin_1() {
        let file = b"class A:\r\n\tdef f(self):\r\n\t\t# caf\xe9 \r\n\t\treturn 1\r\n\r\nx = 2\r\n";
        let wanted = b"class A:\r\n\tdef f(self):\r\n\t\t# caf\xe9 \r\n\t\tif x:\r\n\t\t\treturn 2\r\n\r\nx = 2\r\n";
        assert_eq!(edit(file, "return 1", "if x:\n        return 2").unwrap(), &wanted[..]);
    }

    #[test]
    fn the_lines_of_a_string_get_no_margin_and_keep_their_final_spaces() {
        let file = "class A:\n    def f(self):\n        return '''a\nb\n      c'''\n";
        let wanted = file.replace("\nb\n", "\nB \n\n").replace("  c", "  C");
        assert_eq!(edit(file.as_bytes(), "\nb\n      c", "\nB \n\n      C").unwrap(), wanted);
    }

    #[test]
    fn a_byte_order_mark_and_a_missing_last_newline_stay() {
        let file = b"\xef\xbb\xbfdef f():\n    return 1";
        assert_eq!(edit(file, "1", "2").unwrap(), &b"\xef\xbb\xbfdef f():\n    return 2"[..]);
        assert_eq!(whole(file).text(), "def f():\n    return 1");
    }

    #[test]
    fn a_changed_line_with_undecodable_bytes_is_refused() {
        assert_eq!(edit(b"def f():\n    return '\xe9' + 1\n", "1", "2"), None);
    }

    #[test]
    fn an_unchanged_rewrite_changes_no_byte() {
        for file in [&b"a \r\n\n\tb\n\n\n"[..], b"", b"\n", b"a\r\nb", b"\xff\n"] {
            let whole = whole(file);
            assert_eq!(whole.replace(&whole.text()).unwrap(), file);
        }
    }
}
