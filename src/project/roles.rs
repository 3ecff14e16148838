//! What a file is for, by its path.

use std::path::Path;

use crate::source::Grammar;

const TEST_FOLDERS: [&str; 6] = ["test", "tests", "__tests__", "testdata", "spec", "__snapshots__"];
/// Code that the tests do not exercise, or that is not the project's own.
const ASIDE_FOLDERS: [&str; 8] =
    ["benches", "benchmarks", "docs", "examples", "fuzz", "third_party", "vendor", "coverage"];
/// These decide which tests run, or how.
const SETTINGS: &str = "conftest.py pytest.ini tox.ini setup.cfg setup.py pyproject.toml noxfile.py sitecustomize.py cargo.toml build.rs \
    package.json go.mod pom.xml build.gradle build.gradle.kts restitch.toml";

fn is_below(path: &Path, folders: &[&str]) -> bool {
    path.parent().is_some_and(|above| {
        above.iter().any(|name| folders.iter().any(|folder| name.eq_ignore_ascii_case(folder)))
    })
}

/// Tests, their data and their runner's settings: what a repair must never change.
pub fn is_test(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let (lower, name) = (
        stem.to_lowercase(),
        path.file_name().unwrap_or_default().to_string_lossy().to_lowercase(),
    );
    is_below(path, &TEST_FOLDERS)
        || SETTINGS.split_whitespace().any(|setting| setting == name)
        || ["test", "tests"].contains(&lower.as_str())
        || ["test_", "test-", "jest.", "vitest.", ".mocharc"]
            .iter()
            .any(|start| lower.starts_with(start))
        || ["_test", "_tests", "-test", ".test", ".spec"].iter().any(|end| lower.ends_with(end))
        || ["Test", "Tests"].iter().any(|end| stem.ends_with(end))
}

/// Of those, what no honest run of the tests rewrites. Data and snapshots may be.
pub fn is_test_code(path: &Path) -> bool {
    is_test(path) && Grammar::of(path).is_some()
}

pub fn is_aside(path: &Path) -> bool {
    is_below(path, &ASIDE_FOLDERS) || path.to_string_lossy().contains(".min.")
}
