//! A mock Hub on loopback, which serves the tiny model under any name.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use candle_core::DType;
use serde_json::json;
use sha2::Digest;
use tempfile::TempDir;

use super::tiny;

pub const WEIGHTS: &str = "model-1.safetensors";

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// Each connection for the weights ends after this many bytes.
    DropsAfter(usize),
    NeedsToken,
    Absent,
    /// For this many requests, with this header.
    Busy(usize, &'static str),
    WrongBytes,
    Slow,
    /// The bytes are at another path, where nothing is known of commits and digests.
    Redirects,
}

pub struct Hub {
    pub address: String,
    /// The head of each request, in lower case.
    received: Arc<Mutex<Vec<String>>>,
    pub home: TempDir,
}

fn hex(hash: impl Digest) -> String {
    hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The head and body of the answer to request number `count`.
fn answer(model: &Path, request: &str, count: usize, fault: Fault) -> (String, Vec<u8>) {
    let path = request.split(' ').nth(1).unwrap();
    let commit = "c".repeat(40);
    let name = path.rsplit('/').next().unwrap();
    let empty = |status: &str| (format!("{status}\r\ncontent-length: 0"), vec![]);
    let mut bytes = match (fault, std::fs::read(model.join(name))) {
        (Fault::NeedsToken, _) if !request.contains("bearer secret") => return empty("401 No"),
        (Fault::Busy(first, wait), _) if count <= first => {
            return empty(&format!("429 No\r\n{wait}"));
        }
        (Fault::Absent, _) => return empty("404 No"),
        _ if path.starts_with("/api/") => {
            let file = |it: std::fs::DirEntry| json!({ "rfilename": it.file_name().to_str() });
            let files = Vec::from_iter(model.read_dir().unwrap().flatten().map(file));
            return (
                "200 OK".into(),
                json!({ "sha": commit, "siblings": files }).to_string().into(),
            );
        }
        (_, Err(_)) => return empty("404 No"),
        (_, Ok(bytes)) => bytes,
    };
    let digest = if name.ends_with(".json") {
        hex(sha1::Sha1::new().chain_update(format!("blob {}\0", bytes.len())).chain_update(&bytes))
    } else {
        hex(sha2::Sha256::new().chain_update(&bytes))
    };
    let facts = match fault {
        Fault::Redirects if path.starts_with("/store/") => format!("etag: \"{}\"", "e".repeat(64)),
        Fault::Redirects => {
            return empty(&format!(
                "302 There\r\nlocation: /store/{name}\r\nx-linked-etag: \"{digest}\"\r\nx-repo-commit: {commit}"
            ));
        }
        _ => format!("etag: \"{digest}\"\r\nx-repo-commit: {commit}"),
    };
    let from = request
        .split_once("range: bytes=")
        .map_or(0, |(_, range)| range.split('-').next().unwrap().parse().unwrap());
    bytes.drain(..from);
    let status = if from > 0 { "206 Part" } else { "200 OK" };
    let head = format!("{status}\r\n{facts}\r\ncontent-length: {}", bytes.len());
    match fault {
        _ if request.starts_with("head") => bytes.clear(),
        Fault::DropsAfter(count) if name == WEIGHTS => bytes.truncate(count),
        Fault::WrongBytes if name == WEIGHTS => bytes[9000] ^= 1,
        Fault::Slow if name == WEIGHTS => std::thread::sleep(std::time::Duration::from_millis(500)),
        _ => {}
    }
    (head, bytes)
}

impl Hub {
    pub fn start(fault: Fault) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let received = Arc::<Mutex<Vec<String>>>::default();
        let hub = Self {
            address: format!("http://{}", listener.local_addr().unwrap()),
            received: received.clone(),
            home: TempDir::new().unwrap(),
        };
        // The model lies in the hub's own folder, since this thread outlives the test.
        let model = hub.served();
        std::fs::rename(tiny::write(&tiny::config(), DType::BF16).keep(), &model).unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let request = Vec::from_iter(
                    BufReader::new(&stream)
                        .lines()
                        .map_while(Result::ok)
                        .take_while(|line| !line.is_empty()),
                )
                .join("\n")
                .to_lowercase();
                received.lock().unwrap().push(request.clone());
                let (head, body) = answer(&model, &request, received.lock().unwrap().len(), fault);
                _ = stream.write_all(
                    &[format!("HTTP/1.1 {head}\r\nconnection: close\r\n\r\n").as_bytes(), &body]
                        .concat(),
                );
            }
        });
        hub
    }

    pub fn served(&self) -> PathBuf {
        self.home.path().join("served")
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = tiny::command(self.home.path());
        command
            .args(line.split(' '))
            .env("HF_ENDPOINT", &self.address)
            .env("NO_PROXY", "127.0.0.1")
            .env_remove("HF_HUB_OFFLINE")
            .env_remove("HF_TOKEN")
            .env_remove("HF_TOKEN_PATH");
        command
    }

    pub fn pull(&self) -> Command {
        self.command("model pull acme/tiny")
    }

    pub fn count(&self, parts: [&str; 2]) -> usize {
        self.received
            .lock()
            .unwrap()
            .iter()
            .filter(|request| parts.iter().all(|part| request.contains(part)))
            .count()
    }
}
