//! Matches the SEARCH text of a block against the excerpts of a file, one byte at a time.
//!
//! The text is whole consecutive lines of one excerpt, none of which an earlier block has used. It
//! may end when it has a line that is not blank, and either matches only one place or has a match
//! that cannot be made longer. An empty text appends to the file, which is allowed once.

use std::ops::Range;
use std::sync::Arc;

/// The lines of a file that the model was shown, and what a reply has used of them.
#[derive(Clone)]
pub struct Excerpts {
    /// Each line with its line feed. An empty entry, which counts as used, follows each excerpt.
    lines: Arc<[Vec<u8>]>,
    is_used: Vec<bool>,
    is_appended_to: bool,
}

impl Excerpts {
    /// Lines that are not `is_searchable` count as used from the start.
    pub fn new(texts: &[&str], is_searchable: impl Fn(&[u8]) -> bool) -> Self {
        let mut lines = Vec::new();
        for text in texts {
            let whole = text.split_terminator('\n').map(|line| [line.as_bytes(), b"\n"].concat());
            lines.extend(whole.chain([Vec::new()]));
        }
        let is_used = lines.iter().map(|line| line.is_empty() || !is_searchable(line)).collect();
        Self { lines: lines.into(), is_used, is_appended_to: false }
    }

    /// Returns whether another block for this file is possible.
    pub fn is_open(&self) -> bool {
        !self.is_appended_to || (0..self.lines.len()).any(|line| self.can_start_at(line))
    }

    /// Records that a block's search has ended with `text`, which [may end](SearchText::may_end).
    pub fn mark_used(&mut self, text: &SearchText) {
        let lines = text.place.clone().expect("the divider is offered only where a search may end");
        self.is_appended_to |= lines.is_empty();
        self.is_used[lines].fill(true);
    }

    /// Returns whether a search that starts at `line` can reach a line that is not blank.
    fn can_start_at(&self, line: usize) -> bool {
        let mut unused = (line..self.lines.len()).take_while(|&line| !self.is_used[line]);
        unused.any(|line| !self.is_blank(line))
    }

    fn is_blank(&self, line: usize) -> bool {
        String::from_utf8_lossy(&self.lines[line]).trim().is_empty()
    }
}

/// The SEARCH text that has been written so far.
#[derive(Clone)]
pub struct SearchText {
    matches: Vec<LineMatch>,
    /// The number of whole lines, and the number of bytes after them.
    lines: usize,
    column: usize,
    is_blank: bool,
    /// The lines that the whole lines of the text stand for, if the search may end after them.
    place: Option<Range<usize>>,
}

/// A place in the excerpts that has the text.
#[derive(Clone, Copy)]
struct LineMatch {
    first_line: usize,
    /// A match that runs into used lines cannot be chosen, but it still makes the text ambiguous.
    is_available: bool,
}

impl SearchText {
    pub fn new(excerpts: &Excerpts) -> Self {
        let at = |line| LineMatch { first_line: line, is_available: excerpts.can_start_at(line) };
        Self {
            matches: (0..excerpts.lines.len()).map(at).collect(),
            lines: 0,
            column: 0,
            is_blank: true,
            place: (!excerpts.is_appended_to).then_some(0..0),
        }
    }

    /// Returns whether the search may end after its last whole line.
    pub fn may_end(&self) -> bool {
        self.place.is_some()
    }

    /// Returns the byte that follows each available match.
    pub fn next_bytes(&self, excerpts: &Excerpts) -> impl Iterator<Item = u8> {
        let available = self.matches.iter().filter(|it| it.is_available);
        available.map(|it| excerpts.lines[it.first_line + self.lines][self.column])
    }

    /// Appends a byte. Returns whether the text still has an available match.
    pub fn push(&mut self, excerpts: &Excerpts, byte: u8) -> bool {
        let line = |it: &LineMatch| &excerpts.lines[it.first_line + self.lines];
        self.matches.retain(|it| line(it).get(self.column) == Some(&byte));
        self.column += 1;
        let is_matched = self.matches.iter().any(|it| it.is_available);
        if is_matched && byte == b'\n' {
            self.end_line(excerpts);
        }
        is_matched
    }

    fn end_line(&mut self, excerpts: &Excerpts) {
        self.is_blank &= excerpts.is_blank(self.matches[0].first_line + self.lines);
        self.lines += 1;
        self.column = 0;
        let is_unique = self.matches.len() == 1;
        let is_longest = |it: &LineMatch| excerpts.is_used[it.first_line + self.lines];
        let chosen =
            self.matches.iter().find(|it| it.is_available && (is_unique || is_longest(it)));
        self.place =
            chosen.filter(|_| !self.is_blank).map(|it| it.first_line..it.first_line + self.lines);
        self.matches.iter_mut().for_each(|it| it.is_available &= !is_longest(it));
    }
}
