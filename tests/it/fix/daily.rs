//! A run that explains itself, and `fix` with no test command.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use candle_core::DType;

use super::{ENDLESS, FEW_EDITS, SHAPE_TESTS, SHAPES, unfixable_shapes};
use crate::model::tiny;
use crate::support::{exits, refuses, tree};

/// With the tiny model of `home`.
fn run(home: &Path, folder: &Path, line: &str) -> Command {
    let mut command = tiny::command(home);
    command.current_dir(folder).env("RESTITCH_MODEL", home).args(line.split(' '));
    command
}

#[test]
fn the_last_run_is_kept_and_told_as_verbose_tells_it() {
    let (home, project) = (tiny::write(&tiny::config(), DType::F16), unfixable_shapes());
    let run = |line: &str| run(home.path(), project.path(), line);
    refuses(2, &mut run("report"), "no `restitch fix` has searched");
    let quiet = exits(1, &mut run(&format!("fix {FEW_EDITS} -- python3 -m unittest"))).err;
    assert!(
        quiet.contains("baseline: 1 test failed, 1 passed")
            && quiet.contains("reading the function `area` (shapes.py:1)"),
        "{quiet}"
    );
    let (log, story) = (
        exits(1, &mut run(&format!("fix {FEW_EDITS} --verbose"))).err,
        exits(0, &mut run("report --all")).out,
    );
    for words in
        ["prompt 1\n  user:", "candidate 1, ", "\n  -    return w + h", "  | AssertionError"]
    {
        assert!(log.contains(words) && story.contains(words), "{words}\n{log}\n{story}");
    }
    assert!(!quiet.contains("prompt 1") && story.contains("not fixed"));
    let files = ignore::WalkBuilder::new(home.path()).standard_filters(false).build().flatten();
    assert_eq!(files.filter(|it| it.path().extension().is_some_and(|it| it == "run")).count(), 1);
}

#[test]
fn a_run_that_was_cut_short_reports_what_it_did() {
    let (home, project) = (tiny::write(&tiny::config(), DType::F16), unfixable_shapes());
    let mut fix = run(
        home.path(),
        project.path(),
        &format!("fix --events {ENDLESS} --run run -- python3 -m unittest"),
    );
    let mut child = fix
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let mut events = std::io::BufRead::lines(std::io::BufReader::new(child.stdout.take().unwrap()))
        .map(Result::unwrap);
    // A reply with no code in it gets a verdict too, but is no candidate.
    assert!(events.any(|it| it.contains(r#""kind":"verdict""#) && it.contains(r#""diff":""#)));
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&child),
        rustix::process::Signal::INT,
    )
    .unwrap();
    assert!(events.last().unwrap().contains(r#""kind":"result""#));
    assert_eq!(child.wait().unwrap().code(), Some(130));
    let story = exits(0, &mut run(home.path(), project.path(), "report")).out;
    assert!(story.contains("candidate 1, ") && story.contains("cut short"), "{story}");
    assert_eq!(
        exits(0, &mut run(home.path(), project.path(), "report run --json")).json()[0]["tasks"],
        1
    );
}

#[test]
fn events_are_those_of_the_manual_and_end_with_the_result_or_the_error() {
    let (home, project) = (tiny::write(&tiny::config(), DType::F16), unfixable_shapes());
    let events = |code, line: &str| exits(code, &mut run(home.path(), project.path(), line)).json();
    let (searched, failed) = (
        events(1, &format!("fix --events {FEW_EDITS} -- python3 -m unittest")),
        events(3, "fix --events -- no-such-runner"),
    );
    assert_eq!(
        (&searched[0]["kind"], &searched.last().unwrap()["status"]),
        (&"baseline".into(), &"not_fixed".into())
    );
    let mut kinds = BTreeSet::new();
    for event in searched.iter().chain(&failed) {
        let kind = event["kind"].as_str().unwrap();
        let row = include_str!("../../../docs/events.md")
            .lines()
            .find(|it| it.starts_with(&format!("| `{kind}` |")))
            .unwrap();
        let mut fields =
            event.as_object().unwrap().keys().filter(|it| *it != "kind" && kind != "result");
        assert_eq!(fields.find(|field| !row.contains(&format!("`{field}`"))), None, "{kind}");
        kinds.insert(kind);
    }
    assert_eq!(
        Vec::from_iter(kinds),
        ["baseline", "error", "model", "reply", "request", "result", "test", "verdict"]
    );
}

#[test]
fn with_no_command_it_is_the_projects_or_the_last_or_else_one_is_proposed() {
    let home = tiny::write(&tiny::config(), DType::F16);
    let right = SHAPES.replace("w + h\n", "w * h\n");
    let project =
        tree(&[("shapes.py", &*right), ("test_shapes.py", SHAPE_TESTS), ("docs/a.txt", "")]);
    let fix = |folder: &str, line| run(home.path(), &project.path().join(folder), line);
    refuses(2, &mut fix("", "fix"), "restitch fix -- python3 -m unittest");
    exits(0, &mut fix("", "fix -- python3 -m unittest -v"));
    refuses(3, &mut fix("", "fix -- no-such-runner"), "no-such-runner");
    refuses(0, &mut fix("", "fix"), "running `python3 -m unittest -v`, as last time");
    for (value, code, shown) in [
        ("'python3 -m unittest -k area'", 0, "`python3 -m unittest -k area`, from"),
        ("['python3', '-m', 'unittest']", 0, "`python3 -m unittest`, from"),
        ("'A=1 python3 -m unittest'", 0, "`sh -c 'A=1 python3 -m unittest'`"),
        ("3", 2, "must be a line"),
    ] {
        std::fs::write(
            project.path().join("restitch.toml"),
            format!("\u{feff}command = {value}\r\n"),
        )
        .unwrap();
        refuses(code, &mut fix("docs", "fix ../shapes.py"), shown);
    }
}

#[test]
fn the_obvious_command_follows_from_a_projects_files() {
    for (files, expected) in [
        (&[("Cargo.toml", "")][..], Some("cargo test")),
        (
            &[("package.json", r#"{"scripts": {"test": "jest"}}"#), ("yarn.lock", "")],
            Some("yarn test"),
        ),
        (&[("package.json", r#"{"scripts": {"test": "echo no test specified"}}"#)], None),
        (
            &[("pyproject.toml", "[tool.pytest.ini_options]"), ("uv.lock", "")],
            Some("uv run pytest"),
        ),
        (&[("tests/test_a.py", "")], Some("python3 -m pytest")),
    ] {
        let found = restitch::internals::testing::usual_command(tree(files).path());
        assert_eq!(found.map(|it| it.0), expected);
    }
}
