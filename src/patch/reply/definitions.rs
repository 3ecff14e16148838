//! Converts whole definitions in a reply's code blocks to blocks.
//!
//! A function replaces the one of the same name that the model was shown. New functions and imports
//! that come with it go into the same file. A code block under the path of a new file creates it.

use std::ops::Range;
use std::path::Path;

use super::ShownLines;
use super::blocks::{EditBlock, is_fence, path_in};
use crate::patch::Snapshot;
use crate::source::{Function, Language, indentation};
use crate::text::regex;
use crate::workspace::source_file::SourceFile;

pub fn parse(reply: &str, snapshot: &Snapshot, shown: &ShownLines) -> Vec<EditBlock> {
    let lines = Vec::from_iter(reply.lines());
    let fences = Vec::from_iter((0..lines.len()).filter(|&at| is_fence(lines[at])));
    let mut blocks = Vec::<EditBlock>::new();
    for &[open, close] in fences.as_chunks::<2>().0 {
        let code = &lines[open + 1..close];
        let named =
            lines[..open].iter().rfind(|it| !it.trim().is_empty()).and_then(|it| path_in(it));
        let is_new = |path: &&str| {
            snapshot.file(path.as_ref()).is_none() && snapshot.may_create(path.as_ref())
        };
        let mut files = Vec::from_iter(shown.keys().filter_map(|path| snapshot.file(path)));
        files.retain(|file| file.is_editable);
        files.sort_by_key(|file| named.is_none_or(|it| !file.path.ends_with(it)));
        let found = match named.filter(is_new) {
            Some(path) if files.iter().all(|it| !it.path.ends_with(path)) => {
                vec![EditBlock { path: path.into(), search: Vec::new(), replace: owned(code) }]
            }
            _ => files.iter().find_map(|file| edits_of(file, code)).unwrap_or_default(),
        };
        // A reply often quotes a function before it gives the new version, so the last one counts.
        blocks.retain(|old| {
            found.iter().all(|new| (&new.path, &new.search) != (&old.path, &old.search))
        });
        blocks.extend(found);
    }
    blocks
}

fn owned(lines: &[&str]) -> Vec<String> {
    lines.iter().map(|&it| it.into()).collect()
}

/// The edits that `code` makes to `file`. Returns `None` unless it redefines one of its functions.
fn edits_of(file: &SourceFile, code: &[&str]) -> Option<Vec<EditBlock>> {
    let written = parsed(&file.path, code)?;
    let old_lines = file.shown_lines();
    let new_lines = written.shown_lines();
    let path = file.path.to_string_lossy().into_owned();
    let mut blocks = Vec::<EditBlock>::new();
    let mut added = Vec::new();
    let mut done = 0;
    for new in written.outline.functions.iter().filter(|it| !it.is_test) {
        if new.range.start < done {
            continue;
        }
        done = new.range.end;
        let mut namesakes =
            Vec::from_iter(file.outline.functions.iter().filter(|it| it.name == new.name));
        if namesakes.len() > 1 {
            namesakes.retain(|it| it.class == new.class);
        }
        let has_preamble = new.preamble_start < new.range.start;
        let text = &new_lines[lines_of(&written, new, true)];
        match namesakes[..] {
            [] => added.push(text),
            [old] => {
                let search = old_lines[lines_of(file, old, has_preamble)].to_vec();
                blocks.push(EditBlock {
                    path: path.clone(),
                    replace: with_margin(text, &search[0]),
                    search,
                });
            }
            _ => return None,
        }
    }
    let first = blocks.first_mut()?;
    for text in added {
        let is_top_of_python = Language::of(&file.path) == Some(Language::Python)
            && indentation(&first.search[0]) == 0;
        first.replace.extend(vec![String::new(); if is_top_of_python { 2 } else { 1 }]);
        first.replace.extend(with_margin(text, &first.search[0]));
    }
    let import =
        regex!(r"^(import [^{(]*$|import .*[;'\x22]$|from \S+ import [^(]*$|use .*;$|#include )");
    let imports = Vec::from_iter(
        new_lines.iter().filter(|it| import.is_match(it) && !old_lines.contains(it)).cloned(),
    );
    if !imports.is_empty() {
        let at = file.line_at(file.outline.imports_end) - 1;
        let next = old_lines.get(at..).unwrap_or_default();
        match blocks.iter_mut().find(|it| next.starts_with(&it.search)) {
            Some(block) => block.replace = [imports, block.replace.clone()].concat(),
            None if at > 0 => {
                let search = old_lines[..at].to_vec();
                blocks.push(EditBlock {
                    path,
                    replace: [search.clone(), imports].concat(),
                    search,
                });
            }
            None => {
                let search = old_lines[..1].to_vec();
                blocks.push(EditBlock {
                    path,
                    replace: [imports, search.clone()].concat(),
                    search,
                });
            }
        }
    }
    Some(blocks)
}

/// Parses `code` in the language of `path`. A method may parse only inside a class.
fn parsed(path: &Path, code: &[&str]) -> Option<SourceFile> {
    let text = with_margin(&owned(code), "").join("\n") + "\n";
    let versions = [text.clone(), format!("class Methods {{\n{text}}}\n")];
    let mut files =
        versions.into_iter().map(|it| SourceFile::new(path.into(), Some(it.into()), true));
    files.find(|it| !it.outline.has_syntax_error && !it.outline.functions.is_empty())
}

/// A function's lines, counted from 0, with or without the decorators and comments above it.
fn lines_of(file: &SourceFile, function: &Function, with_preamble: bool) -> Range<usize> {
    let start = if with_preamble { function.preamble_start } else { function.range.start };
    let lines = file.lines_of(&(start..function.range.end));
    lines.start - 1..lines.end - 1
}

/// Shifts `lines`, so that the first has the indentation of `model`.
fn with_margin(lines: &[String], model: &str) -> Vec<String> {
    let first =
        lines.iter().find(|it| !it.trim().is_empty()).map_or("", |it| &it[..indentation(it)]);
    let shifted = |line: &String| match line.strip_prefix(first) {
        Some(rest) if !line.trim().is_empty() => format!("{}{rest}", &model[..indentation(model)]),
        _ => line.clone(),
    };
    lines.iter().map(shifted).collect()
}
