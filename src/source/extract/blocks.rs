//! Splits a reply into blocks that may be code. Models misplace code fences, so the text outside
//! fences is kept too, and is split at each line of prose.

use std::sync::LazyLock;

use regex::Regex;

use crate::source::Language;

#[derive(Debug, Default)]
pub struct CodeBlock {
    /// The block's text, with its common indentation removed.
    pub text: String,
    /// The language tag on its opening fence, if any.
    pub tag: String,
    pub fenced: bool,
    /// False if the reply ended inside it.
    pub closed: bool,
}

impl CodeBlock {
    pub fn may_be(&self, language: Language) -> bool {
        const OTHER: &str = "tests bash sh shell console output json diff toml";
        match Language::of_task(&self.tag) {
            Some(tagged) => tagged == language,
            None => !OTHER.split(' ').any(|other| self.tag.eq_ignore_ascii_case(other)),
        }
    }
}

/// A fence that opens, alone or after a sentence.
static OPENER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:[^`]*[:.!]\s*|\s*)(`{3,}|~{3,})[ \t]*([^`]*)$").expect("a valid pattern")
});
/// Matches CodeLlama's `[PYTHON]` and `[/PYTHON]` markers, and similar ones.
static BRACKET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\[(/?)(PYTHON|JAVASCRIPT|JAVA|CPP|RUST|GO|SQL|CODE|TESTS)\]")
        .expect("a valid pattern")
});
/// A line that starts as a sentence, a heading or a list item does.
static PROSE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^ {0,2}(\*\*|[-*] |\d+\. |`|[A-Z][a-z'’]*([,!.]( |$)|:$|: [^=]*$| [^ =(]).*[^{;]$|[A-Z][a-z]+[:.!]$)")
        .expect("a valid pattern")
});

pub fn split(reply: &str) -> Vec<CodeBlock> {
    let reply = reply.replace("\r\n", "\n");
    let mut cutter = Cutter::default();
    let mut rest = &*reply;
    for line in reply.split_inclusive('\n') {
        rest = &rest[line.len()..];
        cutter.take(line.trim_end_matches('\n'), rest);
    }
    cutter.cut(false);
    cutter.blocks
}

#[derive(Default)]
struct Cutter<'a> {
    blocks: Vec<CodeBlock>,
    lines: Vec<&'a str>,
    open: Option<Fence<'a>>,
    /// The closing delimiter of the multi-line string that is open after the last line, if any.
    quote: Option<&'static str>,
}

struct Fence<'a> {
    /// The fence's backticks or tildes. It is empty for a marker such as `[PYTHON]`.
    mark: &'a str,
    indent: usize,
    tag: &'a str,
}

impl<'a> Cutter<'a> {
    fn take(&mut self, line: &'a str, rest: &str) {
        let bare = line.trim();
        if self.quote.is_some() {
            self.push(line, rest);
        } else if let Some(tag) = BRACKET
            .captures(line)
            .filter(|tag| bare.starts_with(&tag[0]) || bare.ends_with(&tag[0]))
        {
            let (whole, [slash, name]) = tag.extract();
            let (before, after) = line.split_once(whole).unwrap_or_default();
            self.take(before, rest);
            self.cut(true);
            self.open = slash.is_empty().then_some(Fence { mark: "", indent: 0, tag: name });
            self.take(after.trim_start(), rest);
        } else if let Some(code) = self.before_closer(line, rest) {
            self.push(code, rest);
            self.cut(true);
        } else if let Some(fence) = self.opener(line) {
            // If the opening fence was part of the prompt, the reply's only fence closes the block.
            let introduced =
                self.lines.iter().all(|line| line.trim().is_empty() || line.ends_with(':'));
            let closes = fence.tag.is_empty()
                && self.blocks.is_empty()
                && !introduced
                && !rest.contains(fence.mark);
            let (opens, closed) =
                if closes { (None, Some(fence)) } else { (Some(fence), self.open.take()) };
            self.open = closed;
            self.cut(true);
            self.open = opens;
        } else if let Some(inline) =
            bare.strip_prefix("```").and_then(|bare| bare.strip_suffix("```"))
        {
            let tagged = inline.split_once(' ').filter(|(tag, _)| Language::of_task(tag).is_some());
            let (tag, code) = tagged.unwrap_or(("", inline));
            self.cut(true);
            self.open = Some(Fence { mark: "```", indent: 0, tag });
            self.push(code, rest);
            self.cut(true);
        } else if self.open.is_none() && PROSE.is_match(line) {
            self.cut(true);
        } else if let Some(open) = &mut self.open
            && self.lines.is_empty()
            && open.tag.is_empty()
            && Language::of_task(bare).is_some()
        {
            open.tag = bare;
        } else {
            self.push(line, rest);
        }
    }

    fn push(&mut self, line: &'a str, rest: &str) {
        self.quote = open_quote(self.quote, line, rest);
        if !(self.lines.is_empty() && line.trim().is_empty()) {
            self.lines.push(line);
        }
    }

    /// If `line` closes the open fence, the code that stands before the closer.
    fn before_closer(&self, line: &'a str, rest: &str) -> Option<&'a str> {
        let open = self.open.as_ref().filter(|open| !open.mark.is_empty())?;
        let code = line.trim_end().strip_suffix(open.mark)?.trim_end_matches(['`', '~']);
        let quoted = ["#", "//", "*"].iter().any(|comment| code.trim_start().starts_with(comment));
        let closes = if code.trim().is_empty() { code.len() < open.indent + 4 } else { !quoted };
        // If a string opens earlier on this line, the fence is part of that string, provided that a
        // later fence can close the block.
        let is_in_string = open_quote(None, code, rest).is_some() && rest.contains(open.mark);
        (closes && !is_in_string).then_some(code)
    }

    fn opener(&self, line: &'a str) -> Option<Fence<'a>> {
        let (_, [mark, info]) = OPENER.captures(line)?.extract();
        let indent = indent_of(line);
        let nested = self.open.as_ref().is_some_and(|open| {
            mark.len() < open.mark.len()
                || indent > open.indent + 2
                || !line.trim_start().starts_with(mark)
        });
        let tag = info.split([' ', ':', ',', '{']).next().unwrap_or_default();
        // One or two spaces at the very start of a reply do not count as indentation.
        let indent = if self.blocks.is_empty() && indent <= 2 { 0 } else { indent };
        (!nested).then_some(Fence { mark, indent, tag })
    }

    fn cut(&mut self, closed: bool) {
        let lines = std::mem::take(&mut self.lines);
        let fence = self.open.take();
        if !lines.is_empty() {
            let tag = fence.as_ref().map_or("", |fence| fence.tag).to_owned();
            self.blocks.push(CodeBlock {
                text: flush_left(&lines),
                tag,
                fenced: fence.is_some(),
                closed,
            });
        }
    }
}

/// The closing delimiter of the multi-line string that is open after `line`, if any. An opening
/// quote that is never closed in `rest` does not count as a string.
fn open_quote(mut open: Option<&'static str>, mut line: &str, rest: &str) -> Option<&'static str> {
    const QUOTES: [(&str, &str); 4] =
        [("\"\"\"", "\"\"\""), ("'''", "'''"), ("r#\"", "\"#"), ("R\"(", ")\"")];
    loop {
        let opening = |(opener, closer)| Some((line.find(opener)?, str::len(opener), Some(closer)));
        let next = match open {
            Some(closer) => line.find(closer).map(|at| (at, closer.len(), None)),
            None => QUOTES.into_iter().filter_map(opening).min(),
        };
        let Some((at, length, now)) = next else { return open.filter(|it| rest.contains(it)) };
        line = &line[at + length..];
        open = now;
    }
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}

/// Removes the common indentation. The first line's indentation is unreliable, because chat
/// templates trim it and tokenizers add to it.
fn flush_left(lines: &[&str]) -> String {
    // A function's body may be followed by other functions, which are flush left already.
    let is_head = |line: &&str| ["def ", "class ", "@"].iter().any(|it| line.starts_with(it));
    if let Some(end) = lines.iter().position(is_head)
        && indent_of(lines[0]) >= 4
    {
        return flush_left(&lines[..end]) + &lines[end..].join("\n") + "\n";
    }
    let first = lines[0];
    let rest = &lines[1..];
    let indents = || rest.iter().filter(|line| !line.trim().is_empty()).map(|line| indent_of(line));
    let own = indent_of(first);
    let second = indents().next().unwrap_or(0);
    // If the block starts indented, ignore its unindented lines. They are inside a string, or
    // belong to a helper function that follows.
    let least = indents().filter(|indent| own < 4 || *indent > 0).min().unwrap_or(0);
    let opens = first.trim_end().ends_with([':', '{', '(', '[', ','])
        || first.contains(": #")
        || first.contains(":  #");
    let margin = if opens && second == least { own.min(least.saturating_sub(1)) } else { least };
    let margin = if own >= 4 { margin.min(own) } else { margin };
    let rest = rest.iter().map(|line| &line[indent_of(line).min(margin)..]);
    [first.trim_start()].into_iter().chain(rest).flat_map(|line| [line, "\n"]).collect()
}
