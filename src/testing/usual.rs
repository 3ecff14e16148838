//! The command that a project's tests are most likely run with, from the files that it has.

use std::path::Path;

use crate::text;

/// The command, and the file that suggests it.
pub fn usual_command(root: &Path) -> Option<(&'static str, &'static str)> {
    let has = |name: &str| root.join(name).exists();
    let says = |name: &str, words: &str| {
        text::read(&root.join(name), text::WRITTEN_MIB).is_ok_and(|it| it.contains(words))
    };
    let scripts = says("package.json", "\"test\"") && !says("package.json", "no test specified");
    let configured = ["pyproject.toml", "setup.cfg", "tox.ini", "requirements-dev.txt"]
        .into_iter()
        .find(|it| says(it, "pytest"));
    let configured = configured
        .or(["pytest.ini", "conftest.py", "tests/conftest.py"].into_iter().find(|it| has(it)));
    let python = configured.map(|file| {
        let command = if has("uv.lock") {
            "uv run pytest"
        } else if has("poetry.lock") {
            "poetry run pytest"
        } else if has(".venv/bin/pytest") {
            ".venv/bin/pytest"
        } else {
            "python3 -m pytest"
        };
        (command, file)
    });
    let known = [
        ("cargo test", "Cargo.toml", true),
        ("go test ./...", "go.mod", true),
        ("pnpm test", "pnpm-lock.yaml", scripts),
        ("yarn test", "yarn.lock", scripts),
        ("npm test", "package.json", scripts),
        ("mvn --offline test", "pom.xml", true),
        ("./gradlew --offline test", "gradlew", true),
        ("gradle --offline test", "build.gradle", true),
        ("gradle --offline test", "build.gradle.kts", true),
        ("make test", "Makefile", says("Makefile", "\ntest:")),
    ];
    let found = known.into_iter().find(|&(_, file, holds)| holds && has(file));
    python.or(found.map(|(command, file, _)| (command, file))).or_else(|| bare_python(root))
}

/// Python's tests need no manifest.
fn bare_python(root: &Path) -> Option<(&'static str, &'static str)> {
    let files = ["", "tests", "test"]
        .into_iter()
        .flat_map(|folder| root.join(folder).read_dir().into_iter().flatten().flatten());
    let is_test = |name: &str| {
        name.ends_with("_test.py") || name.starts_with("test") && name.ends_with(".py")
    };
    let test = files
        .map(|it| it.path())
        .find(|path| path.file_name().and_then(|it| it.to_str()).is_some_and(is_test))?;
    let is_unittest = test.parent() == Some(root)
        && text::read(&test, text::WRITTEN_MIB).is_ok_and(|it| it.contains("unittest"));
    Some((
        if is_unittest { "python3 -m unittest" } else { "python3 -m pytest" },
        "its Python tests",
    ))
}
