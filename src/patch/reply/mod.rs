//! Reads a patch of any shape from a model's reply.
//!
//! The reply may hold SEARCH/REPLACE blocks, a unified diff, or whole definitions. The last two are
//! converted to blocks, so that one piece of code matches, guards and applies them all.

mod blocks;
mod definitions;
mod matching;
#[cfg(test)]
mod tests;
mod unified;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use self::blocks::EditBlock;
pub use self::blocks::{explanation, show_requests};
use self::matching::Replacement;
use super::evasion::names_runner;
use super::guard::without_test_edits;
use super::{Patch, Snapshot};
use crate::source::{Language, has_elision, origins, with_imports};
use crate::text::regex;
use crate::workspace::source_file::SourceFile;

/// The lines of each file that a model has seen, counted from 0.
pub type ShownLines = BTreeMap<PathBuf, BTreeSet<usize>>;

/// Why a reply gives no patch.
#[derive(Debug, Clone, PartialEq)]
pub enum EditError {
    /// It holds no edit in any known form.
    NoEdits,
    /// An edit is not well formed, or does not match the files. The text is written for the model.
    Malformed(String),
    /// The edits match, but are not allowed or change nothing. The text is written for the model.
    Refused(String),
}

/// Returns the patch of `snapshot`, with the edits of `reply` made on top of it.
pub fn read_patch(
    reply: &str,
    snapshot: &Snapshot,
    shown: &ShownLines,
) -> Result<Patch, EditError> {
    let reply = reply.replace("\r\n", "\n");
    let mut blocks = blocks::parse(&reply)?;
    if blocks.is_empty() {
        blocks = unified::parse(&reply);
    }
    if blocks.is_empty() {
        // A code block is often only a quotation, so one that does not apply is not an error.
        let blocks = definitions::parse(&reply, snapshot, shown);
        return apply(&blocks, snapshot, shown).or(Err(EditError::NoEdits));
    }
    match apply(&blocks, snapshot, shown) {
        // After a failed patch, a model often writes its next one against the original code.
        Err(error @ EditError::Malformed(_)) if !snapshot.patch().is_empty() => {
            let original = snapshot.with(&Patch::default());
            apply(&blocks, &original, &renumbered(shown, snapshot, &original)).or(Err(error))
        }
        applied => applied,
    }
}

/// Converts the lines that were shown of the code `from` to the lines of the code `to` that equal or
/// replace them.
pub fn renumbered(shown: &ShownLines, from: &Snapshot, to: &Snapshot) -> ShownLines {
    let mut shown = shown.clone();
    let changes = from.patch().changes().chain(to.patch().changes());
    for path in BTreeSet::from_iter(changes.map(|it| it.0)) {
        let Some(seen) = shown.get_mut(path) else { continue };
        let [old, new] = [from, to].map(|code| code.read(path).unwrap_or_default());
        let kept = origins(&old, &new).into_iter().enumerate().filter(|it| seen.contains(&it.1));
        *seen = kept.map(|it| it.0).collect();
    }
    shown
}

fn apply(
    blocks: &[EditBlock],
    snapshot: &Snapshot,
    shown: &ShownLines,
) -> Result<Patch, EditError> {
    let mut by_file = BTreeMap::<PathBuf, Vec<&EditBlock>>::new();
    for block in blocks {
        let of_file = by_file.entry(file_of(block, snapshot, shown)?).or_default();
        if of_file.iter().all(|it| (&it.search, &it.replace) != (&block.search, &block.replace)) {
            of_file.push(block);
        }
    }
    let mut patch = snapshot.patch().clone();
    let mut edits_tests = false;
    for (path, blocks) in by_file {
        let new_file = SourceFile::new(path.clone(), None, snapshot.may_create(&path));
        let file = snapshot.file(&path).unwrap_or(&new_file);
        if file.marks.is_test {
            edits_tests = true;
            continue;
        }
        if !file.is_editable {
            let verb = if file.bytes.is_some() { "edited" } else { "created" };
            return Err(EditError::Refused(format!("`{}` may not be {verb}.", path.display())));
        }
        let edited = edit_file(file, &blocks, shown.get(&path).unwrap_or(&BTreeSet::new()))?;
        let guarded = without_test_edits(file, &edited);
        edits_tests |= guarded != edited;
        patch = snapshot.with(&patch).patch_with(&path, &guarded);
    }
    match patch == *snapshot.patch() {
        true if edits_tests => Err(EditError::Refused(
            "The tests, their helpers and their settings may not change. Change the code under test.".into(),
        )),
        true => Err(EditError::Refused("Those edits leave the code as it was.".into())),
        false => Ok(patch),
    }
}

/// Finds the file that a block means. Models shorten paths, and sometimes leave them out.
fn file_of(
    block: &EditBlock,
    snapshot: &Snapshot,
    shown: &ShownLines,
) -> Result<PathBuf, EditError> {
    let written = Path::new(block.path.trim_start_matches("./"));
    let is_new = block.search.is_empty() && !block.path.is_empty();
    if snapshot.file(written).is_some() || is_new {
        return Ok(written.into());
    }
    let holds_search = |path: &&PathBuf| {
        let Some(file) = snapshot.file(path) else { return false };
        let is_meant = block.path.is_empty() || path.ends_with(written) || written.ends_with(path);
        is_meant && matching::find(&file.shown_lines(), block, &shown[*path], &[]).is_ok()
    };
    match Vec::from_iter(shown.keys().filter(holds_search))[..] {
        [path] => Ok(path.clone()),
        _ if block.path.is_empty() => Err(EditError::Malformed(
            "Each block needs the file's path, alone on the line above `<<<<<<< SEARCH`.".into(),
        )),
        _ => Err(EditError::Malformed(format!(
            "There is no file `{}`. Use a path exactly as it was shown.",
            block.path
        ))),
    }
}

/// Returns the contents of `file` with its blocks applied.
fn edit_file(
    file: &SourceFile,
    blocks: &[&EditBlock],
    shown: &BTreeSet<usize>,
) -> Result<Vec<u8>, EditError> {
    let name = file.path.display();
    let language = Language::of(&file.path);
    let old = file.shown_lines();
    let mut replacements = Vec::<Replacement>::new();
    for block in blocks {
        let used: Vec<Range<usize>> = replacements.iter().map(|it| it.lines.clone()).collect();
        replacements.push(match block.search.is_empty() {
            true => appended(language, &old, &block.replace),
            false => matching::find(&old, block, shown, &used)
                .map_err(|why| EditError::Malformed(format!("A SEARCH for `{name}` {why}")))?,
        });
    }
    replacements.sort_by_key(|it| it.lines.start);
    let mut new = old.clone();
    for Replacement { lines, text } in replacements.iter().rev() {
        new.splice(lines.clone(), text.iter().cloned());
    }
    let [old, new] = [old, new].map(|lines| lines.join("\n"));

    let refuse = |why: String| Err(EditError::Refused(why));
    if has_elision(language, &old, &new) {
        return refuse(format!(
            "An edit of `{name}` has a comment in place of code. Write every line out."
        ));
    } else if names_runner(file, &old, &new) {
        return refuse(format!(
            "`{name}` is not a test, so it must not use or detect the test runner."
        ));
    }
    let Some(mut edited) = file.window(0..file.text().len()).replace(&new) else {
        return refuse(format!(
            "A changed line of `{name}` has bytes that are not UTF-8. Leave that line as it is."
        ));
    };
    // A unified diff cannot create a file that has no line at all.
    if edited.is_empty() && file.bytes.is_none() {
        edited.push(b'\n');
    }
    let added = Vec::from_iter(replacements.into_iter().flat_map(|it| it.text)).join("\n");
    Ok(match language {
        Some(language) => with_imports(language, file.text(), edited, &added),
        None => edited,
    })
}

/// Adds `text` to the end of a file. A definition gets the usual blank lines before it.
fn appended(language: Option<Language>, old: &[String], text: &[String]) -> Replacement {
    let definition =
        regex!(r"^(@|#\[|///|/\*\*|(async|def|class|pub|fn|impl|func|function|export)\b)");
    let gap = match language {
        _ if old.is_empty() || !text.first().is_some_and(|it| definition.is_match(it)) => 0,
        Some(Language::Python) => 2,
        Some(_) => 1,
        None => 0,
    };
    Replacement { lines: old.len()..old.len(), text: [&vec![String::new(); gap], text].concat() }
}
