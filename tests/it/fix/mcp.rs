//! `restitch mcp`, spoken to as a client would over stdin and stdout.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::line_model::MockedProject;
use super::review::{CODE, project};
use crate::support::{refuses, tree};

const COMMAND: [&str; 3] = ["python3", "-m", "unittest"];

struct McpClient {
    server: Child,
    lines: Lines<BufReader<ChildStdout>>,
    last_id: u32,
    progress: Vec<Value>,
}

impl McpClient {
    fn start(project: &MockedProject, flags: &str) -> Self {
        let mut command = project.run(&format!("mcp --budget 150 {flags}"));
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut client = Self { server, lines, last_id: 0, progress: Vec::new() };
        let info = json!({ "name": "test", "version": "1" });
        let hello =
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info });
        assert_eq!(client.ask("initialize", hello)["serverInfo"]["name"], "restitch");
        client.send(json!({ "method": "notifications/initialized" }));
        client
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.server.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn receive(&mut self) -> Value {
        serde_json::from_str(&self.lines.next().unwrap().unwrap()).unwrap()
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        self.send(json!({ "id": self.last_id, "method": method, "params": params }));
        loop {
            match self.receive() {
                message if message["id"] == self.last_id => return message["result"].clone(),
                message => self.progress.push(message["params"].clone()),
            }
        }
    }

    /// Returns the structured result, or the text of an error.
    fn call(&mut self, name: &str, arguments: Value) -> Value {
        let params =
            json!({ "name": name, "arguments": arguments, "_meta": { "progressToken": 7 } });
        match self.ask("tools/call", params) {
            result if result["isError"] == true => result["content"][0]["text"].clone(),
            result => result["structuredContent"].clone(),
        }
    }

    #[track_caller]
    fn refuses(&mut self, name: &str, arguments: Value, why: &str) {
        let said = self.call(name, arguments);
        assert!(said.as_str().is_some_and(|it| it.contains(why)), "{said}");
    }
}

impl Drop for McpClient {
    /// Waiting closes stdin, which must end the server.
    fn drop(&mut self) {
        assert!(self.server.wait().unwrap().success() || std::thread::panicking());
    }
}

#[test]
fn an_agent_gets_a_patch_and_only_apply_writes_it() {
    let project = project();
    let mut client = McpClient::start(&project, "");
    let tools = client.ask("tools/list", json!({}));
    let names = tools["tools"].as_array().unwrap().iter().map(|it| &it["name"]);
    assert_eq!(Vec::from_iter(names), ["apply", "fix", "suspects", "verify"]);
    let suspects = client.call("suspects", json!({ "command": COMMAND }));
    assert_eq!(suspects["suspects"][0]["function"], "fee", "{suspects}");

    let running = client.call("fix", json!({ "command": COMMAND, "wait": 0 }));
    assert_eq!(running["status"], "running");
    let fixed = client.call("fix", json!({ "job": running["job"] }));
    assert_eq!(fixed["status"], "fixed", "{fixed}");
    assert!(client.progress.iter().any(|it| it["progressToken"] == 7 && it["message"].is_string()));

    let own = fixed["diff"].as_str().unwrap().replace("count * count", "count * 3");
    let verdicts =
        [&fixed["diff"], &own.into()].map(|it| client.call("verify", json!({ "patch": it })));
    assert_eq!(verdicts.each_ref().map(|it| &it["status"]), ["verified", "rejected"]);
    assert_eq!(project.read("fees.py"), CODE);
    assert_eq!(client.call("apply", json!({ "id": fixed["id"] }))["files"], json!(["fees.py"]));
    assert_eq!(project.read("fees.py"), CODE.replace("PRICE", "count"));
}

#[test]
fn a_job_ends_if_its_call_is_cancelled_or_it_is_told_to_stop() {
    let project = project();
    let mut client = McpClient::start(&project, "");
    let slow = json!({ "command": ["sleep", "600"], "wait": 0 });
    let job = client.call("suspects", slow)["job"].clone();
    client.refuses("suspects", json!({ "job": job, "stop": true }), "interrupted");
    client.refuses("fix", json!({ "job": 9 }), "no job 9");

    let arguments = json!({ "command": ["sleep", "600"] });
    let params = json!({ "name": "fix", "arguments": arguments, "_meta": { "progressToken": 8 } });
    client.send(json!({ "id": 99, "method": "tools/call", "params": params }));
    while client.receive()["params"]["progressToken"] != 8 {}
    client.send(json!({ "method": "notifications/cancelled", "params": { "requestId": 99 } }));
    assert_eq!(client.call("fix", json!({ "command": COMMAND }))["status"], "fixed");
}

#[test]
fn a_caller_stays_within_the_servers_folders_and_sandbox() {
    let (project, outside) = (project(), tree(&[("secret.py", "KEY = 1\n")]));
    let secret = outside.path().join("secret.py");
    std::os::unix::fs::symlink(outside.path(), project.folder.path().join("link")).unwrap();
    let mut client = McpClient::start(&project, "");
    for dir in [json!(outside.path()), json!(".."), json!("link")] {
        client.refuses(
            "suspects",
            json!({ "dir": dir, "command": COMMAND }),
            "outside the server's",
        );
        client.refuses("apply", json!({ "dir": dir, "id": "0" }), "outside the server's");
    }
    client.refuses("suspects", json!({ "command": [secret] }), "outside the server's");
    client.refuses("fix", json!({ "command": COMMAND, "places": [secret] }), "outside");
    client.refuses("fix", json!({ "command": COMMAND, "no_sandbox": true }), "`no_sandbox`");

    project.commit();
    std::fs::create_dir(project.folder.path().join("part")).unwrap();
    McpClient::start(&project, "part").refuses(
        "suspects",
        json!({ "command": COMMAND }),
        "would see all",
    );
    refuses(2, &mut project.run("mcp /"), "name the projects");
}

#[test]
fn events_name_their_file_and_line() {
    let project = project();
    let events =
        crate::support::exits(0, &mut project.run("fix --events -- python3 -m unittest")).json();
    for kind in ["request", "reply", "test", "verdict"] {
        let event = events.iter().find(|it| it["kind"] == kind).unwrap();
        assert_eq!((&event["file"], &event["line"]), (&json!("fees.py"), &json!(2)), "{event}");
    }
}
