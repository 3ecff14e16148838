use super::cargo::add_lcov;
use super::go::add_go;
use super::node::add_v8;
use super::*;
use crate::testing::results::bare_name;

/// Each test as `id` if it passed, `id!` if it failed and `id?` if it was skipped, then `...` if
/// cut short.
fn gist(kind: &str, text: &str) -> String {
    let results = match kind {
        "" => read_results(&[], text),
        _ => read_results(&[(format!("1.{kind}").into(), text.into())], ""),
    };
    let mark = |test: &TestResult| format!("{}{}", test.id, ["", "!", "?"][test.outcome as usize]);
    let end = results.is_unfinished.then(|| "...".into());
    Vec::from_iter(results.tests.iter().map(mark).chain(end)).join(", ")
}

#[test]
fn every_binary_of_cargo_counts_and_one_that_left_early_shows() {
    let first = "running 3 tests\ntest a ... noise\nFAILED\ntest b ... ignored, slow\ntest c - should panic ... ok\n\nfailures:\n\nfailures:\n    a\n\ntest result: FAILED. 1 passed; 1 failed\n";
    let docs = "running 2 tests\ntest x.rs - f (line 10) ... FAILED\ntest x.rs - f (line 9) ... ok\ntest result: FAILED. 1 passed\n";
    assert_eq!(
        gist("", &format!("{first}{docs}running 1 test\n")),
        "a!, b?, c, x.rs - f, x.rs - f #2!, ..."
    );
    assert_eq!(
        gist("", "running 1 test\n.\ntest result: ok. 1 passed; 0 failed\n"),
        "unnamed test 1"
    );
}

#[test]
fn go_is_read_as_text_or_as_json() {
    let text = "=== RUN   TestA\n=== RUN   TestA/x\n    a_test.go:3: no\n--- FAIL: TestA (0.00s)\n    --- FAIL: TestA/x (0.00s)\nFAIL\tp\t0.1s\n=== RUN   TestA\n--- SKIP: TestA (0.00s)\n";
    let event = |line| format!("{{\"Time\":\"\",\"Output\":{}}}\n", serde_json::json!(line));
    for text in [text, &String::from_iter(text.lines().map(event))] {
        assert_eq!(gist("", text), "TestA!, TestA/x!, TestA #2?");
    }
}

#[test]
fn tap_has_subtests_directives_and_a_plan() {
    let text = "TAP version 13\n# Subtest: s\n    # Subtest: a\n    not ok 1 - a\n      ---\n      ok 7 - quoted\n      ...\n    ok 2 - b # SKIP\n    1..2\nnot ok 1 - s\n  ---\n  type: 'suite'\n  failureType: 'subtestsFailed'\n  ...\n";
    assert_eq!(gist("tap", &format!("{text}1..1\n")), "s::a!, s::b?");
    assert_eq!(gist("", "1..2\nok 1 first\n"), "first, ...");
    assert_eq!(gist("", "ok 200 from the server\n"), "");
    let tape =
        "TAP version 13\n# adds\nok 1 is 3\nnot ok 2 is 5\n# takes\nok 3 is 1\nok 4 later # SKIP\n";
    assert_eq!(gist("tape", &format!("{tape}1..4\n# tests 4\n")), "adds!, takes");
    assert_eq!(gist("tape", tape), "adds!, takes!, ...");
}

#[test]
fn closing_lines_are_the_last_resort() {
    let text =
        "== 1 failed, 1 passed, 1 skipped in 0.03s ==\nRan 2 tests in 0.1s\n\nOK (skipped=1)\n";
    assert_eq!(gist("", text), "unnamed test 1, unnamed failures!, unnamed test 1 #2");
    assert!(read_results(&[("1.probe".into(), r#"{"begin":null}"#.into())], text).tests.is_empty());
}

#[test]
fn what_a_failing_test_quotes_is_not_a_runner() {
    let inner = "1..1\nok 1 inner\n";
    let report = format!(
        "<testsuite><testcase classname='A' name='b'><failure>{inner}</failure></testcase></testsuite>"
    );
    assert_eq!(read_results(&[("1.xml".into(), report)], inner).tests.len(), 1);
}

#[test]
fn a_bare_name_has_no_module_and_no_parameters() {
    for (id, name) in [
        ("t.py::A::test_b[1::2 x]", "test_b"),
        ("t.A.test_b #2", "test_b"),
        ("src/lib.rs - f", "f"),
        ("p.ATest::adds(int)[1]", "adds"),
        ("TestA/x.y", "TestA"),
        ("a.test.js::sums::adds a/b (twice)", "adds a/b (twice)"),
    ] {
        assert_eq!(bare_name(id), name);
    }
}

#[test]
fn each_format_gives_the_count_of_each_line() {
    let resolve =
        |name: &str| name.ends_with("/a").then(|| ("a".into(), "é😀\n  b\nc\n".as_bytes()));
    let v8 = r#"{"result": [{"url": "file:///p/a", "functions": [{"ranges": [
            {"startOffset": 0, "endOffset": 10, "count": 3}, {"startOffset": 6, "endOffset": 7, "count": 0}]}]}]}"#;
    let go = "mode: count\nm/a:1.2,1.9 1 3\nm/a:2.1,2.9 1 0\nm/a:3.1,3.9 1 3\nm/b:1.1,1.2 1 7\n";
    let lcov = "SF:/p/a\nDA:1,3\nDA:2,0\nDA:3,3\nend_of_record\nSF:/p/b\nDA:1,7\n";
    for (add, report) in
        [(add_v8 as fn(&mut Counts, &str, Resolve<'_>), v8), (add_go, go), (add_lcov, lcov)]
    {
        let mut counts = Counts::new();
        add(&mut counts, report, &resolve);
        assert_eq!(Vec::from_iter(counts.into_values()), [3, 0, 3], "{report}");
    }
}

#[test]
fn a_line_of_the_console_may_announce_a_result() {
    for (line, expected) in [
        ("test a::b ... FAILED", Some(("a::b", false))),
        ("test a::b ... printed", None),
        ("    --- PASS: TestA/b (0.00s)", Some(("TestA/b", true))),
        ("not ok 3 - adds", Some(("adds", false))),
        ("not ok 3 - adds # TODO", None),
        ("FAIL src/a.test.js (5.1 s)", Some(("src/a.test.js", false))),
        ("2/3 Test #2: sum .....***Failed    0.01 sec", Some(("sum", false))),
        ("[ERROR] Tests run: 2, Time elapsed: 0.1 s <<< FAILURE! - in a.B", Some(("a.B", false))),
        ("        PASS [   0.004s] heck a::b", Some(("heck a::b", true))),
        ("SumTest > adds() FAILED", Some(("SumTest > adds()", false))),
    ] {
        let found = result_of_line(line);
        let found = found.as_ref().map(|it| (&*it.id, it.outcome == TestOutcome::Passed));
        assert_eq!(found, expected, "{line}");
    }
}
