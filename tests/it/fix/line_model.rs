//! A mock server whose model answers only questions about one line, and a project to run it on.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::json;
use tempfile::TempDir;

use crate::model::tiny;
use crate::providers::mock_http::{send_json, serve};
use crate::support::{exits, tree};

pub struct MockedProject {
    pub folder: TempDir,
    home: TempDir,
    url: String,
    /// The first message of each question about a line.
    questions: Arc<Mutex<Vec<String>>>,
    /// The model makes the first of these replacements that fits the line.
    answers: Arc<Mutex<Vec<(String, String)>>>,
}

impl MockedProject {
    pub fn new<T: AsRef<[u8]>>(files: &[(&str, T)]) -> Self {
        let questions = Arc::<Mutex<Vec<String>>>::default();
        let answers = Arc::<Mutex<Vec<(String, String)>>>::default();
        let (heard, known) = (questions.clone(), answers.clone());
        let url = serve(move |_, request, stream| {
            let Some(messages) = request["messages"].as_array() else {
                return send_json(stream, 200, &json!({ "data": [{ "id": "coder" }] }));
            };
            let text = |at: usize| messages[at]["content"].as_str().unwrap();
            let begun = text(messages.len() - 1);
            let mut reply = String::new();
            if begun.contains("Replace it with") {
                heard.lock().unwrap().push(text(0).into());
                let line = begun.lines().nth(3).unwrap();
                let known = known.lock().unwrap();
                let fitting = known.iter().find(|(old, _)| line.contains(old));
                reply = fitting.map_or(line.into(), |(old, new)| line.replacen(old, new, 1));
            }
            let event = json!({
                "choices": [{ "delta": { "content": reply }, "finish_reason": "stop" }],
                "usage": { "prompt_tokens": request.to_string().len() / 4, "completion_tokens": 10 },
            });
            write!(stream, "HTTP/1.0 200 OK\r\n\r\ndata: {event}\r\n\r\ndata: [DONE]\r\n\r\n")
        });
        Self { folder: tree(files), home: TempDir::new().unwrap(), url, questions, answers }
    }

    pub fn answering(self, answers: &[(&str, &str)]) -> Self {
        *self.answers.lock().unwrap() =
            answers.iter().map(|&(old, new)| (old.into(), new.into())).collect();
        self
    }

    /// The binary, in the project, with the arguments of a shell's `line`.
    pub fn run(&self, line: &str) -> Command {
        let mut command = tiny::command(self.home.path());
        command.env("RESTITCH_SERVER", &self.url).env("RESTITCH_CONVERSATION", "off");
        command.current_dir(&self.folder).args(shlex::split(line).unwrap());
        command
    }

    pub fn questions(&self) -> Vec<String> {
        std::mem::take(&mut self.questions.lock().unwrap())
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(path)).unwrap()
    }

    pub fn write(&self, path: impl AsRef<Path>, text: &str) {
        std::fs::write(self.folder.path().join(path), text).unwrap();
    }

    pub fn commit(&self) {
        for line in ["init", "add .", "-c user.name=t -c user.email=t@example.com commit -m x"] {
            exits(0, Command::new("git").args(line.split(' ')).current_dir(&self.folder));
        }
    }
}
