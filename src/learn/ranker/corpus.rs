//! Collects the functions that a ranker is trained and tested on, from folders of source code that
//! is assumed to be correct.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::example::Example;
use crate::digest::of_json;
use crate::error::{Blame, Error, Result};
use crate::source::{Excerpt, Language, Outline, Syntax};
use crate::workspace::roles::{is_aside, is_test};

/// Larger files are skipped, because they are almost always generated.
const LARGEST: u64 = 512 << 10;
/// One file in this many is held out.
const HELD_OUT: usize = 10;
/// A function needs at least two places where a token could be swapped, or it teaches nothing about
/// finding the right one. A function with more than `MOST_TOKENS` is usually a table of data.
const FEWEST_PLACES: usize = 2;
const MOST_TOKENS: usize = 1000;
/// Longer functions are skipped before they are parsed, because a nested function is parsed again
/// for each function that encloses it.
const MOST_BYTES: usize = 32 << 10;
/// The deepest syntax tree that is accepted. candle walks its graph recursively, and the
/// Tree-Transformer's graph is as deep as the tree.
const DEEPEST: usize = 48;

pub struct CorpusFunction {
    pub syntax: Syntax,
    pub code: String,
    pub tokens: usize,
}

impl CorpusFunction {
    /// Parses the function. This is done on demand, because a syntax tree takes many times the
    /// memory of its code.
    pub fn example(&self) -> Example {
        Example::new(&self.syntax, self.code.clone())
    }
}

pub struct Corpus {
    pub training: Vec<CorpusFunction>,
    /// The functions for testing. None of them also appears in `training`.
    pub held_out: Vec<CorpusFunction>,
}

impl Corpus {
    /// Reads the training functions from `folders` and the held-out ones from `test`. If `test` is
    /// empty, some files of `folders` are held out instead.
    pub fn read(folders: &[PathBuf], test: &[PathBuf]) -> Result<Self> {
        let mut files = read(folders)?;
        let mut held = read(test)?;
        if test.is_empty() {
            files.sort_by_cached_key(|functions| of_json(&functions[0].code));
            held = files.split_off(files.len() - (files.len() + HELD_OUT / 2) / HELD_OUT);
        }
        let mut known = HashSet::new();
        let [training, held_out] = [files, held].map(|files| {
            Vec::from_iter(files.into_iter().flatten().filter(|it| known.insert(it.code.clone())))
        });
        Ok(Self { training, held_out })
    }
}

/// Returns the functions of each file that has any. Test files and files that git ignores are
/// skipped.
fn read(folders: &[PathBuf]) -> Result<Vec<Vec<CorpusFunction>>> {
    let mut files = Vec::new();
    for folder in folders {
        let mut walk = ignore::WalkBuilder::new(folder);
        walk.max_filesize(Some(LARGEST)).require_git(false).sort_by_file_name(Ord::cmp);
        walk.filter_entry(|it| {
            !["node_modules", "site-packages"].iter().any(|name| it.file_name() == *name)
        });
        let entries = walk.build().collect::<Result<Vec<_>, _>>();
        let mut entries = entries.or_input(|| format!("cannot read {}", folder.display()))?;
        entries.retain(|it| {
            let within = it.path().strip_prefix(folder).unwrap_or(it.path());
            it.file_type().is_some_and(|it| it.is_file()) && !is_test(within) && !is_aside(within)
        });
        let mut found: Vec<_> =
            entries.par_iter().map(|it| functions(it.path())).collect::<Result<_>>()?;
        found.retain(|it| !it.is_empty());
        if found.is_empty() {
            return Err(Error::Input(format!(
                "{} has no function to learn from; give a folder of Python, Rust, JavaScript, TypeScript, Go, C, C++ or Java that is neither tests nor ignored by git",
                folder.display()
            )));
        }
        files.append(&mut found);
    }
    Ok(files)
}

fn functions(path: &Path) -> Result<Vec<CorpusFunction>> {
    let Some(language) = Language::of(path) else { return Ok(Vec::new()) };
    let bytes = std::fs::read(path).or_input(|| format!("cannot read {}", path.display()))?;
    let outline = Outline::of(language, &bytes);
    let function = |it: &crate::source::Function| {
        let code = Excerpt::function(Some(language), &bytes, it.range.clone()).text();
        let syntax = Syntax::of(Some(language), &code);
        let Example { code, ast, tokens, places, .. } = Example::new(&syntax, code);
        let is_fit = places.len() >= FEWEST_PLACES
            && tokens.len() <= MOST_TOKENS
            && ast.iter().all(|it| it.depth <= DEEPEST);
        is_fit.then_some(CorpusFunction { syntax, code, tokens: tokens.len() })
    };
    Ok(outline
        .functions
        .iter()
        .filter(|it| it.range.len() <= MOST_BYTES && outline.is_tested_code(it))
        .filter_map(function)
        .collect())
}
