//! Where the search starts: what the failing tests ran, and what the user points at.

use restitch::internals::project::{Project, ProjectRequest};
use restitch::internals::{Location, Patch, Problem};

use super::{
    SHAPES, UNITTEST, check_replacing, open, open_files, options, project_request, runners, shapes,
    tree, try_open,
};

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
    let (project, _folder) = open_files(files, &command.join(" "), &[]);
    let location = locations(&project).remove(0);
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
#[ignore = "needs pytest-xdist and Django"]
fn tests_in_worker_processes_say_what_ran() {
    let tests = "from django.test import SimpleTestCase\nfrom it import TABLE\nclass A(SimpleTestCase):\n    def test_a(self):\n        self.assertEqual(TABLE[0](1), 2)\nclass B(SimpleTestCase):\n    def test_b(self):\n        self.assertEqual(TABLE[1](1), 3)\n";
    let spawning =
        "import multiprocessing\nmultiprocessing.set_start_method('spawn', force=True)\n";
    for settings in ["", spawning] {
        is_found_by_what_ran(
            &[("it.py", PYTHON), ("test_it.py", tests), ("conf.py", settings)],
            &["python3 -m django test --settings conf --parallel 2"],
        );
    }
    let tests = "from it import TABLE\ndef test_a():\n    assert TABLE[0](1) == 2\ndef test_b():\n    assert TABLE[1](1) == 3\n";
    is_found_by_what_ran(&[("it.py", PYTHON), ("test_it.py", tests)], &["pytest -n 2"]);
}

fn node_tool(name: &str) -> String {
    runners::tools().next().unwrap().join("node_modules/.bin").join(name).display().to_string()
}

#[test]
#[ignore = "needs jest and vitest"]
fn jest_and_vitest_say_what_ran_in_the_lines_of_the_source() {
    // Compiling drops the blank lines and the interface, so the lines that run have other numbers.
    let code = "\n\n\n\nfunction first(x) {\n  return x + 1;\n}\nfunction second(x) {\n  if (x < 0) {\n    x = -x;\n    return x - 9;\n  }\n  return x + 3;\n}\n";
    let tests = "describe('it', () => {\n  test('a', () => expect(table[0](1)).toBe(2));\n  test('b', () => expect(table[1](1)).toBe(3));\n});\n";
    let files = [
        ("it.js", &*format!("{code}module.exports = [first, second];\n")),
        ("it.test.js", &format!("const table = require('./it');\n{tests}")),
        ("package.json", "{}"),
    ];
    is_found_by_what_ran(&files, &[&node_tool("jest")]);

    let files = [
        (
            "it.ts",
            &*format!("interface A {{\n  x: 1;\n}}\n{code}export default [first, second];\n"),
        ),
        ("it.test.ts", &format!("import table from './it';\n{tests}")),
        ("package.json", "{}"),
    ];
    is_found_by_what_ran(&files, &[&node_tool("vitest"), "run", "--globals"]);
}

#[test]
#[ignore = "needs tape"]
fn tape_says_what_ran_when_node_starts_it() {
    let code = "function first(x) {\n  return x + 1;\n}\nfunction second(x) {\n  return x + 3;\n}\nmodule.exports = [first, second];\n";
    let tape = runners::tools().next().unwrap().join("node_modules/tape");
    let tests = |at: usize| {
        format!(
            "const test = require({tape:?});\ntest('at {at}', (t) => {{\n  t.equal(require('./it')[{at}](1), {at} + 2);\n  t.end();\n}});\n"
        )
    };
    let files = [("it.js", code), ("a.test.js", &tests(0)), ("b.test.js", &tests(1))];
    is_found_by_what_ran(&files, &["node", &node_tool("tape"), "a.test.js", "b.test.js"]);
}

#[test]
#[ignore = "needs Node"]
fn a_components_script_is_suspected_and_edited_in_place() {
    let component = "<p>Größe: {total}</p>\n<script>\n  const total = 2 + 3;\n</script>\n";
    let tests = "const assert = require('assert'), fs = require('fs');\nconst script = fs.readFileSync('Total.svelte', 'utf8').split(/<.?script>/)[1];\nconst Total = new Function(`${script}; return total`);\nconst test = require('node:test');\ntest('six', () => assert.equal(Total(), 6));\n";
    let files = [("Total.svelte", component), ("total.test.js", tests)];
    let (project, _folder) = open_files(&files, "node --test", &[]);
    let location = locations(&project).remove(0);
    assert_eq!(location.name, "the definition of `total`");
    assert_eq!(component[location.range].trim(), "const total = 2 + 3;");
    assert!(check_replacing(&project, "2 + 3", "2 * 3").passed());
}

/// The suspects of a Python module, whose tests each assert one of `claims` in that order.
fn suspects_of(code: &str, claims: &[&str]) -> Vec<Location> {
    let mut tests = "import unittest\nfrom it import *\nclass T(unittest.TestCase):\n".to_owned();
    for (number, claim) in claims.iter().enumerate() {
        tests += &format!("    def test_{number:02}(self):\n        assert {claim}\n");
    }
    let folder = tree(&[("it.py", code), ("test_it.py", &tests)]);
    locations(&open(folder.path(), "", &UNITTEST, &options()))
}

/// Asserts that a function is a suspect with a reason that holds `why`, and with at least `weight`.
#[track_caller]
fn is_suspected(suspects: &[Location], function: &str, weight: f64, why: &str) {
    let found = suspects.iter().find(|it| it.function.as_deref() == Some(function));
    assert!(
        found.is_some_and(|it| it.weight >= weight && it.reasons.join("; ").contains(why)),
        "{:#?}",
        Vec::from_iter(suspects.iter().map(|it| (&it.name, it.weight, &it.reasons)))
    );
}

#[test]
fn a_function_that_the_error_names_is_suspected_though_it_never_ran() {
    let code = "def scale(x):\n    return 2 * x\n\nSTEPS = {'a': scale}\n\ndef run(x):\n    return STEPS['a'](x, 2)\n";
    is_suspected(&suspects_of(code, &["run(1) == 2"]), "scale", 0.3, "the error names it");
}

#[test]
fn a_helper_that_every_test_runs_beats_callers_that_each_explain_one_failure() {
    let mut code = "def tidy(x):\n    return max(x, 1)\n".to_owned();
    for name in ["left", "right", "other"] {
        code += &format!("def {name}(x):\n    return tidy(x)\n");
    }
    let claims = [vec!["left(0) == 0", "right(0) == 0"], vec!["other(1) == 1"; 20]].concat();
    is_suspected(&suspects_of(&code, &claims), "tidy", 1.0, "every failing test and 20 passing");
}

#[test]
fn the_constants_of_one_function_do_not_crowd_out_a_helper() {
    let constants = String::from_iter(('A'..='J').map(|name| format!("{name} = 0\n")));
    let code = format!(
        "{constants}def tidy(x):\n    return max(x, 1)\ndef total(x):\n    return tidy(x) + A + B + C + D + E + F + G + H + I + J\n"
    );
    let claims = [vec!["total(0) == 0"], vec!["tidy(1) == 1"; 8]].concat();
    is_suspected(&suspects_of(&code, &claims), "tidy", 0.1, "every failing test and 8 passing");
}

#[test]
fn code_whose_result_is_kept_is_suspected_though_no_failing_test_ran_it() {
    let build = "def build():\n    return {'a': 1, 'b': 3}\n";
    for (keeping, weight, why) in [
        (
            "import functools\n@functools.lru_cache()\ndef table():\n    return build()\n",
            0.3,
            "`rate` may use its result",
        ),
        (
            "kept = []\ndef table():\n    if not kept:\n        kept.append(build())\n    return kept[0]\n",
            0.2,
            "`table` may use its result",
        ),
        ("RATES = build()\ndef table():\n    return RATES\n", 0.15, "helps to build `RATES`"),
        (
            "RATES = {}\ndef fill():\n    RATES.update(build())\nfill()\ndef table():\n    return RATES\n",
            0.03,
            "helps to build `RATES`",
        ),
    ] {
        let code = format!("{build}{keeping}def rate(key):\n    return table()[key]\n");
        is_suspected(
            &suspects_of(&code, &["rate('a') == 1", "rate('b') == 2"]),
            "build",
            weight,
            why,
        );
    }
}

#[test]
fn a_librarys_function_is_not_taken_for_the_projects_own_of_that_name() {
    let code = "import re\ndef compile(x):\n    return x\nWORD = re.compile('a')\ndef find(x):\n    return WORD.match(x)\n";
    let suspects = suspects_of(code, &["find('b')"]);
    let own = suspects.iter().find(|it| it.function.as_deref() == Some("compile")).unwrap();
    assert!(own.reasons.is_empty(), "{:?}", own.reasons);
}

#[test]
fn a_cached_function_that_a_failing_test_calls_itself_is_suspected() {
    let code = "import functools\ndef other():\n    return 1\n@functools.lru_cache()\ndef limit():\n    return 3\n";
    let suspects =
        suspects_of(code, &["limit() > 0", "limit() > other()", "limit() == other() + 1"]);
    is_suspected(&suspects, "limit", 0.5, "may use its result from an earlier test");
}

#[test]
fn each_compiler_error_gives_its_place_the_same_high_weight() {
    let code = "int one(void) {\n    return a;\n}\nint many(void) {\n    b++;\n    c++;\n    return d;\n}\nint last(void) {\n    return e;\n}\n";
    let files = [("it.c", code), ("test_it.c", "int main(void) { return 0; }\n")];
    let (project, _folder) = open_files(&files, "sh -c 'cc it.c test_it.c && ./a.out'", &[]);
    for function in ["one", "many", "last"] {
        is_suspected(&locations(&project), function, 0.99, "the compiler points at it");
    }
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
