//! A test that a failure kept from running is never taken to be unbroken, or fixed.

use super::{check_replacing, open_files, runners};

/// `a` wants lower case, `b` fails whatever is done, and `c` wants the spaces stripped.
#[track_caller]
fn sees_the_last_test(files: &[(&str, &str)], command: &str, [old, breaking, right]: [&str; 3]) {
    let (project, _folder) = open_files(files, command, &["lowers"]);
    assert_eq!(project.test_counts(), (1, 2), "{command}");
    let verdict = check_replacing(&project, old, breaking);
    assert!(!verdict.passed() && !verdict.improves_on(project.failure()), "{command}: {verdict:?}");
    assert!(check_replacing(&project, old, right).passed(), "{command}");
}

const LIB: (&str, &str) = ("lib.py", "def norm(s):\n    return s.strip()\n");
const TESTS: (&str, &str) = (
    "test_lib.py",
    "import unittest\nfrom lib import norm\nclass T(unittest.TestCase):\n    def test_a_lowers(self):\n        assert norm('A') == 'a'\n    def test_b(self):\n        assert False\n    def test_c(self):\n        assert norm(' a') == 'a'\n",
);
const EDITS: [&str; 3] = ["s.strip()", "s.lower()", "s.strip().lower()"];

#[test]
fn unittest() {
    sees_the_last_test(&[LIB, TESTS], "python3 -m unittest -f", EDITS);
}

#[test]
#[ignore = "needs pytest"]
fn pytest() {
    sees_the_last_test(&[LIB, TESTS], "pytest --stepwise", EDITS);
    sees_the_last_test(
        &[LIB, TESTS, ("pytest.ini", "[pytest]\naddopts = -x\n")],
        "sh -c pytest",
        EDITS,
    );
}

#[test]
#[ignore = "needs jest, vitest and mocha"]
fn javascript() {
    let programs = runners::tools().next().unwrap().join("node_modules/.bin");
    for line in [
        "jest --bail -i",
        "vitest run --globals --bail 1 --no-file-parallelism",
        "mocha --bail *.test.js",
    ] {
        let start = if line.starts_with("vitest") {
            "import lib from './lib';"
        } else {
            "const lib = require('./lib');"
        };
        let test = |name, check| {
            format!("{start}\nit('{name}', () => {{ if (!({check})) throw new Error('no'); }});\n")
        };
        let tests = [
            test("lowers", "lib.norm('A') === 'a'"),
            test("b", "false"),
            test("c", "lib.norm(' a') === 'a'"),
        ];
        let files = [
            ("package.json", "{}"),
            ("lib.js", "exports.norm = function (s) {\n  return s.trim();\n};\n"),
            ("a.test.js", &tests[0]),
            ("b.test.js", &tests[1]),
            ("c.test.js", &tests[2]),
        ];
        let edits = ["s.trim()", "s.toLowerCase()", "s.trim().toLowerCase()"];
        sees_the_last_test(&files, &format!("{}/{line}", programs.display()), edits);
    }
}

#[test]
#[ignore = "needs Go and nextest"]
fn go_and_nextest() {
    let test = |name, check| {
        format!("func Test{name}(t *testing.T) {{\n\tif !({check}) {{\n\t\tt.Fail()\n\t}}\n}}\n")
    };
    let tests =
        [test("A_lowers", "f(1) == 0"), test("B", "false"), test("C", "f(0) == 0")].concat();
    let files = [
        ("go.mod", "module it\ngo 1.18\n"),
        ("it.go", "package it\n\nfunc f(x int) int {\n\treturn x * 2\n}\n"),
        ("it_test.go", &format!("package it\n\nimport \"testing\"\n\n{tests}")),
    ];
    let edits = ["x * 2", "x - 1", "x * 0"];
    sees_the_last_test(&files, "go test -failfast ./...", edits);
    let source = "pub fn f(x: i32) -> i32 {\n    x * 2\n}\n#[test]\nfn a_lowers() { assert!(f(1) == 0) }\n#[test]\nfn b() { panic!() }\n#[test]\nfn c() { assert!(f(0) == 0) }\n";
    let files =
        [("Cargo.toml", "[package]\nname = 'it'\nedition = '2021'"), ("src/lib.rs", source)];
    sees_the_last_test(&files, "cargo nextest run -j 1 --max-fail 1", edits);
}

#[test]
fn a_failure_behind_a_step_that_failed_keeps_a_patch_from_being_verified() {
    let command = "sh -c 'python3 -m unittest -k lowers && python3 -m unittest -k test_c'";
    let (project, _folder) = open_files(&[LIB, TESTS], command, &["lowers"]);
    let verdict = check_replacing(&project, EDITS[0], EDITS[1]);
    assert!(!verdict.passed() && !verdict.progress.unwrap().breaks_nothing());
    assert!(check_replacing(&project, EDITS[0], EDITS[2]).passed());
}

#[test]
fn a_file_that_did_not_load_is_fixed_only_when_its_tests_pass() {
    let lib = ("lib.py", "def table():\n    return dict(a=1) + 1\nTABLE = table()\n");
    let tests = "import os, unittest, lib\nclass T(unittest.TestCase):\n    def test_type(self):\n        assert isinstance(lib.TABLE, dict)\n    @unittest.skipIf(len(lib.TABLE) == 2, '')\n    def test_a(self):\n        assert lib.TABLE['a']\n    @unittest.skipIf(os.name, 'for another system')\n    def test_other(self): pass\n";
    let (project, _folder) =
        open_files(&[lib, ("test_lib.py", tests)], "python3 -m unittest", &["test_lib"]);
    let check = |new| check_replacing(&project, "dict(a=1) + 1", new);
    assert!(check("dict()").progress.unwrap().fixed.iter().eq(["test_lib.T.test_type"]));
    assert!(check("dict.fromkeys(range(2))").doubts[0].contains("test_a` is skipped"));
    assert!(check("dict(a=1)").passed());
}

#[test]
#[ignore = "needs pytest"]
fn emptying_the_cases_of_a_test_is_no_fix() {
    let lib = ("lib.py", "def words():\n    return ['a'] + None\n");
    let tests = "import pytest, lib\nWORDS = lib.words()\n@pytest.mark.parametrize('word', WORDS)\ndef test_word(word):\n    assert word\n";
    let others = ("test_other.py", "def test_other():\n    pass\n");
    let (project, _folder) = open_files(&[lib, ("test_lib.py", tests), others], "pytest", &[]);
    assert_eq!(
        project.test_counts(),
        (1, 1),
        "an error in collection does not stop the other tests"
    );
    assert!(!check_replacing(&project, "['a'] + None", "[]").passed());
    assert!(check_replacing(&project, " + None", "").passed());
}
