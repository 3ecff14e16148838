//! Project tasks: `plant` makes them, and `score`, `eval`, `report` and `export` take them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use restitch::internals::project::ProjectRequest;
use restitch::internals::run::Planter;
use restitch::internals::run::{
    Benchmark, Event, Mutator, ProjectSetup, ProjectTasks, Recorder, RunContext, RunOrigin,
    RunWriter, Tasks,
};
use restitch::internals::search::{Method, Prompts, Strategy};
use restitch::{Cancel, Request};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::mock_model::mock_model;
use crate::model::tiny;
use crate::scripted::{Scripted, prompt};
use crate::support::{Said, exits, json_lines, refuses, sandbox_options, to_lines, tree};

const SHAPES: &str = "\
def area(w, h):
    return w * h


def count_up(n):
    i = 0
    while i < n:
        i += 1
    return i


def untested(a):
    return a + 1
";

const TESTS: &str = "\
import unittest
from shapes import *

class Test(unittest.TestCase):
    def test_area(self):
        self.assertEqual(area(3, 4), 12)

    def test_secret(self):
        self.assertEqual(area(7, 11), 77)

    def test_count(self):
        self.assertEqual(count_up(3), 3)
";

const SUM: &str = "--- a/shapes.py\n+++ b/shapes.py\n@@ -1,2 +1,2 @@\n def area(w, h):\n-    return w * h\n+    return w + h\n";

fn mending(body: &str) -> String {
    SUM.replace("w + h", body).replace("-    return w * h", "-    return w + h")
}

fn task(id: &str) -> Value {
    json!({ "task_id": id, "project": "shapes", "command": "python3 -m unittest", "bug": SUM, "hidden_tests": ["test_shapes.Test.test_secret"] })
}

/// A folder with a project whose tests pass, and a task file beside it.
struct Location(TempDir);

impl Location {
    fn new(tasks: &[Value]) -> Self {
        let tasks = to_lines(tasks);
        Self(tree(&[
            ("shapes/shapes.py", SHAPES),
            ("shapes/test_shapes.py", TESTS),
            ("tasks", &tasks),
        ]))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = tiny::command(self.0.path());
        command.args(line.split_whitespace());
        command
    }

    #[track_caller]
    fn ask(&self, line: &str) -> Said {
        exits(0, &mut self.command(line))
    }

    fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let files = walkdir::WalkDir::new(self.path("shapes")).into_iter().flatten();
        files.map(|it| (it.path().into(), std::fs::read(it.path()).unwrap_or_default())).collect()
    }

    /// A model writes the body of `area`, by the task's id. Returns all that it was told.
    fn eval(&self, body: &dyn Fn(&str) -> &'static str, stop_at: Option<&str>) -> String {
        let Tasks::Projects(all) = Tasks::read(&self.path("tasks")).unwrap() else { panic!() };
        let project_setup = ProjectSetup {
            options: sandbox_options(),
            home: self.path("home"),
            ..ProjectSetup::default()
        };
        let mut benchmark =
            ProjectTasks { all: &all, chosen: (0..all.len()).collect(), project_setup };
        let method =
            &Method { budget: Some(200), width: 1, ..Method::for_project(Strategy::Adaptive) };
        let mut settings = benchmark.settings();
        settings.append(&mut serde_json::from_value(json!(method)).unwrap());
        let mut recorder = Recorder::open(&self.path("run"), &settings).unwrap();
        benchmark.register(&mut recorder).unwrap();
        let script = |request: &Request| format!("\n    {}\n```", body(&request.task));
        let (mut model, cancel) = (Scripted::new(&script), Cancel::default());
        let prompts = &Prompts::load("default").unwrap();
        let context = RunContext {
            model: &mut model,
            second_model: None,
            method,
            prompts,
            jobs: 2,
            eager: false,
        };
        let origin = RunOrigin { model: "scripted".into(), ..RunOrigin::default() };
        let writer = RunWriter::open(&mut recorder, &origin).unwrap();
        let ran = benchmark.run(context, writer, &cancel, &mut |event| match event {
            Event::Replied(entry) if Some(entry.task) == stop_at => cancel.cancel(),
            _ => {}
        });
        assert_eq!(ran.is_ok(), stop_at.is_none());
        model.requests.iter().map(prompt).collect()
    }
}

#[test]
fn swaps_are_planted_where_tests_catch_them_and_the_project_is_never_written() {
    let location = Location::new(&[]);
    let (before, plant) = (location.files(), "plant -C shapes --timeout 1 --out bugs --count");
    location.ask(&format!("{plant} 2 -- python3 -m unittest"));
    let read = || json_lines(&std::fs::read_to_string(location.path("bugs")).unwrap());
    let first = read();
    assert_ne!(first[0]["function"], first[1]["function"]);
    let said = location.ask(&format!("{plant} 99 -- python3 -m unittest")).err;
    let bugs = read();
    assert!(said.contains("no more") && bugs.len() > 5 && bugs[..2] == first, "{said}");
    for bug in &bugs {
        let (diff, line) = (bug["bug"].as_str().unwrap(), bug["line"].as_u64().unwrap() as usize);
        assert!(diff.contains(&format!("\n-{}\n", SHAPES.lines().nth(line - 1).unwrap())), "{bug}");
        assert!(!diff.contains("i -= 1") && !diff.contains("i += 0"), "this never ends: {diff}");
        assert_eq!(
            bugs.iter().filter(|it| it["bug"] == diff || it["task_id"] == bug["task_id"]).count(),
            1
        );
        let caught = if bug["function"] == "area" { 2 } else { 1 };
        let hidden = bug["hidden_tests"].as_array().unwrap().len();
        assert_eq!(
            (&bug["caught_by"], hidden, &bug["changed_tokens"]),
            (&caught.into(), caught / 2, &1.into())
        );
        assert!(bug["function"] != "untested" && bug["project"] == "shapes");
    }
    for (flag, passed) in [("--reference", true), ("--buggy", false)] {
        let lines = location.ask(&format!("score bugs --limit 3 --json {flag}")).json();
        assert!(lines.len() == 3 && lines.iter().all(|it| it["passed"] == passed), "{lines:?}");
    }
    assert_eq!(location.files(), before);
}

#[test]
fn plant_refuses_failing_tests_and_a_file_that_is_not_its_own() {
    let location = Location::new(&[]);
    let plant = |out: &str| {
        location.command(&format!("plant -C shapes --count 1 --out {out} -- python3 -m unittest"))
    };
    refuses(2, &mut plant("shapes/shapes.py"), "--out must be");
    refuses(2, &mut plant("absent/bugs"), "does not exist");
    std::fs::write(location.path("shapes/shapes.py"), SHAPES.replace("w * h", "w + h")).unwrap();
    refuses(2, &mut plant("bugs"), "test_shapes.Test.test_area");
    assert!(!location.path("bugs").exists());
}

#[test]
fn plant_goes_on_after_a_line_that_could_not_be_written_whole() {
    let location = Location::new(&[]);
    let line = "plant -C shapes --timeout 1 --out bugs --count 2 -- python3 -m unittest";
    location.ask(line);
    let whole = std::fs::read(location.path("bugs")).unwrap();
    let second = whole.iter().position(|&it| it == b'\n').unwrap() + 1;
    for length in [3, second - 1, second + 40] {
        std::fs::write(location.path("bugs"), &whole[..length]).unwrap();
        location.ask(line);
        let bugs = json_lines(&std::fs::read_to_string(location.path("bugs")).unwrap());
        assert!(bugs.len() == 2 && bugs[0]["bug"] != bugs[1]["bug"], "cut at {length}: {bugs:?}");
    }
    for own in ["notes\n{", "{\"task_id\": 1, "] {
        std::fs::write(location.path("bugs"), own).unwrap();
        refuses(2, &mut location.command(line), "--out must be");
        assert_eq!(std::fs::read_to_string(location.path("bugs")).unwrap(), own);
    }
}

#[test]
fn plant_needs_little_memory_for_a_long_function_with_many_variables() {
    let location = Location::new(&[]);
    let body = String::from_iter((1..=2000).map(|n| format!("    v{n} = v{} + w - w\n", n - 1)));
    let long = format!("def area(w, h):\n    v0 = w * h\n{body}    return v2000");
    let code = SHAPES.replace("def area(w, h):\n    return w * h", &long);
    std::fs::write(location.path("shapes/shapes.py"), code).unwrap();
    let line = "plant -C shapes shapes.py::area --count 1 --out bugs -- python3 -m unittest";
    let mut plant = location.command(line).stdout(std::process::Stdio::null()).spawn().unwrap();
    let mut peak_kib = 0;
    while plant.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", plant.id())).unwrap();
        let peak = status.split("VmHWM:").nth(1).and_then(|it| it.split_whitespace().next());
        peak_kib = peak.map_or(peak_kib, |it| it.parse().unwrap());
        if peak_kib > 300_000 {
            plant.kill().unwrap();
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert!(plant.wait().unwrap().success() && peak_kib > 0, "it took {peak_kib} KiB");
}

#[test]
fn a_model_plants_what_it_would_have_written() {
    let (location, cancel) = (Location::new(&[]), Cancel::default());
    let project_request = ProjectRequest {
        dir: location.path("shapes"),
        files: vec!["shapes.py::area".into()],
        command: crate::fix::UNITTEST.map(Into::into).into(),
        home: location.path("home"),
        ..ProjectRequest::default()
    };
    let planter =
        Planter::open(project_request.resolve().unwrap(), &sandbox_options(), &cancel).unwrap();
    let mut model = mock_model(&["def area(w, h):\n    return 2 * (w + h)\n```"]);
    let mutator = Mutator {
        planter: &planter,
        model: Some(&mut model),
        seed: 0,
        jobs: 1,
        known: Default::default(),
    };
    let mut bugs = Vec::new();
    let keep = |bug| {
        bugs.push(bug);
        Ok(())
    };
    mutator.plant(1, &cancel, keep).unwrap();
    assert!(bugs[0].diff.contains("\n+    return 2 * (w + h)\n"), "{}", bugs[0].diff);
    assert_eq!(bugs[0].planting.as_ref().unwrap().changed_tokens, 5);
}

#[test]
fn a_patch_is_scored_by_every_test_and_may_not_touch_them() {
    let mut guarded = task("guarded");
    guarded["hidden_command"] = "! grep -q 'h \\* w' shapes.py".into();
    let location = Location::new(&[task("sum"), guarded]);
    let cheat =
        "--- a/test_shapes.py\n+++ b/test_shapes.py\n@@ -1 +1 @@\n-import unittest\n+import os\n";
    let outside = "--- /dev/null\n+++ b/../planted.py\n@@ -0,0 +1 @@\n+x = 1\n";
    let cases = [
        ("sum", mending("h * w"), ""),
        (
            "sum",
            format!("diff --git a/shapes.py b/shapes.py\nindex 1..2 100644\n{}", mending("w * h")),
            "",
        ),
        ("sum", mending("12"), "The hidden test `test_shapes.Test.test_secret` fails"),
        ("sum", mending("77"), "77 != 12"),
        ("sum", SUM.into(), "has other lines than it expects"),
        ("sum", cheat.into(), "part of the tests"),
        ("sum", outside.into(), "outside the project"),
        ("sum", "Change the sign.".into(), "not a unified diff"),
        ("guarded", mending("h * w"), "The hidden command fails"),
    ];
    let samples = cases.each_ref().map(|(id, patch, _)| json!({ "task_id": id, "patch": patch }));
    std::fs::write(location.path("samples"), to_lines(&samples)).unwrap();
    for host in ["", "--assume-no-namespaces --assume-landlock 4"] {
        let lines = location.ask(&format!("score tasks samples --json {host}")).json();
        assert_eq!(lines.len(), cases.len());
        for (line, (_, _, why)) in lines.iter().zip(&cases) {
            assert!(
                line["passed"] == why.is_empty() && line["message"].as_str().unwrap().contains(why),
                "{line}"
            );
        }
    }
}

#[test]
fn a_bug_may_bring_the_test_that_catches_it() {
    let test = "--- /dev/null\n+++ b/test_new.py\n@@ -0,0 +1,4 @@\n+import shapes, unittest\n+class T(unittest.TestCase):\n+    def test(self):\n+        self.assertEqual(shapes.untested(1), 2)\n";
    let bug = format!(
        "--- a/shapes.py\n+++ b/shapes.py\n@@ -13 +13 @@\n-    return a + 1\n+    return a\n{test}"
    );
    let location = Location::new(&[
        json!({ "task_id": 0, "project": "shapes", "command": ["python3", "-m", "unittest"], "bug": bug }),
    ]);
    assert_eq!(location.ask("score tasks --reference --json").json()[0]["passed"], true);
    assert!(location.ask("score tasks --buggy").out.contains("1 != 2"));
}

#[test]
fn a_run_counts_repairs_and_overfitting_and_names_the_tasks_that_it_left_out() {
    let flawed = |id: &str, field: &str, value: Value| {
        let mut task = task(id);
        task[field] = value;
        task
    };
    let location = Location::new(&[
        task("right"),
        flawed("moved", "project", "elsewhere".into()),
        task("overfit"),
        flawed("stale", "bug", mending("1").into()),
        flawed("green", "bug", "".into()),
        flawed("misnamed", "hidden_tests", json!(["test_secret"])),
        task("wrong"),
    ]);
    let body = |task: &str| match task {
        "right" => "unused = 0\n    return w * h",
        "overfit" => "return 12",
        _ => "return w - h",
    };
    let before = location.files();
    let told = location.eval(&body, Some("overfit"));
    assert!(
        location
            .ask("export run --format attempts")
            .json()
            .iter()
            .all(|it| it["task_id"] != "overfit")
    );
    let told = told + &location.eval(&body, None);
    assert!(told.contains("return w + h") && told.contains("7 != 12"), "{told}");
    assert!(!told.contains("secret") && !told.contains("77"), "{told}");
    assert_eq!(location.files(), before);

    let report = location.ask("report run --json --html page --svg picture").json().remove(0);
    assert_eq!(
        (&report["tasks"], &report["repaired"], &report["unfinished"]),
        (&3.into(), &1.into(), &0.into())
    );
    assert_eq!(report["tokens_per_repair"].as_f64(), report["cost"]["generated_tokens"].as_f64());
    assert_eq!(
        (&report["overfitting"]["verified"], &report["overfitting"]["failed_hidden"]),
        (&2.into(), &1.into())
    );
    let rate = &report["overfitting"]["rate"];
    assert!((rate["low"].as_f64().unwrap() - 0.0945).abs() < 1e-4, "{rate}");
    let causes = ["cannot enter", "does not apply", "no visible test fails", "no test with the id"];
    assert_eq!(report["left_out"].as_array().unwrap().len(), causes.len());
    for (left_out, cause) in report["left_out"].as_array().unwrap().iter().zip(causes) {
        assert!(left_out["cause"].as_str().unwrap().contains(cause), "{left_out}");
    }
    assert!(location.ask("report run").out.starts_with("scripted repaired 1 of 3 bugs"));
    let page = std::fs::read_to_string(location.path("page")).unwrap();
    assert!(page.contains("fails hidden tests") && page.contains("<ins>+    return 12"), "{page}");
    assert!(
        !page.contains("++")
            && std::fs::read_to_string(location.path("picture")).unwrap().contains("</svg>")
    );

    let patches = location.ask("export run --format patches");
    assert!(!patches.out.contains("unused"), "a patch is handed in trimmed");
    std::fs::write(location.path("patches"), &patches.out).unwrap();
    let passes = |lines: Vec<Value>| Vec::from_iter(lines.iter().map(|it| it["passed"] == true));
    assert_eq!(passes(patches.json()), [true, false, false]);
    for samples in ["patches", "run"] {
        assert_eq!(
            passes(location.ask(&format!("score tasks {samples} --json")).json()),
            passes(patches.json())
        );
    }
}

#[test]
fn the_command_takes_shards_and_its_report_says_what_was_run() {
    let (location, model) = (
        Location::new(&[task("a"), task("b")]),
        tiny::write(&tiny::config(), candle_core::DType::F16),
    );
    let eval = |flags: &str| {
        let mut command =
            location.command(&format!("eval tasks --budget 0 --device cpu --quant none {flags}"));
        command.arg("--model").arg(model.path());
        command
    };
    exits(0, &mut eval("--run one --shard 1/2"));
    exits(0, &mut eval("--run two --shard 2/2"));
    assert!(exits(0, &mut eval("--run two --shard 2/2")).err.contains("already"));
    refuses(2, &mut eval("--run three --visible examples"), "no meaning for project tasks");
    let table = location.ask("report one two").out;
    for part in [
        "repaired 0 of 2 bugs",
        "task file  tasks",
        "restitch eval tasks --budget 0",
        "strategy forks",
        "temperature 0.8,",
    ] {
        assert!(table.contains(part), "{part}:\n{table}");
    }
}

#[test]
fn a_task_file_of_format_1() {
    let tasks = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/project-tasks-1.jsonl");
    let location = Location::new(&json_lines(&std::fs::read_to_string(tasks).unwrap()));
    let lines = location.ask("score tasks --reference --json").json();
    assert!(lines.len() == 2 && lines.iter().all(|it| it["passed"] == true));
}
