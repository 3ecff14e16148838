//! Reads a unified diff into a [`Patch`].

use std::path::{Component, Path, PathBuf};

use bstr::{ByteSlice, ByteVec};
use diffy::patch_set::{FileMode, FileOperation, FilePatch, ParseOptions, PatchSet};

use super::Patch;
use crate::workspace::view::Files;

impl Patch {
    /// Applies a diff from `git diff` or `diff -u` to the files that `read` returns. An error's text
    /// completes the sentence "The patch …".
    pub fn parse(diff: &[u8], read: impl Fn(&Path) -> Option<Vec<u8>>) -> Result<Self, String> {
        if diff.trim().is_empty() {
            return Ok(Self::default());
        }
        // No tool ends a header with CRLF, so such a diff has had all its line ends converted.
        let is_converted =
            diff.lines_with_terminator().any(|it| it.starts_with(b"+++ ") && it.ends_with(b"\r\n"));
        let diff = if is_converted { diff.replace("\r\n", "\n") } else { diff.into() };
        let diff = [diff.trim_end_with(|it| it == '\n'), b"\n"].concat();
        let is_from_git = diff.lines().any(|it| it.starts_with(b"diff --git "));
        let options = if is_from_git { ParseOptions::gitdiff() } else { ParseOptions::unidiff() };
        let mut files = Files::new();
        for part in PatchSet::parse_bytes(&diff, options) {
            let part = part.map_err(|error| format!("is not a unified diff: {error}"))?;
            let current = |path: &Path| files.get(path).cloned().unwrap_or_else(|| read(path));
            files.extend(changed_files(&part, current)?);
        }
        Ok(Self::between(&files, read))
    }
}

/// Applies the part of a diff that is about one file.
fn changed_files(
    part: &FilePatch<'_, [u8]>,
    read: impl Fn(&Path) -> Option<Vec<u8>>,
) -> Result<Files, String> {
    let plain = |name: &[u8]| Vec::from(name).into_path_buf_lossy();
    let find = |name: &[u8]| without_prefix(plain(name), &read);
    let (from, to) = match part.operation() {
        FileOperation::Create(name) => (None, Some(find(name))),
        FileOperation::Delete(name) => (Some(find(name)), None),
        FileOperation::Modify { original, modified } => {
            let path = Some(find(modified)).filter(|it| read(it).is_some());
            let path = path.unwrap_or_else(|| find(original));
            (Some(path.clone()), Some(path))
        }
        FileOperation::Rename { from, to } | FileOperation::Copy { from, to } => {
            (Some(plain(from)), Some(plain(to)))
        }
    };
    let unfit = |path: &Path, why: &str| format!("does not apply: {} {why}", path.display());
    let is_special = matches!(part.new_mode(), Some(FileMode::Symlink | FileMode::Gitlink));
    for path in from.iter().chain(&to) {
        if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(unfit(path, "is outside the project"));
        } else if is_special || part.patch().is_binary() {
            return Err(unfit(path, "is not a text file"));
        } else if read(path).is_some() != (Some(path) == from.as_ref()) {
            let is_old = Some(path) == from.as_ref();
            return Err(unfit(
                path,
                if is_old { "is not a file of the project" } else { "exists already" },
            ));
        }
    }
    let before = from.as_deref().and_then(&read).unwrap_or_default();
    let after = part.patch().as_text().and_then(|hunks| {
        let apply = |text: &[u8]| diffy::apply_bytes(text, hunks).ok();
        // The file may have CRLF line ends that the diff has lost.
        apply(&before).or_else(|| Some(apply(&before.replace("\r\n", "\n"))?.replace("\n", "\r\n")))
    });
    let named = from.as_deref().or(to.as_deref()).unwrap_or("".as_ref());
    let after = after.ok_or_else(|| unfit(named, "has other lines than it expects"))?;
    let is_kept = matches!(part.operation(), FileOperation::Copy { .. });
    let deleted = from.filter(|_| !is_kept).map(|path| (path, None));
    Ok(deleted.into_iter().chain(to.map(|path| (path, Some(after)))).collect())
}

/// Takes a first folder such as `a/` off a diff's path, unless the diff was made without one.
fn without_prefix(path: PathBuf, read: impl Fn(&Path) -> Option<Vec<u8>>) -> PathBuf {
    let mut parts = path.components();
    let is_short = parts.next().is_some_and(|it| it.as_os_str().len() == 1);
    let rest = parts.as_path();
    let has_prefix = is_short || read(&path).is_none() && read(rest).is_some();
    if has_prefix && !path.is_absolute() && rest != Path::new("") { rest.into() } else { path }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(diff: &str, old: &str) -> Result<Vec<(String, Option<String>)>, String> {
        let patch = Patch::parse(diff.as_bytes(), |path| (path == "src/f").then(|| old.into()))?;
        let text = |(path, it): (PathBuf, Option<Vec<u8>>)| {
            (path.display().to_string(), it.map(|it| it.into_string_lossy()))
        };
        Ok(patch.files().into_iter().map(text).collect())
    }

    const HUNK: &str = "@@ -1,2 +1,2 @@\n one\n-two\n+2\n";

    #[test]
    fn any_prefix_and_any_line_ends_give_the_same_patch() {
        for names in [
            "a/src/f\n+++ b/src/f",
            "src/f\n+++ src/f",
            "old/src/f\n+++ new/src/f",
            "src/f.orig\n+++ src/f",
        ] {
            let diff = format!("--- {names}\n{HUNK}");
            for diff in [diff.clone(), diff.replace('\n', "\r\n")] {
                for end in ["\n", "\r\n"] {
                    let [old, new] = ["one\ntwo\n", "one\n2\n"].map(|it| it.replace('\n', end));
                    assert_eq!(parse(&diff, &old), Ok(vec![("src/f".into(), Some(new))]), "{diff}");
                }
            }
        }
    }

    #[test]
    fn files_are_moved_and_deleted() {
        let moved =
            "diff --git a/src/f b/g\nsimilarity index 100%\nrename from src/f\nrename to g\n";
        let gone = ("src/f".to_owned(), None);
        assert_eq!(parse(moved, "x\n"), Ok(vec![("g".into(), Some("x\n".into())), gone.clone()]));
        assert_eq!(parse("--- a/src/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n", "x\n"), Ok(vec![gone]));
    }

    #[test]
    fn a_path_may_not_leave_the_project() {
        for name in ["b/../f", "/etc/f", "../f"] {
            let error = parse(&format!("--- /dev/null\n+++ {name}\n@@ -0,0 +1 @@\n+x\n"), "");
            assert!(error.unwrap_err().contains("outside the project"), "{name}");
        }
    }
}
