//! Guesses a project's test command from the files that it has, for when the user gives none.

use std::path::Path;

use super::runners::{RUNNERS, UsualCommand, file_contains};
use crate::text;

/// The command, and the file that suggests it.
pub fn usual_command(root: &Path) -> Option<UsualCommand> {
    let make = || file_contains(root, "Makefile", "\ntest:").then_some(("make test", "Makefile"));
    RUNNERS
        .iter()
        .find_map(|it| (it.usual_command)(root))
        .or_else(make)
        .or_else(|| bare_python(root))
}

/// The command for Python tests in a project that has no manifest.
fn bare_python(root: &Path) -> Option<UsualCommand> {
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
