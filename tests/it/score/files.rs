//! Task and sample files as people save them.

use std::process::Command;

use serde_json::{Value, json};

use super::score;
use crate::support::{exits, gzip, refuses, restitch, to_lines, tree};

fn tasks() -> Vec<Value> {
    let task = |id| json!({ "task_id": id, "prompt": "def f():\n", "entry_point": "f", "canonical_solution": "    return 'é'\n", "test": "def check(f):\n    assert f() == '\\xe9'\n" });
    vec![task(7), task(8)]
}

#[test]
fn however_a_file_was_saved_the_result_is_the_same() {
    let clean = to_lines(&tasks());
    let files = [
        ("clean.jsonl", clean.clone().into_bytes()),
        ("bom.jsonl", format!("\u{feff}{clean}").into()),
        (
            "powershell.jsonl",
            format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ),
        ("crlf.jsonl", clean.replace('\n', "\r\n\r\n").into()),
        ("array.jsonl", format!("{:#}", json!(tasks())).into()),
        ("PACKED.JSONL.GZ", gzip(&clean)),
        ("text-ids.jsonl", clean.replace(":7", ":\"7\"").into()),
        ("repeated.jsonl", clean.repeat(2).into()),
    ];
    let folder = tree(&files);
    let said = files.map(|(name, _)| {
        exits(0, &mut restitch(folder.path(), &format!("score {name} --reference --json"))).out
    });
    assert!(
        said[0].matches("\"passed\":true").count() == 2 && said.iter().all(|it| *it == said[0]),
        "{said:?}"
    );
}

#[test]
fn a_bad_file_is_exit_2_with_its_name_line_and_cause() {
    let clean = to_lines(&tasks());
    let packed = gzip(&clean);
    for (bytes, why) in [
        (packed[..packed.len() - 20].to_vec(), "cut off"),
        (vec![], "bad: "),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n".to_vec(), "LFS"),
        (
            format!("{clean}{}", clean.replace("def f", "def g")).into(),
            "bad, line 3: a different task has the id 7",
        ),
        (format!("{clean}{{\"task_id\": ").into(), "line 3"),
        (b"{\"question\": 1}".to_vec(), "its fields are question"),
    ] {
        refuses(2, &mut restitch(tree(&[("bad", bytes)]).path(), "score bad --reference"), why);
    }
    let folder =
        tree(&[("tasks", clean), ("samples", "\n{\"task_id\": 9, \"solution\": \"\"}".into())]);
    refuses(
        2,
        &mut restitch(folder.path(), "score tasks samples"),
        "samples, line 2: there is no task 9",
    );
}

#[test]
fn the_summary_gives_the_unbiased_pass_at_k() {
    let sample = |index| json!({ "task_id": 7, "completion": if index < 2 { "    return 'é'" } else { "    pass" } });
    let folder = tree(&[
        ("tasks", to_lines(&tasks())),
        ("samples", to_lines(&Vec::from_iter((0..6).map(sample)))),
    ]);
    let said = exits(0, &mut restitch(folder.path(), "score tasks samples"));
    assert!(
        said.out.ends_with("pass@1: 0.3333\npass@5: 1.0000\n")
            && said.err.contains("1 of 2 tasks have no sample"),
        "{}",
        said.out
    );
}

#[test]
#[ignore = "needs Node"]
fn multipl_e_is_recognised() {
    let task = json!({ "name": "t_0", "language": "js", "prompt": "function f(x){\n", "stop_tokens": ["\n//"], "tests": "const assert = require('node:assert');\nassert.deepEqual(f(2), 4);" });
    let samples = ["  return 2 * x;\n}", "  return x;\n}"]
        .map(|code| json!({ "task_id": "t_0", "completion": code }));
    assert!(score(&[task], &samples, "").iter().map(|it| &it["passed"]).eq(&[true, false]));
}

#[test]
#[ignore = "needs pyarrow"]
fn parquet_as_pyarrow_writes_it_equals_json() {
    let task = json!({ "task_id": 7, "text": "Double.", "code": "def f(x): return 2 * x", "test_list": ["assert f(1) == 2", "assert f(2) == 5"], "test_setup_code": null });
    let folder = tree(&[("lists", to_lines([&task])), ("plain", to_lines(&tasks()))]);
    for (name, codec) in
        [("lists", "snappy"), ("lists", "none"), ("plain", "zstd"), ("plain", "gzip")]
    {
        let script = format!(
            "import pyarrow.json as j, pyarrow.parquet as p; p.write_table(j.read_json('{name}'), 'table', compression='{codec}', row_group_size=1)"
        );
        exits(0, Command::new("python3").args(["-c", &script]).current_dir(&folder));
        let [json, parquet] = [name, "table"].map(|file| {
            exits(0, &mut restitch(folder.path(), &format!("score {file} --reference --json"))).out
        });
        assert_eq!(json, parquet);
    }

    // The Parquet library panics on some of these.
    let (path, mut refused) = (folder.path().join("table"), 0);
    let good = std::fs::read(&path).unwrap();
    for at in 0..good.len() {
        let mut damaged = good.clone();
        damaged[at] ^= 0x16;
        std::fs::write(&path, damaged).unwrap();
        refused += usize::from(restitch::internals::run::read_tasks(&path).is_err());
    }
    assert!(refused > 100);
}
