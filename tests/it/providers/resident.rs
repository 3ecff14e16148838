//! Tests that a resident model keeps its clients independent, is private to its user, and never
//! blocks a command when it fails.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use candle_core::DType;
use restitch::internals::resident::{Client, LoadedModel, SocketDir, serve};
use restitch::{Cancel, Completion, Cost, EditableFile, Generator, Prompt, Request};
use serde_json::Value;
use tempfile::TempDir;

use crate::fix::{ENDLESS, UNITTEST, unfixable_shapes};
use crate::mock_model::mock_model;
use crate::model::tiny;
use crate::support::{exits, refuses};

const CONTINUATIONS: [&str; 2] = ["one two three four five six", "one two three four five seven"];

/// Returns requests whose replies must differ from each other. All clients use the same task and
/// list of replies to avoid, so any leak between clients would change the results.
fn requests(client: usize) -> impl Iterator<Item = Request> {
    (0..3).map(move |branch| {
        let mut request =
            Request::new(Prompt::Raw(format!("{client} says one two three four five s")));
        request.path = vec![branch];
        request.avoid = Some(vec![]);
        request.max_tokens = 40;
        // At this temperature, the second continuation has a probability of about a quarter.
        request.sampling.temperature = 4.0;
        request
    })
}

/// Returns the replies and their total cost, without the timings.
fn finish(model: &mut dyn Generator) -> (Vec<String>, Cost) {
    let mut replies = Vec::<Completion>::new();
    while replies.len() < 3 {
        replies.extend(model.step().unwrap());
    }
    replies.sort_by_key(|it| it.ticket);
    let mut cost = model.cost();
    cost.model_seconds = 0.0;
    (replies.into_iter().map(|it| it.text).collect(), cost)
}

fn eventually(holds: impl Fn() -> bool) {
    assert!((0..3000).any(|_| holds() || (std::thread::sleep(Duration::from_millis(10)), false).1));
}

#[test]
fn each_of_four_clients_gets_what_it_gets_alone_though_one_dies() {
    let folder = TempDir::new().unwrap();
    let home = &SocketDir::at(folder.path());
    let cancel = &Cancel::default();
    let listener = &home.claim().unwrap().unwrap();
    let connect = || Client::connect(home).unwrap();
    let submit = |model: &mut dyn Generator, number| {
        requests(number).for_each(|it| _ = model.submit(it).unwrap())
    };
    let shared = std::thread::scope(|scope| {
        scope.spawn(|| {
            serve(
                mock_model(&CONTINUATIONS),
                LoadedModel::default(),
                listener,
                Duration::from_secs(60),
                cancel,
            )
        });
        eventually(|| connect().is_some());
        let mut clients = Vec::from_iter((0..4).map(|_| connect().unwrap()));
        (0..).zip(&mut clients).for_each(|(number, client)| submit(client, number));
        let mut doomed = clients.pop().unwrap();
        assert_eq!(doomed.step().unwrap(), []);
        let running =
            Vec::from_iter(clients.into_iter().map(|mut it| scope.spawn(move || finish(&mut it))));
        drop(doomed);
        let shared = Vec::from_iter(running.into_iter().map(|it| it.join().unwrap()));
        eventually(|| connect().unwrap().greeting.clients == 0);
        connect().unwrap().stop();
        shared
    });
    for (number, shared) in shared.into_iter().enumerate() {
        let mut alone = mock_model(&CONTINUATIONS);
        submit(&mut alone, number);
        assert_eq!(shared, finish(&mut alone));
        assert!(shared.0.iter().any(|it| *it != shared.0[0]), "no reply was rejected: {shared:?}");
    }
}

#[test]
fn a_client_has_its_replies_constrained_and_knows_the_size_of_the_model() {
    let folder = TempDir::new().unwrap();
    let home = &SocketDir::at(folder.path());
    let listener = &home.claim().unwrap().unwrap();
    let blocks = "a.py\n<<<<<<< SEARCH\n=======\nx = 1\n>>>>>>> REPLACE";
    let mut request = Request::new(Prompt::Raw("Edit it.".into()));
    request.editable = vec![EditableFile { path: "a.py".into(), excerpts: Vec::new() }];
    let (abilities, reply) = std::thread::scope(|scope| {
        scope.spawn(|| {
            let engine = mock_model(&["=======\nx = 1\n```\nThat is all."]);
            let keep = Duration::from_secs(60);
            serve(engine, LoadedModel::default(), listener, keep, &Cancel::default())
        });
        eventually(|| Client::connect(home).unwrap().is_some());
        let mut client = Client::connect(home).unwrap().unwrap();
        client.submit(request).unwrap();
        let reply = std::iter::repeat_with(|| client.step().unwrap()).flatten().next().unwrap();
        let abilities = (client.can_constrain(), client.parameters());
        client.stop();
        (abilities, reply)
    });
    assert_eq!((abilities, reply.text.as_str()), ((true, Some(0)), blocks));
}

/// The tiny model's folder, whose resident model is stopped when this is dropped.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        Self(tiny::write(&tiny::config(), DType::F16))
    }

    fn run(&self, line: &str) -> Command {
        let mut command = tiny::command(self.0.path());
        command.args(line.split(' '));
        command
    }

    fn status(&self) -> Value {
        serde_json::from_slice(&self.run("serve --status --json").output().unwrap().stdout).unwrap()
    }

    fn fix(&self, project: &Path, flags: &str) -> Command {
        let mut command = self.run(&format!("fix --json {flags} -C"));
        command.arg(project).arg("--").args(UNITTEST);
        command
    }

    fn kill(&self) {
        let pid = rustix::process::Pid::from_raw(self.status()["pid"].as_i64().unwrap() as i32);
        rustix::process::kill_process(pid.unwrap(), rustix::process::Signal::KILL).unwrap();
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        _ = self.run("serve --stop").output();
    }
}

#[test]
fn a_second_fix_finds_the_model_and_its_prompts_there() {
    let host = Host::new();
    let project = unfixable_shapes();
    let fix = |flags| {
        exits(1, &mut host.fix(project.path(), &format!("--budget 60 {flags}"))).json().remove(0)
    };
    let [cold, first, second] = ["--model .", "--model . --keep 5m", "--seed 0"].map(fix);
    assert_eq!([&cold, &first, &second].map(|it| it["resident"] == true), [false, true, true]);
    assert!(first["pace"].is_string() && first["pace"] == second["pace"], "{first} {second}");
    assert_eq!(fix("--pace 3x2")["pace"], "3x2");
    let fresh = |it: &Value| {
        it["cost"]["prompt_tokens"].as_u64().unwrap()
            - it["cost"]["cached_tokens"].as_u64().unwrap()
    };
    assert!(2 * fresh(&second) < fresh(&first), "{first} {second}");
    assert_eq!(
        (&host.status()["keep_seconds"], &host.status()["clients"]),
        (&300.into(), &0.into())
    );

    assert!(exits(0, &mut host.run("generate hi --max-tokens 2")).err.contains("is resident"));
    refuses(2, &mut host.run(&format!("generate {}", "x".repeat(3000))), "shorten it");
    let other = exits(0, &mut host.run("generate hi --max-tokens 2 --model . --quant q8_0")).err;
    assert!(other.contains("not what was asked for"), "{other}");
    refuses(3, &mut host.run("serve --model ."), "resident already");
    exits(0, &mut host.run("generate hi --max-tokens 2 --model . --quant q8_0 --keep 5m"));
    assert!(exits(0, &mut host.run("serve --status")).out.contains("q8_0"));
    exits(0, &mut host.run("serve --stop"));
    exits(1, &mut host.run("serve --status"));
}

#[test]
fn a_killed_client_frees_its_place_and_a_killed_server_is_a_message_and_then_a_fresh_load() {
    let host = Host::new();
    let project = unfixable_shapes();
    let start = || {
        let mut fix = host.fix(project.path(), &format!("--model . --keep 5m {ENDLESS}"));
        let child = fix.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        eventually(|| host.status()["clients"] == 1);
        child
    };
    let mut client = start();
    client.kill().and_then(|()| client.wait()).unwrap();
    eventually(|| host.status()["clients"] == 0);

    let client = start();
    host.kill();
    let output = client.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&output.stderr).contains("run the command again"));
    assert_eq!(
        exits(1, &mut host.fix(project.path(), "--model . --budget 20")).json()[0]["resident"],
        false
    );
}

#[test]
fn it_leaves_when_idle_and_says_why_it_could_not_start() {
    let host = Host::new();
    refuses(3, &mut host.run("generate hi --model acme/absent --keep 1s"), "acme/absent is not in");
    exits(0, &mut host.run("serve --model . --keep 1s"));
    assert_eq!(host.status()["resident"], false);
}

#[test]
fn another_build_does_not_use_it_and_can_stop_it() {
    let host = Host::new();
    exits(0, &mut host.run("generate hi --max-tokens 1 --model . --keep 5m"));
    let copy = host.0.path().join("other");
    assert!(
        Command::new("cp")
            .arg(env!("CARGO_BIN_EXE_restitch"))
            .arg(&copy)
            .status()
            .unwrap()
            .success()
    );
    let other = |line: &str| {
        let ours = host.run(line);
        let variables = ours.get_envs().filter_map(|(name, value)| Some((name, value?)));
        exits(
            0,
            Command::new(&copy).args(ours.get_args()).envs(variables).current_dir(host.0.path()),
        )
        .err
    };
    assert!(other("generate hi --max-tokens 1 --model .").contains("another build"));
    assert!(other("serve --stop").contains("stopped"));
}

#[test]
#[ignore = "needs root, to be another user"]
fn another_user_cannot_connect_even_where_the_modes_would_let_them() {
    let host = Host::new();
    exits(0, &mut host.run("generate hi --max-tokens 1 --model . --keep 5m"));
    let files = Vec::from_iter(ignore::Walk::new(host.0.path()).flatten().map(|it| it.into_path()));
    let socket = files.iter().find(|path| path.ends_with("socket")).unwrap();
    let knock = |uid| {
        let script = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); print(s.recv(99))";
        let output = Command::new("/usr/bin/python3")
            .args(["-c", script])
            .arg(socket)
            .uid(uid)
            .output()
            .unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    };
    let open = |path: &Path| {
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o777)).unwrap()
    };
    socket.ancestors().skip(2).take(2).for_each(open);
    assert!(knock(0).contains("build") && knock(65534).contains("Permission denied"));
    socket.ancestors().take(2).for_each(open);
    assert_eq!(knock(65534).trim(), "b''");
}
