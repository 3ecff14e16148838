//! What a client and a server say: a line of JSON each, in turns, after the server's [`Greeting`].
//! Only that and [`Ask::Stop`] must stay as they are, since builds that differ say nothing else.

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
    /// Those that have work there, or have had.
    pub clients: usize,
    pub keep_seconds: u64,
    pub holding: Holding,
}

/// A loaded model.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Holding {
    /// With its precision.
    pub name: String,
    pub precision: String,
    pub device: String,
    pub context: usize,
    pub appetite: usize,
    pub cache_tokens: usize,
    /// What it was loaded with.
    pub wish: Wish,
}

/// What some options ask of a model, with nothing that depends on the folder that they were given in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wish {
    pub path: PathBuf,
    /// When its files last changed.
    changed: Option<SystemTime>,
    template: Option<String>,
    /// Each of its files, and when that last changed.
    adapter: Option<[Option<(PathBuf, SystemTime)>; 2]>,
    /// `None` where any will do.
    quant: Option<String>,
    device: Option<Place>,
    choices: [Option<String>; 4],
}

/// A device as it turns out. A bare `None` for the CPU would arrive in JSON as no wish at all.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Place {
    gpu: Option<usize>,
}

impl Place {
    fn of(device: Device) -> Option<Self> {
        device.gpu().ok().map(|gpu| Self { gpu })
    }
}

impl Wish {
    /// `path` is where the model of `options` lies.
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
        // A link to a part of a split model must keep its name.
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
            device: if options.device == Device::Auto { None } else { Place::of(options.device) },
            choices: [
                options.threads.map(|it| it.to_string()),
                options.kv_memory.map(|it| it.to_string()),
                options.kv_type.map(|it| format!("{it:?}")),
                options.isa.clone(),
            ],
        }
    }
}

impl Holding {
    /// Whether loading by `wish` could have given this.
    pub fn grants(&self, wish: &Wish) -> bool {
        let own = &self.wish;
        let device = own.device.or(Place::of(Device::Auto));
        let is_held =
            |quant: &String| own.quant.as_ref() == Some(quant) || *quant == self.precision;
        (&own.path, own.changed, &own.template) == (&wish.path, wish.changed, &wish.template)
            && own.adapter == wish.adapter
            && wish.quant.iter().all(is_held)
            && (wish.device.is_none() || wish.device == device)
            && wish
                .choices
                .iter()
                .zip(&own.choices)
                .all(|(asked, had)| asked.is_none() || asked == had)
    }
}

/// Names this very binary, since the other messages change freely from one build to the next.
pub fn build() -> String {
    let facts = std::env::current_exe().and_then(std::fs::metadata).ok();
    let stamp = format!("{:?}", facts.map(|it| (it.len(), it.modified().ok())));
    format!("{} ({:.8})", env!("CARGO_PKG_VERSION"), crate::digest::of_json(&stamp))
}

#[derive(Serialize, Deserialize)]
pub enum Ask {
    Stop,
    /// Stay for this long after the last client has left.
    Keep(Duration),
    PromptTokens(Box<Request>),
    CountTokens(String),
    /// Start these, under the client's own tickets, and answer after the next step.
    Step(Vec<(Ticket, Request)>),
    Cancel(Ticket),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    Count(usize),
    /// With all that this client has spent.
    Completions(Vec<Completion>, Cost),
    BadInput(String),
    Failed(String),
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        match error {
            Error::Input(why) => Self::BadInput(why),
            other => Self::Failed(other.to_string()),
        }
    }
}

pub struct Line(BufReader<UnixStream>);

impl Line {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    pub fn stream(&self) -> &UnixStream {
        self.0.get_ref()
    }

    pub fn say(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.get_mut().write_all(&line)
    }

    pub fn hear<T: DeserializeOwned>(&mut self) -> io::Result<T> {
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
    fn a_wish_for_the_cpu_is_still_one_when_it_arrives() {
        let mut options = ModelOptions::new("absent");
        options.device = Device::Cpu;
        let sent = serde_json::to_string(&Wish::new(&options, "absent".as_ref())).unwrap();
        assert_eq!(serde_json::from_str::<Wish>(&sent).unwrap().device, Some(Place { gpu: None }));
    }
}
