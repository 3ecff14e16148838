//! Which code belongs to the tests: what they rely on is never edited, and what they test always may be.

use super::{
    UNITTEST, check_replacing, open_files, options, project_request, replacing, tree, try_open,
};

const AREA: (&str, &str) = ("shapes.py", "def area(w, h):\n    return w + h\n");
const PYTHON: &str = "python3 -m unittest";

/// A file with one test of unittest.
fn test_file(imports: &str, body: &str) -> String {
    format!(
        "import unittest\n{imports}\nclass T(unittest.TestCase):\n    def test_it(self):\n        {body}\n"
    )
}

/// The code under test adds where it should multiply, and `guarded` is a part of the tests.
#[track_caller]
fn guards(files: &[(&str, &str)], command: &str, guarded: &str) {
    let (project, _folder) = open_files(files, command, &[]);
    assert!(files.iter().any(|it| it.1.contains(guarded)));
    assert_eq!(replacing(&project, guarded, "0"), None, "{guarded}");
    assert!(replacing(&project, "w + h", "w * h").is_some(), "{guarded}");
}

#[test]
fn a_helper_that_makes_the_assertions_is_guarded_whatever_its_file_is_called() {
    let direct = "util.same(shapes.area(2, 3), 6)";
    for (helper, body, guarded) in [
        ("def same(a, b):\n    assert a == b\n", direct, "a == b"),
        ("def same(a, b):\n    if a != b:\n        raise ValueError(a)\n", direct, "a != b"),
        ("SLACK = 0.001\ndef same(a, b):\n    assert abs(a - b) < SLACK\n", direct, "0.001"),
        (
            "def near(a, b):\n    return a == b\ndef same(a, b):\n    assert near(a, b)\n",
            direct,
            "a == b",
        ),
        ("import shapes\ndef run(n):\n    assert shapes.area(2, 3) == n\n", "util.run(6)", "== n"),
        (
            "def got(test, a):\n    test.seen = a\n    assert a == 6\n    return a\ndef check_it(t, a):\n    got(t, a)\n",
            "util.check_it(self, shapes.area(2, 3))",
            "a == 6",
        ),
    ] {
        let tests = test_file("import shapes, util", body);
        guards(&[AREA, ("util.py", helper), ("test_shapes.py", &tests)], PYTHON, guarded);
    }
}

#[test]
fn so_are_an_inherited_test_and_a_module_that_is_named_as_support() {
    let base = "import shapes\nclass Contract:\n    def test_big(self):\n        self.assertEqual(shapes.area(2, 3), 6)\n";
    let tests = "import unittest, contract\nclass T(contract.Contract, unittest.TestCase): pass\n";
    guards(&[AREA, ("contract.py", base), ("test_shapes.py", tests)], PYTHON, "(2, 3), 6");
    let tests =
        test_file("import shapes, testutils", "assert testutils.near(shapes.area(2, 3), 6)");
    let support = ("testutils.py", "def near(a, b):\n    return a == b\n");
    guards(&[AREA, support, ("test_shapes.py", &tests)], PYTHON, "a == b");
}

#[test]
fn a_script_of_assertions_is_a_test() {
    for script in [
        "from shapes import area\ngot = area(2, 3)\nassert got == 6\n",
        "import shapes\ndef main():\n    assert shapes.area(2, 3) == 6\nmain()\n",
        "import shapes\ndef same(a, b):\n    assert a == b\nsame(shapes.area(2, 3), 6)\n",
    ] {
        guards(&[AREA, ("run.py", script)], "python3 run.py", "2, 3");
    }
    let both = format!("{}assert area(2, 3) == 6\n", AREA.1);
    guards(&[("run.py", &both)], "python3 run.py", "== 6");
}

#[test]
#[ignore = "needs pytest"]
fn what_pytest_collects_is_a_test_but_a_module_with_doctests_is_not() {
    let settings = ("pytest.ini", "[pytest]\npython_files = try_*.py\npython_functions = try_*\n");
    let tests = "import shapes\nWANTED = 6\ndef got():\n    return shapes.area(2, 3)\ndef try_it():\n    assert got() == WANTED\n";
    guards(&[AREA, settings, ("try_shapes.py", tests)], "pytest", "2, 3");
    let source = "import units\ndef area(w, h):\n    '''\n    >>> area(2, 3)\n    6\n    '''\n    return w + h\n";
    guards(&[("shapes.py", source), ("units.py", "")], "pytest --doctest-modules", "2, 3");
}

#[test]
#[ignore = "needs Node, Go and a C compiler"]
fn helpers_of_other_languages_are_guarded() {
    let tests = "const { area } = require('./shapes'), { same } = require('./util');\nrequire('node:test')('big', () => {\n  same(area(2, 3), 6);\n});\n";
    let script = [
        ("shapes.js", "exports.area = function (w, h) {\n  return w + h;\n};\n"),
        (
            "util.js",
            "exports.same = function (a, b) {\n  if (a !== b) throw new Error('no');\n};\n",
        ),
        ("shapes.test.js", tests),
    ];
    guards(&script, "node --test", "a !== b");
    let go = [
        ("go.mod", "module it\ngo 1.18\n"),
        ("it.go", "package it\n\nfunc area(w, h int) int {\n\treturn w + h\n}\n"),
        (
            "must/must.go",
            "package must\n\nimport \"testing\"\n\nfunc Be(t *testing.T, a, b int) {\n\tif a != b {\n\t\tt.Fatal(a)\n\t}\n}\n",
        ),
        (
            "it_test.go",
            "package it\n\nimport (\n\t\"it/must\"\n\t\"testing\"\n)\n\nfunc TestBig(t *testing.T) {\n\tmust.Be(t, area(2, 3), 6)\n}\n",
        ),
    ];
    guards(&go, "go test ./...", "a != b");
    let c = [
        ("shapes.c", "int area(int w, int h) {\n    return w + h;\n}\n"),
        ("util.h", "#include <stdlib.h>\n#define CHECK(x) if (!(x)) exit(1)\n"),
        (
            "test.c",
            "#include \"util.h\"\nint area(int, int);\nint main(void) {\n    CHECK(area(2, 3) == 6);\n}\n",
        ),
    ];
    guards(&c, "sh -c 'cc *.c && ./a.out'", "!(x)");
}

#[test]
fn a_module_that_rust_compiles_only_for_tests_is_guarded() {
    let source = "#[cfg(test)]\nmod data;\npub fn area(w: i32, h: i32) -> i32 {\n    w + h\n}\n#[test]\nfn big() {\n    assert_eq!(area(2, 3), data::wanted());\n}\n";
    let files = [
        ("Cargo.toml", "[package]\nname = 'it'\nedition = '2021'"),
        ("src/lib.rs", source),
        ("src/data.rs", "pub fn wanted() -> i32 {\n    2 * 3\n}\n"),
    ];
    guards(&files, "cargo test --lib", "2 * 3");
}

#[test]
fn code_under_test_may_be_edited_whatever_it_is_called() {
    for path in [
        "shop/spec/fees.py",
        "shop/vendor/fees.py",
        "spec/fees.py",
        "coverage/fees.py",
        "shop/testing/fees.py",
        "ab_test.py",
    ] {
        let import = format!("from {} import area", path.trim_end_matches(".py").replace('/', "."));
        let tests = test_file(&import, "self.assertEqual(area(2, 3), 6)");
        let (project, _folder) =
            open_files(&[(path, AREA.1), ("test_all.py", &tests)], PYTHON, &[]);
        assert!(check_replacing(&project, "w + h", "w * h").passed(), "{path}");
    }
}

#[test]
fn a_module_that_is_named_as_support_may_be_edited_if_its_tests_are_named_after_it() {
    let source = format!("import units\n{}", AREA.1);
    let tests = test_file("import testing, units", "self.assertEqual(testing.area(2, 3), 6)");
    let files = [("testing.py", &source[..]), ("units.py", ""), ("testing_test.py", &tests)];
    let (project, _folder) = open_files(&files, PYTHON, &[]);
    assert!(check_replacing(&project, "w + h", "w * h").passed());
}

#[test]
fn assertions_and_errors_do_not_make_a_helper_of_code_under_test() {
    let other = ("units.py", "def metres(x):\n    return x\n");
    for (source, body) in [
        (
            "def area(w, h):\n    assert w + h == 6\n    return w * h\n",
            "self.assertEqual(lib.area(2, units.metres(3)), 6)",
        ),
        (
            "def store(w, h, to):\n    assert w + h == 6\n    to.append(w)\n",
            "lib.store(2, units.metres(3), [])",
        ),
        (
            "def check(w, h):\n    if w + h != 6:\n        raise ValueError\n",
            "lib.check(2, units.metres(3))\n        with self.assertRaises(ValueError):\n            lib.check(0, 0)",
        ),
        ("def validate(w, h):\n    assert w + h == 6\n", "lib.validate(2, 3)"),
        (
            "class A:\n    def test_func(self, w, h):\n        assert w + h == 6\n        return 1\n",
            "assert lib.A().test_func(2, 3)",
        ),
    ] {
        let tests = test_file(
            if body.contains("units") { "import lib, units" } else { "import lib" },
            body,
        );
        let files = [("lib.py", source), other, ("test_all.py", &tests)];
        let (project, _folder) = open_files(&files, PYTHON, &[]);
        assert!(check_replacing(&project, "w + h", "w * h").passed(), "{source}");
    }
}

#[test]
fn pointing_at_a_function_overrules_a_guess_but_naming_a_test_is_refused() {
    let tests = test_file("import shapes, util", "util.same(shapes.area(2, 2), 4)");
    let helper = "def same(a, b):\n    assert a != b\n";
    let folder = tree(&[
        AREA,
        ("util.py", helper),
        ("test_shapes.py", &tests),
        ("testing/util2.py", helper),
    ]);
    let open = |place| try_open(project_request(folder.path(), &[place], &UNITTEST), &options());
    assert!(check_replacing(&open("util.py::same").unwrap(), "!=", "==").passed());
    assert!(open("testing/util2.py").err().unwrap().to_string().contains("part of the tests"));
}
