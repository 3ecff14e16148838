//! Learns an edit from one line, so that it can be repeated in lines like it.

use std::cmp::Reverse;
use std::ops::Range;

use similar::{Algorithm, DiffTag, capture_diff_slices};

use crate::text::regex;

/// The number of tokens on each side of a change that are compared in choosing where to repeat it.
const CONTEXT: usize = 2;

/// The changes that turned one line into another, from left to right.
#[derive(Debug, Clone, PartialEq)]
pub struct EditPattern(Vec<TokenChange>);

#[derive(Debug, Clone, PartialEq)]
struct TokenChange {
    old: Vec<String>,
    /// The text that takes the place of `old`.
    new: String,
    /// The spaces before and after `new`, where the edit changed them.
    gaps: [Option<String>; 2],
    /// The tokens before and after `old`, each with the nearest first.
    context: [Vec<String>; 2],
    /// Whether the change came before the error's column.
    precedes_error: bool,
}

/// A line, and the byte range of each of its tokens.
struct TokenizedLine<'a> {
    text: &'a str,
    ranges: Vec<Range<usize>>,
    tokens: Vec<&'a str>,
}

impl<'a> TokenizedLine<'a> {
    fn new(text: &'a str) -> Self {
        let found = regex!(r"\w+|[=!<>]=+|&&|\|\||::|->|=>|\S").find_iter(text);
        let (ranges, tokens) = found.map(|it| (it.range(), it.as_str())).unzip();
        Self { text, ranges, tokens }
    }

    /// The spaces before the token at this index. The indentation does not count.
    fn gap(&self, at: usize) -> Range<usize> {
        let end = self.ranges.get(at).map_or(self.text.trim_end().len(), |it| it.start);
        at.checked_sub(1).map_or(end, |before| self.ranges[before].end)..end
    }

    /// The index of the token at a column, which counts characters from 1.
    fn at_column(&self, column: Option<usize>) -> usize {
        let offset = self.text.char_indices().nth(column.unwrap_or(1).saturating_sub(1));
        offset.map_or(0, |(offset, _)| self.ranges.partition_point(|it| it.end <= offset))
    }

    fn context(&self, tokens: &Range<usize>) -> [Vec<String>; 2] {
        let owned = |it: &&str| (*it).to_owned();
        [
            self.tokens[..tokens.start].iter().rev().take(CONTEXT).map(owned).collect(),
            self.tokens[tokens.end..].iter().take(CONTEXT).map(owned).collect(),
        ]
    }
}

impl EditPattern {
    /// Learns the edit that mended an error at `column` of `old`. Returns `None` if no token changed.
    pub fn between(old: &str, new: &str, column: Option<usize>) -> Option<Self> {
        let [old, new] = [old, new].map(TokenizedLine::new);
        let change = |(_, from, to): (DiffTag, Range<usize>, Range<usize>)| {
            let was = [from.start, from.end].map(|at| &old.text[old.gap(at)]);
            let is = [to.start, to.end].map(|at| &new.text[new.gap(at)]);
            let gaps = match (from.is_empty(), to.is_empty()) {
                // A deletion keeps the spaces on one of its sides.
                (_, true) if is[0] == was[0] => [None, Some("")],
                (_, true) => [Some(""), None],
                (true, _) => is.map(Some),
                _ => [0, 1].map(|side| Some(is[side]).filter(|it| *it != was[side])),
            };
            let text = new.text.get(new.gap(to.start).end..new.gap(to.end).start);
            TokenChange {
                old: old.tokens[from.clone()].iter().map(|&it| it.into()).collect(),
                new: text.unwrap_or_default().into(),
                gaps: gaps.map(|it| it.map(Into::into)),
                context: old.context(&from),
                precedes_error: from.start < old.at_column(column),
            }
        };
        let operations = capture_diff_slices(Algorithm::Myers, &old.tokens, &new.tokens);
        let changes =
            operations.iter().map(|it| it.as_tag_tuple()).filter(|it| it.0 != DiffTag::Equal);
        let changes = Vec::from_iter(changes.map(change));
        (!changes.is_empty()).then_some(Self(changes))
    }

    /// Repeats the edit in a line that has an error at `column`. Returns `None` unless each of its
    /// changes fits the line.
    pub fn apply(&self, line: &str, column: Option<usize>) -> Option<String> {
        let line = TokenizedLine::new(line);
        let error = line.at_column(column);
        let mut edited = String::new();
        let (mut next_token, mut copied) = (0, 0);
        for change in &self.0 {
            let fit = |start: usize| {
                let tokens = start..start + change.old.len();
                (*line.tokens.get(tokens.clone())? == change.old).then_some(())?;
                let sides = line.context(&tokens).into_iter().zip(&change.context);
                let shared =
                    sides.map(|(a, b)| a.iter().zip(b).take_while(|(a, b)| a == b).count());
                let shared: usize = shared.sum();
                let is_on_same_side = (start < error) == change.precedes_error;
                let rank = (is_on_same_side, shared, Reverse(start.abs_diff(error)));
                // Only its neighbours say where an insertion belongs.
                (shared > 0 || !change.old.is_empty()).then_some((rank, tokens))
            };
            let (_, tokens) =
                (next_token..=line.tokens.len()).filter_map(fit).max_by_key(|it| it.0)?;
            let gaps = [line.gap(tokens.start), line.gap(tokens.end)];
            edited += line.text.get(copied..gaps[0].start)?;
            copied = gaps[1].end;
            let gap = |side: usize| {
                change.gaps[side].as_deref().unwrap_or(&line.text[gaps[side].clone()])
            };
            edited.extend([gap(0), &change.new, gap(1)]);
            next_token = tokens.end + 1;
        }
        Some(edited + &line.text[copied..])
    }

    /// Whether two patterns replace the same tokens with the same text, whatever surrounds them.
    pub fn is_like(&self, other: &Self) -> bool {
        self.0.iter().map(|it| (&it.old, &it.new)).eq(other.0.iter().map(|it| (&it.old, &it.new)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A `^` in a line stands before the error's column.
    fn repeat(old: &str, new: &str, other: &str) -> Option<String> {
        let split = |line: &str| (line.replace('^', ""), line.find('^').map(|at| at + 1));
        let [(old, old_column), (other, column)] = [old, other].map(split);
        let pattern = EditPattern::between(&old, new, old_column).unwrap();
        assert_eq!(pattern.apply(&old, old_column).unwrap(), new);
        pattern.apply(&other, column)
    }

    #[test]
    fn an_edit_is_repeated_at_the_place_that_is_most_like_its_own() {
        for [old, new, other, wanted] in [
            [
                "e = f(np.float)",
                "e = f(np.float64)",
                "\ty = float(x) * np.float",
                "\ty = float(x) * np.float64",
            ],
            ["a = np.float", "a = float", "g(np.pi, dtype=np.float)", "g(np.pi, dtype=float)"],
            [
                "M = collections.Mapping",
                "M = collections.abc.Mapping",
                "f(collections.Set)",
                "f(collections.abc.Set)",
            ],
            ["if ^t == str:", "if t is str:", "a == b or ^type(s) == R", "a == b or type(s) is R"],
            [
                "a == ^None",
                "a is None",
                "b == 1 or c == ^None or d == 2",
                "b == 1 or c is None or d == 2",
            ],
            ["f(a, copy=False)", "f(a)", "g(b, dtype=t, copy=False)[0]", "g(b, dtype=t)[0]"],
        ] {
            assert_eq!(repeat(old, new, other).as_deref(), Some(wanted), "{old}");
        }
    }

    #[test]
    fn an_edit_is_not_repeated_unless_all_of_it_fits() {
        assert_eq!(repeat("old(1, 2)", "new(1)", "old(3)"), None);
    }
}
