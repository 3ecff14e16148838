//! The grammar of a reply that edits files, as a state machine over bytes.
//!
//! ```text
//! reply = block ("\n"? block)*
//! block = PATH "\n<<<<<<< SEARCH\n" search "=======\n" replace ">>>>>>> REPLACE\n"
//! ```
//!
//! The last line feed is optional, and a blank line may follow it. [`super::excerpts`] decides what
//! `search` can be. The grammar has no dead ends: every text that it accepts can be completed.

use std::sync::Arc;

use super::excerpts::{Excerpts, SearchText};
use crate::error::{Error, Result};
use crate::generation::EditableFile;

const OPENING: &[u8] = b"<<<<<<< SEARCH\n";
const DIVIDER: &[u8] = b"=======\n";
const CLOSING: &[u8] = b">>>>>>> REPLACE";
const FENCE: &[u8] = b"```";
/// The length of the run of one character that each marker starts with.
const RUN: usize = 7;
/// A line of a replacement that starts with this much of the closing marker is the closing marker.
const CLOSING_START: &[u8] = b">>>>";

#[derive(Clone)]
pub struct Grammar {
    files: Arc<Vec<Target>>,
    state: GrammarState,
}

/// A file that blocks may name.
#[derive(Clone)]
struct Target {
    /// The path and the opening marker.
    header: Vec<u8>,
    excerpts: Excerpts,
    /// Whether a line of the excerpts starts with a code fence, so that a replacement may have one.
    has_fences: bool,
}

#[derive(Clone)]
enum GrammarState {
    /// These bytes must come next, and then the reply is in the other state.
    Fixed(Vec<u8>, Box<GrammarState>),
    /// `column` bytes have been written, with which the headers of all of `files` start.
    Header { files: Vec<usize>, column: usize },
    /// `divider` is the number of bytes in the current line, if that line may yet be the divider.
    Search { file: usize, text: SearchText, divider: Option<usize> },
    /// `line` is the start of the current line, as far as a marker could reach.
    Replace { file: usize, line: Vec<u8> },
    /// The closing marker has been written, and this many line feeds after it.
    Between { line_feeds: usize },
}

impl Grammar {
    /// Starts a reply that opens with `lead`. `can_write` says which bytes the model has a token
    /// for.
    pub fn new(files: &[EditableFile], lead: &str, can_write: impl Fn(u8) -> bool) -> Result<Self> {
        let is_writable = |bytes: &[u8]| bytes.iter().all(|&byte| can_write(byte));
        let mut targets: Vec<Target> = Vec::new();
        for EditableFile { path, .. } in files {
            let header = [path.as_bytes(), b"\n", OPENING].concat();
            if path.is_empty() || path.contains('\n') || !is_writable(&header) {
                return Err(Error::Input(format!(
                    "the model cannot write the path {path:?} in a reply; rename that file"
                )));
            }
            if targets.iter().any(|target| target.header == header) {
                continue;
            }
            let entries = files.iter().filter(|file| file.path == *path);
            let texts = Vec::from_iter(entries.flat_map(|file| &file.excerpts).map(String::as_str));
            let mut lines = texts.iter().flat_map(|text| text.lines());
            let has_fences = lines.any(|line| line.as_bytes().starts_with(FENCE));
            let excerpts = Excerpts::new(&texts, |line| is_writable(line) && !is_marker(line));
            targets.push(Target { header, excerpts, has_fences });
        }
        let header = GrammarState::Header { files: (0..targets.len()).collect(), column: 0 };
        Ok(Self { files: Arc::new(targets), state: fixed(lead.as_bytes(), header) })
    }

    /// Returns the grammar after `bytes`, or `None` if they cannot come next.
    pub fn after(&self, bytes: &[u8]) -> Option<Self> {
        bytes.iter().try_fold(self.clone(), |grammar, &byte| grammar.push(byte))
    }

    /// Returns whether the reply is inside a replacement, where nearly any byte may come next.
    pub fn is_free(&self) -> bool {
        matches!(self.state, GrammarState::Replace { .. })
    }

    pub fn may_end(&self) -> bool {
        matches!(self.state, GrammarState::Between { .. })
    }

    /// Returns whether the reply has to end, because no further block is possible.
    pub fn must_end(&self) -> bool {
        self.may_end() && self.open_files().is_empty()
    }

    /// Returns the bytes that can come next, in ascending order.
    pub fn next_bytes(&self) -> Vec<u8> {
        let of_headers = |files: &[usize], column: usize| {
            Vec::from_iter(files.iter().map(|&file| self.files[file].header[column]))
        };
        let mut bytes = match &self.state {
            GrammarState::Fixed(bytes, _) => vec![bytes[0]],
            GrammarState::Header { files, column } => of_headers(files, *column),
            GrammarState::Search { file, text, divider } => {
                let of_lines = text.next_bytes(&self.files[*file].excerpts);
                of_lines.chain(divider.map(|column| DIVIDER[column])).collect()
            }
            GrammarState::Replace { file, line } => {
                (0..=u8::MAX).filter(|&byte| self.in_replace(*file, line, byte).is_some()).collect()
            }
            GrammarState::Between { .. } if self.must_end() => Vec::new(),
            GrammarState::Between { line_feeds: 0 } => vec![b'\n'],
            GrammarState::Between { line_feeds: 1 } => {
                [vec![b'\n'], of_headers(&self.open_files(), 0)].concat()
            }
            GrammarState::Between { .. } => of_headers(&self.open_files(), 0),
        };
        bytes.sort_unstable();
        bytes.dedup();
        bytes
    }

    /// Returns the text that must come next, up to the first point at which there is a choice.
    pub fn forced(&self) -> Vec<u8> {
        let mut text = Vec::new();
        let mut grammar = self.clone();
        while !grammar.is_free()
            && !grammar.may_end()
            && let [byte] = grammar.next_bytes()[..]
        {
            text.push(byte);
            grammar = grammar.push(byte).expect("the grammar offered this byte");
        }
        text
    }

    /// Ends the current replacement: `rest` must come next, and then the closing marker. The caller
    /// sees to it that the marker then starts a line.
    pub fn close(&mut self, rest: &[u8]) {
        self.state = fixed(&[rest, CLOSING].concat(), GrammarState::Between { line_feeds: 0 });
    }

    /// Returns the files that another block could name.
    fn open_files(&self) -> Vec<usize> {
        (0..self.files.len()).filter(|&file| self.files[file].excerpts.is_open()).collect()
    }

    fn push(mut self, byte: u8) -> Option<Self> {
        self.state =
            match std::mem::replace(&mut self.state, GrammarState::Between { line_feeds: 0 }) {
                GrammarState::Fixed(bytes, then) => fixed(bytes.strip_prefix(&[byte])?, *then),
                GrammarState::Header { files, column } => self.in_header(files, column, byte)?,
                GrammarState::Search { file, text, divider } => {
                    self.in_search(file, text, divider, byte)?
                }
                GrammarState::Replace { file, line } => self.in_replace(file, &line, byte)?,
                GrammarState::Between { line_feeds: line_feeds @ ..2 } if byte == b'\n' => (!self
                    .must_end())
                .then_some(GrammarState::Between { line_feeds: line_feeds + 1 })?,
                GrammarState::Between { line_feeds: 0 } => return None,
                GrammarState::Between { .. } => self.in_header(self.open_files(), 0, byte)?,
            };
        Some(self)
    }

    fn in_header(&self, mut files: Vec<usize>, column: usize, byte: u8) -> Option<GrammarState> {
        files.retain(|&file| self.files[file].header[column] == byte);
        let file = *files.first()?;
        let Target { header, excerpts, .. } = &self.files[file];
        if column + 1 < header.len() {
            return Some(GrammarState::Header { files, column: column + 1 });
        }
        let text = SearchText::new(excerpts);
        let divider = text.may_end().then_some(0);
        Some(GrammarState::Search { file, text, divider })
    }

    fn in_search(
        &mut self,
        file: usize,
        mut text: SearchText,
        divider: Option<usize>,
        byte: u8,
    ) -> Option<GrammarState> {
        let divider = divider.filter(|&column| DIVIDER[column] == byte).map(|column| column + 1);
        if divider == Some(DIVIDER.len()) {
            Arc::make_mut(&mut self.files)[file].excerpts.mark_used(&text);
            return Some(GrammarState::Replace { file, line: Vec::new() });
        }
        if !text.push(&self.files[file].excerpts, byte) && divider.is_none() {
            return None;
        }
        let divider = if byte == b'\n' { text.may_end().then_some(0) } else { divider };
        Some(GrammarState::Search { file, text, divider })
    }

    fn in_replace(&self, file: usize, line: &[u8], byte: u8) -> Option<GrammarState> {
        let mut line = [line, &[byte]].concat();
        let is_stray_fence = line == FENCE && !self.files[file].has_fences;
        if is_stray_fence || line == OPENING[..RUN] || line == DIVIDER {
            return None;
        }
        if line == CLOSING_START {
            return Some(fixed(&CLOSING[line.len()..], GrammarState::Between { line_feeds: 0 }));
        }
        line.truncate(if byte == b'\n' { 0 } else { DIVIDER.len() });
        Some(GrammarState::Replace { file, line })
    }
}

fn fixed(bytes: &[u8], then: GrammarState) -> GrammarState {
    if bytes.is_empty() { then } else { GrammarState::Fixed(bytes.to_vec(), Box::new(then)) }
}

/// Returns whether a reader of the reply would take this line of a file for a marker.
fn is_marker(line: &[u8]) -> bool {
    line.trim_ascii_end() == &DIVIDER[..RUN]
        || line.starts_with(&OPENING[..RUN])
        || line.starts_with(&CLOSING[..RUN])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grammar(files: &[(&str, &[&str])]) -> Grammar {
        let file = |&(path, excerpts): &(&str, &[&str])| EditableFile {
            path: path.into(),
            excerpts: excerpts.iter().map(|&text| text.into()).collect(),
        };
        Grammar::new(&Vec::from_iter(files.iter().map(file)), "", |byte| byte != 4).unwrap()
    }

    fn block(path: &str, search: &str, replace: &str) -> String {
        format!("{path}\n<<<<<<< SEARCH\n{search}=======\n{replace}>>>>>>> REPLACE\n")
    }

    fn accepts(grammar: &Grammar, reply: &str) -> bool {
        grammar.after(reply.trim_end().as_bytes()).is_some_and(|grammar| grammar.may_end())
    }

    /// Returns whether blocks with these searches, in this order, are a reply for the file `f`.
    fn searches(excerpts: &[&str], texts: &[&str]) -> bool {
        let blocks = texts.iter().map(|search| block("f", search, "new\n"));
        accepts(&grammar(&[("f", excerpts)]), &blocks.collect::<String>())
    }

    #[test]
    fn a_search_is_whole_consecutive_lines_of_one_excerpt() {
        let excerpts = ["ab\n\ncd\n", "ef\ngh"];
        for search in ["", "ab\n", "\ncd\n", "ab\n\ncd\n", "ef\ngh\n"] {
            assert!(searches(&excerpts, &[search]), "{search:?}");
        }
        for search in ["a\n", "b\n", "\n", "ab\ncd\n", "cd\nef\n", "zz\n"] {
            assert!(!searches(&excerpts, &[search]), "{search:?}");
        }
    }

    #[test]
    fn an_ambiguous_search_goes_on_until_it_is_unique_or_cannot_go_on() {
        assert!(!searches(&["x\na\nx\nb\n"], &["x\n"]));
        assert!(searches(&["x\na\nx\nb\n"], &["x\nb\n"]));
        assert!(searches(&["x\na\nx\n"], &["x\n", "x\na\n"]));
        assert!(searches(&["x\na\nx\nb\n"], &["a\n", "x\n", "x\nb\n"]));
        // The first `x` is used, but a reader of the reply would still find it.
        assert!(!searches(&["x\na\nx\nb\n"], &["x\na\n", "x\n"]));
    }

    #[test]
    fn no_line_is_searched_twice_and_no_file_is_appended_to_twice() {
        assert!(searches(&["a\nb\n"], &["b\n", "", "a\n"]));
        assert!(!searches(&["a\nb\n"], &["b\n", "a\nb\n"]));
        assert!(!searches(&["a\nb\n"], &["", ""]));
    }

    #[test]
    fn a_line_that_is_a_marker_or_has_no_tokens_cannot_be_searched() {
        let excerpts = ["Heading\n=======\n========\n\u{4}\n>>>>>>> theirs\n"];
        assert!(searches(&excerpts, &["Heading\n", "========\n"]));
        assert!(!searches(&excerpts, &["\u{4}\n"]) && !searches(&excerpts, &[">>>>>>> theirs\n"]));
        let after = grammar(&[("f", &excerpts)]).after(b"f\n<<<<<<< SEARCH\nH").unwrap();
        assert_eq!(after.forced(), b"eading\n=======\n");
    }

    #[test]
    fn a_replacement_holds_no_marker_and_a_fence_only_if_the_file_has_one() {
        let grammar = grammar(&[("a.py", &["x\n"]), ("b.md", &["```\n"])]);
        for replace in ["", "\n", ">>> 1\n", "========\n", "======\n", " ```\n", "a >>>> b\n"] {
            assert!(accepts(&grammar, &block("a.py", "", replace)), "{replace:?}");
        }
        for replace in ["=======\n", "a\n<<<<<<< b\n", ">>>> b\n", "```\n"] {
            assert!(!accepts(&grammar, &block("a.py", "", replace)), "{replace:?}");
        }
        assert!(accepts(&grammar, &block("b.md", "", "```sh\n")));
    }

    #[test]
    fn text_is_forced_up_to_the_next_choice() {
        let grammar = grammar(&[("src/a", &["one\nonly\n"]), ("src/ab", &[])]);
        let forced = |text: &str| grammar.after(text.as_bytes()).unwrap().forced();
        assert_eq!(forced(""), b"src/a");
        assert_eq!(forced("src/ab"), b"\n<<<<<<< SEARCH\n=======\n");
        assert_eq!(forced("src/a\n<<<<<<< SEARCH\no"), b"n");
        assert_eq!(forced("src/a\n<<<<<<< SEARCH\none"), b"\n");
        assert_eq!(forced("src/a\n<<<<<<< SEARCH\n=======\n>>>>"), b">>> REPLACE");
    }

    #[test]
    fn a_reply_may_end_after_a_block_and_must_when_nothing_is_left() {
        let grammar = grammar(&[("f", &["a\n\n"])]);
        let first = block("f", "a\n", "");
        let after = |text: &str| grammar.after(text.as_bytes());
        assert!(!grammar.may_end() && after(&format!("{first}\n\n")).is_none());
        for text in [first.trim_end(), &first, &format!("{first}\n")] {
            assert!(after(text).is_some_and(|it| it.may_end() && !it.must_end()));
        }
        let both = format!("{first}\n{}", block("f", "", ""));
        assert!(after(both.trim_end()).unwrap().must_end());
    }

    #[test]
    fn a_path_that_cannot_be_written_is_refused() {
        for path in ["", "a\nb", "\u{4}"] {
            let files = [EditableFile { path: path.into(), excerpts: Vec::new() }];
            assert!(matches!(Grammar::new(&files, "", |byte| byte != 4), Err(Error::Input(_))));
        }
    }
}
