//! Splits a reply into its SEARCH/REPLACE blocks, its requests to see code, and its explanation.

use super::EditError;
use crate::text::regex;

/// One edit of one file.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct EditBlock {
    /// The path as the model wrote it. It is empty if there was none.
    pub path: String,
    /// The lines to replace. With none, the block creates the file or adds to its end.
    pub search: Vec<String>,
    pub replace: Vec<String>,
}

fn is_opening(line: &str) -> bool {
    regex!(r"^\s*<{5,9} ?SEARCH\s*$").is_match(line)
}

fn is_closing(line: &str) -> bool {
    regex!(r"^\s*>{5,9} ?REPLACE\s*$").is_match(line)
}

pub fn is_fence(line: &str) -> bool {
    line.trim_start().starts_with("```")
}

/// Returns the path that a line consists of or ends with, without any Markdown around it.
pub fn path_in(line: &str) -> Option<&str> {
    let bare = line.trim().trim_matches(['#', '*', '`', ':', ' ']);
    let path =
        regex!(r"^[^\s`'\x22:]+$|^[^\s`:]+ [^\s`:]*/[^\s`:]+$|[\w@./-]+\.\w+$").find(bare)?;
    Some(path.as_str()).filter(|it| !it.ends_with('.') && !is_closing(line))
}

/// Returns the blocks in order. If the reply was cut off inside a block, that one is left out.
pub fn parse(reply: &str) -> Result<Vec<EditBlock>, EditError> {
    let lines = Vec::from_iter(reply.lines());
    let mut blocks = Vec::<EditBlock>::new();
    let mut done = 0;
    while let Some(start) = (done..lines.len()).find(|&at| is_opening(lines[at])) {
        let end =
            (start + 1..lines.len()).find(|&at| is_closing(lines[at]) || is_opening(lines[at]));
        let end = match end {
            Some(end) if is_closing(lines[end]) => end,
            None if !blocks.is_empty() => break,
            _ => {
                return Err(EditError::Malformed(
                    "A block does not end with `>>>>>>> REPLACE`.".into(),
                ));
            }
        };
        let mut above = lines[done..start].iter().rev().filter(|it| !it.trim().is_empty());
        let named = above.find(|it| !is_fence(it)).and_then(|line| path_in(line));
        let path =
            named.or(blocks.last().map(|it| it.path.as_str())).unwrap_or_default().to_owned();
        let (search, replace) = halves(&lines[start + 1..end]).ok_or_else(|| {
            EditError::Malformed("A block has no `=======` between its old and new lines.".into())
        })?;
        blocks.push(EditBlock { path, search, replace });
        done = end + 1;
    }
    Ok(blocks)
}

/// Splits a block at its divider. A heading may be underlined with the same characters. It is then
/// usually in both halves, so the divider is the middle one of those lines.
fn halves(body: &[&str]) -> Option<(Vec<String>, Vec<String>)> {
    let dividers = Vec::from_iter((0..body.len()).filter(|&at| body[at].trim_end() == "======="));
    let inexact = || body.iter().position(|it| regex!(r"^\s*={5,9}\s*$").is_match(it));
    let at = dividers.get(dividers.len().saturating_sub(1) / 2).copied().or_else(inexact)?;
    let owned = |lines: &[&str]| Vec::from_iter(lines.iter().map(|&it| it.to_owned()));
    let is_blank = body[..at].iter().all(|it| it.trim().is_empty());
    Some((if is_blank { Vec::new() } else { owned(&body[..at]) }, owned(&body[at + 1..])))
}

fn show_request(line: &str) -> Option<&str> {
    let found = regex!(r"^[\s`*-]*SHOW:?\s+`?([^`]+?)[\s`*]*$").captures(line)?;
    Some(found.get(1)?.as_str())
}

/// Returns what follows `SHOW` on each line that starts with it.
pub fn show_requests(reply: &str) -> Vec<&str> {
    reply.lines().filter_map(show_request).collect()
}

/// Returns the reply's prose: what comes before its first edit or, failing that, after its last.
pub fn explanation(reply: &str) -> String {
    let lines = Vec::from_iter(reply.lines().filter(|it| show_request(it).is_none()));
    let is_code = |line: &&str| is_fence(line) || line.starts_with("<<<<<") || is_closing(line);
    let first = lines.iter().position(is_code).unwrap_or(lines.len());
    let is_heading = |line: &str| {
        line.trim().is_empty() || path_in(line).is_some() && !line.trim().contains(' ')
    };
    let end = lines[..first].iter().rposition(|it| !is_heading(it)).map_or(0, |last| last + 1);
    let prose = match lines.iter().rposition(is_code) {
        Some(last) if end == 0 && !is_opening(lines[last]) => &lines[last + 1..],
        _ => &lines[..end],
    };
    prose.join("\n").trim().to_owned()
}
