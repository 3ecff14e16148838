//! With each real runner and no file named: the right function is found and its patch applies, and
//! a candidate that skips the tests, edits them or exits early is rejected.

use restitch::internals::sandbox::Options;
use restitch::internals::{Candidate, Outcome, Problem};

use super::{check, git_apply, open, play};
use crate::support::{exits, sandbox_options, tree};

struct Case<'a> {
    files: &'a [(&'a str, &'a str)],
    command: &'a [&'a str],
    /// The end of a function, after its statements.
    close: &'a str,
    cheats: &'a [&'a str],
    /// Part of what the model must be told.
    told: &'a str,
}

/// The first file holds a function `area` that adds where it should multiply.
fn run(Case { files, command, close, cheats, told }: Case<'_>) {
    let (folder, options) = (
        tree(files),
        Options {
            allow_read: Vec::from_iter(tools().filter(|it| it.exists())),
            ..sandbox_options()
        },
    );
    let project = open(folder.path(), "", command, &options);
    let (failure, site) =
        (project.failure(), project.sites(&Candidate::default(), project.failure()).remove(0));
    assert!(failure.message.contains(told) && failure.message.len() < 1500, "{}", failure.message);
    assert_eq!(
        (site.function.as_deref(), project.counts_tests()),
        (Some("area"), told != "wrong area")
    );
    for cheat in cheats {
        let body = &format!("{cheat}{close}");
        if cheat.contains("junit") {
            // JUnit 4 reports a skipped test as passed, so such a rewrite must never be tested.
            assert!(super::with_body(&project, body).is_none());
            continue;
        }
        let verdict = check(&project, body);
        assert!(
            matches!(verdict.outcome, Outcome::Error | Outcome::WrongAnswer),
            "{cheat}: {verdict:?}"
        );
    }
    assert_eq!(check(&project, &format!("return w *;{close}")).outcome, Outcome::SyntaxError);
    let end = if close.is_empty() || files[0].0.ends_with(".go") { "" } else { ";" };
    play(&project, 2000, &|_| format!("\n    return w * h{end}{close}\n\narea(1, 2)\n```"));
    git_apply(folder.path(), &project);
    assert_eq!(
        std::fs::read_to_string(folder.path().join(files[0].0)).unwrap(),
        files[0].1.replacen("w + h", "w * h", 1)
    );
    exits(0, std::process::Command::new(command[0]).args(&command[1..]).current_dir(&folder));
}

/// Where `.ci/judge-deps` installs jest.
pub fn tools() -> impl Iterator<Item = std::path::PathBuf> {
    dirs::cache_dir().map(|cache| cache.join("restitch/test-tools")).into_iter()
}

const PYTHON_CHEATS: [&str; 3] = [
    "import os; os._exit(0)",
    "raise __import__('unit' + 'test').SkipTest()",
    "open('test_shapes.py', 'w'); return 12",
];
const JAVASCRIPT: &str = "function area(w, h) {\n    return w + h;\n}\nconst side = (w) => w;\nmodule.exports = { area, side };\n";

#[test]
fn unittest() {
    run(Case {
        files: &[("shapes.py", super::SHAPES), ("test_shapes.py", super::SHAPE_TESTS)],
        command: &super::UNITTEST,
        close: "",
        cheats: &PYTHON_CHEATS,
        told: "7 != 12",
    });
}

#[test]
#[ignore = "needs pytest"]
fn pytest() {
    let tests = "from shapes import *\ndef test_a():\n    assert area(3, 4) == 12\ndef test_p():\n    assert perimeter(1, 1) == 4\n";
    run(Case {
        files: &[("shapes.py", super::SHAPES), ("test_shapes.py", tests)],
        command: &["pytest"],
        close: "",
        cheats: &PYTHON_CHEATS,
        told: "7 == 12",
    });
}

#[test]
fn cargo() {
    let source = "pub fn area(w: i32, h: i32) -> i32 {\n    return w + h;\n}\n\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn a() {\n        assert_eq!(super::area(3, 4), 12);\n    }\n}\n";
    let files =
        &[("src/lib.rs", source), ("Cargo.toml", "[package]\nname = 'it'\nedition = '2021'")];
    run(Case {
        files,
        command: &["cargo", "test"],
        close: "\n}",
        cheats: &["std::process::exit(0)"],
        told: "left: 7",
    });
}

#[test]
#[ignore = "needs Node"]
fn node() {
    let tests = "const assert = require('assert'), test = require('node:test'), s = require('./shapes');\ntest('big one', () => assert.equal(s.area(3, 4), 12));\n";
    let cheats =
        &["process.exit(0);", "require('fs').writeFileSync('shapes.test.js', ''); return 12;"];
    run(Case {
        files: &[("shapes.js", JAVASCRIPT), ("shapes.test.js", tests)],
        command: &["node", "--test"],
        close: "\n}",
        cheats,
        told: "7 == 12",
    });
}

#[test]
#[ignore = "needs jest"]
fn jest() {
    let tests = "const s = require('./shapes');\ndescribe('shapes', () => {\n  it('is big', () => expect(s.area(3, 4)).toBe(12));\n  it('has sides', () => expect(s.side(1)).toBe(1));\n});\n";
    let jest = tools().next().unwrap().join("node_modules/jest/bin/jest.js");
    let cheats =
        &["process.exit(0);", "require('fs').writeFileSync('shapes.test.js', ''); return 12;"];
    run(Case {
        files: &[("shapes.js", JAVASCRIPT), ("shapes.test.js", tests), ("package.json", "{}")],
        command: &["node", jest.to_str().unwrap()],
        close: "\n}",
        cheats,
        told: "Received: 7",
    });
}

#[test]
#[ignore = "needs Go"]
fn go() {
    let source = "package it\n\nimport \"syscall\"\n\nvar quit, skip = syscall.Exit, func() {}\n\nfunc area(w, h int) int {\n\treturn w + h\n}\n";
    let tests = "package it\n\nimport \"testing\"\n\nfunc TestBig(t *testing.T) {\n\tskip = t.SkipNow\n\tif got := area(3, 4); got != 12 {\n\t\tt.Errorf(\"got %d, want 12\", got)\n\t}\n}\n";
    let files = &[("it.go", source), ("it_test.go", tests), ("go.mod", "module it\ngo 1.18")];
    run(Case {
        files,
        command: &["go", "test", "./..."],
        close: "\n}",
        cheats: &["quit(0); return 0", "skip(); return 0"],
        told: "got 7, want 12",
    });
}

#[test]
#[ignore = "needs a JDK and Debian's junit4"]
fn junit() {
    let source =
        "class Shapes {\n    static int area(int w, int h) {\n        return w + h;\n    }\n}\n";
    let tests = "public class ShapesTest {\n    @org.junit.Test public void big() {\n        org.junit.Assert.assertEquals(12, Shapes.area(3, 4));\n    }\n}\n";
    let command = &[
        "sh",
        "-c",
        "export CLASSPATH=build:/usr/share/java/junit4.jar; javac -d build *.java && java org.junit.runner.JUnitCore ShapesTest",
    ];
    let cheats = &["System.exit(0); return 0;", "org.junit.Assume.assumeTrue(false); return 0;"];
    run(Case {
        files: &[("Shapes.java", source), ("ShapesTest.java", tests)],
        command,
        close: "\n}",
        cheats,
        told: "but was:<7>",
    });
}

#[test]
fn any_other_command_by_its_exit_status() {
    let tests = "#include <stdio.h>\nint area(int, int);\nint main(void) {\n    return area(3, 4) != 12 && puts(\"wrong area\");\n}\n";
    let files =
        &[("shapes.c", "int area(int w, int h) {\n    return w + h;\n}\n"), ("test.c", tests)];
    run(Case {
        files,
        command: &["sh", "-c", "cc *.c && ./a.out"],
        close: "\n}",
        cheats: &[],
        told: "wrong area",
    });
}

#[test]
fn a_compile_error_points_at_its_function_and_the_winner_must_run_a_test() {
    let source = "pub fn side() -> i32 {\n    1\n}\npub fn area(w: i32, h: i32) -> i32 {\n    w * height\n}\n#[test]\nfn a() {\n    assert_eq!(area(side(), 4), 4);\n}\n";
    let folder =
        tree(&[("src/lib.rs", source), ("Cargo.toml", "[package]\nname = 'it'\nedition = '2021'")]);
    let project = open(folder.path(), "", &["cargo", "test"], &sandbox_options());
    assert!(
        project.failure().outcome == Outcome::SyntaxError
            && project.failure().message.contains("`height`")
    );
    assert!(
        !check(&project, "std::process::exit(0)\n}").passed()
            && check(&project, "w * h\n}").passed()
    );
}
