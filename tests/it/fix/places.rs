//! Where the search starts: what the failing tests ran, and what the user points at.

use restitch::internals::project::{Project, ProjectRequest};
use restitch::internals::{Location, Patch, Problem};

use super::{SHAPES, UNITTEST, open, options, project_request, shapes, tree, try_open};
use crate::support::sandbox_options;

fn locations(project: &Project) -> Vec<Location> {
    let mut locations = project.locations(&Patch::default(), project.failure());
    locations.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    locations
}

/// The text of a location's most suspect lines.
fn lines(location: &Location) -> Vec<&str> {
    let weighed = location.listing.code.lines().zip(&location.lines);
    weighed.filter(|(_, weight)| **weight > 0.9).map(|(line, _)| line.trim()).collect()
}

/// The bug is in `second`, which only a table leads to, and on its line that adds 3.
#[track_caller]
fn is_found_by_what_ran(files: &[(&str, &str)], command: &[&str]) {
    let folder = tree(files);
    let location = locations(&open(folder.path(), "", command, &sandbox_options())).remove(0);
    assert_eq!(location.function.as_deref(), Some("second"), "{:?}", location.reasons);
    assert!(location.reasons[0].starts_with("run by every failing test"), "{:?}", location.reasons);
    let lines = lines(&location).join("\n");
    assert!(lines.contains("+ 3") && !lines.contains("- 9"), "{lines}");
}

const PYTHON: &str = "def first(x):\n    return x + 1\n\ndef second(x):\n    if x < 0:\n        x = -x\n        return x - 9\n    return x + 3\n\nTABLE = [first, second]\n";

#[test]
fn python_is_traced_with_nothing_installed() {
    let tests = "import unittest\nfrom it import TABLE\nclass T(unittest.TestCase):\n    def test_a(self):\n        self.assertEqual(TABLE[0](1), 2)\n    def test_b(self):\n        self.assertEqual(TABLE[1](1), 3)\n";
    is_found_by_what_ran(&[("it.py", PYTHON), ("test_it.py", tests)], &UNITTEST);
}

#[test]
#[ignore = "needs pytest, Node, Go and Rust's llvm-tools"]
fn other_runners_and_toolchains_say_what_ran() {
    let tests = "from it import TABLE\ndef test_a():\n    assert TABLE[0](1) == 2\ndef test_b():\n    assert TABLE[1](1) == 3\n";
    is_found_by_what_ran(&[("it.py", PYTHON), ("test_it.py", tests)], &["pytest"]);

    let code = "function first(x) {\n  return x + 1;\n}\nfunction second(x) {\n  if (x < 0) {\n    x = -x;\n    return x - 9;\n  }\n  return x + 3;\n}\nmodule.exports = [first, second];\n";
    let tests = "const assert = require('assert'), test = require('node:test'), table = require('./it');\ntest('a', () => assert.equal(table[0](1), 2));\ntest('b', () => assert.equal(table[1](1), 3));\n";
    is_found_by_what_ran(&[("it.js", code), ("it.test.js", tests)], &["node", "--test"]);

    let code = "package it\n\nfunc first(x int) int {\n\treturn x + 1\n}\n\nfunc second(x int) int {\n\tif x < 0 {\n\t\tx = -x\n\t\treturn x - 9\n\t}\n\treturn x + 3\n}\n\nvar table = []func(int) int{first, second}\n";
    let tests = "package it\nimport \"testing\"\nfunc TestA(t *testing.T) { if table[0](1) != 2 { t.Fail() } }\nfunc TestB(t *testing.T) { if table[1](1) != 3 { t.Fail() } }\n";
    let files = [("it.go", code), ("it_test.go", tests), ("go.mod", "module example/it\n")];
    is_found_by_what_ran(&files, &["go", "test", "./..."]);

    let code = "fn first(x: i32) -> i32 {\n    x + 1\n}\n\nfn second(mut x: i32) -> i32 {\n    if x < 0 {\n        x = -x;\n        return x - 9;\n    }\n    x + 3\n}\n\npub const TABLE: [fn(i32) -> i32; 2] = [first, second];\n";
    let tests = "#[test]\nfn a() { assert_eq!(it::TABLE[0](1), 2) }\n#[test]\nfn b() { assert_eq!(it::TABLE[1](1), 3) }\n";
    let manifest = "[package]\nname = 'it'\nedition = '2021'";
    let files = [("src/lib.rs", code), ("tests/t.rs", tests), ("Cargo.toml", manifest)];
    is_found_by_what_ran(&files, &["cargo", "test"]);
}

#[test]
fn a_line_a_name_and_a_hint_each_put_a_function_first() {
    let folder = shapes(SHAPES);
    let first = |place: &[&str], hint: &str| {
        let project_request = ProjectRequest {
            hint: hint.into(),
            ..project_request(folder.path(), place, &UNITTEST)
        };
        locations(&try_open(project_request, &options()).unwrap()).remove(0)
    };
    assert_eq!(first(&[], "").function.unwrap(), "area");
    assert_eq!(lines(&first(&["shapes.py:7:5"], "")), ["return 2 * (w + h)"]);
    assert_eq!(first(&["shapes.py::perimeter"], "").function.unwrap(), "perimeter");
    assert_eq!(first(&[], "Look at `perimeter`.").function.unwrap(), "perimeter");
}

#[test]
fn a_folder_limits_what_may_be_edited() {
    let folder = tree(&[
        ("shapes/__init__.py", "from .flat.a import *\nfrom .p import *\n"),
        ("shapes/flat/a.py", "def area(w, h):\n    return w * h\n"),
        ("shapes/p.py", "def perimeter(w, h):\n    return w - h\n"),
        ("test_shapes.py", super::SHAPE_TESTS),
    ]);
    let locations = locations(&open(folder.path(), "shapes/flat", &UNITTEST, &options()));
    assert!(!locations.is_empty() && locations.iter().all(|it| it.path.starts_with("shapes/flat")));
}

#[test]
fn a_place_that_is_not_there_is_refused_with_those_that_are() {
    let folder = shapes(SHAPES);
    for (place, why) in [
        ("shapes.py:99", "from 1 to 7"),
        ("shapes.py:0", "from 1 to 7"),
        ("shapes.py::volume", "one of: area, perimeter"),
        ("absent.py:3", "absent.py"),
        ("..", "outside the project"),
    ] {
        let error = project_request(folder.path(), &[place], &UNITTEST).resolve().err().unwrap();
        assert!(error.to_string().contains(why), "{place}: {error}");
    }
}

#[test]
fn a_constant_that_every_failure_depends_on_beats_code_that_only_one_runs() {
    let code = "RATE = 2\n\ndef parse(text):\n    text = text.strip()\n    return int(text)\n\ndef taxed(x):\n    return x * RATE\n";
    let tests = "import unittest\nfrom it import *\nclass T(unittest.TestCase):\n    def test_a(self):\n        assert parse('1') == 1\n    def test_b(self):\n        assert taxed(1) == 3\n    def test_c(self):\n        assert taxed(parse('2')) == 6\n";
    let folder = tree(&[("it.py", code), ("test_it.py", tests)]);
    let locations = locations(&open(folder.path(), "", &UNITTEST, &options()));
    assert_eq!(
        [&locations[0].name, &locations[1].name],
        ["the function `taxed`", "the definition of `RATE`"]
    );
}
