//! The parameters of the tools. An agent reads the comment on each field.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::Error;

#[derive(Clone, Deserialize, JsonSchema)]
pub struct TestedCall {
    /// The test command as a list of words, such as ["pytest", "-q"]. The default is that of restitch.toml, or the last one used.
    #[serde(default)]
    pub command: Vec<String>,
    /// The project's folder. The default is the server's first folder.
    pub dir: Option<PathBuf>,
    /// The failing tests that count, by id or by name. The default is all of them.
    #[serde(default)]
    pub only: Vec<String>,
    /// The number from a result whose status was "running". The call then waits for that job, and starts none.
    pub job: Option<u32>,
    /// With `job`, stops that job and returns what it has found.
    #[serde(default)]
    pub stop: bool,
    /// The seconds after which the status "running" is returned. The default is 45.
    pub wait: Option<u32>,
    #[serde(flatten)]
    #[schemars(skip)]
    unknown: BTreeMap<String, IgnoredAny>,
}

impl TestedCall {
    /// A misspelt parameter would otherwise change the meaning of a call, as `diff` for `patch` would.
    pub fn refuse_unknown(&self) -> Option<Error> {
        let name = self.unknown.keys().next()?;
        Some(Error::Input(format!("this tool has no parameter `{name}`; see its schema")))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct FixCall {
    /// What may be edited: files, folders, FILE:LINE or FILE::NAME. The default is any source that is not a test.
    #[serde(default)]
    pub places: Vec<PathBuf>,
    /// What you know of the bug or, with `reject`, what is wrong with that patch.
    #[serde(default)]
    pub hint: String,
    /// The id of an earlier patch that must never be offered again.
    pub reject: Option<String>,
    #[serde(flatten)]
    pub tests: TestedCall,
}

#[derive(Deserialize, JsonSchema)]
pub struct VerifyCall {
    /// A unified diff that has not been applied. Without it, the uncommitted changes are verified.
    pub patch: Option<String>,
    #[serde(flatten)]
    pub tests: TestedCall,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplyCall {
    /// The id that `fix` returned.
    pub id: String,
    /// The project's folder. The default is the server's first folder.
    pub dir: Option<PathBuf>,
    /// Allows a lead, which is not verified.
    #[serde(default)]
    pub lead: bool,
}
