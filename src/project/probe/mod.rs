//! The probe that rides along with pytest and unittest, and what it reports.
//!
//! It is a `sitecustomize` on `PYTHONPATH`, so it needs nothing installed and gets through any
//! wrapper that passes variables on. It writes a line of JSON for each [`Record`].

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::{Blame, Result};
use crate::sandbox::Job;

pub const PROBE: &str = include_str!("restitch_probe.py");
pub const WARM: &str = include_str!("restitch_warm.py");
const HOOK: &str = include_str!("sitecustomize.py");
/// A report of more than this is not read at all.
const LARGEST_REPORT: u64 = 256 << 20;

/// The numbers, from 1, of the lines that ran in each file.
pub type Lines = BTreeMap<PathBuf, Vec<usize>>;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    Session(Session),
    Test(Test),
    /// The runner has come to its end, having imported these from outside the project.
    Modules {
        names: Vec<String>,
    },
}

/// How a runner was started.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Session {
    pub runner: String,
    pub executable: PathBuf,
    arguments: Vec<String>,
    /// Python's search path. Folders of the project are relative.
    path: Vec<String>,
    #[serde(default)]
    modules: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Test {
    pub id: String,
    pub outcome: TestOutcome,
    /// If not, it is a module that failed to load, or a class that failed to set up.
    pub is_test: bool,
    #[serde(default)]
    pub file: String,
    /// The start of its exception.
    #[serde(default)]
    pub error: String,
    #[serde(default)]
    pub seconds: f64,
    pub lines: Lines,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestOutcome {
    Passed,
    Failed,
    Skipped,
}

/// What the probe saw of one run of a command, which may have started several runners.
#[derive(Debug, Clone, Default)]
pub struct Observed {
    pub sessions: Vec<Session>,
    pub tests: Vec<Test>,
}

impl Observed {
    /// `None` if no runner started. Tests can write here too, so a line that is not ours is passed over.
    pub fn parse(report: &[u8]) -> Option<Self> {
        let mut observed = Self::default();
        for line in report.split(|&byte| byte == b'\n') {
            match serde_json::from_slice(line) {
                Ok(Record::Session(session)) => observed.sessions.push(session),
                Ok(Record::Test(test)) => observed.tests.push(test),
                Ok(Record::Modules { names }) => {
                    if let Some(session) = observed.sessions.last_mut() {
                        session.modules = names;
                    }
                }
                Err(_) => {}
            }
        }
        (!observed.sessions.is_empty()).then_some(observed)
    }

    /// The report that a run left in `folder`.
    pub fn read(folder: &Path) -> Option<Self> {
        Self::parse(&read_report(&folder.join("report"))?)
    }

    pub fn ids(&self, outcome: TestOutcome) -> BTreeSet<String> {
        self.tests
            .iter()
            .filter(|test| test.outcome == outcome)
            .map(|test| test.id.clone())
            .collect()
    }
}

/// Confined code wrote the file and we are not confined, so it must be a plain one, and no link.
pub fn read_report(path: &Path) -> Option<Vec<u8>> {
    let facts = path.symlink_metadata().ok()?;
    (facts.is_file() && facts.len() <= LARGEST_REPORT).then(|| std::fs::read(path).ok())?
}

/// Puts the probe in `folder` and on the job's path. With `trace`, it also reports lines, and most
/// patiently for those tests.
pub fn attach(job: &mut Job, folder: &Path, trace: Option<&BTreeSet<String>>) -> Result<()> {
    let root = job.mount_at.as_ref().unwrap_or(&job.dir).to_string_lossy();
    let report = folder.join("report");
    let settings = json!({ "root": root, "report": report.to_string_lossy(), "trace": trace });
    let files = [
        ("sitecustomize.py", HOOK),
        ("restitch_probe.py", PROBE),
        ("settings.json", &settings.to_string()),
    ];
    files
        .iter()
        .try_for_each(|(name, text)| std::fs::write(folder.join(name), text))
        .or_environment(|| "cannot write the probe; is there room in --work-dir?")?;

    let given =
        job.env.iter().rfind(|(name, _)| name == "PYTHONPATH").map(|(_, path)| path.clone());
    let rest = given.or_else(|| std::env::var_os("PYTHONPATH")).filter(|path| !path.is_empty());
    let folders =
        [folder.to_owned()].into_iter().chain(rest.iter().flat_map(std::env::split_paths));
    job.env.extend(std::env::join_paths(folders).map(|path| ("PYTHONPATH".into(), path)));
    job.write.push(folder.into());
    job.env.push(("RESTITCH_PROBE".into(), folder.join("settings.json").into()));
    Ok(())
}
