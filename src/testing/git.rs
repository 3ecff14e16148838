//! Asks git about the user's uncommitted changes. They are evidence of where a bug is, and the user
//! is warned about a patch that undoes one.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::output;
use super::suite::{MEMORY, OUTPUT, Suite};
use crate::cancel::Cancel;
use crate::patch::Patch;
use crate::sandbox::{End, Job, Limits};
use crate::source::undoes;
use crate::workspace::layout::Layout;

/// The most characters of a diff that a prompt carries.
const DIFF_CHARS: usize = 1500;

/// The user's latest changes, as a diff for each file.
pub struct RecentChanges(BTreeMap<PathBuf, String>);

impl RecentChanges {
    /// `diff` comes from [`uncommitted_changes`].
    pub fn new(diff: &str) -> Self {
        let of_file = |part: &str| {
            let (_, rest) = part.split_once("\n+++ ")?;
            let (path, hunks) = rest.split_once('\n')?;
            let path = path.trim_end();
            Some((path.into(), format!("--- {path}\n+++ {path}\n{}\n", hunks.trim_end())))
        };
        Self(diff.split("\ndiff --git ").filter_map(of_file).collect())
    }

    /// The changes to `paths`, in that order, leaving out each file's that is too long to fit.
    pub fn of<'a>(&self, paths: impl Iterator<Item = &'a Path>) -> String {
        let mut seen = HashSet::new();
        let mut all = String::new();
        for diff in paths.filter(|path| seen.insert(*path)).filter_map(|path| self.0.get(path)) {
            if all.len() + diff.len() <= DIFF_CHARS {
                all += diff;
            }
        }
        all
    }
}

/// What `git diff` says of the project, or nothing where it is not in a repository.
pub fn uncommitted_changes(suite: &Suite, cancel: &Cancel) -> String {
    // Unlike `diff`, this never brings the index up to date.
    let line = "-c core.quotepath=off diff-index -p -U0 --relative --no-prefix --no-ext-diff --no-color HEAD";
    let diff = git(suite, line.split(' ').map(Into::into).collect(), cancel);
    output::plain(&String::from_utf8_lossy(&diff.unwrap_or_default()))
}

/// The file and line of each place where `patch` takes back some of an uncommitted change.
pub fn undone_changes<'a>(
    suite: &Suite,
    patch: &'a Patch,
    cancel: &Cancel,
) -> Vec<(&'a Path, usize)> {
    let mut places = Vec::new();
    for (path, file) in patch.changes() {
        let mut name = OsString::from("HEAD:./");
        name.push(path);
        let committed = git(suite, vec!["cat-file".into(), "blob".into(), name], cancel);
        let Some((committed, now)) = committed.zip(file.before.as_ref()) else { continue };
        for edit in file.edits.iter().filter(|it| undoes(it, &committed, now)) {
            let above = now[..edit.span.start].iter().filter(|byte| **byte == b'\n');
            places.push((path, 1 + above.count()));
        }
    }
    places
}

/// Runs git in the sandbox, and returns its output. It is never run for a benchmark task, where it
/// would reveal the bug or describe unrelated changes.
fn git(suite: &Suite, arguments: Vec<OsString>, cancel: &Cancel) -> Option<Vec<u8>> {
    let Layout { root, tops, .. } = &suite.view.layout;
    if suite.task_setup.is_some() || !tops.iter().any(|it| it.join(".git").exists()) {
        return None;
    }
    let scratch = suite.sandbox.scratch().ok()?;
    let words = [vec!["git".into(), "-C".into(), root.into()], arguments].concat();
    let limits = Limits::new(Duration::from_secs(2), MEMORY, OUTPUT);
    let mut job = Job::toolchain(words, scratch.path().into(), limits);
    job.read = tops.iter().cloned().collect();
    let finished = suite.sandbox.run(&job, cancel).ok()?;
    (finished.end == End::Exited(0)).then_some(finished.stdout)
}
