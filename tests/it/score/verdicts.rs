//! Each kind of test, and each way to fail it.

use serde_json::{Value, json};

use super::{score, score_files};
use crate::support::{json_lines, refuses, restitch, to_lines, tree};

/// Each program must get its outcome, with that text in its message.
#[track_caller]
fn check(mut task: Value, programs: &[(&str, &str, &str)]) {
    task["task_id"] = 1.into();
    let samples: Vec<_> =
        programs.iter().map(|(code, ..)| json!({ "task_id": "1", "solution": code })).collect();
    let verdicts = score(&[task], &samples, "--timeout 2 --max-output 1MiB --memory 400MiB");
    assert_eq!(verdicts.len(), programs.len());
    for (verdict, (code, outcome, text)) in verdicts.iter().zip(programs) {
        assert!(
            verdict["outcome"] == *outcome && verdict["message"].as_str().unwrap().contains(text),
            "{code}\n{verdict}"
        );
    }
}

#[test]
fn every_awkward_case_gets_its_expected_verdict() {
    let cases = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/cases");
    for kind in ["functions", "programs"] {
        let samples = cases.join(format!("{kind}.samples.jsonl"));
        let verdicts =
            score_files(&cases.join(format!("{kind}.tasks.jsonl")), Some(&samples), "--timeout 2");
        let samples = json_lines(&std::fs::read_to_string(samples).unwrap());
        assert_eq!(verdicts.len(), samples.len());
        for (verdict, sample) in verdicts.iter().zip(samples) {
            assert_eq!(verdict["passed"], sample["expected"], "{}: {verdict}", sample["name"]);
        }
    }
}

#[test]
fn a_python_function_fails_with_its_input_and_both_values_or_its_line() {
    check(
        json!({ "entry_point": "f", "visible_tests": "assert f(1) == 2\nassert f(20) == 40" }),
        &[
            ("def f(x): return 2 * x", "passed", ""),
            ("def f(x): return x + 1", "wrong_answer", "Input: f(20)\nExpected: 40\nActual: 21"),
            ("def f(x):\n    return x / 0", "error", "return x / 0"),
            ("def f(x) return", "syntax_error", "SyntaxError"),
            ("def f(x):\n    while True: pass", "timeout", ""),
            ("def f(x): return b'x' * (800 << 20)", "memory", ""),
            ("def f(x): print('x' * (2 << 20))", "output_limit", ""),
            (" ", "no_code", ""),
        ],
    );
}

#[test]
fn streams_and_calls_are_compared_by_value() {
    check(
        json!({ "visible_tests": [{ "input": "1 3\n", "output": "0.3333333\n" }] }),
        &[
            ("a, b = map(int, input().split()); print(a / b, ' ')", "passed", ""),
            ("print(0.3334)", "wrong_answer", "0.3334"),
            ("print(1 / 3); raise SystemExit(1)", "error", ""),
        ],
    );
    check(
        json!({ "entry_point": "f", "visible_tests": [{ "args": [[2, 1]], "returns": [1, 2] }] }),
        &[
            ("def f(xs): return sorted(xs)", "passed", ""),
            ("def f(xs): return xs", "wrong_answer", "[2, 1]"),
        ],
    );
}

#[test]
fn a_query_is_judged_by_its_rows_and_cannot_write_or_run_for_ever() {
    let folder = tempfile::tempdir().unwrap();
    let database = folder.path().join("n.db");
    rusqlite::Connection::open(&database)
        .unwrap()
        .execute_batch("CREATE TABLE n (x); INSERT INTO n VALUES (1), (2)")
        .unwrap();
    check(
        json!({ "language": "sql", "database": database, "visible_tests": "SELECT x FROM n" }),
        &[
            ("DELETE FROM n", "error", ""),
            ("SELECT x FROM n ORDER BY x DESC", "passed", ""),
            ("SELECT 1", "wrong_answer", ""),
            (
                "WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i FROM r) SELECT count(*) FROM r",
                "timeout",
                "",
            ),
        ],
    );
}

#[test]
#[ignore = "needs g++, Node, Go and a JDK"]
fn in_every_language_an_early_exit_is_no_pass() {
    for (language, program, exit, tests) in [
        (
            "cpp",
            "#include <cstdlib>\nint f(int x) { BODY }",
            "exit(0);",
            "#include <cassert>\nint main() { assert(f(2) == 4); }",
        ),
        ("js", "function f(x) { BODY }", "process.exit(0);", "console.assert(f(2) === 4);"),
        (
            "rust",
            "fn f(x: i32) -> i32 { BODY }",
            "std::process::exit(0)",
            "#[test] fn doubles() { assert_eq!(f(2), 4); }",
        ),
        (
            "go",
            "package main\nimport \"os\"\nvar _ = os.Exit\nfunc f(x int) int { BODY }",
            "os.Exit(0); return 0",
            "package main\nimport \"testing\"\nfunc TestF(t *testing.T) { if f(2) != 4 { t.Fatal(\"wrong\") } }",
        ),
        (
            "java",
            "class Solution { int f(int x) { BODY } }",
            "System.exit(0); return 0;",
            "public class Main { public static void main(String[] a) { if (new Solution().f(2) != 4) throw new AssertionError(); } }",
        ),
    ] {
        let samples = ["return x * 2;", "return x + 1;", exit, "return *;"]
            .map(|body| json!({ "task_id": 1, "solution": program.replace("BODY", body) }));
        let verdicts = score(
            &[json!({ "id": 1, "language": language, "visible_tests": tests })],
            &samples,
            "",
        );
        assert!(
            verdicts.iter().map(|it| &it["outcome"]).eq(&[
                "passed",
                "wrong_answer",
                "error",
                "syntax_error"
            ]),
            "{language}: {verdicts:#?}"
        );
    }
}

#[test]
fn a_missing_toolchain_is_exit_3_and_no_verdict() {
    let task = json!({ "id": 1, "language": "rust", "visible_tests": "fn main() {}", "reference": "fn f() {}" });
    let folder = tree(&[("tasks", to_lines([&task]))]);
    refuses(
        3,
        restitch(folder.path(), "score tasks --reference").env("PATH", folder.path()),
        "install Rust",
    );
}
