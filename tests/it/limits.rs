//! Input past a stated limit is refused, by a process that has 2 GiB of address space.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::{exits, gzip, refuses, tree};

const TASK: &str = r#"{"task_id": 1, "visible_tests": ["assert f() == 1"]}"#;

fn capped(folder: &Path, line: &str) -> Command {
    let mut command = Command::new("prlimit");
    command.args([&format!("--as={}", 2_u64 << 30), env!("CARGO_BIN_EXE_restitch")]);
    command.args(line.split_whitespace()).current_dir(folder).env("XDG_CONFIG_HOME", folder);
    command
}

/// A gzip file of `start`, `mib` MiB of `filler`, and `end`.
fn packed(start: &str, filler: &str, mib: usize, end: &str) -> Vec<u8> {
    [gzip(start), gzip(&filler.repeat((1 << 20) / filler.len())).repeat(mib), gzip(end)].concat()
}

#[test]
fn task_and_sample_files() {
    let nested =
        |depth| format!(r#"{{"x": {}{}, {}"#, "[".repeat(depth), "]".repeat(depth), &TASK[1..]);
    let long = "x".repeat((1 << 20) + 1);
    let sample = "{\"task_id\":1,\"reply\":\"\"}\n";
    let folder = tree(&[
        ("tasks", nested(99).into_bytes()),
        ("deep", nested(1_000_000).into()),
        ("bomb", packed("", " ", 4000, "")),
        ("line", packed("\n{\"x\": \"", "x", 257, "\"}")),
        ("wide", packed("{", "\"x\":0,", 1, "\"x\":0}")),
        ("numbers", packed("[", "0,", 300, "0]")),
        ("many", packed("", sample, 60, "")),
        ("reply", json!({ "task_id": 1, "reply": long }).to_string().into()),
        (
            "statement",
            json!({ "task_id": 1, "visible_tests": [], "statement": long }).to_string().into(),
        ),
    ]);
    std::fs::File::create(folder.path().join("large")).unwrap().set_len(1 << 40).unwrap();
    for (files, why) in [
        ("large --reference", "large: it holds more than 1.5 GiB"),
        ("bomb --reference", "bomb: it holds more than 1.5 GiB"),
        ("deep --reference", "deep, line 1: the record is nested more than 100 deep"),
        ("line --reference", "line, line 2: the record is longer than 256 MiB"),
        ("wide --reference", "more than 10000 fields"),
        ("numbers --reference", "a record must be a JSON object"),
        ("statement --reference", "the statement is longer than 1 MiB"),
        ("tasks reply", "`reply` is longer than 1 MiB"),
        ("tasks many", "more than 2000000 records"),
    ] {
        refuses(2, &mut capped(folder.path(), &format!("score {files}")), why);
    }
}

#[test]
fn texts_settings_and_branches() {
    let folder = tree(&[("tasks", TASK)]);
    for (line, why) in [
        ("generate @/dev/zero", "longer than 1 MiB"),
        ("generate x -n 100001", "100000"),
        ("score tasks --reference --jobs 1025", "1024"),
        ("eval tasks --run run --programs 1000 --feedbacks 1000", "100000"),
    ] {
        refuses(2, &mut capped(folder.path(), line), why);
    }
    std::fs::File::create(folder.path().join("restitch.toml")).unwrap().set_len(1 << 40).unwrap();
    refuses(
        2,
        &mut capped(folder.path(), "score tasks --reference"),
        "restitch.toml: it is longer",
    );
}

#[test]
fn endless_test_output() {
    let sample = json!({ "task_id": 1, "solution": "while True: print('x' * 9999)" });
    let folder = tree(&[("tasks", TASK), ("samples", &sample.to_string())]);
    let said = exits(0, &mut capped(folder.path(), "score tasks samples --json"));
    assert_eq!(said.json()[0]["outcome"], "output_limit");
}
