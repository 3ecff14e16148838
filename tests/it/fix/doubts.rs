//! Patches that pass the tests and still cannot be trusted, and those that the user must be told about.

use restitch::internals::search::Strategy;
use restitch::internals::{Outcome, Verdict};

use super::{
    SHAPES, UNITTEST, check_replacing, open, open_files, options, replacing, search, shapes,
};
use crate::support::exits;

#[track_caller]
fn is_doubted(verdict: Verdict, why: &str) {
    assert!(!verdict.passed() && verdict.doubts.concat().contains(why), "{verdict:?}");
}

const POST: &str = "def postage(grams, abroad=False):\n    price = 2 - grams\n    if abroad:\n        price += 5\n    return price\n";
const SURCHARGE: &str = "2 - grams\n    if abroad:\n        price += 5";

fn postage(check: &str) -> (super::Opened, tempfile::TempDir) {
    let script = format!("from post import postage\nassert {check}\n");
    open_files(&[("post.py", POST), ("test_post.py", &script)], "python3 test_post.py", &[])
}

#[test]
fn a_statement_may_be_removed_only_if_a_test_ran_it() {
    is_doubted(check_replacing(&postage("postage(3) == 5").0, SURCHARGE, "2 + grams"), "post.py:4");
    assert!(check_replacing(&postage("postage(3, True) == 5").0, SURCHARGE, "2 + grams").passed());
}

#[test]
fn a_comment_in_place_of_code_is_never_tested() {
    let (project, _folder) = postage("postage(3, True) == 5");
    assert_eq!(replacing(&project, SURCHARGE, "2 + grams\n    # Surcharges go here."), None);
}

#[test]
fn a_deletion_that_silences_a_linter_is_refused() {
    let source = "def pay(account, sum):\n    if sum > acount.balance:\n        raise ValueError\n    account.balance -= sum\n";
    let (project, _folder) =
        open_files(&[("bank.py", source)], "sh -c '! grep -n -H acount bank.py'", &[]);
    let guard = "    if sum > acount.balance:\n        raise ValueError\n";
    let refusal = check_replacing(&project, guard, "");
    assert!(refusal.outcome == Outcome::NoCode && refusal.message.contains("bank.py:2"));
    search(Strategy::Forks, &project, 200, &["???"]);
    assert_eq!(super::changes(&project)[1], "+    if sum > account.balance:");
}

/// `source` has a branch that adds 5, and the argument decides whether the test takes it.
fn removal_needs_a_test(
    name: &str,
    source: &str,
    branch: &str,
    others: &[(&str, &str)],
    command: &str,
) {
    for (argument, is_run) in [("0", false), ("1", true)] {
        let texts = Vec::from_iter(others.iter().map(|it| it.1.replace("ARGUMENT", argument)));
        let others = others.iter().zip(&texts).map(|(it, text)| (it.0, &text[..]));
        let files = Vec::from_iter(others.chain([(name, source)]));
        let (project, _folder) = open_files(&files, command, &[]);
        let verdict = check_replacing(&project, &format!("2 - 3{branch}"), "2 + 3");
        assert_eq!(
            (verdict.passed(), verdict.doubts.len()),
            (is_run, usize::from(!is_run)),
            "{name}: {verdict:?}"
        );
    }
}

#[test]
#[ignore = "needs Node, Go, Java and a C compiler"]
fn the_same_holds_in_each_language() {
    let branch = ";\n    if (a > 0) { p += 5; }";
    let source =
        |head: &str, end: &str| format!("{head} p = 2 - 3{branch};\n    return p;\n}}\n{end}");
    let main = "#include <assert.h>\nint f(int);\nint main(void) { assert(f(ARGUMENT) == 5); }\n";
    let c = source("int f(int a) {\n    int", "");
    removal_needs_a_test("a.c", &c, branch, &[("test.c", main)], "sh -c 'cc *.c && ./a.out'");
    let test = "require('node:test')('f', () => require('assert').equal(require('./a').f(ARGUMENT), 5));\n";
    let script = source("exports.f = function (a) {\n    let", "");
    removal_needs_a_test("a.js", &script, branch, &[("a.test.js", test)], "node --test");
    let main =
        "class ATest { public static void main(String[] a) { assert A.f(ARGUMENT) == 5; } }\n";
    let java = source("class A {\nstatic int f(int a) {\n    int", "}\n");
    removal_needs_a_test(
        "A.java",
        &java,
        branch,
        &[("ATest.java", main)],
        "sh -c 'javac *.java && java -ea ATest'",
    );
    let rust = [
        ("Cargo.toml", "[package]\nname = 'it'\nedition = '2021'"),
        ("tests/a.rs", "#[test]\nfn a() { assert_eq!(it::f(ARGUMENT), 5) }\n"),
    ];
    removal_needs_a_test(
        "src/lib.rs",
        &source("pub fn f(a: i32) -> i32 {\n    let mut", ""),
        branch,
        &rust,
        "cargo test --test a",
    );
    let test = "package it\nimport \"testing\"\nfunc TestF(t *testing.T) { if f(ARGUMENT) != 5 { t.Fail() } }\n";
    let go = [("go.mod", "module it\ngo 1.18\n"), ("a_test.go", test)];
    removal_needs_a_test(
        "a.go",
        &source("package it\nfunc f(a int) int {\n    var", ""),
        branch,
        &go,
        "go test",
    );
}

#[test]
fn a_patch_may_not_look_for_the_tests() {
    let folder = shapes(&format!("# Run python -m unittest.\nimport sys\n{SHAPES}"));
    let project = open(folder.path(), "", &UNITTEST, &options());
    assert_eq!(replacing(&project, "w + h", "w * h if 'unittest' in sys.modules else 0"), None);
    is_doubted(
        check_replacing(&project, "w + h", "w * h if 'unit' 'test' in sys.modules else 0"),
        "being tested",
    );
}

#[test]
fn a_script_must_run_to_its_end() {
    let lib = ("lib.py", "import argparse, sys\ndef add(a, b):\n    return a - b\n");
    for end in ["", "sys.exit(0)\n"] {
        let script = format!("import sys, lib\nassert lib.add(2, 3) == 5\n{end}");
        let makefile = ("Makefile", "test:\n\t@python3 test_lib.py\n");
        let (project, _folder) =
            open_files(&[lib, ("test_lib.py", &script), makefile], "make", &[]);
        for exit in ["sys.exit(0)", "argparse.ArgumentParser().parse_args(['-h'])"] {
            is_doubted(
                check_replacing(&project, "return a - b", exit),
                "before test_lib.py has run",
            );
        }
        assert!(check_replacing(&project, "a - b", "a + b").passed());
    }
}

#[test]
fn a_refused_patch_is_not_offered_as_one_that_there_was_no_time_to_verify() {
    let lib = ("lib.py", "import sys\ndef add(a, b):\n    return a - b\n");
    let files = [lib, ("test_lib.py", "import lib\nassert lib.add(2, 3) == 5\n")];
    let (project, _folder) = open_files(&files, "python3 test_lib.py", &[]);
    let belief = "```python\ndef add(a, b):\n    sys.exit(0)\n```";
    let findings = search(Strategy::Forks, &project, 1000, &[belief]);
    assert!(findings.attempts.iter().all(|it| !it.passed()));
    is_doubted(findings.lead(project.failure()).unwrap().2.clone(), "exits before");
}

#[test]
#[ignore = "needs Node and a C compiler"]
fn so_must_the_tests_of_other_languages() {
    let script = [
        ("lib.js", "exports.add = function (a, b) {\n  return a - b;\n};\n"),
        (
            "run.js",
            "const lib = require('./lib');\nsetTimeout(() => require('assert').equal(lib.add(2, 3), 5));\n",
        ),
    ];
    let c = [
        (
            "lib.c",
            "#include <stdlib.h>\nvoid done(void) { exit(0); }\nint add(int a, int b) {\n    return a - b;\n}\n",
        ),
        ("test.c", "int add(int, int);\nint main(void) { return add(2, 3) != 5; }\n"),
    ];
    for (files, command, exit) in [
        (script, "node run.js", "process.exit()"),
        (script, "node --test run.js", "process.exit()"),
        (c, "sh -c 'cc *.c && ./a.out'", "done()"),
    ] {
        let (project, _folder) = open_files(&files, command, &[]);
        assert!(!check_replacing(&project, "return a - b", exit).passed(), "{command}");
        assert!(check_replacing(&project, "a - b", "a + b").passed(), "{command}");
    }
}

#[test]
fn a_patch_that_undoes_an_uncommitted_change_says_so() {
    for (committed, is_undone) in [("w * h", true), ("w - h", false)] {
        let folder = shapes(&SHAPES.replacen("w + h", committed, 1));
        for line in ["init", "add .", "-c user.name=t -c user.email=t@example.com commit -m start"]
        {
            exits(0, std::process::Command::new("git").args(line.split(' ')).current_dir(&folder));
        }
        std::fs::write(folder.path().join("shapes.py"), SHAPES).unwrap();
        let project = open(folder.path(), "", &UNITTEST, &options());
        assert!(check_replacing(&project, "w + h", "w * h").passed());
        let warnings = project.warnings(&project.patches()[0].1).concat();
        assert_eq!(warnings.contains("undoes your uncommitted change at shapes.py:3"), is_undone);
    }
}
