//! Asks git what has changed lately. That is evidence of where a bug is, and the user is warned
//! about a patch that undoes an uncommitted change.

use std::collections::HashSet;
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::{ByteSlice, ByteVec};

use super::output;
use super::suite::{MEMORY, OUTPUT, Suite};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::patch::Patch;
use crate::sandbox::{End, Job, Limits};
use crate::source::extract::words;
use crate::source::undoes;
use crate::text::regex;
use crate::workspace::layout::Layout;
use crate::workspace::view::Files;

/// The most commits that are read, and the most files whose commits are asked for.
const MOST_COMMITS: usize = 5;
const MOST_PATHS: usize = 200;

/// One hunk of a diff from an earlier commit to the user's files.
#[derive(Debug, Clone)]
pub struct RecentChange {
    pub path: PathBuf,
    /// Its first line in the file as it is now. For a deletion, it is the line above.
    pub line: usize,
    /// It is 0 for an uncommitted change, 1 for the latest commit that was read, and so on.
    pub age: usize,
    /// Its lines, each after a `-` or a `+`.
    text: String,
}

/// The latest changes to the project, with the newest first.
#[derive(Default)]
pub struct History(pub Vec<RecentChange>);

impl History {
    /// Reads the uncommitted changes. There are none if the project is not in a repository.
    pub fn uncommitted(suite: &Suite, cancel: &Cancel) -> Self {
        Self(changes_since("HEAD", 0, suite, cancel))
    }

    /// Adds the last commits that touched any of `paths`, or any file if there are no paths.
    pub fn add_commits(&mut self, suite: &Suite, paths: &[&Path], cancel: &Cancel) {
        let line = format!(
            "--literal-pathspecs rev-list --first-parent --min-parents=1 -n {MOST_COMMITS} HEAD --"
        );
        let paths =
            if paths.is_empty() || paths.len() > MOST_PATHS { &[Path::new(".")] } else { paths };
        let arguments = line.split(' ').map(Into::into).chain(paths.iter().map(Into::into));
        let commits = git(suite, arguments.collect(), cancel).unwrap_or_default();
        let mut known = HashSet::<_>::from_iter(self.0.iter().map(|it| (it.path.clone(), it.line)));
        for (age, commit) in (1..).zip(String::from_utf8_lossy(&commits).lines()) {
            // A diff to the files themselves has today's line numbers, unlike the commit's own.
            let changes = changes_since(&format!("{commit}^"), age, suite, cancel);
            self.0
                .extend(changes.into_iter().filter(|it| known.insert((it.path.clone(), it.line))));
        }
    }

    /// The changes within `places`, which are ranges of lines, as a diff of at most `room` bytes.
    pub fn diff(&self, places: &[(&Path, Range<usize>)], room: usize) -> String {
        let is_within = |change: &&RecentChange| {
            places.iter().any(|(path, lines)| *path == change.path && lines.contains(&change.line))
        };
        let mut diff = String::new();
        for RecentChange { path, line, text, .. } in self.0.iter().filter(is_within) {
            let part = format!("@@ {}:{line}\n{text}", path.display());
            if diff.len() + part.len() <= room {
                diff += &part;
            }
        }
        diff
    }

    /// The word that the latest change to `name` put in its place, if it changed nothing else in
    /// that line.
    pub fn new_name_of(&self, name: &str) -> Option<&str> {
        self.0.iter().filter(|it| it.text.contains(name)).find_map(|change| {
            let marked = |mark| change.text.lines().filter_map(move |it| it.strip_prefix(mark));
            marked('-').zip(marked('+')).find_map(|(old, new)| {
                let differing = Vec::from_iter(words(old).zip(words(new)).filter(|(a, b)| a != b));
                let &(from, to) = differing.first()?;
                let is_rename = from == name && differing.iter().all(|it| *it == (from, to));
                (is_rename && words(old).count() == words(new).count()).then_some(to)
            })
        })
    }
}

/// The hunks of the diff from a commit to the user's files. A file that a commit added has none,
/// because all its lines are equally new.
fn changes_since(commit: &str, age: usize, suite: &Suite, cancel: &Cancel) -> Vec<RecentChange> {
    // Unlike `diff`, this never brings the index up to date.
    let line =
        "-c core.quotepath=off diff-index -p -U0 --relative --no-prefix --no-ext-diff --no-color";
    let filter = if age == 0 { "--diff-filter=AM" } else { "--diff-filter=M" };
    let diff =
        git(suite, line.split(' ').chain([filter, commit]).map(Into::into).collect(), cancel);
    let diff = output::plain(&String::from_utf8_lossy(&diff.unwrap_or_default()));
    let mut changes = Vec::new();
    for part in diff.split("\ndiff --git ") {
        let Some((path, hunks)) = part.split_once("\n+++ ").and_then(|it| it.1.split_once('\n'))
        else {
            continue;
        };
        for hunk in regex!(r"(?m)^@@ \S+ \+(\d+).*((?:\n[-+\\].*)*)").captures_iter(hunks) {
            let Ok(line) = hunk[1].parse() else { continue };
            let text = format!("{}\n", hunk[2].trim_start());
            changes.push(RecentChange { path: path.trim_end().into(), line, age, text });
        }
    }
    changes
}

/// The committed contents of each file that may have changed since the last commit. A file that has
/// been added since has `None`.
pub fn committed_files(suite: &Suite, cancel: &Cancel) -> Result<Files> {
    let ask = |arguments: Vec<OsString>| {
        let answer = git(suite, arguments, cancel);
        cancel.check()?;
        answer.ok_or_else(|| {
            Error::Input(format!(
                "--uncommitted needs git, and a repository with a commit at {}; otherwise give a diff",
                suite.view.layout.root.display()
            ))
        })
    };
    let list = |line: &str| ask(line.split(' ').map(Into::into).collect());
    let path = |name: &[u8]| Vec::from(name).into_path_buf_lossy();
    let mut files = Files::new();
    // Each entry is the modes before and after with other facts, and then the path.
    let changed = list("diff-index -z --relative --no-renames HEAD")?;
    for [facts, name] in Vec::from_iter(changed.split_str("\0")).as_chunks().0 {
        let mut object = OsString::from("HEAD:./");
        object.push(path(name));
        if facts.starts_with(b":100") {
            files.insert(
                path(name),
                Some(ask(vec!["cat-file".into(), "--filters".into(), object])?),
            );
        } else if facts.starts_with(b":000000 100") {
            files.insert(path(name), None);
        }
    }
    // Installed packages and caches are no part of the change, even if git does not ignore them.
    let own = HashSet::<_>::from_iter(suite.view.layout.files());
    let untracked = list("ls-files -z --others --exclude-standard")?;
    let untracked = untracked.split_str("\0").map(path).filter(|it| own.contains(it.as_path()));
    for path in untracked {
        files.entry(path).or_default();
    }
    Ok(files)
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
