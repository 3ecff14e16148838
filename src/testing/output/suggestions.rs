//! Reads the edits that a tool suggests with an error.

use std::ops::Range;

use crate::problem::{Frame, Suggestion};
use crate::text::regex;

/// The suggestions of the error at `frame`. `rest` is what the tool printed below the `message`.
pub fn suggestions(
    message: &str,
    rest: &str,
    frame: &Frame,
    missing: Option<&str>,
) -> Vec<Suggestion> {
    let mut found = Vec::from_iter(inline(rest));
    let helps = rest.split("\nhelp: ").skip(1);
    // Ruff says so if its edit may change what the code does.
    let safe = helps.filter(|it| !regex!(r"unsafe fix|display-only").is_match(it));
    found.extend(safe.filter_map(|help| listed(help, frame, span_end(rest))));
    let named = regex!(r#"(?i)(?:did you mean(?: to write)?:?|maybe) [`'"‘](\w+)[`'"’]"#);
    if let Some((old, new)) = missing.zip(named.captures(message)) {
        found.push(Suggestion::Text { old: old.into(), new: new[1].into() });
    }
    // These leave a gap for a person to fill, or turn an error into a crash.
    let unfinished = regex!(r"/\* .* \*/|todo!|REASON|\.unwrap\(\)|\.expect\(");
    found.retain(|suggestion| match suggestion {
        Suggestion::Text { new, .. } => !unfinished.is_match(new),
        Suggestion::Lines(changes) => {
            let mut lines = changes.iter().flat_map(|it| &it.1);
            let quoted = rest.split("\nhelp: ").next().unwrap_or_default();
            !lines.any(|it| unfinished.find(it).is_some_and(|it| !quoted.contains(it.as_str())))
        }
    });
    found
}

/// rustc writes a short suggestion beside the marks under the code that it replaces.
fn inline(rest: &str) -> Option<Suggestion> {
    let found = regex!(r"(?m)^ *\d+ \| (.*)\n *\| ( *)([-^]+) help: .*: `(.*)`$").captures(rest)?;
    let (_, [code, margin, marks, new]) = found.extract();
    let old = code.chars().skip(margin.len()).take(marks.len()).collect();
    Some(Suggestion::Text { old, new: new.into() })
}

/// The last line of the error's code, if rustc marks several lines.
fn span_end(rest: &str) -> Option<usize> {
    regex!(r"(?m)^ *(\d+) \| \|.*\n *\| \|_+\^").captures(rest)?[1].parse().ok()
}

/// Reads a suggestion that is listed as numbered lines. `-` marks a removed line and `+` an added
/// one. A line with `~` replaces the old one, and so does a plain line if there are no other marks.
fn listed(help: &str, frame: &Frame, span_end: Option<usize>) -> Option<Suggestion> {
    if regex!(r"--> (.+?):\d+").captures(help).is_some_and(|it| it[1] != frame.file) {
        return None;
    }
    let help = help.split("\nnote: ").next()?;
    let rows = regex!(r"(?m)^ *(?:(\d+) ([-+~|])| (-))(?: (.*))?$").captures_iter(help).map(|it| {
        let number = it.get(1).and_then(|it| it.as_str().parse::<isize>().ok());
        let mark = it.get(2).or(it.get(3)).map_or("", |it| it.as_str());
        (number, mark, it.get(4).map_or("", |it| it.as_str()).to_owned())
    });
    let rows = Vec::from_iter(rows);
    let has = |wanted: &str| rows.iter().any(|(_, mark, _)| *mark == wanted);
    let mut next = rows.iter().find_map(|row| row.0)?;
    if let Some(last) = span_end.filter(|_| has("~") && next == frame.line as isize) {
        let lines = rows.iter().map(|row| row.2.clone()).collect();
        return Some(Suggestion::Lines(vec![(frame.line..last + 1, lines)]));
    }
    let has_context = has("-") || has("+") || has("~");
    let mut changes = Vec::<(Range<usize>, Vec<String>)>::new();
    // Removed lines have the numbers of the old file, and the others those of the new one.
    let mut shift = 0;
    for (number, mark, text) in &rows {
        next = number.map_or(next, |it| if *mark == "-" { it } else { next.max(it - shift) });
        let start = usize::try_from(next).ok()?;
        let removed = usize::from(*mark != "+");
        let added = Vec::from_iter((*mark != "-").then(|| text.clone()));
        next += removed as isize;
        shift += added.len() as isize - removed as isize;
        match changes.last_mut() {
            _ if *mark == "|" && has_context => {}
            Some((lines, new)) if lines.end == start => {
                lines.end += removed;
                new.extend(added);
            }
            _ => changes.push((start..start + removed, added)),
        }
    }
    Some(Suggestion::Lines(changes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(rest: &str) -> Vec<Suggestion> {
        suggestions("", rest, &Frame { file: "a".into(), line: 8 }, None)
    }

    fn lines(range: Range<usize>, new: &[&str]) -> Vec<Suggestion> {
        vec![Suggestion::Lines(vec![(range, new.iter().map(|&it| it.into()).collect())])]
    }

    #[test]
    fn each_way_of_listing_an_edit_is_read() {
        for (rest, wanted) in [
            ("\nhelp: import\n  |\n1 + use a::B;\n  |", lines(1..1, &["use a::B;"])),
            (
                "\nhelp: convert\n  |\n8 |     x.into()\n  |      +++++++",
                lines(8..9, &["    x.into()"]),
            ),
            ("\nhelp: remove\n  |\n8 -     return x;\n8 +     x\n  |", lines(8..9, &["    x"])),
            (
                "\nhelp: Split\n  |\n  - import a, b\n1 + import a\n2 + import b\n3 | c\n",
                lines(1..2, &["import a", "import b"]),
            ),
            ("\nhelp: Remove\n  |\n7 | a\n  - import b\n8 | c\n  |", lines(8..9, &[])),
            (
                "\n 9 | |    if b {}\n10 | | }\n   | |_^\nhelp: collapse\n   |\n 8 ~ if a\n 9 ~    && b {}\n",
                lines(8..11, &["if a", "   && b {}"]),
            ),
        ] {
            assert_eq!(read(rest), wanted, "{rest}");
        }
        let inline =
            read("\n8 |   if v.len() == 0 {\n  |      ^^^^^^^^^^^^ help: use: `v.is_empty()`");
        assert_eq!(
            inline,
            [Suggestion::Text { old: "v.len() == 0".into(), new: "v.is_empty()".into() }]
        );
    }

    #[test]
    fn an_edit_that_is_unsafe_or_unfinished_is_left_out() {
        assert!(
            read("\nhelp: Replace\n  - a == None\n8 + a is None\nnote: This is an unsafe fix")
                .is_empty()
        );
        assert!(read("\nhelp: provide the argument\n8 |     f(1, /* u8 */)\n").is_empty());
    }
}
