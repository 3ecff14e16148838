//! Finds the lines of a file on which things are defined. All lines are counted from 1.

use std::ops::Range;

use super::source_file::SourceFile;
use crate::source::indentation;
use crate::text::regex;

/// A function, constant or type of a file.
pub struct NamedItem<'a> {
    pub name: &'a str,
    pub class: Option<&'a str>,
    /// The line that names it.
    pub heading: usize,
    /// All its lines, with the comments and decorators above it.
    pub lines: Range<usize>,
    pub is_type: bool,
}

impl SourceFile {
    /// Its functions, constants and types, in order. Tests are included.
    pub fn items(&self) -> Vec<NamedItem<'_>> {
        let code = self.bare_code();
        let ends = Vec::from_iter(code.match_indices('\n').map(|(at, _)| at));
        let line_at = |offset: usize| 1 + ends.partition_point(|&end| end < offset);
        let functions = self
            .outline
            .functions
            .iter()
            .map(|it| (&it.name, &it.class, it.preamble_start, &it.range));
        let constants = self
            .outline
            .definitions
            .iter()
            .map(|it| (&it.name, &it.class, it.preamble_start, &it.range));
        let mut items =
            Vec::from_iter(functions.chain(constants).map(|(name, class, start, range)| {
                NamedItem {
                    name,
                    class: class.as_deref(),
                    heading: line_at(range.start),
                    lines: line_at(start)..line_at(range.end.saturating_sub(1)) + 1,
                    is_type: false,
                }
            }));
        let lines = Vec::from_iter(code.lines());
        let declaration = regex!(
            r"(?m)^[ \t]*(?:[\w()]+ )*?(?:class|struct|enum|trait|interface|type|union|macro_rules!) (\w+)"
        );
        for name in declaration.captures_iter(code).filter_map(|it| it.get(1)) {
            let heading = line_at(name.start());
            let above = lines[..heading - 1].iter().rev();
            let attributes = above.take_while(|it| it.trim_start().starts_with(['@', '#'])).count();
            let lines = heading - attributes..heading + block_length(&lines[heading - 1..]);
            items.push(NamedItem {
                name: name.as_str(),
                class: None,
                heading,
                lines,
                is_type: true,
            });
        }
        items.sort_by_key(|it| it.heading);
        items
    }

    /// The lines from its first import to its last one at the top of the file.
    pub fn import_lines(&self) -> Range<usize> {
        let import = regex!(
            r"^(import|from|use|pub use|(pub )?mod \w+;|extern|package|#include)\b|\brequire\("
        );
        let first_function =
            self.outline.functions.first().map_or(self.text().len(), |it| it.range.start);
        let lines = Vec::from_iter(self.bare_code()[..first_function].lines());
        let Some(first) = lines.iter().position(|it| import.is_match(it)) else { return 1..1 };
        let last = lines.iter().rposition(|it| import.is_match(it)).unwrap_or(first);
        first + 1..last + 1 + block_length(&lines[last..])
    }
}

/// The number of lines in the statement that starts `lines`: those that are indented further, and
/// the brackets that open and close them.
fn block_length(lines: &[&str]) -> usize {
    let is_inside = |line: &&&str| {
        line.trim().is_empty()
            || indentation(line) > indentation(lines[0])
            || indentation(line) == indentation(lines[0])
                && line.trim_start().starts_with(['{', '}', ')', ']'])
    };
    let inside = lines[1..].iter().take_while(is_inside).count();
    1 + lines[1..1 + inside].iter().rposition(|it| !it.trim().is_empty()).map_or(0, |last| last + 1)
}
