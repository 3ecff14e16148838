//! Downloads, against a mock Hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use candle_core::DType;
use sha2::Digest;
use tempfile::TempDir;

use super::tiny;
use crate::support::{exits, refuses};

const WEIGHTS: &str = "model-1.safetensors";

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// Each connection for the weights ends after this many bytes.
    DropsAfter(usize),
    NeedsToken,
    Absent,
    /// For this many requests.
    Busy(usize),
    WrongBytes,
    Slow,
}

struct Hub {
    address: String,
    /// The head of each request, in lower case.
    heard: Arc<Mutex<Vec<String>>>,
    home: TempDir,
}

fn hex(hash: impl Digest) -> String {
    hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The head and body of the answer to request number `count`.
fn answer(model: &std::path::Path, request: &str, count: usize, fault: Fault) -> (String, Vec<u8>) {
    let name = request.split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
    let refusal = |status: &str| (format!("{status}\r\ncontent-length: 0"), vec![]);
    let mut bytes = match (fault, std::fs::read(model.join(name))) {
        (Fault::NeedsToken, _) if !request.contains("bearer secret") => return refusal("401 No"),
        (Fault::Busy(first), _) if count <= first => return refusal("429 Later\r\nretry-after: 0"),
        (Fault::Absent, _) | (_, Err(_)) => return refusal("404 No"),
        (_, Ok(bytes)) => bytes,
    };
    let digest = if name.ends_with(".json") {
        hex(sha1::Sha1::new().chain_update(format!("blob {}\0", bytes.len())).chain_update(&bytes))
    } else {
        hex(sha2::Sha256::new().chain_update(&bytes))
    };
    let from = request
        .split_once("range: bytes=")
        .map_or(0, |(_, range)| range.split('-').next().unwrap().parse().unwrap());
    bytes.drain(..from);
    let head = format!(
        "{}\r\netag: \"{digest}\"\r\nx-repo-commit: {}\r\ncontent-length: {}",
        if from > 0 { "206 Part" } else { "200 OK" },
        "c".repeat(40),
        bytes.len()
    );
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
    fn start(fault: Fault) -> Self {
        let (listener, heard) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<String>>>::default());
        let hub = Self {
            address: format!("http://{}", listener.local_addr().unwrap()),
            heard: heard.clone(),
            home: TempDir::new().unwrap(),
        };
        // The model lies in the hub's own folder, since this thread outlives the test.
        let model = hub.home.path().join("served");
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
                heard.lock().unwrap().push(request.clone());
                let (head, body) = answer(&model, &request, heard.lock().unwrap().len(), fault);
                _ = stream.write_all(
                    &[format!("HTTP/1.1 {head}\r\nconnection: close\r\n\r\n").as_bytes(), &body]
                        .concat(),
                );
            }
        });
        hub
    }

    fn command(&self, line: &str) -> Command {
        let mut command = tiny::command(self.home.path());
        command
            .args(line.split(' '))
            .env("HF_ENDPOINT", &self.address)
            .env("NO_PROXY", "127.0.0.1")
            .env_remove("HF_HUB_OFFLINE")
            .env_remove("HF_TOKEN");
        command
    }

    fn pull(&self) -> Command {
        self.command("model pull acme/tiny")
    }

    fn count(&self, parts: [&str; 2]) -> usize {
        self.heard
            .lock()
            .unwrap()
            .iter()
            .filter(|request| parts.iter().all(|part| request.contains(part)))
            .count()
    }
}

#[test]
fn a_dropped_connection_resumes_and_a_model_on_disk_needs_no_connection() {
    let hub = Hub::start(Fault::DropsAfter(200_000));
    exits(0, &mut hub.pull());
    assert!(hub.count([WEIGHTS, "range: bytes="]) > 4, "progress earns more tries");
    let requests = hub.count([""; 2]);
    assert!(exits(0, &mut hub.command("model verify acme/tiny")).out.contains("all 6 files match"));
    exits(0, &mut hub.command("generate hi --max-tokens 1 --model acme/tiny"));
    assert_eq!(hub.count([""; 2]), requests);

    let weights =
        hub.home.path().join(format!("models--acme--tiny/snapshots/{}/{WEIGHTS}", "c".repeat(40)));
    std::fs::File::options()
        .write(true)
        .open(weights)
        .and_then(|file| std::os::unix::fs::FileExt::write_at(&file, b"rot", 9000))
        .unwrap();
    exits(1, &mut hub.command("model verify acme/tiny"));
    refuses(3, &mut hub.command("model pack acme/tiny tiny.tar"), "damaged");
}

#[test]
fn a_model_that_could_not_be_run_is_refused_on_its_config_alone() {
    let hub = Hub::start(Fault::Busy(0));
    let config = tiny::config_with(serde_json::json!({ "model_type": "mamba" }));
    std::fs::write(hub.home.path().join("served/config.json"), config.to_string()).unwrap();
    refuses(3, &mut hub.pull(), "`mamba`");
    assert_eq!(hub.count([""; 2]), hub.count(["", "/config.json"]));
}

#[test]
fn a_blob_that_links_on_to_a_shared_store_keeps_its_digest() {
    let hub = Hub::start(Fault::Busy(0));
    exits(0, &mut hub.pull());
    let store = hub.home.path().join("blobs");
    std::fs::create_dir(&store).unwrap();
    for (index, blob) in
        hub.home.path().join("models--acme--tiny/blobs").read_dir().unwrap().enumerate()
    {
        let (blob, stored) = (blob.unwrap().path(), store.join(format!("{index:064x}")));
        std::fs::rename(&blob, &stored)
            .and_then(|()| std::os::unix::fs::symlink(stored, blob))
            .unwrap();
    }
    assert!(exits(0, &mut hub.command("model verify acme/tiny")).out.contains("all 6 files match"));
    exits(0, &mut hub.command("model pack acme/tiny tiny.tar"));
}

#[test]
fn each_refusal_names_the_way_out() {
    let gated = Hub::start(Fault::NeedsToken);
    refuses(3, &mut gated.pull(), "set HF_TOKEN");
    exits(0, gated.pull().env("HF_TOKEN", "secret"));
    refuses(3, &mut Hub::start(Fault::Absent).pull(), "Check the spelling");
    refuses(3, &mut Hub::start(Fault::Busy(99)).pull(), "Try again later");
    exits(0, &mut Hub::start(Fault::Busy(3)).pull());
    refuses(3, &mut Hub::start(Fault::DropsAfter(0)).pull(), "Check the connection");
}

#[test]
fn a_file_with_a_wrong_digest_is_never_kept() {
    let hub = Hub::start(Fault::WrongBytes);
    refuses(3, &mut hub.pull(), "wrong digest");
    refuses(3, &mut hub.command("generate hi --model acme/tiny --offline"), "is not in");
    assert_eq!(hub.home.path().join("models--acme--tiny/blobs").read_dir().unwrap().count(), 5);
}

#[test]
fn two_processes_pull_one_model_once() {
    let hub = Hub::start(Fault::Slow);
    let children =
        [(); 2].map(|()| hub.pull().stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    assert!(children.map(|mut child| child.wait().unwrap().success()) == [true; 2]);
    assert_eq!(hub.count(["get /", WEIGHTS]), 1);
}

#[test]
fn a_proxy_is_used() {
    let hub = Hub::start(Fault::Busy(0));
    exits(
        0,
        hub.pull()
            .env("http_proxy", &hub.address)
            .env("HTTP_PROXY", &hub.address)
            .env_remove("NO_PROXY")
            .env_remove("no_proxy"),
    );
    assert!(hub.count(["get http://", WEIGHTS]) == 1);
}
