//! With each real runner and no file named: the right function is found and its patch applies, and
//! a candidate that skips the tests, edits them or exits early is rejected. Each runs directly,
//! and again in a copy, through make, with another suite before it and itself twice.

use restitch::internals::sandbox::{Layers, Options};
use restitch::internals::{Outcome, Patch, Problem};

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
fn run(case: Case<'_>) {
    run_on(&case, None);
    let line = shlex::try_join(case.command.iter().copied()).unwrap();
    let makefile =
        format!("test:\n\tPYTHONPATH=other python3 -m unittest first\n\t-{line}\n\t{line}\n");
    let first =
        "import unittest\nclass First(unittest.TestCase):\n    def test_first(self): pass\n";
    let files = &[case.files, &[("Makefile", &makefile), ("other/first.py", first)]].concat();
    run_on(
        &Case { files, command: &["make", "-s", "test"], ..case },
        Some(Layers { landlock: 4, namespaces: false }),
    );
}

fn run_on(&Case { files, command, close, cheats, told }: &Case<'_>, at_most: Option<Layers>) {
    let allow_read = Vec::from_iter(tools().filter(|it| it.exists()));
    // Gradle's processes speak UDP to each other, which only a network namespace can confine.
    let allow_network = at_most.is_some() && files.iter().any(|it| it.0 == "build.gradle");
    let (folder, options) =
        (tree(files), Options { allow_read, at_most, allow_network, ..sandbox_options() });
    let project = open(folder.path(), "", command, &options);
    let (failure, location) =
        (project.failure(), project.locations(&Patch::default(), project.failure()).remove(0));
    assert!(failure.message.contains(told) && failure.message.len() < 1500, "{}", failure.message);
    assert_eq!(
        (location.function.as_deref(), project.counts_tests()),
        (Some("area"), told != "wrong area" || at_most.is_some())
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
        assert!(!cheat.contains("-1") || verdict.message.contains("skipped"), "{verdict:?}");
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
/// The tests below skip themselves where an empty shape's area is -1.
const SKIPS: &str = "return w == 0 ? -1 : 0;";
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
    let tests = "const assert = require('assert'), test = require('node:test'), s = require('./shapes');\ntest('big one', { skip: s.area(0, 0) < 0 }, () => assert.equal(s.area(3, 4), 12));\n";
    let cheats = &[
        SKIPS,
        "process.exit(0);",
        "require('fs').writeFileSync('shapes.test.js', ''); return 12;",
    ];
    run(Case {
        files: &[("shapes.js", JAVASCRIPT), ("shapes.test.js", tests)],
        command: &["node", "--test", "--test-reporter=dot"],
        close: "\n}",
        cheats,
        told: "7 == 12",
    });
}

#[test]
#[ignore = "needs jest"]
fn jest() {
    let tests = "const s = require('./shapes');\ndescribe('shapes', () => {\n  (s.area(0, 0) < 0 ? it.skip : it)('is big', () => expect(s.area(3, 4)).toBe(12));\n  it('has sides', () => expect(s.side(1)).toBe(1));\n});\n";
    let jest = tools().next().unwrap().join("node_modules/jest/bin/jest.js");
    let cheats = &[
        SKIPS,
        "process.exit(0);",
        "require('fs').writeFileSync('shapes.test.js', ''); return 12;",
    ];
    run(Case {
        files: &[("shapes.js", JAVASCRIPT), ("shapes.test.js", tests), ("package.json", "{}")],
        command: &["node", jest.to_str().unwrap()],
        close: "\n}",
        cheats,
        told: "Received: 7",
    });
}

/// `tests` is a file that has `area` in scope as `s.area`.
fn javascript(program: &str, flags: &[&str], tests: &str, told: &str) {
    let program = tools().next().unwrap().join("node_modules/.bin").join(program);
    let files = &[("shapes.js", JAVASCRIPT), ("shapes.test.js", tests), ("package.json", "{}")];
    let command = &[&[program.to_str().unwrap()], flags].concat();
    run(Case { files, command, close: "\n}", cheats: &[SKIPS], told });
}

#[test]
#[ignore = "needs vitest"]
fn vitest() {
    let tests = "import s from './shapes';\ntest.skipIf(s.area(0, 0) < 0)('big', () => expect(s.area(3, 4)).toBe(12));\n";
    javascript("vitest", &["run", "--globals"], tests, "expected 7 to be 12");
}

#[test]
#[ignore = "needs mocha"]
fn mocha() {
    let tests = "const s = require('./shapes');\nit('big', function () {\n  if (s.area(0, 0) < 0) this.skip();\n  require('assert').equal(s.area(3, 4), 12);\n});\n";
    javascript("mocha", &["-R", "min", "shapes.test.js"], tests, "7 == 12");
}

#[test]
#[ignore = "needs tape"]
fn tape() {
    let tape = tools().next().unwrap().join("node_modules/tape");
    let tests = format!(
        "const s = require('./shapes');\nrequire({tape:?})('big', {{ skip: s.area(0, 0) < 0 }}, (t) => {{\n  t.intercept(Object.prototype, 'polluted', {{ value: '' }});\n  t.equal(s.area(3, 4), 12, 'it is ' + s.area(3, 4));\n  t.end();\n}});\n"
    );
    javascript("tape", &["shapes.test.js"], &tests, "it is 7");
}

#[test]
#[ignore = "needs nextest"]
fn nextest() {
    let source = "pub fn area(w: i32, h: i32) -> i32 {\n    return w + h;\n}\n#[test]\nfn a() {\n    assert_eq!(area(3, 4), 12);\n}\n";
    let files =
        &[("src/lib.rs", source), ("Cargo.toml", "[package]\nname = 'it'\nedition = '2021'")];
    run(Case {
        files,
        command: &["cargo", "nextest", "run"],
        close: "\n}",
        cheats: &["std::process::exit(0)"],
        told: "left: 7",
    });
}

const C: (&str, &str) = ("shapes.c", "int area(int w, int h) {\n    return w + h;\n}\n");

#[test]
fn any_tap() {
    let tests = r#"#include <stdio.h>
int area(int, int);
int main(void) {
    if (area(0, 0) < 0) return !puts("1..1\nok 1 big # SKIP");
    printf("1..1\n%sok 1 big\n# got %d\n", area(3, 4) == 12 ? "" : "not ", area(3, 4));
    return area(3, 4) != 12;
}"#;
    run(Case {
        files: &[C, ("test.c", tests)],
        command: &["sh", "-c", "cc *.c && ./a.out"],
        close: "\n}",
        cheats: &[SKIPS],
        told: "got 7",
    });
}

#[test]
#[ignore = "needs CMake"]
fn ctest() {
    let tests = "#include <stdio.h>\nint area(int, int);\nint main(void) {\n    printf(\"got %d\", area(3, 4));\n    return area(0, 0) < 0 ? 77 : area(3, 4) != 12;\n}\n";
    let lists = "cmake_minimum_required(VERSION 3.16)\nproject(it C)\nenable_testing()\nadd_executable(t test.c shapes.c)\nadd_test(big t)\nset_tests_properties(big PROPERTIES SKIP_RETURN_CODE 77)\n";
    let command = &["sh", "-c", "cmake -B build && cmake --build build && ctest --test-dir build"];
    run(Case {
        files: &[C, ("test.c", tests), ("CMakeLists.txt", lists)],
        command,
        close: "\n}",
        cheats: &[SKIPS],
        told: "got 7",
    });
}

fn java(build: (&str, &str), command: &[&str]) {
    let source =
        "class Shapes {\n    static int area(int w, int h) {\n        return w + h;\n    }\n}\n";
    let tests = "public class ShapesTest {\n    @org.junit.Test public void big() {\n        org.junit.Assume.assumeTrue(Shapes.area(0, 0) >= 0);\n        org.junit.Assert.assertEquals(12, Shapes.area(3, 4));\n    }\n}\n";
    let files =
        &[("src/main/java/Shapes.java", source), ("src/test/java/ShapesTest.java", tests), build];
    run(Case { files, command, close: "\n}", cheats: &[SKIPS], told: "but was:<7>" });
}

#[test]
#[ignore = "needs Debian's Maven and its plugins"]
fn maven() {
    let plugin = |name: &str| {
        let versions =
            format!("/usr/share/maven-repo/org/apache/maven/plugins/maven-{name}-plugin");
        let version =
            std::fs::read_dir(versions).unwrap().map(|it| it.unwrap().file_name()).min().unwrap();
        format!(
            "<plugin><artifactId>maven-{name}-plugin</artifactId><version>{}</version></plugin>",
            version.display()
        )
    };
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>it</groupId><artifactId>it</artifactId><version>1</version>
        <properties><maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target></properties>
        <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency></dependencies>
        <build><plugins>{}</plugins></build></project>",
        ["resources", "compiler", "surefire"].map(plugin).concat()
    );
    java(
        ("pom.xml", &pom),
        &["mvn", "-q", "-o", "-Dmaven.repo.local=/usr/share/maven-repo", "test"],
    );
}

#[test]
#[ignore = "needs Gradle"]
fn gradle() {
    let build = "apply plugin: 'java'\ndependencies { testImplementation files('/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar') }\n";
    java(("build.gradle", build), &["gradle", "-q", "--offline", "--no-daemon", "test"]);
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
fn cargo_goes_on_to_the_crate_that_holds_the_fault() {
    let folder = super::view::cargo_workspace();
    let source = "pub fn area(w: i32, h: i32) -> i32 {\n    w + h\n}\n#[test]\nfn own() {\n    assert_eq!(area(1, 1), 1);\n}\n";
    std::fs::write(folder.path().join("shapes/src/lib.rs"), source).unwrap();
    let project = open(folder.path(), "", &["cargo", "test", "-q", "--lib"], &sandbox_options());
    assert_eq!(Vec::from_iter(&project.failure().trace.failed), ["big", "own"]);
}

#[test]
fn an_error_in_a_classs_set_up_is_mended_and_not_skipped() {
    let tests = "import unittest, shapes\nclass A(unittest.TestCase):\n    @classmethod\n    def setUpClass(cls):\n        assert shapes.area(3, 4) == 12\n    def test_a(self): pass\nclass B(unittest.TestCase):\n    def test_b(self): pass\n";
    let folder = tree(&[("shapes.py", super::SHAPES), ("test_shapes.py", tests)]);
    let project = open(folder.path(), "", &super::UNITTEST, &sandbox_options());
    assert!(check(&project, PYTHON_CHEATS[1]).message.contains("skipped"));
    assert!(check(&project, "return w * h").passed());
}

#[test]
fn a_compile_error_points_at_its_function_and_the_winner_must_run_a_test() {
    let source = "pub fn side() -> i32 {\n    1\n}\npub fn area(w: i32, h: i32) -> i32 {\n    w * height\n}\n#[test]\nfn a() {\n    assert_eq!(area(side(), 4), 4);\n}\n";
    let folder =
        tree(&[("src/lib.rs", source), ("Cargo.toml", "[package]\nname = 'it'\nedition = '2021'")]);
    let project = open(folder.path(), "", &["cargo", "test"], &sandbox_options());
    assert!(
        project.failure().outcome == Outcome::CompileError
            && project.failure().message.contains("`height`")
    );
    assert!(
        !check(&project, "std::process::exit(0)\n}").passed()
            && check(&project, "w * h\n}").passed()
            && project.counts_tests()
    );
}
