//! The patches that the user has turned down. A project's store keeps each in a file of its own.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::Patch;
use super::saved::{read_versioned, write_new};
use crate::error::Result;
use crate::source::{Edit, Language, clip, indentation, without_prose};
use crate::text::regex;
use crate::workspace::store::{Store, files_in};

const FORMAT: u32 = 1;
const FOLDER: &str = "rejected";
/// The most characters of a rejected diff that a model is shown.
const DIFF_CHARS: usize = 800;

/// A patch that must not be offered again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rejection {
    format: u32,
    pub patch: Patch,
    /// What the user said of it. It may be empty.
    pub reason: String,
}

/// One edit without its comments and spacing: its file, the line above it, the lines that it removes
/// and those that it adds. It stays the same when the file changes elsewhere.
type EditKey = (PathBuf, [String; 3]);

/// A file's tokens, with a space between any two. Indentation is kept, and blank lines are not.
fn normalised(path: &Path, text: &[u8]) -> String {
    let text = text.to_str_lossy();
    let code = Language::of(path).map_or(text.to_string(), |it| without_prose(it, &text));
    let token = regex!(r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|\S"#);
    let line = |line: &str| {
        let tokens = Vec::from_iter(token.find_iter(line).map(|it| it.as_str()));
        format!("{}{}\n", &line[..indentation(line)], tokens.join(" "))
    };
    code.lines().filter(|it| !it.trim().is_empty()).map(line).collect()
}

fn edit_keys(patch: &Patch) -> Vec<EditKey> {
    let mut keys = Vec::new();
    for (path, change) in patch.changes() {
        let [old, new] = [change.old_text(), &change.after()].map(|it| normalised(path, it));
        for Edit { span, replacement } in Edit::between(old.as_bytes(), new.as_bytes()) {
            let above = old[..span.start].split_inclusive('\n').next_back().unwrap_or_default();
            let parts = [above, &old[span], &replacement.to_str_lossy()].map(Into::into);
            keys.push((path.into(), parts));
        }
    }
    keys
}

impl Rejection {
    pub fn new(patch: Patch, reason: String) -> Self {
        Self { format: FORMAT, patch, reason }
    }

    /// Whether `patch` makes the same edits, apart from comments and spacing.
    pub fn covers(&self, patch: &Patch) -> bool {
        patch.changes().map(|it| it.0).eq(self.patch.changes().map(|it| it.0))
            && edit_keys(patch) == edit_keys(&self.patch)
    }

    /// Whether the files that `read` returns still have all the lines that the patch would replace.
    pub fn still_applies(&self, read: impl Fn(&Path) -> Option<Vec<u8>>) -> bool {
        edit_keys(&self.patch).iter().all(|(path, [above, old, _])| {
            normalised(path, &read(path).unwrap_or_default()).contains(&format!("{above}{old}"))
        })
    }

    /// What a model is told of it.
    pub fn describe(&self) -> String {
        let diff = clip(self.patch.diff().to_str_lossy().trim_end(), DIFF_CHARS);
        let reason = if self.reason.is_empty() { "" } else { "\nTheir reason: " };
        format!(
            "The user has rejected this patch, so write a different one:\n```diff\n{diff}\n```{reason}{}",
            self.reason
        )
    }
}

impl Store {
    pub fn reject(&self, rejection: &Rejection) -> Result<()> {
        write_new(&self.folder.join(FOLDER), rejection)
    }

    /// Each rejection with the file that holds it. The latest is last.
    pub fn rejections(&self) -> Result<Vec<(PathBuf, Rejection)>> {
        let read = |path: PathBuf| read_versioned(&path, FORMAT).map(|it| (path, it));
        files_in(&self.folder.join(FOLDER), "json").into_iter().map(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "def f(a):\n    return a + 1\n\ndef g(a):\n    return a + 1\n";

    fn patch(old: &str, from: &str, to: &str) -> Patch {
        let new = old.replacen(from, to, 1);
        Patch::default().with_file("a.py".as_ref(), Some(&old.as_bytes().into()), new.as_bytes())
    }

    #[test]
    fn a_rejection_outlasts_spacing_comments_and_changes_elsewhere() {
        let rejection = Rejection::new(patch(OLD, "a + 1", "a + ' '"), String::new());
        let later = format!("import os\n\n{OLD}");
        assert!(rejection.covers(&patch(&later, "a + 1", "a+' '  # Pad it.")));
        assert!(rejection.still_applies(|_| Some(later.clone().into())));

        assert!(!rejection.covers(&patch(OLD, "a + 1", "a + ''")));
        assert!(!rejection.covers(&patch(
            OLD,
            "g(a):\n    return a + 1",
            "g(a):\n    return a + ' '"
        )));
        assert!(!rejection.still_applies(|_| Some(OLD.replacen("+ 1", "+ 2", 1).into())));
    }
}
