//! Project tasks: a folder, a diff that puts a bug into it, and the command that tests it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Serialize;

use super::Listed;
use super::row::InputRow;
use crate::error::Result;

/// A line of a task file. docs/projects.md describes its fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Bug {
    pub format: u32,
    #[serde(rename = "task_id")]
    pub id: String,
    /// The project's folder. In a task file, the path is relative to that file's folder.
    pub project: PathBuf,
    /// The working directory of the tests, relative to `project`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub dir: String,
    pub command: Vec<String>,
    /// The diff that introduces the bug. It is empty if the project already has the bug.
    #[serde(rename = "bug")]
    pub diff: String,
    pub fix: Option<String>,
    /// The ids of the tests that are hidden from the search.
    pub hidden_tests: BTreeSet<String>,
    /// A shell command that a correct patch must also pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hidden_command: Option<String>,
    /// The names of the buggy file and function, concatenated, if the task gives them.
    #[serde(skip)]
    pub function: String,
    #[serde(flatten)]
    pub planting: Option<Planting>,
}

/// The metadata that `plant` records about a bug that it injected. No verdict depends on it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Planting {
    pub planted_by: String,
    pub file: String,
    pub line: usize,
    pub function: String,
    /// How many tests fail, the hidden ones too. `None` where the runner does not name them.
    pub caught_by: Option<usize>,
    /// The number of tokens that the bug removes or the number that it adds, whichever is larger.
    pub changed_tokens: usize,
}

impl Bug {
    /// The format that this release writes.
    pub const FORMAT: u32 = 1;

    pub(super) fn is_in(row: &InputRow<'_>) -> bool {
        row.has("project") && (row.has("command") || row.has("bug"))
    }

    pub(super) fn read(row: &InputRow<'_>) -> Result<Self> {
        let format = row.optional("format")?.unwrap_or(1);
        if format > Self::FORMAT {
            return Err(row.fault(format!("this task has format {format}; use a newer restitch")));
        }
        let command = match row.get::<String>("command") {
            Ok(line) if line.trim().is_empty() => Vec::new(),
            Ok(line) => match shlex::split(&line) {
                Some(words)
                    if !line.contains(['&', '|', ';', '<', '>', '$', '*', '`', '=', '\n']) =>
                {
                    words
                }
                _ => vec!["sh".into(), "-c".into(), line],
            },
            Err(_) => row.get("command")?,
        };
        if command.is_empty() {
            return Err(row.fault("`command` is empty; give the one that runs the tests"));
        }
        Ok(Self {
            format,
            id: row.id(&["task_id", "id"])?,
            project: row.path.with_file_name("").join(row.get::<String>("project")?),
            dir: row.text("dir")?,
            command,
            diff: row.text("bug")?,
            fix: row.optional("fix")?,
            hidden_tests: row.optional("hidden_tests")?.unwrap_or_default(),
            hidden_command: row.optional("hidden_command")?,
            function: row.text("file")? + &row.text("function")?,
            planting: None,
        })
    }
}

impl Listed for Bug {
    fn id(&self) -> &str {
        &self.id
    }
}
