//! `--server`, against a mock of an OpenAI-style API on loopback.

use std::io::Write;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::mock_http::{send_json, serve};
use crate::fix::{SHAPES, UNITTEST, shapes};
use crate::model::tiny;
use crate::support::{exits, refuses};

#[derive(Clone, Copy, PartialEq)]
enum MockResponse {
    Answers,
    /// It sends the reply's prefix back too.
    Echoes,
    Refuses(u16, &'static str),
    /// The stream is cut off after three chunks.
    HangsUp,
    CountsNothing,
}

struct Mock {
    url: String,
    /// The head and the body of each request for a reply.
    received: Arc<Mutex<Vec<(String, Value)>>>,
    home: TempDir,
}

fn answer(act: MockResponse, request: &Value) -> String {
    let last = request["messages"]
        .as_array()
        .and_then(|it| it.last())
        .filter(|it| it["role"] == "assistant");
    let prefix = last.and_then(|it| it["content"].as_str()).unwrap_or_default();
    let code = if prefix.contains("Replace it") { "return w * h" } else { "\n    return w * h" };
    let text = format!("{}{code}", if act == MockResponse::Echoes { prefix } else { "" });
    let mut events = Vec::from_iter(
        text.split_inclusive(' ').map(|it| json!({ "choices": [{ "delta": { "content": it } }] })),
    );
    events.push(json!({ "choices": [{ "delta": {}, "finish_reason": "stop" }] }));
    events.push(json!({ "choices": [], "usage": { "prompt_tokens": 100, "completion_tokens": 11, "prompt_tokens_details": { "cached_tokens": 40 } } }));
    match act {
        MockResponse::Refuses(status, why) => {
            return format!(
                "{status} No\r\nretry-after: 0\r\n\r\n{}",
                json!({ "error": { "message": why } })
            );
        }
        MockResponse::HangsUp => events.truncate(3),
        MockResponse::CountsNothing => _ = events.pop(),
        MockResponse::Answers | MockResponse::Echoes => {}
    }
    format!(
        "200 OK\r\n\r\n{}",
        String::from_iter(events.iter().map(|event| format!("data: {event}\r\n\r\n")))
    )
}

impl Mock {
    /// Starts a server that gives each of `responses` in turn, and then repeats the last.
    fn start(responses: &[MockResponse]) -> Self {
        let responses = responses.to_vec();
        let received: Arc<Mutex<Vec<_>>> = Arc::default();
        let record = received.clone();
        let url = serve(move |head, request, stream| {
            if request.is_null() {
                return send_json(stream, 200, &json!({ "data": [{ "id": "coder:latest" }] }));
            }
            let mut received = record.lock().unwrap();
            let reply = answer(responses[received.len().min(responses.len() - 1)], request);
            received.push((head.to_owned(), request.clone()));
            write!(stream, "HTTP/1.0 {reply}")
        });
        Self { url, received, home: TempDir::new().unwrap() }
    }

    fn run(&self, line: &str) -> Command {
        let mut command = tiny::command(self.home.path());
        command
            .env("RESTITCH_SERVER", &self.url)
            .env_remove("RESTITCH_API_KEY")
            .args(line.split(' '));
        command
    }

    fn fix(&self, project: &TempDir) -> Command {
        let mut command = self.run("fix --json --conversation off --budget 600 -C");
        command.arg(project.path()).arg("--").args(UNITTEST);
        command
    }
}

#[test]
fn a_patch_is_printed_with_its_id_and_outlasts_a_mistyped_command() {
    let mock = Mock::start(&[MockResponse::Answers]);
    let project = shapes(SHAPES);
    let said = exits(0, &mut mock.fix(&project));
    let id = said.json()[0]["ids"][0].as_str().unwrap().to_owned();
    assert!(said.err.contains(&format!("`restitch apply {id} -C ")), "{}", said.err);
    for line in ["fix -- pytset", "fix -- python3 -m unittset"] {
        exits(3, mock.run(line).current_dir(&project));
    }
    exits(0, mock.run("apply").current_dir(&project));
    assert!(std::fs::read_to_string(project.path().join("shapes.py")).unwrap().contains("w * h"));
    refuses(2, mock.run(&format!("apply {id}")).current_dir(&project), "applied already");
}

#[test]
fn a_project_is_fixed_with_the_proposers_that_a_server_can_serve() {
    for act in [MockResponse::Answers, MockResponse::Echoes] {
        let mock = Mock::start(&[act]);
        let project = shapes(SHAPES);
        let said = exits(0, mock.fix(&project).env("RESTITCH_API_KEY", "secret\n"));
        assert!(said.json()[0]["diff"].as_str().unwrap().contains("+    return w * h"));
        assert!(!said.err.contains("leave this machine"));
        let (head, request) = &mock.received.lock().unwrap()[0];
        assert!(head.starts_with("post /v1/chat/completions") && head.contains("bearer secret"));
        assert_eq!(
            (&request["model"], &request["continue_final_message"]),
            (&json!("coder:latest"), &json!(true))
        );
    }
}

#[test]
fn a_busy_or_failing_server_is_tried_again_and_a_cut_reply_is_paid_for() {
    let mock = Mock::start(&[
        MockResponse::Refuses(429, "busy"),
        MockResponse::Refuses(500, "oops"),
        MockResponse::HangsUp,
        MockResponse::Answers,
    ]);
    let said = exits(0, &mut mock.run("generate hi --max-tokens 50 --model coder"));
    assert_eq!(said.out, "\n    return w * h\n");
    for words in ["429", "oops", "cut off", "14 generated, 100 prompt (40 cached), 74 computed"] {
        assert!(said.err.contains(words), "{words}: {}", said.err);
    }
    assert_eq!(mock.received.lock().unwrap()[3].1["max_tokens"], 47);
}

#[test]
fn missing_usage_figures_are_estimated_and_said_to_be_once() {
    let said =
        exits(0, &mut Mock::start(&[MockResponse::CountsNothing]).run("generate hi -n 2")).err;
    assert!(said.matches("are estimates").count() == 1 && said.contains("16 generated"), "{said}");
}

#[test]
fn an_overflow_ends_the_search_with_its_cause() {
    let mock = Mock::start(&[MockResponse::Refuses(
        400,
        "the request exceeds the available context size",
    )]);
    refuses(1, &mut mock.fix(&shapes(SHAPES)), "overflows the context");
    assert!(mock.received.lock().unwrap().len() < 30);
}

#[test]
fn each_refusal_names_the_way_out() {
    refuses(
        3,
        &mut Mock::start(&[MockResponse::Refuses(500, "oops")]).run("generate hi"),
        "7 times over",
    );
    refuses(
        3,
        &mut Mock::start(&[MockResponse::Refuses(401, "who?")]).run("generate hi"),
        "RESTITCH_API_KEY",
    );
    let mock = Mock::start(&[MockResponse::Answers]);
    refuses(2, &mut mock.run("generate hi --model other"), "coder:latest");
    refuses(2, &mut mock.run("generate hi --server localhost:8080"), "http://localhost:8080");
    std::fs::write(mock.home.path().join("restitch.toml"), format!("server = '{}'", mock.url))
        .unwrap();
    refuses(2, &mut mock.run("generate hi"), "would send your code elsewhere");
    assert!(mock.received.lock().unwrap().is_empty());
}

/// The mock also serves as the proxy, so no host name is resolved and no request leaves this
/// machine.
#[test]
fn an_address_that_is_not_local_is_said_once_without_its_password() {
    let mock = Mock::start(&[MockResponse::Answers]);
    let mut generate = mock.run("generate hi -n 2 --server http://me:hush@models.invalid/v1");
    generate
        .env("http_proxy", &mock.url)
        .env("HTTP_PROXY", &mock.url)
        .env_remove("NO_PROXY")
        .env_remove("no_proxy");
    let said = exits(0, &mut generate).err;
    assert!(said.matches("leave this machine").count() == 1 && !said.contains("hush"), "{said}");
}

#[test]
fn a_server_can_write_the_feedback_and_is_counted_apart() {
    let mock = Mock::start(&[MockResponse::Answers]);
    let model = tiny::write(&tiny::config(), candle_core::DType::F16);
    let task = json!({ "task_id": "T/0", "starter": "def double(x):\n", "visible_tests": ["assert double(2) == 4"], "buggy": "def double(x):\n    return x\n" });
    std::fs::write(model.path().join("tasks.jsonl"), task.to_string()).unwrap();
    let line = "eval tasks.jsonl --run run --buggy --feedbacks 2 --max-tokens 8 --model . --feedback-server";
    exits(0, tiny::command(model.path()).args(line.split(' ')).arg(&mock.url));
    let attempts =
        exits(0, tiny::command(model.path()).args(["export", "run", "--format", "attempts"]))
            .json();
    let feedback = Vec::from_iter(attempts.iter().filter(|it| it["author"] == "second_model"));
    assert!(feedback.len() == 2 && feedback.iter().all(|it| it["generated_tokens"] == 11));
}
