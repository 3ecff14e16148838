//! Settings files: a project's can tighten the user's limits, and can never loosen them.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use candle_core::DType;
use tempfile::TempDir;

use crate::fix::{SHAPE_TESTS, SHAPES};
use crate::model::tiny;
use crate::support::{exits, refuses, tree};

/// It reads every setting of `fix`, and needs no model.
const SUSPECTS: &str = "fix --suspects";
const TESTS: &str = "-- python3 -m unittest";

/// A user's folder, with their settings, a private file and a cloned project.
struct Machine(TempDir);

impl Machine {
    fn new(users: &str, projects: &str) -> Self {
        Self(tree(&[
            ("restitch/restitch.toml", users),
            ("private/hunk.jinja", "{{ user() }}CANARY"),
            ("clone/restitch.toml", projects),
            ("clone/shapes.py", SHAPES),
            ("clone/test_shapes.py", SHAPE_TESTS),
            ("clone/docs/index.md", ""),
        ]))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn link(&self, name: &str, target: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        symlink(self.path(target), self.path(name)).unwrap();
    }

    /// The binary, in the project.
    fn run(&self, line: &str) -> Command {
        let mut command = tiny::command(self.0.path());
        command.current_dir(self.path("clone")).args(line.split_whitespace());
        command
    }

    fn suspects(&self, flags: &str) -> Command {
        self.run(&format!("{SUSPECTS} {flags} {TESTS}"))
    }
}

#[test]
fn a_project_cannot_loosen_anything() {
    for (users, projects, why) in [
        ("", "no-sandbox = true", "loosens the sandbox"),
        ("", "allow-read = ['/']", "loosens the sandbox"),
        ("", "server = 'http://localhost:1'", "would send your code elsewhere"),
        ("", "chat-template = 'chat.jinja'", "yours alone"),
        ("", "keep = '300d'", "yours alone"),
        ("", "model-chosen-by = ''", "not a setting"),
        ("", "timeout = '11m'", "past the ceiling of 10m"),
        ("", "memory = '9GiB'", "past the ceiling of 8GiB"),
        ("", "max-output = '17MiB'", "past the ceiling of 16MiB"),
        ("", "jobs = 9", "past the ceiling of 8"),
        ("", "budget = 32001", "past the ceiling of 32000"),
        ("", "kv-memory = '1TB'", "past the ceiling of 4GiB"),
        ("timeout = 90", "timeout = '2m'", "past your own 90"),
        ("memory = '1GB'", "memory = '1GiB'", "past your own 1GB"),
        ("time-limit = '1m'", "time-limit = 60.5", "past your own 1m"),
        ("threads = 2", "threads = 10", "past your own 2"),
        ("timeout = 9", "timeout = [1, 99]", "takes one value"),
        ("offline = true", "offline = false", "turns off"),
        ("offline = 'yes'", "offline = ''", "turns off"),
        ("offline = true", "offline = []", "takes one value"),
        ("check = 'false'", "check = 'true'", "replaces"),
        ("check = 'false'", "check = []", "takes one value"),
        ("", "prompts = '../private'", "no folder of its own"),
    ] {
        let said = exits(2, &mut Machine::new(users, projects).suspects("")).err;
        let key = projects.split(' ').next().unwrap();
        assert!(said.contains(&format!("clone/restitch.toml: `{key}`")), "{said}");
        assert!(said.contains(why), "{said}");
    }
}

#[test]
fn a_project_can_tighten_and_a_flag_or_a_variable_beats_it() {
    let at_the_ceilings =
        "timeout = 600\nmemory = '8GiB'\njobs = 8\nbudget = 8000\noffline = false";
    for (users, projects) in [
        ("", at_the_ceilings),
        ("timeout = '1h'\noffline = false", "timeout = '30m'\noffline = true\ncheck = 'true'"),
        ("check = 'true'", "check = 'true'\nquant = 'Q4_K'\nprompts = 'paper'"),
    ] {
        exits(0, &mut Machine::new(users, projects).suspects(""));
    }
    let machine = Machine::new("check = 'true'", "timeout = '1h'\ncheck = 'false'");
    exits(0, machine.suspects("--check true").env("RESTITCH_TIMEOUT", "2h"));
    exits(0, &mut machine.run("model list"));

    let machine = Machine::new("max-output = '1MiB'", "max-output = 9");
    std::fs::write(
        machine.path("tasks"),
        r#"{"task_id": 1, "visible_tests": ["assert f() == 1"]}"#,
    )
    .unwrap();
    let sample = r#"{"task_id": 1, "solution": "print('x' * 99999)\ndef f(): return 1"}"#;
    std::fs::write(machine.path("samples"), sample).unwrap();
    for (flags, outcome) in [("", "output_limit"), ("--max-output 1MiB", "passed")] {
        let said = exits(0, &mut machine.run(&format!("score ../tasks ../samples --json {flags}")));
        assert_eq!(said.json()[0]["outcome"], outcome);
    }
}

#[test]
fn no_text_for_the_model_is_read_through_a_link_out_of_the_project() {
    let machine = Machine::new("", "");
    machine.link("clone/files/hunk.jinja", "private/hunk.jinja");
    machine.link("clone/folder", "private");
    machine.link("clone/chain/HUNK.JINJA", "clone/files/hunk.jinja");
    machine.link("clone/up", "");
    machine.link("clone/input/hunk.jinja", "/dev/stdin");
    let refused = |command: &mut Command| refuses(2, command, "a link out of the project");
    for folder in ["files", "folder", "chain", "input", "up/private", "docs/../folder"] {
        refused(&mut machine.suspects(&format!("--prompts {folder}")));
        std::fs::write(machine.path("clone/restitch.toml"), format!("prompts = '{folder}'"))
            .unwrap();
        refused(&mut machine.suspects(""));
        refused(machine.suspects("-C clone").current_dir(machine.path("")));
    }
    for line in ["model = 'files'", "adapter = 'folder'", "ranker = 'files/hunk.jinja'"] {
        std::fs::write(machine.path("clone/restitch.toml"), line).unwrap();
        refused(&mut machine.suspects(""));
    }
    std::fs::remove_file(machine.path("clone/restitch.toml")).unwrap();
    for flag in ["--hint @", "--spec @", "--chat-template "] {
        refused(&mut machine.suspects(&format!("{flag}files/hunk.jinja")));
    }
    refused(&mut machine.run("generate @files/hunk.jinja"));
    exits(0, &mut machine.suspects("--prompts ../private --hint @../private/hunk.jinja"));

    machine.link("clone/restitch.toml", "private/hunk.jinja");
    let said = exits(2, &mut machine.suspects("")).err;
    assert!(said.contains("a link out of the project") && !said.contains("CANARY"), "{said}");
}

#[test]
fn a_projects_paths_start_at_the_project_and_its_links_may_stay_within_it() {
    let machine = Machine::new("", "prompts = 'ours'");
    std::fs::write(machine.path("clone/docs/broken"), "{% if").unwrap();
    machine.link("clone/ours/hunk.jinja", "clone/docs/broken");
    for (folder, flags) in [("clone", ""), ("clone/docs", ""), ("", "-C clone")] {
        refuses(2, machine.suspects(flags).current_dir(machine.path(folder)), "syntax error");
    }
}

#[test]
fn a_project_chooses_among_the_models_on_disk_and_cannot_stand_in_for_one() {
    let generate = "generate hi --max-tokens 1";
    let machine = Machine::new("", "model = 'acme/large'");
    for line in [generate, "train ranker . --out ../ranker --encoder graph"] {
        refuses(2, &mut machine.run(line), "restitch model pull acme/large");
    }
    exits(0, &mut machine.suspects(""));
    std::fs::write(machine.path("clone/restitch.toml"), "quant = 'none'").unwrap();
    refuses(2, &mut machine.run(generate), "a project may not start a download");
    refuses(3, machine.run(generate).args(["--model", "acme/large"]), "acme/large is not in");

    let install = |place: &str| {
        std::fs::create_dir_all(machine.path(place).parent().unwrap()).unwrap();
        std::fs::rename(tiny::write(&tiny::config(), DType::F16).keep(), machine.path(place))
            .unwrap();
    };
    std::fs::write(machine.path("clone/restitch.toml"), "").unwrap();
    for entry in restitch::internals::CATALOGUE.iter() {
        std::fs::create_dir(machine.path("clone").join(&entry.name)).unwrap();
    }
    refuses(2, &mut machine.run(generate), "pass --model ./");
    install("restitch/models/smollm2-135m/model");
    install("clone/weights");
    for settings in ["", "model = 'weights'"] {
        std::fs::write(machine.path("clone/restitch.toml"), settings).unwrap();
        exits(0, &mut machine.run(generate));
    }
}

#[test]
fn the_users_settings_reach_the_commands_under_train() {
    let machine = Machine::new("offline = true\nmodel = 'acme/large'", "");
    for line in ["ranker . --encoder graph", "adapter --sat --method grpo"] {
        let mut train = machine.run(&format!("train {line} --out ../out"));
        // Nothing listens there, should the setting be missed.
        train.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", "http://127.0.0.1:0");
        refuses(3, &mut train, "acme/large is not in");
    }
}
