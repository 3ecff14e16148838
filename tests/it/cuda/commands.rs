//! Tests of the binary that go through the CUDA driver. `.ci/cuda` runs them against the mock
//! driver in stand_in.cpp.

use std::process::Command;

use candle_core::DType;
use serde_json::Value;

use crate::model::tiny;
use crate::support::{exits, refuses};

fn on_cuda(home: &std::path::Path, line: &str) -> Command {
    let mut command = tiny::command(home);
    command.args(line.split(' ')).env("RESTITCH_DEVICE", "cuda");
    command
}

/// Records the GPU as checked in `home`, as its first use would have.
fn trust(home: &std::path::Path) {
    let checked = home.join("restitch/checked");
    std::fs::create_dir_all(&checked).unwrap();
    std::fs::write(checked.join(super::gpu().fingerprint), "").unwrap();
}

#[test]
fn doctor_checks_every_kernel() {
    let home = tempfile::tempdir().unwrap();
    let checks = exits(0, &mut on_cuda(home.path(), "doctor --json")).json();
    assert!(checks.iter().filter(|check| check["name"] == "kernel").count() > 20);
    refuses(
        3,
        &mut on_cuda(home.path(), "generate hi --model . --device cuda:99"),
        "cannot open cuda:99",
    );
}

#[test]
#[ignore = "needs the stand-in driver"]
fn generate_says_the_same_whether_or_not_its_steps_can_be_recorded() {
    let folder = tiny::write(&tiny::config(), DType::BF16);
    trust(folder.path());
    let line = "generate hi -n 2 --model . --quant q4_k --max-tokens 6 --kv-memory 4MiB";
    let [recorded, launched] = ["99999", "0"]
        .map(|nodes| exits(0, on_cuda(folder.path(), line).env("STAND_IN_NODES", nodes)));
    assert!(recorded.out == launched.out && recorded.out.len() > 12);
    assert!(recorded.err.contains("CUDA graphs") && !launched.err.contains("CUDA graphs"));
}

#[test]
#[ignore = "needs the stand-in driver"]
fn the_manuals_bench_fits_a_16_gb_card_at_its_true_shape() {
    let home = tempfile::tempdir().unwrap();
    let manual = include_str!("../../../docs/cuda.md");
    trust(home.path());
    let line =
        manual.lines().find(|line| line.starts_with("restitch bench") && line.contains("--rows"));
    let mut bench = on_cuda(home.path(), line.unwrap().trim_start_matches("restitch "));
    let steps =
        exits(0, bench.arg("--json").env("STAND_IN_DRY_MIB", "0").env("STAND_IN_MIB", "15800"))
            .json();
    assert_eq!(steps.last().map(|step| &step["rows"]), Some(&Value::from(128)));
}
