//! Exit codes, messages and JSON of `restitch fix`, with a model that writes noise.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::Stdio;

use candle_core::DType;
use serde_json::Value;
use tempfile::TempDir;

use super::{ENDLESS, SHAPES, UNITTEST, shapes, unfixable_shapes};
use crate::model::tiny;
use crate::support::{exits, refuses};

fn command(model: &Path, project: &Path, flags: &str, tests: &[&str]) -> std::process::Command {
    let mut command = tiny::command(model);
    command
        .args(["fix", "--json", "--model", ".", "-C"])
        .arg(project)
        .args(flags.split_whitespace())
        .arg("--")
        .args(tests);
    command
}

/// Expects the exit code, and returns the JSON (or null) and stderr.
fn fix(project: TempDir, flags: &str, tests: &[&str], code: i32) -> (Value, String) {
    let model = tiny::write(&tiny::config(), DType::F16);
    let source = || std::fs::read_to_string(project.path().join("shapes.py")).unwrap();
    let before = source();
    let output = command(model.path(), project.path(), flags, tests).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(code), "{stderr}");
    assert_eq!(source(), before);
    (serde_json::from_slice(&output.stdout).unwrap_or_default(), stderr)
}

#[test]
fn passing_tests_are_exit_0_and_cost_no_tokens() {
    let (json, _) = fix(shapes(&SHAPES.replace("w + h\n", "w * h\n")), "shapes.py", &UNITTEST, 0);
    assert_eq!(
        (&json["status"], &json["verified_by"]),
        (&"already_passing".into(), &"tests".into())
    );
    assert_eq!(json["cost"]["generated_tokens"], 0);
}

#[test]
fn a_spent_budget_is_exit_1_and_applies_nothing() {
    let (json, stderr) = fix(unfixable_shapes(), "shapes.py --budget 150 --apply", &UNITTEST, 1);
    assert_eq!((&json["status"], &json["diff"]), (&"not_fixed".into(), &Value::Null));
    assert!((1..=150).contains(&json["cost"]["generated_tokens"].as_u64().unwrap()));
    assert!(stderr.contains("--budget"));
}

#[test]
fn a_test_command_that_cannot_test_is_exit_3() {
    for (tests, named) in [
        (&["no-such-runner"][..], "no-such-runner"),
        (&["sh", "-c", "no-such-runner"], "check its spelling"),
        (&["python3", "-m", "no_such_runner"], "install it"),
        (&["python3", "-m", "unittest", "-k", "nothing"], "ran no tests"),
    ] {
        let (_, stderr) = fix(unfixable_shapes(), "shapes.py", tests, 3);
        assert!(stderr.contains(named), "{stderr}");
    }
}

#[test]
fn files_that_cannot_be_edited_are_exit_2() {
    for (file, named) in [
        ("absent.py", "absent.py"),
        ("test_shapes.py", "part of the tests"),
        ("/bin/sh", "outside"),
    ] {
        let (_, stderr) = fix(unfixable_shapes(), file, &UNITTEST, 2);
        assert!(stderr.contains(named), "{stderr}");
    }
}

#[test]
fn ctrl_c_is_exit_130_with_the_cost_so_far_and_nothing_left_behind() {
    let (model, project, work) = (
        tiny::write(&tiny::config(), DType::F16),
        unfixable_shapes(),
        tempfile::tempdir().unwrap(),
    );
    let mut command =
        command(model.path(), project.path(), &format!("shapes.py {ENDLESS}"), &UNITTEST);
    let mut child = command
        .env("RESTITCH_WORK_DIR", work.path())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stderr = BufReader::new(child.stderr.take().unwrap());
    assert!((&mut stderr).lines().any(|line| line.unwrap().starts_with("writing edits")));
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&child),
        rustix::process::Signal::INT,
    )
    .unwrap();
    let mut rest = String::new();
    stderr.read_to_string(&mut rest).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    assert!(rest.contains("your files are unchanged"), "{rest}");
    // The reading is over by then, but the first edit may not have begun.
    let said: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(said["cost"]["computed_tokens"].as_u64() > Some(0), "{said}");
    assert_eq!(work.path().read_dir().unwrap().count(), 1, "only the kept copy");
}

#[test]
fn a_time_limit_is_exit_1() {
    let (json, stderr) =
        fix(unfixable_shapes(), &format!("{ENDLESS} --time-limit 2s"), &UNITTEST, 1);
    assert!(json["status"] == "not_fixed" && stderr.contains("--time-limit"), "{stderr}");
}

#[test]
fn each_fix_is_a_task_of_its_private_run_file() {
    let (model, project) = (tiny::write(&tiny::config(), DType::F16), unfixable_shapes());
    (0..2).for_each(|_| {
        _ = exits(
            1,
            &mut command(model.path(), project.path(), "--budget 150 --run run", &UNITTEST),
        )
    });
    assert_eq!(
        exits(0, tiny::command(model.path()).args(["report", "run", "--json"])).json()[0]["tasks"],
        2
    );
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&model.path().join("run").metadata().unwrap()) & 0o777,
        0o600
    );
}

#[test]
fn apply_writes_the_chosen_patch_once() {
    let (home, folder) = (tempfile::tempdir().unwrap(), shapes(SHAPES));
    let apply = |number: &str| {
        let mut command = tiny::command(home.path());
        command.args(["apply", "--candidate", number, "-C"]).arg(folder.path());
        command
    };
    refuses(2, &mut apply("1"), "left no patch");
    let project = super::open(folder.path(), "", &UNITTEST, &super::options());
    let patches =
        ["return w * h", "return h * w"].map(|body| super::with_body(&project, body).unwrap());
    let store = restitch::internals::workspace::Store::open(
        &home.path().join("restitch/projects"),
        &folder.path().canonicalize().unwrap(),
    );
    store.unwrap().save(&patches, None, None).unwrap();
    refuses(2, &mut apply("3"), "found 2");
    exits(0, &mut apply("2"));
    assert!(std::fs::read_to_string(folder.path().join("shapes.py")).unwrap().contains("h * w"));
    refuses(2, &mut apply("2"), "applied already");
    refuses(2, &mut apply("1"), "has changed");
}

#[test]
fn a_projects_settings_count_but_cannot_loosen_its_sandbox() {
    let (model, project) = (tiny::write(&tiny::config(), DType::F16), unfixable_shapes());
    for (settings, code, why) in [
        ("budget = 3", 1, "raise --budget from 3"),
        ("no-sandbox = true", 2, "loosens the sandbox"),
        ("bugdet = 3", 2, "not a setting"),
    ] {
        std::fs::write(project.path().join("restitch.toml"), settings).unwrap();
        refuses(code, &mut command(model.path(), project.path(), "", &UNITTEST), why);
    }
}
