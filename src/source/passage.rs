//! A passage is the subset of some code's lines that a model is shown. This module maps edits of a
//! passage back to the full code.
//!
//! Blank lines outside strings, the end of a long docstring and lines outside the chosen window
//! would only cost tokens. They are left out of the passage, and are preserved when an edit is
//! applied.

use std::ops::Range;

use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};

use super::{Language, code_lines};

pub struct Passage {
    language: Option<Language>,
    code: Vec<String>,
    /// The length that each line had with its trailing whitespace.
    lengths: Vec<usize>,
    /// Indices into `code`, ascending.
    shown: Vec<usize>,
}

pub fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

impl Passage {
    /// Selects the lines of `code` whose index satisfies `is_shown`, except insignificant blank
    /// ones.
    pub fn new(language: Option<Language>, code: &str, is_shown: impl Fn(usize) -> bool) -> Self {
        let lines = code_lines(language, code);
        let shown = (0..lines.len()).filter(|&at| !lines[at].is_layout && is_shown(at)).collect();
        let lengths = code.split('\n').map(str::len).collect();
        Self { language, lengths, code: lines.iter().map(|line| line.text.into()).collect(), shown }
    }

    /// Splits a reply into lines by the passage's rules, dropping insignificant whitespace. The
    /// reply is taken to start at the passage's line `first`, which may be inside a string.
    pub fn lines_of<'a>(&self, first: usize, reply: &'a str) -> Vec<&'a str> {
        let (above, code) = self.below(first, reply);
        let lines = code_lines(self.language, &code).into_iter().skip(above).zip(reply.lines());
        let kept = lines.filter(|(line, _)| !line.is_layout);
        kept.map(|(line, whole)| &whole[..line.text.len()]).collect()
    }

    /// Re-indents `lines` to the depth of the passage's line `first`. Lines inside a multi-line
    /// string that starts within `lines` are left as they are.
    pub fn indented(&self, first: usize, lines: &[&str]) -> Vec<String> {
        let (above, code) = self.below(first, &(lines.join("\n") + "\n"));
        let scanned = &code_lines(self.language, &code)[above..];
        let is_moved = |at: &usize| {
            !lines[*at].is_empty()
                && (!scanned[*at].starts_in_string || scanned[0].starts_in_string)
        };
        let own = (0..lines.len()).filter(is_moved).map(|at| indentation(lines[at])).min();
        let old = &self.code[self.shown[first]];
        let line = |at: usize| match lines[at].get(own.unwrap_or(0)..) {
            Some(rest) if is_moved(&at) => format!("{}{rest}", &old[..indentation(old)]),
            _ => lines[at].into(),
        };
        (0..lines.len()).map(line).collect()
    }

    /// Returns the number of code lines above the passage's line `first`, and those lines followed
    /// by `text`.
    fn below(&self, first: usize, text: &str) -> (usize, String) {
        let above = self.shown.get(first).map_or(self.code.len(), |&at| at);
        (
            above,
            self.code[..above].iter().map(|line| format!("{line}\n")).collect::<String>() + text,
        )
    }

    pub fn lines(&self) -> Vec<&str> {
        self.shown.iter().map(|&at| self.code[at].as_str()).collect()
    }

    /// Some of the passage's lines, each with its line feed.
    pub fn text(&self, lines: Range<usize>) -> String {
        self.shown[lines].iter().flat_map(|&at| [self.code[at].as_str(), "\n"]).collect()
    }

    /// For each line of the passage, its index in the code.
    pub fn origins(&self) -> &[usize] {
        &self.shown
    }

    /// The passage's line and the column in it of a byte offset in the code, if that line is shown.
    pub fn position(&self, mut offset: usize) -> Option<(usize, usize)> {
        for (at, (line, &length)) in self.code.iter().zip(&self.lengths).enumerate() {
            if offset <= length {
                return Some((self.shown.binary_search(&at).ok()?, offset.min(line.len())));
            }
            offset -= length + 1;
        }
        None
    }

    /// The range of the passage's line `first`, the lines indented under it, and any line that
    /// closes them with a bracket.
    pub fn block(&self, first: usize) -> Range<usize> {
        let lines = self.lines();
        let is_inside = |line: &&&str| indentation(line) > indentation(lines[first]);
        let end = first + 1 + lines[first + 1..].iter().take_while(is_inside).count();
        let is_closing = |line: &&str| line.trim_start().starts_with([')', ']', '}']);
        first..end + usize::from(end > first + 1 && lines.get(end).is_some_and(is_closing))
    }

    /// The whole code, with `new` in place of some of the passage's lines.
    pub fn with(&self, replaced: Range<usize>, new: &[impl AsRef<str>]) -> String {
        let old = self.lines();
        let new = Vec::from_iter(new.iter().map(AsRef::as_ref));
        let mut code = Vec::new();
        let mut done = 0;
        let operations = capture_diff_slices(Algorithm::Myers, &old[replaced.clone()], &new);
        for (tag, from, to) in operations.iter().map(DiffOp::as_tag_tuple) {
            let from = replaced.start + from.start..replaced.start + from.end;
            let start = match tag {
                DiffTag::Equal => continue,
                DiffTag::Insert => self.place_before(from.start, new[to.start]),
                DiffTag::Delete | DiffTag::Replace => self.shown[from.start],
            };
            let start = start.max(done);
            code.extend(self.code[done..start].iter().map(String::as_str));
            code.extend(&new[to]);
            done = from.last().map_or(start, |last| self.shown[last] + 1);
            let is_unseen = |at: &usize| self.shown.binary_search(at).is_err();
            let unseen = (start..done).filter(is_unseen).map(|at| self.code[at].as_str());
            code.extend(unseen.filter(|line| !line.is_empty()));
        }
        code.extend(self.code[done..].iter().map(String::as_str));
        code.join("\n")
    }

    /// The index in the full code at which to insert `line` before the passage's line `index`. If
    /// its indentation puts it in the block above, it goes before the blank lines that end that
    /// block.
    fn place_before(&self, index: usize, line: &str) -> usize {
        let after_previous = index.checked_sub(1).map_or(0, |index| self.shown[index] + 1);
        let Some(&next) = self.shown.get(index) else { return after_previous };
        let is_adjacent = self.code[after_previous..next].iter().all(String::is_empty);
        let is_deeper = indentation(line) > indentation(&self.code[next]);
        if is_adjacent && is_deeper { after_previous } else { next }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_not_shown_survives_any_edit() {
        let code = "f:\n  doc\n  if a:\n    b\n\n  c";
        let passage = Passage::new(Some(Language::Python), code, |line| line != 1);
        assert_eq!(passage.lines(), ["f:", "  if a:", "    b", "  c"]);
        assert_eq!(passage.with(3..3, &["    x"]), "f:\n  doc\n  if a:\n    b\n    x\n\n  c");
        assert_eq!(passage.with(3..3, &["  x"]), "f:\n  doc\n  if a:\n    b\n\n  x\n  c");
        assert_eq!(passage.with(0..4, &["g:", "  c"]), "g:\n  doc\n\n  c");
        assert_eq!(passage.with(4..4, &["  d"]), "f:\n  doc\n  if a:\n    b\n\n  c\n  d");
    }

    #[test]
    fn a_reply_keeps_the_blanks_and_margins_of_its_strings() {
        let passage = Passage::new(Some(Language::Go), "f {\n\tx := `a\n\nb`\n\n}", |_| true);
        assert_eq!(passage.lines(), ["f {", "\tx := `a", "", "b`", "}"]);
        assert_eq!(passage.lines_of(3, "b \n\n` \n\ny "), ["b ", "", "`", "y"]);
        assert_eq!(passage.indented(1, &["x := `", "a`", "y"]), ["\tx := `", "a`", "\ty"]);
    }
}
