//! The protocol between a client and a resident model. The server first sends a [`Greeting`], and
//! then the two sides take turns to send one line of JSON.
//!
//! Only the greeting and [`ClientMessage::Stop`] have to stay compatible between releases, because
//! different builds exchange nothing else.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::generation::{Completion, Cost, Request, Ticket};
use crate::model::weights::Adapter;
use crate::model::{Device, ModelOptions, Quant};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Greeting {
    pub build: String,
    pub pid: u32,
    /// The number of connected clients that have used the engine.
    pub clients: usize,
    pub keep_seconds: u64,
    #[serde(rename = "holding")]
    pub loaded_model: LoadedModel,
}

/// Describes the model that a server has loaded.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadedModel {
    /// The model's name for display, including its precision.
    pub name: String,
    pub precision: String,
    pub device: String,
    pub context: usize,
    /// How many requests at once keep the engine busy.
    #[serde(rename = "appetite")]
    pub concurrency: usize,
    pub cache_tokens: usize,
    pub parameters: Option<u64>,
    pub tokens_per_second: Option<f64>,
    #[serde(default)]
    pub can_infill: bool,
    /// The options that the model was loaded with.
    #[serde(rename = "wish")]
    pub spec: ModelSpec,
}

/// Describes the model that some options ask for, in a form that does not depend on the working
/// directory. It is used to decide whether a resident model can serve a command.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelSpec {
    pub path: PathBuf,
    /// The latest modification time of the model's files.
    changed: Option<SystemTime>,
    template: Option<String>,
    /// The path and the modification time of each of the adapter's files.
    adapter: Option<[Option<(PathBuf, SystemTime)>; 2]>,
    /// This and the fields below are `None` where any value is acceptable.
    quant: Option<String>,
    device: Option<ResolvedDevice>,
    choices: [Option<String>; 4],
}

/// A device, where `gpu` is `None` for the CPU. The struct is needed because JSON cannot
/// distinguish `Some(None)` from `None`, so a nested option would turn a request for the CPU into
/// no preference.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct ResolvedDevice {
    gpu: Option<usize>,
}

impl ResolvedDevice {
    fn of(device: Device) -> Option<Self> {
        device.gpu().ok().map(|gpu| Self { gpu })
    }
}

impl ModelSpec {
    /// Builds the specification for `options`, whose model is at `path`.
    pub fn new(options: &ModelOptions, path: &Path) -> Self {
        let files =
            walkdir::WalkDir::new(path).max_depth(1).follow_links(true).into_iter().flatten();
        let is_of_model = |it: &walkdir::DirEntry| {
            let kind = it.path().extension().unwrap_or_default();
            it.file_type().is_file()
                && (it.depth() == 0
                    || ["json", "jinja", "safetensors"].iter().any(|it| kind == *it))
        };
        let template =
            options.template.as_ref().map(|path| std::fs::read(path).unwrap_or_default());
        // For a file, only the folder is canonicalised. The file may be a link to one part of a
        // split model, and its name is needed to find the other parts.
        let folder = std::path::absolute(path).and_then(|it| it.with_file_name("").canonicalize());
        let real = match path.file_name() {
            Some(name) if path.is_file() => folder.map(|folder| folder.join(name)),
            _ => path.canonicalize(),
        };
        Self {
            path: real.unwrap_or(path.into()),
            changed: files
                .filter(is_of_model)
                .filter_map(|it| it.metadata().ok()?.modified().ok())
                .max(),
            template: template.map(|bytes| crate::digest::of_json(&bytes)),
            adapter: options.adapter.as_ref().map(|name| {
                let stamp = |file: PathBuf| {
                    Some((file.canonicalize().ok()?, file.metadata().ok()?.modified().ok()?))
                };
                Adapter::files(&Adapter::locate(name).unwrap_or(name.clone())).map(stamp)
            }),
            quant: (options.quant != Quant::Auto).then(|| options.quant.to_string()),
            device: if options.device == Device::Auto {
                None
            } else {
                ResolvedDevice::of(options.device)
            },
            choices: [
                options.threads.map(|it| it.to_string()),
                options.kv_memory.map(|it| it.to_string()),
                options.kv_type.map(|it| format!("{it:?}")),
                options.isa.clone(),
            ],
        }
    }
}

impl LoadedModel {
    /// Returns whether loading a model with `spec` could have produced this one.
    pub fn satisfies(&self, spec: &ModelSpec) -> bool {
        let own = &self.spec;
        let device = own.device.or(ResolvedDevice::of(Device::Auto));
        let is_held =
            |quant: &String| own.quant.as_ref() == Some(quant) || *quant == self.precision;
        (&own.path, own.changed, &own.template) == (&spec.path, spec.changed, &spec.template)
            && own.adapter == spec.adapter
            && spec.quant.iter().all(is_held)
            && (spec.device.is_none() || spec.device == device)
            && spec
                .choices
                .iter()
                .zip(&own.choices)
                .all(|(asked, had)| asked.is_none() || asked == had)
    }
}

/// Identifies this exact binary. The protocol may change between any two builds, so the version
/// number alone is not enough.
pub fn build() -> String {
    let facts = std::env::current_exe().and_then(std::fs::metadata).ok();
    let stamp = format!("{:?}", facts.map(|it| (it.len(), it.modified().ok())));
    format!("{} ({:.8})", env!("CARGO_PKG_VERSION"), crate::digest::of_json(&stamp))
}

#[derive(Serialize, Deserialize)]
pub enum ClientMessage {
    Stop,
    /// Sets how long the server stays after its last client has disconnected.
    Keep(Duration),
    PromptTokens(Box<Request>),
    CountTokens(String),
    /// Submits these requests under the client's own tickets, and asks for an answer after the next
    /// step.
    Step(Vec<(Ticket, Request)>),
    Cancel(Ticket),
}

#[derive(Serialize, Deserialize)]
pub enum ServerMessage {
    Done,
    Count(usize),
    /// The finished requests, and this client's total cost so far.
    Completions(Vec<Completion>, Cost),
    BadInput(String),
    Failed(String),
}

impl From<Error> for ServerMessage {
    fn from(error: Error) -> Self {
        match error {
            Error::Input(why) => Self::BadInput(why),
            other => Self::Failed(other.to_string()),
        }
    }
}

/// One end of a connection, which sends and receives lines of JSON.
pub struct Connection(BufReader<UnixStream>);

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    pub fn stream(&self) -> &UnixStream {
        self.0.get_ref()
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.get_mut().write_all(&line)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        match self.0.read_line(&mut line)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(serde_json::from_str(&line)?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_that_names_the_cpu_still_does_after_a_round_trip() {
        let mut options = ModelOptions::new("absent");
        options.device = Device::Cpu;
        let sent = serde_json::to_string(&ModelSpec::new(&options, "absent".as_ref())).unwrap();
        assert_eq!(
            serde_json::from_str::<ModelSpec>(&sent).unwrap().device,
            Some(ResolvedDevice { gpu: None })
        );
    }
}
