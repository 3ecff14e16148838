//! The files that a repair may change: reading them, and writing a patch to them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::workspace::replace;
use crate::error::{Blame, Error, Result};
use crate::problem::{Candidate, Site};
use crate::source::{Excerpt, Outline, diff};

/// Far more than any context holds.
const LARGEST: u64 = 4 << 20;

pub struct Editable {
    pub root: PathBuf,
    /// As they were at the start, by path from the root, with links resolved.
    originals: BTreeMap<PathBuf, Vec<u8>>,
}

impl Editable {
    pub fn read(dir: &Path, files: &[PathBuf]) -> Result<Self> {
        let root = dir.canonicalize().or_input(|| format!("cannot enter -C {}", dir.display()))?;
        if files.is_empty() {
            return Err(Error::Input(
                "name the files that may be edited: restitch fix FILE... -- TEST COMMAND".into(),
            ));
        }
        let originals = files.iter().map(|file| read(&root, file)).collect::<Result<_>>()?;
        Ok(Self { root, originals })
    }

    /// Every editable file as `program` has it.
    pub fn files<'a>(
        &'a self,
        program: &'a Candidate,
    ) -> impl Iterator<Item = (&'a Path, &'a [u8])> {
        self.originals
            .iter()
            .map(|(path, bytes)| (path.as_path(), &program.0.get(path).unwrap_or(bytes)[..]))
    }

    /// `None` if `code` is empty, leaves part of the old code out, or cannot be written.
    pub fn rewrite(&self, program: &Candidate, site: &Site, code: &str) -> Option<Candidate> {
        let (path, bytes) = self.files(program).find(|(path, _)| *path == site.path)?;
        let is_new = |line: &&str| !site.listing.code.contains(line.trim());
        if code.trim().is_empty() || code.lines().filter(is_new).any(is_elision) {
            return None;
        }
        let edited = if site.function.is_some() {
            // What follows the function is a demonstration. Code that does not parse goes in
            // whole, for the tests to say what is wrong with it.
            let outline = Outline::python(code.as_bytes());
            let first = outline.functions.first().filter(|_| !outline.has_syntax_error);
            Excerpt::function(bytes, site.range.clone())
                .replace(first.map_or(code, |f| &code[f.range.clone()]))?
        } else {
            Excerpt::whole(bytes).replace(code)?
        };
        let mut candidate = program.clone();
        candidate.0.insert(path.into(), edited);
        candidate.0.retain(|path, bytes| self.originals[path] != *bytes);
        Some(candidate)
    }

    pub fn diff(&self, candidate: &Candidate) -> Vec<u8> {
        candidate.0.iter().flat_map(|(path, new)| diff(path, &self.originals[path], new)).collect()
    }

    /// Writes a candidate into the user's tree, unless one of its files has changed meanwhile.
    pub fn apply(&self, candidate: &Candidate) -> Result<()> {
        for path in candidate.0.keys() {
            if std::fs::read(self.root.join(path)).ok().as_ref() != self.originals.get(path) {
                return Err(Error::Input(format!(
                    "{} changed during the repair, so nothing was applied; use the diff, or run again",
                    path.display()
                )));
            }
        }
        candidate.0.iter().try_for_each(|(path, bytes)| {
            replace(&self.root.join(path), bytes).or_environment(|| {
                format!("cannot write {}; apply the diff yourself", path.display())
            })
        })
    }
}

fn read(root: &Path, file: &Path) -> Result<(PathBuf, Vec<u8>)> {
    let unreadable = || format!("cannot read {} in {}", file.display(), root.display());
    let refuse = |why: &str| Err(Error::Input(format!("cannot edit {}: {why}", file.display())));
    let path = root.join(file).canonicalize().or_input(unreadable)?;
    let Ok(relative) = path.strip_prefix(root) else {
        return refuse("it is outside the project; give -C a folder that holds it");
    };
    let metadata = path.metadata().or_input(unreadable)?;
    if !metadata.is_file() {
        return refuse("it is not a file; name the source files themselves");
    }
    if metadata.len() > LARGEST {
        return refuse("it is over 4 MiB; name a source file");
    }
    if is_test(relative) {
        return refuse(
            "it is part of the tests, which a repair must not change; name the code under test",
        );
    }
    let bytes = std::fs::read(&path).or_input(unreadable)?;
    if bytes.contains(&0) {
        return refuse("it is binary or UTF-16; save it as UTF-8");
    }
    Ok((relative.into(), bytes))
}

fn is_test(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    ["conftest", "test", "tests", "pytest"].contains(&stem.as_str())
        || stem.starts_with("test_")
        || ["_test", ".test", ".spec"].iter().any(|end| stem.ends_with(end))
}

/// A comment such as `# ... rest of the code`, standing for lines that the model did not write.
fn is_elision(line: &str) -> bool {
    let line = line.trim().to_lowercase();
    let phrases = [
        "rest of the code",
        "rest of the file",
        "rest of the function",
        "existing code",
        "remains the same",
        "remains unchanged",
    ];
    line.starts_with(['#', '/', '.', '<', '-'])
        && phrases.iter().any(|phrase| line.contains(phrase))
}
