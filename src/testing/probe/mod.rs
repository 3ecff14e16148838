//! The probe, which has each test runner report its results, through whatever wrapper starts it.
//!
//! Python loads it as a `sitecustomize` and Node by `--require`, so it needs nothing installed.
//! Other runners get their flags from a shim on PATH. The first runner in a line of processes
//! empties `RESTITCH_PROBE`, so that one which a test starts is not taken for the user's.

pub mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::sandbox::Job;
use crate::workspace::discovery;
use crate::workspace::layout::Layout;
use crate::workspace::tools::{prepend, set};
use crate::workspace::view::symlink;

pub const PROBE: &str = include_str!("restitch_probe.py");
pub const WARM: &str = include_str!("restitch_warm.py");
const START: &str = include_str!("sitecustomize.py");
const HOOK: &str = include_str!("restitch_hook.py");
const OBJECTS: &str = include_str!("restitch_objects.py");
const DJANGO: &str = include_str!("restitch_django.py");
const NODE: &str = include_str!("probe.cjs");
const NODE_TRACE: &str = include_str!("trace.cjs");
const SHIM: &str = include_str!("shim.sh");
/// A report of more than this is not read at all.
const LARGEST_REPORT: u64 = 256 << 20;

/// Which tests of pytest, unittest, jest or vitest have their lines reported.
#[derive(Debug, Clone, Copy)]
pub enum TracedTests<'a> {
    /// As many tests as can be traced without slowing the run much.
    Sample,
    /// The failing tests with these ids, in full, and the start of each other test.
    Failing(&'a BTreeSet<String>),
}

/// Writes the probe into the new `folder`, and puts it in the job's way. `root` is the project as
/// the job sees it.
pub fn attach(
    job: &mut Job,
    folder: &Path,
    root: &Path,
    trace: Option<TracedTests<'_>>,
    is_python: bool,
) -> io::Result<()> {
    std::fs::create_dir_all(folder.join("reports"))?;
    let failing = trace.map(|it| match it {
        TracedTests::Sample => json!([]),
        TracedTests::Failing(ids) => json!(ids),
    });
    let is_sample = matches!(trace, Some(TracedTests::Sample));
    let settings =
        json!({ "root": root.to_string_lossy(), "trace": failing, "is_sample": is_sample })
            .to_string();
    let files = [
        ("sitecustomize.py", START),
        ("restitch_hook.py", HOOK),
        ("restitch_probe.py", PROBE),
        ("restitch_objects.py", OBJECTS),
        ("restitch_django.py", DJANGO),
        ("settings.json", &settings),
        ("probe.cjs", NODE),
        ("trace.cjs", NODE_TRACE),
        ("shim", SHIM),
    ];
    files.iter().try_for_each(|(name, text)| std::fs::write(folder.join(name), text))?;
    set(job, "RESTITCH_PROBE", folder);
    prepend(job, "PYTHONPATH", folder, ":");
    if is_python {
        return Ok(());
    }
    prepend(
        job,
        "NODE_OPTIONS",
        format!("--require {}", json!(folder.join("probe.cjs").to_string_lossy())),
        " ",
    );
    #[cfg(unix)]
    std::fs::set_permissions(
        folder.join("shim"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    for name in ["cargo", "go", "node", "python", "python3", "pytest"] {
        if std::env::split_paths(&path).any(|it| it.join(name).is_file()) {
            // Each shim has its own folder, so it can take itself off PATH and leave the others
            // there.
            let own = folder.join(format!("for-{name}"));
            std::fs::create_dir(&own).and_then(|()| symlink("../shim", own.join(name)))?;
            prepend(job, "PATH", own, ":");
        }
    }
    Ok(())
}

/// Files that bring the probe into the project's own environments, where tox or a script has
/// dropped or replaced PYTHONPATH.
pub fn hooks(layout: &Layout, folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let folder = json!(folder.to_string_lossy());
    let line = format!(
        "import os, sys; 'TOX_ENV_NAME' in os.environ and os.environ.setdefault('RESTITCH_PROBE', {folder}); \
         os.environ.get('RESTITCH_PROBE') and sys.path.insert(0, {folder})\n"
    );
    let folders = layout.environments.iter().flat_map(|it| discovery::package_folders(it));
    folders.map(|it| (it.join("restitch.pth"), line.clone().into())).collect()
}

/// The paths of the reports in the probe's `folder`, oldest first.
pub fn report_paths(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let files =
        walkdir::WalkDir::new(folder).follow_root_links(false).max_depth(2).into_iter().flatten();
    let mut files = Vec::from_iter(
        files.filter(|it| it.depth() == 2 && it.path().with_file_name("").ends_with("reports")),
    );
    files.sort_by_cached_key(|it| it.metadata().ok().and_then(|it| it.modified().ok()));
    files.into_iter().map(walkdir::DirEntry::into_path)
}

/// The path and contents of each report in the probe's `folder`, oldest first.
pub fn reports(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    report_paths(folder).filter_map(|path| read_report(&path).map(|it| (path, it))).collect()
}

/// Reads a report only if it is a regular file. Sandboxed code wrote it, and this process is not
/// sandboxed, so following a link would be unsafe.
pub fn read_report(path: &Path) -> Option<Vec<u8>> {
    let facts = path.symlink_metadata().ok()?;
    (facts.is_file() && facts.len() <= LARGEST_REPORT).then(|| std::fs::read(path).ok())?
}
