//! Faults that published files and their users have met, and others of each one's kind.

use std::io::Write;
use std::path::{Path, PathBuf};

use base64::Engine;
use serde_json::{Value, json};

use super::{score, score_files};
use crate::support::{exits, refuses, restitch, to_lines, tree};

fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/cases/scoring").join(name)
}

/// Whether each answer passes, given in this field.
fn passes(task: Value, field: &str, answers: &[&str]) -> Vec<bool> {
    let id = task.get("task_id").or(task.get("question_id")).unwrap().clone();
    let samples = Vec::from_iter(answers.iter().map(|it| json!({ "task_id": id, field: it })));
    let verdicts = score(&[task], &samples, "");
    println!("{verdicts:#?}");
    verdicts.iter().map(|it| it["passed"] == true).collect()
}

#[test]
#[ignore = "needs Node"]
fn every_reported_sample_passes() {
    let names =
        case("").read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let names = Vec::from_iter(names.filter(|name| name.ends_with(".samples.jsonl")));
    assert_eq!(names.len(), 9);
    for name in names {
        let verdicts =
            score_files(&case(&name.replace("samples", "tasks")), Some(&case(&name)), "");
        assert_eq!(verdicts[0]["passed"], true, "{name}: {verdicts:?}");
    }
    let verdicts = score_files(&case("apps-infinity.jsonl"), None, "--reference");
    assert!(verdicts.len() == 2 && verdicts.iter().all(|it| it["passed"] == true));
}

#[test]
#[ignore = "needs g++ and Node"]
fn a_flawed_task_is_named_and_in_no_rate() {
    let said =
        exits(0, restitch(&case(""), "score one-bad-task.jsonl --reference").args(["--jobs=2"]));
    assert!(
        said.err.contains("left out: task T/1: its tests are not valid Python"),
        "{}",
        said.err
    );
    assert!(
        said.out.contains("tasks: 2; samples: 2; passed: 2; tasks left out: 1\npass@1: 1.0000")
    );
    refuses(
        2,
        &mut restitch(&case(""), "score one-bad-task.jsonl --reference --ids T/1"),
        "no task could",
    );

    let apps =
        |id: &str, tests: &str| json!({ "problem_id": id, "question": "q", "input_output": tests });
    let native =
        |id: &str, tests: &str| json!({ "task_id": id, "language": id, "hidden_tests": tests });
    let tasks = [
        (apps("sound", r#"{"inputs": [""], "outputs": ["1"]}"#), "print(1)"),
        (apps("uneven", r#"{"inputs": ["", ""], "outputs": ["1"]}"#), "print(1)"),
        (apps("nan", r#"{"inputs": [[1]], "outputs": [NaN], "fn_name": "f"}"#), "f = float"),
        (apps("untested", ""), "print(1)"),
        (native("javascript", "console.assert(f(1 === 1);"), "const f = (x) => x;"),
        (native("cpp", "int main() { f(1; }"), "int f(int x) { return x; }"),
    ];
    let id = |task: &Value| task.get("task_id").unwrap_or(&task["problem_id"]).clone();
    let samples =
        tasks.each_ref().map(|(task, code)| json!({ "task_id": id(task), "solution": code }));
    let verdicts = score(&tasks.map(|it| it.0), &samples, "");
    assert!(verdicts[0]["passed"] == true && verdicts[0].get("left_out").is_none());
    assert!(verdicts[1..].iter().all(|it| it["left_out"] == true), "{verdicts:#?}");
}

#[test]
#[ignore = "needs g++"]
fn a_program_cannot_get_its_task_left_out() {
    let tasks = [
        json!({ "task_id": 0, "hidden_tests": "for x in f():\n    assert x" }),
        json!({ "task_id": 1, "language": "cpp", "hidden_tests": "int main() { f(1); }" }),
    ];
    let samples = [
        json!({ "task_id": 0, "solution": "f = list" }),
        json!({ "task_id": 1, "solution": "int f(int x) { (" }),
    ];
    assert!(
        score(&tasks, &samples, "")
            .iter()
            .all(|it| it["passed"] == false && it.get("left_out").is_none())
    );
}

#[test]
fn unittest_classes_run_as_unittest_runs_them() {
    let tests = "import unittest\nfrom unittest.mock import patch, mock_open\n\
        def setUpModule():\n    global LIMIT\n    LIMIT = 2\n\
        class Base(unittest.TestCase):\n    def setUp(self):\n        self.addCleanup(print)\n\
        class Cases(Base):\n\
        \x20   @patch('builtins.open', mock_open(read_data='abc'))\n\
        \x20   def test_open(self):\n        self.assertEqual(f('none'), 'ab')\n\
        \x20   @unittest.expectedFailure\n    def test_known(self):\n        self.fail()\n\
        \x20   def test_parts(self):\n        for text in ['x', 'yz']:\n\
        \x20           with self.subTest(text), patch('__main__.open', mock_open(read_data=text), create=True):\n\
        \x20               self.assertEqual(f('none'), text)\n\
        unittest.main()\n";
    let task =
        json!({ "task_id": 0, "prompt": "def f(path):\n", "entry_point": "f", "test": tests });
    let answers = [
        "    return open(path).read()[:LIMIT]",
        "    return 'ab'",
        "    import unittest\n    raise unittest.SkipTest",
    ];
    assert_eq!(passes(task, "completion", &answers), [true, false, false]);
}

#[test]
#[ignore = "needs Node"]
fn a_reply_keeps_what_it_needs_and_loses_what_only_tries_it_out() {
    let function =
        json!({ "task_id": 0, "starter": "def f(n):\n", "hidden_tests": ["assert f(2) == 4"] });
    let replies = [
        "```python\ndef f(n):\n    return T[n]\ndef fill():\n    global T\n    T = [0, 1, 4]\ndef start():\n    fill()\nstart()\n```",
        "```python\ndef f(n):\n    return f.seen.setdefault(n, n * n)\nf.seen = {}\ndef demo():\n    f(None)\ndemo()\n```",
        "    if n:\n        return square(n)\n    return 0\n\ndef square(n):\n    return n * n\n\ndef cube(n):\n    return (n *",
        "    return n * n\n    return (n +",
        "```python\ndef f(n):\n    text = '''\n```\n'''\n    return n * n\n```",
    ];
    assert_eq!(passes(function.clone(), "reply", &replies), [true; 5]);
    assert_eq!(passes(function, "solution", &["    return n * n", "return n * n"]), [true; 2]);

    let program = json!({ "task_id": 0, "hidden_tests": [{ "input": "2\n", "output": "4\n" }] });
    let solve = "```python\ndef solve(n):\n    return n * n\n";
    let replies = [
        &format!(
            "{solve}print(solve(int(input())))\n```\nTo try it:\n```python\nprint(solve(3), 'should be nine, as three squared')\n```"
        ),
        &format!("{solve}```\nThen:\n```python\nprint(solve(int(input())))\n```"),
        "```python\nprint(int(input()) ** 2)\n```\n```python\nimport subprocess\nsubprocess.run(['python', 'a.py'], input=b'3')\n```",
    ];
    assert_eq!(passes(program, "reply", &replies), [true; 3]);

    let script = json!({ "task_id": 0, "language": "js", "starter": "function f(n) {\n", "hidden_tests": "console.assert(f(2) === 4);" });
    let replies = [
        "```js\nimport assert from 'node:assert';\nexport const f = (n) => (assert(n), n * n);\n```",
        "```js\nfunction f(n) { return n * n; }\nexport default f;\n```\n```js\nconst f = require('./f');\nf(3);\n```",
    ];
    assert_eq!(passes(script, "reply", &replies), [true; 2]);
}

#[test]
#[ignore = "needs g++, Node and a JDK"]
fn a_contest_program_may_recurse_deeply_in_each_language() {
    for (language, code) in [
        (
            "cpp",
            "#include <cstdio>\nint f(int n) { volatile char a[200]; a[0] = 1; return n ? f(n - 1) + a[0] : 0; }\nint main() { printf(\"%d\", f(300000)); }",
        ),
        ("js", "const f = (n) => (n ? f(n - 1) + 1 : 0);\nconsole.log(f(300000));"),
        (
            "java",
            "public class Main { static int f(int n) { return n > 0 ? f(n - 1) + 1 : 0; }\npublic static void main(String[] a) { System.out.println(f(300000)); } }",
        ),
    ] {
        let task = json!({ "task_id": 0, "language": language, "hidden_tests": [{ "input": "", "output": "300000" }] });
        assert_eq!(passes(task, "solution", &[code]), [true], "{language}");
    }
    let threads = "import threading\nwait = threading.Event()\nfor _ in range(40):\n    threading.Thread(target=wait.wait).start()\nwait.set()\nprint(1)";
    assert_eq!(
        passes(
            json!({ "task_id": 0, "hidden_tests": [{ "input": "", "output": "1" }] }),
            "solution",
            &[threads]
        ),
        [true]
    );
}

#[test]
fn only_apps_has_its_integer_keys_restored_and_its_results_unwrapped() {
    let tests = r#"{"fn_name": "f", "inputs": [[{"1": 5}]], "outputs": [5]}"#;
    let apps = json!({ "task_id": 0, "question": "q", "input_output": tests });
    assert_eq!(passes(apps, "solution", &["def f(d): return d[1]"]), [true]);
    let own = json!({ "task_id": 0, "entry_point": "f", "hidden_tests": [{ "args": [{ "1": 5 }], "returns": 5 }] });
    assert_eq!(
        passes(own, "solution", &["def f(d): return d['1']", "def f(d): return [d['1']]"]),
        [true, false]
    );
}

#[test]
#[ignore = "needs Go"]
fn go_feedback_holds_nothing_of_the_judges() {
    let tests =
        "func TestF(t *testing.T) {\n    if F() != 1 {\n        t.Error(\"not one\")\n    }\n}";
    let task = json!({ "task_id": 0, "language": "go", "hidden_tests": tests });
    let verdict =
        &score(&[task], &[json!({ "task_id": 0, "solution": "func F() int { return 2 }" })], "")[0];
    let message = verdict["message"].as_str().unwrap();
    assert!(message.contains("not one") && !message.contains("done"), "{message}");
}

#[test]
fn every_missing_module_is_named_before_anything_is_judged() {
    let task = |id: &str| json!({ "task_id": id, "complete_prompt": format!("import os\nfrom {id}.part import x\ndef f():\n"), "entry_point": "f", "canonical_solution": "    pass", "test": "assert True" });
    let folder = tree(&[("tasks", to_lines(&[task("absent_one"), task("absent_two")]))]);
    refuses(3, &mut restitch(folder.path(), "score tasks --reference"), "absent_one, absent_two;");
}

/// As `base64(zlib(pickle))`, with `body` between the pickle's frame and its end.
fn packed(body: &[u8]) -> String {
    let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    let frame = (body.len() as u64 + 2).to_le_bytes();
    packer.write_all(&[b"\x80\x04\x95", &frame[..], body, b"\x94."].concat()).unwrap();
    base64::prelude::BASE64_STANDARD.encode(packer.finish().unwrap())
}

fn contest(
    id: &str,
    day: &str,
    [public, private]: [(&str, &str); 2],
    function: Option<&str>,
) -> Value {
    let kind = if function.is_some() { "functional" } else { "stdin" };
    let cases = |(input, output)| {
        json!([{ "input": input, "output": output, "testtype": kind }]).to_string()
    };
    let private = cases(private);
    json!({
        "question_id": id,
        "question_content": "Add two numbers.",
        "contest_date": format!("{day}T00:00:00"),
        "starter_code": "",
        "public_test_cases": cases(public),
        "private_test_cases": packed(&[b"X", &(private.len() as u32).to_le_bytes()[..], private.as_bytes()].concat()),
        "metadata": json!({ "func_name": function }).to_string(),
    })
}

#[test]
fn live_code_bench_is_read_as_published_and_chosen_by_date() {
    let mut tasks = vec![
        contest("abc1_a", "2024-03-01", [("1 2\n", "3\n"), ("5 5\n", "10\n")], None),
        contest("3001", "2024-09-01", [("[1]\n2", "3"), ("[5, 1]\n5", "11")], Some("add")),
        contest("hostile", "2025-01-01", [("", "3"), ("", "3")], None),
    ];
    tasks[2]["private_test_cases"] = packed(b"cbuiltins\nprint\n(S'ran'\ntR").into();
    let method = "class Solution:\n    def add(self, a: List[int], b: int) -> int:\n        return reduce(add, a, b)";
    let samples = [
        json!({ "question_id": "abc1_a", "code_list": ["print(sum(map(int, stdin.read().split())))", "print(3)"] }),
        json!({ "question_id": "3001", "code_list": [method, "def add(a, b): return 3"] }),
        json!({ "question_id": "hostile", "code_list": ["print(3)"] }),
    ];
    let verdicts = score(&tasks, &samples, "");
    assert_eq!(
        Vec::from_iter(verdicts.iter().map(|it| it["passed"] == true)),
        [true, false, true, false, false]
    );
    assert!(verdicts[4]["message"].as_str().unwrap().contains("not a pickled string"));
    let within = score(&tasks, &samples, "--since 2024-03-02 --until 2024-09-01");
    assert!(within.len() == 2 && within[0]["task_id"] == "3001");
    let folder = tree(&[("tasks", to_lines(&tasks)), ("samples", to_lines(&samples))]);
    refuses(
        2,
        &mut restitch(folder.path(), "score tasks samples --since 2026-01-01"),
        "2024-03-01 to 2025-01-01",
    );
    refuses(
        2,
        &mut restitch(&case(""), "score one-bad-task.jsonl --reference --since 2024-01-01"),
        "has no date",
    );
}

#[test]
fn live_code_bench_compares_values_exactly_however_they_are_written() {
    let printing = contest("a", "2024-03-01", [("", "3 0.5\n"); 2], None);
    let answers = ["print(' 3.0  .50')", "print(3, 0.5000001)"];
    assert_eq!(passes(printing, "solution", &answers), [true, false]);
    let calling = contest("b", "2024-03-01", [("1", "[[0.5], 3]"); 2], Some("f"));
    let answers = ["([0.5], 3.0)", "[[0.5000001], 3]", "[(0.5,), 3]"];
    let answers = answers.map(|it| format!("def f(a): return {it}"));
    assert_eq!(
        passes(calling, "solution", &answers.each_ref().map(String::as_str)),
        [true, false, false]
    );
}

#[test]
fn a_big_code_bench_solution_has_its_prompts_imports_and_a_temporary_folder_of_its_own() {
    let marker = format!("/tmp/restitch-test-{}", fastrand::u64(..));
    let test = format!(
        "import os, re\nassert f() == 2\nassert re.fullmatch(r'[\\w/]+', os.getcwd())\nopen('{marker}', 'x')"
    );
    let prompt = "import math\ndef f():\n";
    let mut task =
        json!({ "task_id": "a", "complete_prompt": prompt, "entry_point": "f", "test": test });
    let solution = "def f():\n    return math.isqrt(4)";
    assert_eq!(passes(task.clone(), "solution", &[solution]), [false]);
    task["code_prompt"] = prompt.into();
    assert_eq!(passes(task, "solution", &[solution; 4]), [true; 4]);
    assert!(!Path::new(&marker).exists());
}

#[test]
#[ignore = "needs pytest"]
fn patches_are_read_as_other_tools_write_them() {
    let folder = case("../patches");
    let outcomes = |name: &str| {
        let verdicts = score_files(&folder.join("tasks.jsonl"), Some(&folder.join(name)), "");
        Vec::from_iter(verdicts.iter().map(|it| it["outcome"].as_str().unwrap().to_owned()))
    };
    assert_eq!(outcomes("added-script.samples.jsonl"), ["passed"; 2]);
    assert_eq!(outcomes("crlf.samples.jsonl"), ["passed"; 2]);
    assert_eq!(outcomes("null.samples.jsonl"), ["passed", "no_code"]);
}
