//! Applies a diff to an excerpt of its file. The excerpt may have been dedented and may omit some
//! lines, so changes are located by their text and not by line number.

use diffy::Line;
use diffy::patch_set::{FilePatch, ParseOptions, PatchSet};

use super::indentation;

/// A run of changed lines, and the nearest unchanged ones. None is blank.
#[derive(Default)]
struct ChangedLines<'a> {
    before: Option<&'a str>,
    removed: Vec<&'a str>,
    added: Vec<&'a str>,
    after: Option<&'a str>,
}

/// Applies `diff` to `lines`. Returns `None` if the diff changes nothing, or if any of its changes
/// does not have a single best match in `lines`.
pub fn carry(diff: &str, lines: &[&str]) -> Option<Vec<String>> {
    let mut lines = Vec::from_iter(lines.iter().map(|&line| line.to_owned()));
    let files =
        PatchSet::parse(diff, ParseOptions::unidiff()).collect::<Result<Vec<_>, _>>().ok()?;
    let changes = changes(&files)?;
    changes.iter().try_for_each(|change| change.make(&mut lines))?;
    (!changes.is_empty()).then_some(lines)
}

fn changes<'a>(files: &'a [FilePatch<'_, str>]) -> Option<Vec<ChangedLines<'a>>> {
    let mut changes = Vec::new();
    for file in files {
        for hunk in file.patch().as_text()?.hunks() {
            let mut open = ChangedLines::default();
            for line in hunk.lines() {
                match *line {
                    Line::Context(text) | Line::Delete(text) | Line::Insert(text)
                        if text.trim().is_empty() => {}
                    Line::Delete(text) => open.removed.push(text.trim_end()),
                    Line::Insert(text) => open.added.push(text.trim_end()),
                    Line::Context(text) => {
                        let next = ChangedLines { before: Some(text), ..ChangedLines::default() };
                        changes.push(ChangedLines {
                            after: Some(text),
                            ..std::mem::replace(&mut open, next)
                        });
                    }
                }
            }
            changes.push(open);
        }
    }
    changes.retain(|it| it.removed != it.added);
    Some(changes)
}

impl ChangedLines<'_> {
    fn make(&self, lines: &mut Vec<String>) -> Option<()> {
        let count = self.removed.len();
        // If a line of the diff matches the line at `at`, returns how far that line was dedented.
        let pair = |text: Option<&'_ str>, at: Option<usize>| {
            let text = text?;
            let line = lines.get(at?)?;
            (text.trim() == line.trim())
                .then(|| indentation(text).saturating_sub(indentation(line)))
        };
        let fit = |at: usize| {
            let removed =
                self.removed.iter().zip(at..).map(|(text, at)| pair(Some(text), Some(at)));
            let around = [pair(self.before, at.checked_sub(1)), pair(self.after, Some(at + count))];
            let margins =
                [removed.collect::<Option<Vec<_>>>()?, around.into_iter().flatten().collect()]
                    .concat();
            (margins.len() > count || lines.len() == count).then(|| (margins.len(), at, margins[0]))
        };
        let mut places = if lines.is_empty() {
            Vec::new()
        } else {
            Vec::from_iter((0..=lines.len()).filter_map(fit))
        };
        places.sort();
        let (_, at, margin) =
            places.pop().filter(|best| places.last().is_none_or(|it| it.0 < best.0))?;
        let moved = self.added.iter().map(|text| text[margin.min(indentation(text))..].to_owned());
        lines.splice(at..at + count, moved);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::diff;

    const FILE: &str = "class A:\n    def f(x):\n        if x:\n            return 1\n\n        y = 2\n        return 1\n";
    const LINES: [&str; 5] =
        ["def f(x):", "    if x:", "        return 1", "    y = 2", "    return 1"];

    fn carried(new: &str) -> Option<String> {
        let diff =
            String::from_utf8(diff("a.py".as_ref(), Some(FILE.as_bytes()), Some(new.as_bytes())));
        carry(&diff.unwrap(), &LINES).map(|lines| lines.join("\n"))
    }

    #[test]
    fn a_change_goes_to_the_line_with_its_neighbours_and_loses_the_margin() {
        let passage = LINES.join("\n");
        let last = carried(&FILE.replace("2\n        return 1", "2\n        return y"));
        assert_eq!(last, Some(passage.replace("2\n    return 1", "2\n    return y")));
        let added = carried(&FILE.replace("1\n\n", "1\n\n        z()\n"));
        assert_eq!(added, Some(passage.replace("    y =", "    z()\n    y =")));
        assert_eq!(
            carried(&FILE.replace("        y = 2\n", "")),
            Some(passage.replace("    y = 2\n", ""))
        );
    }

    #[test]
    fn a_change_elsewhere_or_of_nothing_is_not_carried() {
        assert_eq!(carried(&FILE.replace("class A", "class B")), None);
        assert_eq!(carried(&FILE.replace("\n\n", "\n")), None);
    }
}
