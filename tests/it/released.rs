//! Files that a release wrote open whole in this one. The fixtures are never made again.

use std::path::Path;

use restitch::internals::learn::TrainCheckpoint;

use crate::model::tiny;
use crate::support::{exits, tree};

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap()
}

/// Its report, once its attempts have been found as they were exported then.
fn opens_whole(format: u32) -> serde_json::Value {
    let home = tree(&[("run", fixture(&format!("format-{format}.run")))]);
    let ask = |line: &str| exits(0, tiny::command(home.path()).args(line.split(' '))).json();
    let then = fixture(&format!("format-{format}.attempts.jsonl"));
    let (attempts, then) = (
        ask("export run --format attempts"),
        crate::support::json_lines(str::from_utf8(&then).unwrap()),
    );
    assert!(then.len() > 2 && attempts.len() == then.len());
    for (now, then) in attempts.iter().zip(then) {
        assert!(then.as_object().unwrap().iter().all(|(key, value)| now[key] == *value), "{now}");
    }
    let report = ask("report run --json").remove(0);
    assert_eq!(
        report["cost"]["generated_tokens"],
        attempts.iter().map(|it| it["generated_tokens"].as_u64().unwrap()).sum::<u64>()
    );
    report
}

#[test]
fn a_run_of_format_1() {
    let report = opens_whole(1);
    let figures =
        ["tasks", "solved", "needed_repair", "repaired", "kv_reused"].map(|it| report[it].as_f64());
    assert_eq!(figures, [1.0, 0.0, 1.0, 0.0, 257.0 / 337.0].map(Some));
    assert_eq!(
        (&report["settings"]["strategy"], &report["sittings"][0]["version"]),
        (&"tree".into(), &"0.1.0".into())
    );
}

#[test]
fn a_run_of_format_1_keeps_its_attempts_and_its_prompts_when_it_is_resumed() {
    use restitch::internals::run::{Recorder, Run};
    use restitch::internals::search::{Prompts, Strategy};
    let home = tree(&[("run", fixture("format-1.run"))]);
    let export =
        || exits(0, tiny::command(home.path()).args(["export", "run", "--format=attempts"]));
    let (before, settings) = (export().out, Run::open(&home.path().join("run")).unwrap().settings);
    let digest = Prompts::load("default").unwrap().digest(Strategy::Tree).to_owned();
    assert!(digest.starts_with(settings["prompts"].as_str().unwrap()));
    drop(Recorder::open(&home.path().join("run"), &settings).unwrap());
    assert_eq!(export().out, before);
}

#[test]
fn a_run_of_format_2() {
    assert_eq!(opens_whole(2)["settings"]["strategy"], "forks");
}

#[test]
fn a_run_of_format_3() {
    let report = opens_whole(3);
    assert_eq!(
        (&report["overfitting"]["verified"], &report["sittings"][0]["task_file"]),
        (&1.into(), &"tasks.jsonl".into())
    );
}

#[test]
fn a_training_of_format_1() {
    let home = tree(&[("training.safetensors", fixture("training-1.safetensors"))]);
    let settings = serde_json::json!({
        "method": "rl-plus", "tasks": "sat:3-3-1", "model": "815cf95b8c0207d0", "quant": "f32", "prompts": "14db1e220d0f53b0",
        "rank": 1, "group": 8, "learning-rate": 0.0002, "max-length": 1536, "seed": 0,
    });
    let state =
        TrainCheckpoint::open(home.path(), serde_json::from_value(settings).unwrap()).unwrap();
    assert_eq!(Vec::from_iter(state.progress.steps.iter().map(|it| it.rows)), [157, 156]);
    assert_eq!(state.progress.level.unwrap().to_string(), "3-3-1");
    assert_eq!(state.adapter.len(), 2 * 7);
}

#[test]
fn a_bundle_of_format_1() {
    let home = tree(&[("tar", fixture("seeds/bundle/format-1.tar"))]);
    for line in
        ["model unpack tar", "model verify speck", "generate hi --max-tokens 2 --model speck"]
    {
        exits(0, tiny::command(home.path()).args(line.split(' ')));
    }
}
