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
    /// The weights are said to be in Xet, whose servers cannot be reached.
    BrokenXet,
    IgnoresRange,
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

fn git_hash(bytes: &[u8]) -> String {
    hex(sha1::Sha1::new().chain_update(format!("blob {}\0", bytes.len())).chain_update(bytes))
}

fn digest(name: &str, bytes: &[u8]) -> String {
    if name.ends_with(".json") {
        git_hash(bytes)
    } else {
        hex(sha2::Sha256::new().chain_update(bytes))
    }
}

/// The list of files. As on the Hub, git holds only a pointer to each large one.
fn tree(model: &Path, fault: Fault) -> String {
    let entry = |file: std::fs::DirEntry| {
        let (name, bytes) =
            (file.file_name().into_string().unwrap(), std::fs::read(file.path()).unwrap());
        let (oid, size) = (digest(&name, &bytes), bytes.len());
        let mut entry = json!({ "type": "file", "path": name, "size": size, "oid": oid });
        if oid.len() == 64 {
            let pointer = format!(
                "version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n"
            );
            entry["oid"] = git_hash(pointer.as_bytes()).into();
            entry["lfs"] = json!({ "oid": oid, "size": size });
            entry["xetHash"] = json!((fault == Fault::BrokenXet).then_some(oid));
        }
        entry
    };
    serde_json::Value::from_iter(model.read_dir().unwrap().flatten().map(entry)).to_string()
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
        _ if path.contains("/revision/") => {
            return (
                "200 OK".into(),
                json!({ "id": "acme/tiny", "sha": commit }).to_string().into(),
            );
        }
        _ if path.contains("/tree/") => return ("200 OK".into(), tree(model, fault).into()),
        (_, Err(_)) => return empty("404 No"),
        (_, Ok(bytes)) => bytes,
    };
    let digest = digest(name, &bytes);
    let host = request.lines().find_map(|it| it.strip_prefix("host: ")).unwrap();
    let facts = match fault {
        _ if path.starts_with("/store/") => format!("etag: \"{}\"", "e".repeat(64)),
        Fault::Redirects | Fault::BrokenXet => {
            let is_xet = fault == Fault::BrokenXet && name == WEIGHTS;
            let xet = if is_xet { format!("\r\nx-xet-hash: {digest}") } else { String::new() };
            return empty(&format!(
                "302 There\r\nlocation: http://{host}/store/{name}{xet}\r\nx-linked-etag: \"{digest}\"\r\nx-repo-commit: {commit}"
            ));
        }
        _ => format!("etag: \"{digest}\"\r\nx-repo-commit: {commit}"),
    };
    let from = request
        .split_once("range: bytes=")
        .filter(|_| fault != Fault::IgnoresRange)
        .map_or(0, |(_, range)| range.split('-').next().unwrap().parse().unwrap());
    bytes.drain(..from);
    let status = if from > 0 { "206 Part" } else { "200 OK" };
    let head = format!("{status}\r\n{facts}\r\ncontent-length: {}", bytes.len());
    match fault {
        _ if request.starts_with("head") => bytes.clear(),
        Fault::DropsAfter(count) if name == WEIGHTS => bytes.truncate(count),
        Fault::IgnoresRange if name == WEIGHTS && !request.contains("range:") => {
            bytes.truncate(9000)
        }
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
            .env_remove("HF_HUB_DISABLE_XET")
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
