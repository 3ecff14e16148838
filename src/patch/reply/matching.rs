//! Finds the lines of a file that a block's SEARCH means.
//!
//! An exact match is tried first. Models also lose indentation, drop blank lines, and quote only part
//! of a line, so each of those is tried next. The replacement then gets the file's own layout.

use std::collections::BTreeSet;
use std::ops::Range;

use similar::{Algorithm, DiffOp, DiffTag, TextDiff, capture_diff_slices};

use super::blocks::EditBlock;
use crate::source::indentation;

/// The least similarity, from 0 to 1, at which other lines are suggested for a SEARCH.
const LEAST_SIMILARITY: f32 = 0.5;

/// New text for some lines of a file, which are counted from 0.
pub struct Replacement {
    pub lines: Range<usize>,
    pub text: Vec<String>,
}

/// Matches a block in `file`, outside the lines that other blocks have `used`. An error's text
/// completes the sentence "A SEARCH for that file …".
pub fn find(
    file: &[String],
    block: &EditBlock,
    shown: &BTreeSet<usize>,
    used: &[Range<usize>],
) -> Result<Replacement, String> {
    let mut levels =
        [exact, ignoring_layout, within_line].into_iter().map(|level| level(file, block));
    let Some(mut found) = levels.find(|it| !it.is_empty()) else {
        return Err(format!("does not match the file.{}", suggestion(file, &block.search, shown)));
    };
    found.retain(|it| {
        used.iter().all(|other| other.end <= it.lines.start || it.lines.end <= other.start)
    });
    let is_shown = |it: &Replacement| it.lines.clone().all(|at| shown.contains(&at));
    if found.iter().any(is_shown) {
        found.retain(is_shown);
    }
    // A model cannot lengthen a SEARCH past the last line that it has seen, or into another block.
    let is_at_limit = |it: &Replacement| {
        let next = it.lines.end;
        is_shown(it) && (!shown.contains(&next) || used.iter().any(|other| other.start == next))
    };
    match found.len() {
        0 => Err("overlaps another block. Each SEARCH is matched against the file as it was before your reply.".into()),
        1 => Ok(found.remove(0)),
        count => found.into_iter().find(is_at_limit).ok_or_else(|| {
            format!("matches {count} places. Add the lines around the one that you mean:\n{}", block.search.join("\n"))
        }),
    }
}

fn exact(file: &[String], EditBlock { search, replace, .. }: &EditBlock) -> Vec<Replacement> {
    let is_same =
        |lines: &[String]| lines.iter().zip(search).all(|(a, b)| a.trim_end() == b.trim_end());
    let starts = file.windows(search.len().max(1)).enumerate().filter(|(_, it)| is_same(it));
    starts
        .map(|(at, _)| Replacement { lines: at..at + search.len(), text: replace.clone() })
        .collect()
}

/// Matches the lines that are not blank, whatever their indentation.
fn ignoring_layout(file: &[String], block: &EditBlock) -> Vec<Replacement> {
    let wanted = Vec::from_iter(block.search.iter().filter(|it| !it.trim().is_empty()));
    let filled = Vec::from_iter((0..file.len()).filter(|&at| !file[at].trim().is_empty()));
    let is_same =
        |lines: &&[usize]| lines.iter().zip(&wanted).all(|(&at, it)| file[at].trim() == it.trim());
    let replacement = |matched: &[usize]| {
        let pairs = Vec::from_iter(
            wanted.iter().zip(matched).map(|(it, &at)| (margin(it), margin(&file[at]))),
        );
        let lines = matched[0]..matched[matched.len() - 1] + 1;
        let new =
            Vec::from_iter(without_shared_blanks(block).iter().map(|it| reindented(it, &pairs)));
        let has_lost_blanks = wanted.len() == block.search.len();
        let text = if has_lost_blanks { with_blank_lines(&file[lines.clone()], &new) } else { new };
        Replacement { lines, text }
    };
    filled.windows(wanted.len().max(1)).filter(is_same).map(replacement).collect()
}

/// Matches a SEARCH of one line that is only a part of a line in the file.
fn within_line(file: &[String], block: &EditBlock) -> Vec<Replacement> {
    let ([old], [new]) = (&block.search[..], &block.replace[..]) else { return Vec::new() };
    let holders = file.iter().enumerate().filter(|(_, line)| line.matches(old.trim()).count() == 1);
    let replacement = |(at, line): (usize, &String)| Replacement {
        lines: at..at + 1,
        text: vec![line.replace(old.trim(), new.trim())],
    };
    holders.map(replacement).collect()
}

fn margin(line: &str) -> &str {
    &line[..indentation(line)]
}

/// The replacement, without the blank lines at its ends that the SEARCH has too.
fn without_shared_blanks(EditBlock { search, replace, .. }: &EditBlock) -> &[String] {
    let are_blank = |(a, b): &(&String, &String)| a.trim().is_empty() && b.trim().is_empty();
    let rest = &replace[search.iter().zip(replace).take_while(are_blank).count()..];
    &rest[..rest.len() - search.iter().rev().zip(rest.iter().rev()).take_while(are_blank).count()]
}

/// Converts a line's indentation. Each pair holds a margin as the model wrote it, and as the file
/// has it.
fn reindented(line: &str, pairs: &[(&str, &str)]) -> String {
    if line.trim().is_empty() {
        return String::new();
    }
    let known = pairs.iter().filter(|(written, _)| line.starts_with(written));
    let Some((written, real)) = known.max_by_key(|(written, _)| written.len()) else {
        let (written, real) = pairs[0];
        let outdent = written.len().saturating_sub(indentation(line));
        let kept = real.chars().count().saturating_sub(if real.contains('\t') {
            outdent / 4
        } else {
            outdent
        });
        return real.chars().take(kept).collect::<String>() + line.trim_start();
    };
    let deeper = &margin(line)[written.len()..];
    let deeper = if real.contains('\t') { deeper.replace("    ", "\t") } else { deeper.into() };
    format!("{real}{deeper}{}", line.trim_start())
}

/// Returns `new` with the blank lines of `old` put back, wherever the line before one was kept.
fn with_blank_lines(old: &[String], new: &[String]) -> Vec<String> {
    let mut lines = Vec::new();
    for (tag, from, to) in
        capture_diff_slices(Algorithm::Myers, old, new).iter().map(DiffOp::as_tag_tuple)
    {
        if tag != DiffTag::Equal {
            lines.extend(old[from].iter().take_while(|it| it.trim().is_empty()).cloned());
        }
        lines.extend_from_slice(&new[to]);
    }
    lines
}

/// Quotes the lines that the model has seen which are most like `search`, if any are close.
fn suggestion(file: &[String], search: &[String], shown: &BTreeSet<usize>) -> String {
    let wanted = search.join("\n");
    let similarity = |a: &str, b: &str| TextDiff::from_words(a.trim(), b.trim()).ratio();
    let longest = (0..search.len()).max_by_key(|&at| search[at].trim().len()).unwrap_or(0);
    let seen = shown.iter().filter(|&&at| at < file.len());
    let scored = seen.map(|&at| (at, similarity(&file[at], &search[longest])));
    let Some((anchor, _)) = scored.max_by(|a, b| a.1.total_cmp(&b.1)) else { return String::new() };
    let start = anchor.saturating_sub(longest);
    let near = shown.range(start..start + search.len()).filter_map(|&at| file.get(at).cloned());
    let near = Vec::from_iter(near).join("\n");
    match similarity(&near, &wanted) >= LEAST_SIMILARITY {
        true => format!(" Did you mean these lines?\n{near}"),
        false => format!(" It starts with:\n{}", search[0]),
    }
}
