//! The source files that are relevant to a failure.
//!
//! A large project is not parsed whole. The index starts from the files that the failure names, and
//! adds files that share identifiers with them. Each file is read and outlined once.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::source::Language;
use crate::source::extract::words;
use crate::testing::suite::Suite;
use crate::workspace::imports::Imported;
use crate::workspace::roles;
use crate::workspace::source_file::SourceFile;

/// A file that is larger than this is assumed to be generated, and is skipped unless the user named
/// it.
const LARGEST_FOUND: u64 = 512 << 10;
/// The bytes that are parsed at each step away from the failure, and the number of steps.
const BYTES_A_HOP: usize = 1 << 20;
const HOPS: usize = 4;
/// An identifier that occurs in more files than this is ignored.
const COMMON: f64 = 200.0;

pub struct SourceIndex(pub Vec<SourceFile>);

impl SourceIndex {
    /// Reads the `named` files and those in `points`. It then adds, in several steps, the files
    /// that share the rarest identifiers with `text`. A small project is read whole. If files or
    /// `folders` are named, nothing else may be edited. Tests are marked later, by `test_code`.
    pub fn gather(
        suite: &Suite,
        named: Vec<SourceFile>,
        folders: &[PathBuf],
        points: &[&str],
        text: &str,
    ) -> Result<Self> {
        let layout = &suite.view.layout;
        if let Some(file) = named.iter().find(|file| !layout.may_edit(&file.path)) {
            return Err(Error::Input(format!(
                "cannot edit {}: it is in a cache, installed dependencies or a huge ignored folder; name the project's own source",
                file.path.display()
            )));
        }
        let names: HashSet<_> =
            points.iter().filter_map(|point| Path::new(point).file_name()).collect();
        let is_pointed_at = |path: &Path| {
            path.file_name().is_some_and(|name| names.contains(name))
                && points.iter().any(|point| is_meant(point, path))
        };
        let is_within = |path: &Path| folders.iter().any(|folder| path.starts_with(folder));
        let is_source = |path: &&Path| {
            named.iter().all(|file| file.path != *path)
                && (is_pointed_at(path) || Language::of(path).is_some())
        };
        let read = |path: &Path| {
            Some((path.to_owned(), read_text(&layout.root.join(path), || suite.read(path))?))
        };
        let is_aside =
            |path: &&Path| roles::is_aside(path) && !is_pointed_at(path) && !is_within(path);
        let (aside, plain): (Vec<_>, Vec<_>) = layout.files().filter(is_source).partition(is_aside);
        let mut sources: Vec<_> = plain.into_par_iter().filter_map(read).collect();
        let imported = imported_folders(&aside, &sources);
        let is_own = |path: &&Path| {
            roles::aside_folders(path).all(|it| imported.contains(roles::name(it)))
                && !roles::is_third_party(&layout.root, path)
        };
        sources.par_extend(aside.par_iter().copied().filter(is_own).filter_map(read));
        let (mut next, mut unparsed): (Vec<_>, Vec<_>) =
            sources.into_par_iter().partition(|(path, _)| is_pointed_at(path));

        let finds_its_own = named.is_empty() && folders.is_empty();
        let mut files = named;
        let mut wanted: HashSet<String> = words(text).map(Into::into).collect();
        for hop in 0..HOPS {
            let is_small = hop == 0
                && unparsed.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()
                    <= HOPS * BYTES_A_HOP;
            next.extend(if is_small {
                std::mem::take(&mut unparsed)
            } else {
                take_closest(&mut unparsed, &wanted)
            });
            if next.is_empty() && hop > 0 {
                break;
            }
            files.par_extend(next.par_drain(..).map(|(path, bytes)| {
                let is_editable =
                    (finds_its_own || is_within(&path)) && !roles::is_tool_setting(&path);
                SourceFile::new(path, Some(bytes), is_editable)
            }));
            let functions = files.iter().flat_map(|file| &file.outline.functions);
            let reached = functions.filter(|function| {
                wanted.contains(&function.name) || function.is_test && text.contains(&function.name)
            });
            wanted
                .extend(Vec::from_iter(reached.flat_map(|function| function.uses.keys().cloned())));
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Self(files))
    }

    pub fn position(&self, path: &Path) -> Option<usize> {
        self.0.binary_search_by(|file| file.path.as_path().cmp(path)).ok()
    }

    pub fn file(&self, path: &Path) -> Option<&SourceFile> {
        self.position(path).map(|at| &self.0[at])
    }

    /// The position of the file that a traceback means by the path `printed`.
    pub fn resolve(&self, printed: &str) -> Option<usize> {
        self.position(printed.as_ref())
            .or_else(|| self.0.iter().position(|file| is_meant(printed, &file.path)))
    }
}

/// Calls `read` for the contents of `file`. Returns `None` if the file is too large or is not text.
pub fn read_text(file: &Path, read: impl FnOnce() -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    if file.metadata().is_ok_and(|it| it.len() > LARGEST_FOUND) {
        return None;
    }
    read().filter(|bytes| !bytes.contains(&0))
}

/// The `aside` files are in folders such as `examples`, which seldom hold code under test. This
/// returns the names of those folders that the `sources` import, since they are ordinary packages.
fn imported_folders<'a>(aside: &[&'a Path], sources: &[(PathBuf, Vec<u8>)]) -> HashSet<&'a str> {
    let names = aside.iter().flat_map(|path| roles::aside_folders(path)).map(roles::name);
    let mut names = HashSet::from_iter(names);
    names.retain(|name| {
        sources.par_iter().any(|(path, bytes)| {
            bytes.contains_str(name) && Imported::by(path, &bytes.to_str_lossy()).names(name)
        })
    });
    names
}

/// Whether `printed` can refer to `path`. Java and Go print only a file's name, and cargo prints a
/// path from its package.
fn is_meant(printed: &str, path: &Path) -> bool {
    path.ends_with(printed.trim_start_matches("../").trim_start_matches("./"))
}

fn take_closest(
    files: &mut Vec<(PathBuf, Vec<u8>)>,
    wanted: &HashSet<String>,
) -> Vec<(PathBuf, Vec<u8>)> {
    let shared = |(_, bytes): &(PathBuf, Vec<u8>)| {
        HashSet::<&String>::from_iter(
            words(&bytes.to_str_lossy()).filter_map(|word| wanted.get(word)),
        )
    };
    let shared: Vec<_> = files.par_iter().map(shared).collect();
    let mut counts = HashMap::<_, f64>::new();
    shared.iter().flatten().for_each(|word| *counts.entry(word).or_default() += 1.0);
    let mut scored: Vec<_> = shared
        .iter()
        .map(|words| {
            words
                .iter()
                .map(|word| counts[word])
                .filter(|&count| count <= COMMON)
                .map(f64::recip)
                .sum::<f64>()
        })
        .zip(files.drain(..))
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut closest = Vec::new();
    let mut taken = 0;
    for (score, file) in scored {
        taken += file.1.len();
        if score > 0.0 && taken <= BYTES_A_HOP { closest.push(file) } else { files.push(file) }
    }
    closest
}
