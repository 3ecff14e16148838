//! pytest. The probe reports its results and traces its lines, in `probe/restitch_probe.py`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use super::{Runner, SelectedTests, Selection, UsualCommand, file_contains};
use crate::text::regex;

pub const RUNNER: Runner = Runner {
    // With -I, -E or -S, Python does not load the probe, so the command is not recognised.
    is_command: |line| {
        regex!(r"^((uv|poetry|pdm) run )?(pytest|py\.test|\S+( -[^\WIES])* -m pytest)( |$)")
            .is_match(line)
    },
    usual_command,
    select: Some(select),
    is_traced: true,
    is_python: true,
    ..Runner::DEFAULT
};

/// Collecting a large suite takes seconds, so only the files of the selected tests are collected.
fn select(words: &[OsString], SelectedTests { ids, names }: &SelectedTests<'_>) -> Selection {
    let file = |id| Some(regex!(r"^([^:]*/)?([\w.-]+\.py)::").captures(id)?.get(2)?.as_str());
    let files = Option::<BTreeSet<_>>::from_iter(ids.iter().map(String::as_str).map(file));
    let files = files.map(|it| format!("-opython_files={}", Vec::from_iter(it).join(" ")));
    let added = files.into_iter().chain(["-k".into(), names.join(" or ")]);
    Selection { at: words.len(), words: added.collect() }
}

fn usual_command(root: &Path) -> Option<UsualCommand> {
    let has = |name: &str| root.join(name).exists();
    let shared = ["pyproject.toml", "setup.cfg", "tox.ini", "requirements-dev.txt"];
    let own = ["pytest.ini", "conftest.py", "tests/conftest.py"];
    let file = shared
        .into_iter()
        .find(|it| file_contains(root, it, "pytest"))
        .or_else(|| own.into_iter().find(|it| has(it)))?;
    let command = if has("uv.lock") {
        "uv run pytest"
    } else if has("poetry.lock") {
        "poetry run pytest"
    } else if has(".venv/bin/pytest") {
        ".venv/bin/pytest"
    } else {
        "python3 -m pytest"
    };
    Some((command, file))
}
