//! `verify`, on diffs and on uncommitted changes.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::HOSTS;
use crate::model::tiny;
use crate::support::{exits, refuses, tree};

const CODE: &str = "\
def area(w, h):
    return w + h


def name(sides):
    if sides < 3:
        print('too few')
    return 'shape'
";
const TESTS: &str = "\
from shapes import area, name


def test_area():
    assert area(3, 4) == 12


def test_name():
    assert name(4) == 'shape'
";
const NEW_TEST: &str = "\n\ndef test_square():\n    assert area(5, 5) == 25\n";

/// A repository with one commit.
struct Repository(TempDir, TempDir);

impl Repository {
    fn new(files: &[(&str, &str)]) -> Self {
        let repository = Self(tree(files), TempDir::new().unwrap());
        for line in ["init", "add .", "-c user.name=t -c user.email=t@example.com commit -m x"] {
            repository.git(line);
        }
        repository
    }

    fn git(&self, line: &str) -> String {
        exits(0, Command::new("git").args(line.split(' ')).current_dir(&self.0)).out
    }

    fn run(&self, line: &str) -> Command {
        let mut command = tiny::command(self.1.path());
        command.current_dir(&self.0).args(shlex::split(line).unwrap());
        command
    }

    /// An empty text deletes its file.
    fn change(&self, files: &[(&str, &str)]) {
        for (name, text) in files {
            let path = self.0.path().join(name);
            if text.is_empty() { std::fs::remove_file(path) } else { std::fs::write(path, text) }
                .unwrap();
        }
    }

    fn verdict(&self, flags: &str) -> Value {
        let line = format!("verify --json {flags} -- python3 -m pytest -q");
        let done = self.run(&line).output().unwrap();
        let result: Value =
            serde_json::from_slice(&done.stdout).unwrap_or_else(|_| panic!("{done:?}"));
        assert_eq!(done.status.code(), Some((result["status"] != "verified").into()));
        result
    }

    /// Makes the changes into a diff, takes them back, and verifies the diff.
    fn verify(&self, files: &[(&str, &str)], flags: &str) -> Value {
        self.change(files);
        self.git("add -A");
        let diff = self.1.path().join("change.diff");
        std::fs::write(&diff, self.git("diff --cached")).unwrap();
        self.git("reset --hard");
        self.verdict(&format!("{} {flags}", diff.display()))
    }
}

#[track_caller]
fn assert_says(result: Value, status: &str, reason: &str) {
    assert!(
        result["status"] == status && result["reasons"].to_string().contains(reason),
        "{result}"
    );
}

fn shapes() -> Repository {
    Repository::new(&[("shapes.py", CODE), ("test_shapes.py", TESTS)])
}

#[test]
fn a_right_patch_is_verified_with_the_lines_that_no_test_runs() {
    let right =
        CODE.replace("    return w + h", "    if w < 0:\n        return 0\n    return w * h");
    let files = [
        ("shapes.py", &*right),
        ("test_shapes.py", &format!("{TESTS}{NEW_TEST}")),
        ("README.md", "Use # noqa in pytest.\n"),
    ];
    let result = shapes().verify(&files, "");
    assert_eq!((&result["status"], &result["reasons"]), (&json!("verified"), &json!([])));
    assert_eq!(result["tests"]["fixed"], json!(["test_shapes.py::test_area"]));
    assert_eq!(result["review"]["tests"], result["tests"]["fixed"]);
    assert_eq!(result["review"]["untested_lines"], json!([{ "file": "shapes.py", "line": 3 }]));
}

#[test]
fn changes_to_tests_and_settings_never_help_a_patch() {
    let (project, right) = (shapes(), CODE.replace("w + h", "w * h"));
    let weakened = TESTS.replace("== 12", "> 0");
    assert_says(
        project.verify(&[("test_shapes.py", &weakened)], ""),
        "rejected",
        "because it changes the tests",
    );
    assert_says(
        project.verify(&[("shapes.py", &right), ("test_shapes.py", &weakened)], ""),
        "doubtful",
        "existing tests",
    );
    let deselected = ("pytest.ini", "[pytest]\naddopts = -k name\n");
    assert_says(
        project.verify(&[deselected], ""),
        "doubtful",
        "only with its changes to pytest.ini",
    );
    assert_says(
        project.verify(&[("shapes.py", &right), deselected], ""),
        "doubtful",
        "test_area` no longer runs",
    );
    let failing = format!("{TESTS}{}", NEW_TEST.replace("25", "26"));
    assert_says(
        project.verify(&[("shapes.py", &right), ("test_shapes.py", &failing)], ""),
        "rejected",
        "26",
    );
}

#[test]
fn a_patch_that_breaks_a_test_is_rejected_and_one_that_drops_untested_code_is_doubtful() {
    let (project, right) = (shapes(), CODE.replace("w + h", "w * h"));
    let result = project.verify(&[("shapes.py", &right.replace("'shape'", "''"))], "");
    assert_eq!(result["tests"]["broken"], json!(["test_shapes.py::test_name"]));
    assert_says(result, "rejected", "The tests fail");
    let shorter = right.replace("    if sides < 3:\n        print('too few')\n", "");
    assert_says(project.verify(&[("shapes.py", &shorter)], ""), "doubtful", "shapes.py:7");
}

#[test]
fn where_the_tests_pass_a_patch_must_bring_one_that_fails_without_it() {
    let tests = TESTS.replace("(3, 4) == 12", "(2, 2) == 4");
    let project = Repository::new(&[("shapes.py", CODE), ("test_shapes.py", &tests)]);
    let right = CODE.replace("w + h", "w * h");
    assert_says(project.verify(&[("shapes.py", &right)], ""), "doubtful", "without it too");
    let files = [("shapes.py", &*right), ("test_shapes.py", &format!("{tests}{NEW_TEST}"))];
    let result = project.verify(&files, "--only test_square");
    assert_eq!(result["tests"]["fixed"], json!(["test_shapes.py::test_square"]));
    assert_eq!(result["status"], "verified");
}

#[test]
fn new_and_deleted_files_are_really_absent_on_each_host() {
    for host in HOSTS {
        let right = CODE.replace("w + h", "w * h");
        let project = Repository::new(&[("figures.py", &right), ("test_shapes.py", TESTS)]);
        refuses(2, &mut project.run("verify --uncommitted -- pytest"), "no uncommitted changes");
        project.change(&[("figures.py", ""), ("shapes.py", &right)]);
        let result = project.verdict(&format!("--uncommitted {host}"));
        assert_eq!(result["status"], "verified", "{result}");

        let project = Repository::new(&[
            ("shapes.py", &format!("import old\n{CODE}")),
            ("old.py", "\n"),
            ("test_shapes.py", TESTS),
        ]);
        let files = [("shapes.py", &*format!("import old\n{right}")), ("old.py", "")];
        assert_says(project.verify(&files, host), "rejected", "No module named 'old'");
    }
}

#[test]
fn a_diff_that_does_not_apply_is_bad_input() {
    let project = shapes();
    project.change(&[("x.diff", "--- a/shapes.py\n+++ b/shapes.py\n@@ -1 +1 @@\n-other\n+new\n")]);
    refuses(2, &mut project.run("verify x.diff -- pytest"), "shapes.py has other lines");
    refuses(2, &mut project.run("verify shapes.py -- pytest"), "not a unified diff");
    refuses(2, &mut project.run("verify missing.diff -- pytest"), "cannot read the patch");
}
