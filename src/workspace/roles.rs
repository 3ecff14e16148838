//! What a file is presumed to be for, by its path alone. `localize::test_code` weighs
//! that against what the file holds and how it is used.

use std::path::Path;

use crate::source::Language;
use crate::text::regex;

/// Code that the tests seldom exercise, or that is not the project's own.
const ASIDE_FOLDERS: [&str; 9] = [
    "benches",
    "benchmark",
    "benchmarks",
    "docs",
    "examples",
    "fuzz",
    "third_party",
    "vendor",
    "coverage",
];
/// The files that decide which tests run, or how.
const SETTINGS: &str = "conftest.py pytest.ini tox.ini setup.cfg setup.py pyproject.toml noxfile.py sitecustomize.py cargo.toml build.rs \
    package.json go.mod pom.xml build.gradle build.gradle.kts restitch.toml";

/// The folders above a file whose names are `wanted`, nearest first.
fn folders_named(path: &Path, wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(move |it| wanted(&name(it).to_lowercase()))
}

pub fn name(path: &Path) -> &str {
    path.file_name().and_then(|it| it.to_str()).unwrap_or_default()
}

pub fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

/// A test runner's settings, or those of the build.
pub fn is_setting(path: &Path) -> bool {
    let name = name(path).to_lowercase();
    SETTINGS.split_whitespace().any(|setting| setting == name)
        || ["jest.", "vitest.", ".mocharc"].iter().any(|start| name.starts_with(start))
}

/// Whether a file configures a build, a linter or a type checker. A patch that changed it could
/// switch a check off, so it is edited only if the user names it.
pub fn is_tool_setting(path: &Path) -> bool {
    let usual = regex!(
        r"(?ix) ^(gnu)?makefile | \.(mk|cmake|lock)$ | ^(cmakelists|requirements.*)\.txt$ | ^[tj]sconfig.*\.json$
        | ^\.?(ruff|clippy|rustfmt|mypy|pyrightconfig|pylintrc|flake8|biome|golangci|eslintrc)\b | \.config\.\w+$"
    );
    usual.is_match(name(path))
}

/// Whether a file or folder has a name that is usual for tests or for what supports them.
fn is_test_word(name: &str) -> bool {
    regex!(r"^tests?$|^test(ing|data|util|help|lib|support|case|tool|base|common)").is_match(name)
}

/// Whether a file's own name is one that tests usually have.
pub fn has_test_name(path: &Path) -> bool {
    let stem = stem(path);
    is_test_word(&stem.to_lowercase())
        || regex!(r"(?i)^test[_-]|[_.-]tests?$|\.spec$|(?-i:Tests?$)").is_match(&stem)
        || name(path).ends_with("_spec.rb")
}

/// The folders above a file that have a name which is usual for tests.
pub fn test_folders(path: &Path) -> impl Iterator<Item = &Path> {
    folders_named(path, |name| {
        is_test_word(name)
            || ["__tests__", "__mocks__", "__snapshots__", "spec"].contains(&name)
            || regex!(r"^test[_-](util|help|support|data)").is_match(name)
    })
}

/// Whether a file looks like a test, its data or its runner's settings.
pub fn is_test(path: &Path) -> bool {
    is_setting(path) || has_test_name(path) || test_folders(path).next().is_some()
}

/// Whether a file is source code of the tests, which a run must not rewrite. Data and snapshots may
/// be rewritten.
pub fn is_test_code(path: &Path) -> bool {
    is_test(path) && Language::of(path).is_some()
}

/// The folders above a file that usually hold no code under test.
pub fn aside_folders(path: &Path) -> impl Iterator<Item = &Path> {
    folders_named(path, |name| ASIDE_FOLDERS.contains(&name))
}

fn is_minified(path: &Path) -> bool {
    path.to_string_lossy().contains(".min.")
}

pub fn is_aside(path: &Path) -> bool {
    aside_folders(path).next().is_some() || is_minified(path)
}

/// Whether a file below `root` is a copy of someone else's. A folder called `vendor` may be the
/// project's own package, so it must also hold a licence or a list of what was copied.
pub fn is_third_party(root: &Path, path: &Path) -> bool {
    let is_marked = |folder: &Path| {
        let mark = regex!(r"(?i)licen[cs]e|^copying|^(vendor|modules)\.txt$");
        let mut entries = root.join(folder).read_dir().into_iter().flatten().flatten();
        entries.any(|it| Language::of(&it.path()).is_none() && mark.is_match(name(&it.path())))
    };
    let is_copy = |top: &Path| {
        name(top) == "third_party"
            || path.ancestors().skip(1).take_while(|it| it.starts_with(top)).any(is_marked)
    };
    is_minified(path) || aside_folders(path).any(is_copy)
}
