//! Where the string literals and comments of some code are.
//!
//! Blank lines, final spaces and indentation are layout in code, but they are data inside a string.
//! The code is scanned rather than parsed, because a model's reply is often only a fragment, and
//! may open a string that a later line closes.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::Language;

/// One line of code, without its line end.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CodeLine<'a> {
    /// The line's text. Trailing whitespace is removed unless it is inside a string.
    pub text: &'a str,
    /// Its indentation is part of a string.
    pub starts_in_string: bool,
    /// It is blank, and leaving it out would not change the program.
    pub is_layout: bool,
}

fn scanner(language: Language) -> &'static Regex {
    const COMMENTS: &str = r"//.*|/\*(?s:.)*?\*/";
    const QUOTED: &str = r#""(?:\\(?s:.)|[^"\\\n])*"|'(?:\\(?s:.)|[^'\\\n])*'"#;
    /// A string that may span lines, and may still be open at the end of the code.
    fn long(quote: &str) -> String {
        format!(r"{quote}(?:\\(?s:.)|[^\\])*?(?:{quote}|\z)")
    }
    fn raw(open: &str, close: &str) -> String {
        format!(r"{open}(?s:.)*?(?:{close}|\z)")
    }
    static SCANNERS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
        let hashes = ["###", "##", "#", ""];
        let rust = hashes.map(|it| raw(&format!(r#"\bb?r{it}""#), &format!("\"{it}"))).join("|");
        [
            format!("#.*|{}|{}|{QUOTED}", long("\"\"\""), long("'''")),
            format!(r"{COMMENTS}|{rust}|{}|'(?:\\.|[^'\\])'", long("\"")),
            format!("{COMMENTS}|{}|{QUOTED}", long("`")),
            format!("{COMMENTS}|{}|{QUOTED}", raw("`", "`")),
            format!("{COMMENTS}|{}|{QUOTED}", raw(r#"R"\w*\("#, r#"\)\w*""#)),
            format!("{COMMENTS}|{}|{QUOTED}", long("\"\"\"")),
        ]
        .map(|pattern| Regex::new(&pattern).expect("the pattern is ours"))
    });
    &SCANNERS[match language {
        Language::Python => 0,
        Language::Rust => 1,
        Language::JavaScript | Language::TypeScript | Language::Tsx => 2,
        Language::Vue | Language::Svelte => 2,
        Language::Go => 3,
        Language::C | Language::Cpp | Language::Sql => 4,
        Language::Java => 5,
    }]
}

/// The bytes of each string and comment, and whether it is prose: a comment or a docstring.
fn scan(language: Language, code: &str) -> Vec<(Range<usize>, bool)> {
    let mut found: Vec<(Range<usize>, bool)> = Vec::new();
    // The last character before the present match that is neither blank nor in a comment.
    let mut previous = None;
    for token in scanner(language).find_iter(code) {
        let between = &code[found.last().map_or(0, |it| it.0.end)..token.start()];
        let between = between.trim_end_matches(['r', 'u']);
        previous = between.trim_end().chars().next_back().or(previous);
        let is_comment = token.as_str().starts_with(['#', '/']);
        let starts_line = between.trim_end_matches([' ', '\t']).ends_with('\n');
        let is_docstring = language == Language::Python
            && ["\"\"\"", "'''"].iter().any(|quote| token.as_str().starts_with(quote))
            && (previous.is_none() || previous == Some(':') && starts_line);
        previous = if is_comment { previous } else { Some('"') };
        found.push((token.range(), is_comment || is_docstring));
    }
    found
}

/// The bytes of each string literal with its quotes. Docstrings are left out.
pub fn strings(language: Language, code: &str) -> Vec<Range<usize>> {
    scan(language, code).into_iter().filter(|(_, is_prose)| !is_prose).map(|it| it.0).collect()
}

/// The lines of `code`. Without a language, all whitespace is kept, because any of it may be data.
pub fn code_lines(language: Option<Language>, code: &str) -> Vec<CodeLine<'_>> {
    // A newline is appended so that, if the code leaves a string open, its last line ends inside
    // it.
    let strings = language.map(|it| strings(it, &format!("{code}\n"))).unwrap_or_default();
    let is_in_string = |at: usize| {
        let next = strings.get(strings.partition_point(|it| it.end <= at));
        next.is_some_and(|it| it.start < at)
    };
    let starts = code.split_inclusive('\n').scan(0, |end, line| {
        *end += line.len();
        Some(*end - line.len())
    });
    let line = |(text, start): (_, usize)| {
        let ends_in_data = language.is_none() || is_in_string(start + str::len(text));
        let text = if ends_in_data { text } else { str::trim_end(text) };
        let is_layout = text.is_empty() && !ends_in_data;
        CodeLine { text, starts_in_string: is_in_string(start), is_layout }
    };
    code.lines().zip(starts).map(line).collect()
}

/// `code` with spaces in place of its comments and docstrings. Every byte keeps its offset.
pub fn without_prose(language: Language, code: &str) -> String {
    blanked(code, scan(language, code).into_iter().filter(|it| it.1).map(|it| it.0))
}

/// The same, with spaces in place of its strings too.
pub fn without_text(language: Language, code: &str) -> String {
    blanked(code, scan(language, code).into_iter().map(|it| it.0))
}

/// `code` with spaces in place of some ranges, which are in order and may overlap. Line ends stay.
pub fn blanked(code: &str, ranges: impl Iterator<Item = Range<usize>>) -> String {
    let mut blanked = String::with_capacity(code.len());
    for range in ranges {
        let [start, end] =
            [range.start, range.end].map(|it| code.ceil_char_boundary(it).max(blanked.len()));
        blanked += &code[blanked.len()..start];
        blanked.extend(code[start..end].bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }));
    }
    blanked += &code[blanked.len()..];
    blanked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blanks_are_data_inside_a_string_of_each_language_and_layout_outside() {
        for (language, open, close) in [
            (Language::Python, "f'''", "'''"),
            (Language::Rust, "r#\"", "\" \"#"),
            (Language::Rust, "f::<'a>('\"') + \"", "\""),
            (Language::TypeScript, "`", "\\``"),
            (Language::Go, "`", "\\`"),
            (Language::Cpp, "R\"x(", ")x\""),
            (Language::Java, "\"\"\"", "\"\"\""),
        ] {
            let code = format!("x = {open}a \n\n  b{close} \n\ny ");
            let lines = code_lines(Some(language), &code);
            assert!(lines[0].text.ends_with("a ") && lines[2].text.ends_with(close), "{code}");
            let flags = Vec::from_iter(lines.iter().map(|it| (it.starts_in_string, it.is_layout)));
            let code_line = (false, false);
            let string_line = (true, false);
            let blank = (false, true);
            assert_eq!(flags, [code_line, string_line, string_line, blank, code_line], "{code}");
        }
    }

    #[test]
    fn a_docstring_and_quotes_in_a_comment_are_no_strings() {
        let code = "def f():  # '''\n    r'''Doc.\n\n    '''\n    return 'é'";
        assert_eq!(strings(Language::Python, code).len(), 1);
        let words = |text: String| Vec::from_iter(text.split_whitespace()).join(" ");
        assert_eq!(words(without_prose(Language::Python, code)), "def f(): r return 'é'");
        assert_eq!(without_text(Language::Python, code).len(), code.len());
    }
}
