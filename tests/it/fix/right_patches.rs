//! Right patches that are easy to throw away.

use restitch::internals::Problem;
use restitch::internals::search::Strategy;

use super::{changes, check_replacing, git_apply, open_files, replacing, search};

const PYTHON: &str = "python3 -m unittest";

/// A file of tests of `lib`, each with one of these bodies.
fn tests_of(bodies: &[&str]) -> String {
    let test = |(at, body)| format!("    def test_{at}(self):\n        {body}\n");
    let tests = String::from_iter(bodies.iter().enumerate().map(test));
    format!("import time, unittest, lib\nclass T(unittest.TestCase):\n{tests}")
}

/// The file is too long to be edited whole, and the model believes in `belief`.
#[track_caller]
fn mends(source: &str, (old, new): (&str, &str), belief: &str, bodies: &[&str]) {
    let source = format!("{source}{}", "\n# Filler.".repeat(60));
    let files = [("lib.py", &source[..]), ("test_lib.py", &tests_of(bodies))];
    let (project, folder) = open_files(&files, PYTHON, &[]);
    search(Strategy::Forks, &project, 4000, &[&format!("```python\n{belief}\n```")]);
    git_apply(folder.path(), &project);
    assert_eq!(
        std::fs::read_to_string(folder.path().join("lib.py")).unwrap(),
        source.replace(old, new)
    );
}

#[test]
fn quotes_blank_lines_and_final_spaces_in_a_string_can_be_mended() {
    let source = "class A:\n    def f(self):\n        return '''a 'b' c\nd\n  e'''\n";
    for right in ["a \"b\" c\nd\n  e", "a 'b' c\n\nd\n  e", "a 'b' c\nd \n  e", "a 'b' c\nD\n  e"] {
        let (belief, test) = (
            format!("def f(self):\n    return '''{right}'''"),
            format!("assert lib.A().f() == {right:?}"),
        );
        mends(source, ("a 'b' c\nd\n  e", right), &belief, &[&test]);
    }
}

#[test]
fn the_decorator_of_a_function_or_a_class_can_be_mended() {
    let method = "    @lru_cache(typed=0)\n    def f(self, x):\n        return str(x)";
    let source = format!("from functools import lru_cache\nclass A:\n{method}\n");
    mends(
        &source,
        ("=0", "=1"),
        &method.replace("=0", "=1"),
        &["a = lib.A(); assert a.f(1) != a.f(1.0)"],
    );
    let source = "from dataclasses import dataclass\n@dataclass(order=0)\nclass A:\n    x: int\n";
    mends(source, ("=0", "=1"), "@dataclass(order=1)\nclass A:", &["assert lib.A(1) < lib.A(2)"]);
}

#[test]
fn a_test_that_needs_an_earlier_one_is_given_the_whole_command_before_the_search_ends() {
    let source = "SEEN = []\ndef count():\n    return len(SEEN) * 0\n";
    let tests = tests_of(&["lib.SEEN.append(1)", "assert lib.count() == 2"]);
    let (project, _folder) =
        open_files(&[("lib.py", source), ("test_lib.py", &tests)], PYTHON, &[]);
    let right = replacing(&project, "* 0", "* 2").unwrap();
    assert!(project.test(&right, &Default::default()).unwrap().is_provisional);
    search(
        Strategy::Forks,
        &project,
        100,
        &["```python\ndef count():\n    return len(SEEN) * 2\n```"],
    );
    assert_eq!(changes(&project), ["-    return len(SEEN) * 0", "+    return len(SEEN) * 2"]);
}

#[test]
fn a_test_that_is_slow_once_it_is_mended_gets_more_time() {
    let tests = tests_of(&["assert lib.f() == 2\n        while time.process_time() < 5.5: pass"]);
    let files = [("lib.py", "def f():\n    return 1\n"), ("test_lib.py", &tests)];
    let (project, _folder) = open_files(&files, PYTHON, &[]);
    let (right, cancel) = (replacing(&project, "1", "2").unwrap(), Default::default());
    assert!(project.test(&right, &cancel).unwrap().is_provisional);
    assert!(project.retest(&right, true, &cancel).unwrap().passed());
    assert!(project.warnings(&project.patches()[0].1).concat().contains("slow"));
}

#[test]
#[ignore = "needs pytest"]
fn a_patch_may_change_the_id_of_a_parametrised_test() {
    let tests = "import pytest, lib\n@pytest.mark.parametrize('x', lib.SIZES)\ndef test_size(x):\n    assert x > 0\n";
    let files = [("lib.py", "SIZES = [1, -2]\n"), ("test_lib.py", tests)];
    let (project, _folder) = open_files(&files, "pytest", &[]);
    assert!(!check_replacing(&project, ", -2", "").passed());
    assert!(check_replacing(&project, "-2", "2").passed());
}

#[test]
#[ignore = "needs python2.7 and python3.6 on PATH"]
fn the_probe_prints_nothing_in_an_old_python() {
    let child = "subprocess.check_output([sys.executable, 'lib.py'], stderr=subprocess.STDOUT)";
    let tests =
        format!("import subprocess, sys\n{}", tests_of(&[&format!("assert {child} == b''")]));
    for version in ["2.7", "3.6"] {
        let command = format!("sh -c 'python{version} -m unittest test_lib'");
        let (project, _folder) =
            open_files(&[("lib.py", ""), ("test_lib.py", &tests)], &command, &[]);
        assert!(
            project.failure().passed() && project.test_counts() == (1, 0),
            "{:?}",
            project.failure()
        );
    }
}
