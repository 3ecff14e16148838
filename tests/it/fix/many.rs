//! Many failures in one run: diagnostics, errors that hide others, and going on from a lead.

use super::line_model::MockedProject;
use crate::support::{exits, refuses};

/// A linter with two rules, which honours `noqa`.
const LINTER: &str = r#"
import sys
found = 0
for number, line in enumerate(open("app.py"), 1):
    for bad, message in [("== None", "compare with is"), ("eval(", "eval is unsafe"), ("import os", "os is unused")]:
        if bad in line and "noqa" not in line:
            print(f"app.py:{number}:{line.index(bad) + 1}: {message}")
            found = 1
sys.exit(found)
"#;
const LINT: &str = "-- python3 tests/lint.py";
const APP: &str = "\
def a(x):\r
    return x == None\r
\r
def b(text, y):\r
    log = eval(text)\r
    return 1 == 2 or y == None\r
";

fn linted(app: &str) -> MockedProject {
    MockedProject::new(&[("app.py", app), ("tests/lint.py", LINTER)])
}

#[test]
fn progress_is_kept_as_a_lead_and_the_same_command_goes_on_from_it() {
    let project = linted(APP).answering(&[("x == None", "x is None")]);
    let fix = format!("fix --budget 150 --json --apply {LINT}");
    let said = exits(1, &mut project.run(&fix));
    assert!(said.err.contains("baseline: 3 lint errors"), "{}", said.err);
    let lead = &said.json()[0]["lead"];
    assert_eq!((&lead["failures_before"], &lead["failures_after"]), (&3.into(), &1.into()));
    assert_eq!(lead["outcome"], "lint_error");

    let said = exits(1, &mut project.run(&fix.replace("--json", "--start-over")));
    assert!(
        said.err.contains("before this patch, 3 lint errors; with it, 1 lint error"),
        "{}",
        said.err
    );
    assert!(!said.err.contains("going on"));

    // The model no longer knows the first edit, so only the lead can supply it.
    let project = project.answering(&[("eval(", "int(")]);
    refuses(0, &mut project.run(&fix), "going on from the lead");
    assert_eq!(project.read("app.py"), APP.replace("== None", "is None").replace("eval(", "int("));
}

#[test]
fn silencing_or_deleting_is_no_fix_unless_the_code_is_unused() {
    let app = "def b(text):\n    print(text)\n    eval(text)\n";
    for answer in ["eval(text)  # noqa", "pass"] {
        let project = linted(app).answering(&[("eval(text)", answer)]);
        let said = exits(1, &mut project.run(&format!("fix --budget 200 --json {LINT}")));
        assert!(said.json()[0]["lead"].is_null(), "{answer}: {}", said.out);
    }
    let project = linted("import os\nimport sys\n\nprint(sys.argv)\n");
    exits(0, &mut project.run(&format!("fix --budget 200 --apply {LINT}")));
    assert_eq!(project.read("app.py"), "import sys\n\nprint(sys.argv)\n");
}

#[test]
fn a_directive_that_a_later_linter_needs_makes_a_patch_doubtful() {
    let test = "from app import b\nassert b('1') == 1\n";
    let files = [
        ("app.py", "def b(text):\n    return text\n"),
        ("tests/lint.py", LINTER),
        ("test_app.py", test),
    ];
    let project =
        MockedProject::new(&files).answering(&[("return text", "return eval(text)  # noqa")]);
    let line = "fix --budget 200 -- sh -c 'python3 test_app.py && python3 tests/lint.py'";
    refuses(1, &mut project.run(line), "passes only because it adds `noqa`");
}

#[test]
fn one_answer_mends_a_missing_name_everywhere_although_each_error_hides_the_next() {
    let uses = String::from_iter((0..30).map(|at| format!("N{at} = math.floor_of({at}.5)\n")));
    let app = format!(
        "import math\n\n{uses}UP = math.up(0.5)\n\ndef untested(x):\n    # math.floor_of\n    return math.floor_of(x)\n"
    );
    let test = "import unittest, app\nclass T(unittest.TestCase):\n    def test(self):\n        self.assertEqual(app.N7 + app.UP, 8)\n";
    let project = MockedProject::new(&[("app.py", &*app), ("test_app.py", test)]);
    let project = project.answering(&[("floor_of", "floor"), ("up", "ceil")]);
    let said = exits(0, &mut project.run("fix --json --apply -- python3 -m unittest"));
    assert_eq!(project.read("app.py"), app.replace("floor_of(", "floor(").replace(".up", ".ceil"));
    assert_eq!(project.questions().len(), 2);
    let report = &said.json()[0];
    assert_eq!((&report["changed_lines"], &report["free_lines"]), (&32.into(), &30.into()));
}

#[test]
fn a_wrong_answer_for_one_cause_does_not_lose_the_right_one_for_another() {
    let project =
        linted(APP).answering(&[("x == None", "x is None"), ("eval(text)", "eval(text, {})")]);
    let said = exits(1, &mut project.run(&format!("fix --budget 150 --json {LINT}")));
    let diff = said.json()[0]["lead"]["diff"].as_str().unwrap().to_owned();
    assert!(diff.contains("y is None") && !diff.contains("{}"), "{diff}");
}

#[test]
fn a_compilers_suggestions_need_no_question() {
    let manifest = "[package]\nname = \"p\"\nversion = \"0.1.0\"\nedition = \"2021\"\n";
    let code = "pub struct P {\n    pub width: u8,\n}\n\npub fn a(p: &P) -> u8 {\n\tp.widht\n}\n\npub fn b() -> HashMap<u8, u8> {\n    Default::default()\n}\n";
    let project = MockedProject::new(&[("Cargo.toml", manifest), ("src/lib.rs", code)]);
    refuses(
        0,
        &mut project.run("fix --apply -- cargo check --offline"),
        "baseline: 2 compile errors",
    );
    let wanted = format!("use std::collections::HashMap;\n{}", code.replace("widht", "width"));
    assert_eq!(project.read("src/lib.rs"), wanted);
    assert!(project.questions().is_empty());
}

#[test]
fn a_rename_in_the_history_is_carried_to_the_callers() {
    let test = "import unittest, shop\nclass T(unittest.TestCase):\n    def test(self):\n        self.assertEqual(shop.total(), 300)\n";
    let shop =
        "import units\n\ndef total():\n    fee = units.cents(1)\n    return fee + units.cents(2)\n";
    let units = "def cents(euros):\n    return euros * 100\n\ndef spare():\n    pass\n";
    let project =
        MockedProject::new(&[("units.py", units), ("shop.py", shop), ("test_shop.py", test)]);
    project.commit();
    project.write("units.py", &units.replace("cents", "minor"));
    exits(0, &mut project.run("fix --apply -- python3 -m unittest"));
    assert_eq!(project.read("shop.py"), shop.replace("cents", "minor"));
    assert!(project.questions().is_empty());
}

#[test]
fn a_missing_name_is_replaced_by_the_one_member_that_nothing_uses() {
    let test = "import unittest, shop\nclass T(unittest.TestCase):\n    def test(self):\n        self.assertEqual(shop.total(), 101)\n";
    let shop = "import units\n\ndef total():\n    return units.cents(1) + units.same(1)\n";
    let units = "def same(x):\n    return x\n\ndef minor(euros):\n    return euros * 100\n";
    for (more, questions) in [("", 0), ("\ndef major(cents):\n    return cents / 100\n", 1)] {
        let files =
            [("units.py", &*format!("{units}{more}")), ("shop.py", shop), ("test_shop.py", test)];
        let project = MockedProject::new(&files).answering(&[("cents", "minor")]);
        exits(0, &mut project.run("fix --apply -- python3 -m unittest"));
        assert_eq!(project.read("shop.py"), shop.replace("cents", "minor"));
        let asked = project.questions();
        assert!(
            asked.len() == questions && asked.iter().all(|it| it.contains("def minor(euros):"))
        );
    }
}

#[test]
fn a_line_that_was_lost_three_commits_ago_is_the_first_suspect_and_is_in_the_prompt() {
    let step = |at: usize| {
        format!(
            "def step{at}(items):\n    items.append({at})\n    items.reverse()\n    items.reverse()\n\n"
        )
    };
    let calls = String::from_iter((0..12).map(|at| format!("    step{at}(items)\n")));
    let app = format!(
        "{}def build():\n    items = []\n{calls}    return items\n",
        String::from_iter((0..12).map(step))
    );
    let test = "import unittest, app\nclass T(unittest.TestCase):\n    def test(self):\n        self.assertEqual(len(app.build()), 12)\n";
    let project = MockedProject::new(&[("app.py", &*app), ("test_app.py", test)]);
    project.commit();
    project.write("app.py", &app.replace("    items.append(9)\n", ""));
    project.commit();
    for name in ["a.py", "b.py"] {
        project.write(name, "X = 1\n");
        project.write("app.py", &format!("# {name}\n{}", project.read("app.py")));
        project.commit();
    }
    let said = exits(0, &mut project.run("fix --suspects --json -- python3 -m unittest"));
    assert_eq!(said.json()[0]["function"], "step9");
    exits(1, &mut project.run("fix --budget 100 -- python3 -m unittest"));
    assert!(project.questions()[0].contains("\n-    items.append(9)"));
}

#[test]
fn patches_for_different_tests_are_joined() {
    let app = "def a(x):\n    return x + 1\n\ndef b(x):\n    return x + 2\n";
    let test = "import unittest, app\nclass T(unittest.TestCase):\n    def test_a(self):\n        self.assertEqual(app.a(3), 2)\n    def test_b(self):\n        self.assertEqual(app.b(3), 6)\n";
    let project = MockedProject::new(&[("app.py", app), ("test_app.py", test)]);
    let project = project.answering(&[("+ 1", "- 1"), ("+ 2", "* 2")]);
    refuses(
        0,
        &mut project.run("fix --apply -- python3 -m unittest"),
        "the joined edits of `app.py`: passed",
    );
    assert_eq!(project.read("app.py"), app.replace("+ 1", "- 1").replace("+ 2", "* 2"));
}

#[test]
fn a_hint_with_green_tests_is_told_that_any_failing_command_will_do() {
    let project = MockedProject::new(&[("stats.py", "def mean(a, b):\n    return a + b / 2\n")]);
    let project = project.answering(&[("a + b", "(a + b)")]);
    refuses(0, &mut project.run("fix --hint wrong -- python3 stats.py"), "needs a test that fails");
    let line =
        "fix --hint wrong --apply -- python3 -c 'from stats import mean; assert mean(1, 3) == 2'";
    exits(0, &mut project.run(line));
    assert!(project.read("stats.py").contains("(a + b) / 2"));
}

#[test]
fn an_unused_function_stands_only_for_a_missing_name_that_could_have_been_its_own() {
    let lint = r#"! grep -n fetch a.py | sed 's/:.*/:1: F821 Undefined name `fetch`/; s/^/a.py:/' | grep ."#;
    let load = "def load(x):\n    return x\n\n\n";
    for (source, status) in [
        (format!("{load}A = fetch(1)\n"), 0),
        (format!("{load}A = fetch.size\n"), 1),
        (format!("{load}fetsch = print\nA = fetch(1)\n"), 1),
        ("def load(x):\n    return fetch(x)\n".into(), 1),
    ] {
        let project = MockedProject::new(&[("a.py", &*source), ("lint.sh", lint)]);
        let events =
            exits(status, &mut project.run("fix --events --budget 60 -- sh lint.sh")).json();
        let is_suggested = events.iter().any(|it| it["proposer"] == "suggestion");
        assert_eq!(is_suggested, status == 0, "{source}");
    }
}
