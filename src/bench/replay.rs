//! Times the engine on recorded branches. The model does all its usual work, but each sampled token
//! is replaced by the recorded one, so every run generates the same text. The scheduler never sees
//! the recording, so its drafts cannot benefit from knowing the future.

use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

use serde::Deserialize;

use super::drain;
use crate::cancel::Cancel;
use crate::engine::{BatchScheduler, DecodeJob, RandomStream, Techniques};
use crate::error::{Blame, Error, Result};
use crate::generation::{Cost, Finish, Sampling};
use crate::model::{Forward, ModelLimits};
use crate::ops::{Logprobs, Plan, Replays};

/// Tasks to replay, one after another.
pub struct Workload(pub Vec<Recording>);

#[derive(Deserialize)]
pub struct Recording {
    pub prompt: Vec<u32>,
    /// The number of ids at the end of the prompt whose log-probabilities are computed before any
    /// branch is generated.
    #[serde(default)]
    pub read: usize,
    #[serde(default)]
    pub branches: Vec<Vec<u32>>,
    #[serde(default)]
    pub forks: Vec<Fork>,
    /// Whether this is a later turn of a conversation, which keeps the KV cache of the earlier turns.
    #[serde(default)]
    pub continues: bool,
}

/// A branch that starts inside the prompt. It has `token` at position `at`, and then generates
/// `ids`.
#[derive(Deserialize)]
pub struct Fork {
    pub at: usize,
    pub token: u32,
    pub ids: Vec<u32>,
}

impl Recording {
    /// Returns the prompt and the generated ids of each branch and each fork.
    fn replies(&self) -> impl Iterator<Item = (Vec<u32>, &[u32])> {
        let branches = self.branches.iter().map(|ids| (self.prompt.clone(), &ids[..]));
        let forks = self.forks.iter();
        branches.chain(forks.map(|it| ([&self.prompt[..it.at], &[it.token]].concat(), &it.ids[..])))
    }

    fn problem(&self) -> Option<&'static str> {
        let length = self.prompt.len();
        if self.forks.iter().any(|fork| fork.at > length) {
            Some("a fork beyond the end of its prompt")
        } else if length == 0 || self.replies().any(|(_, ids)| ids.is_empty()) {
            Some("an empty prompt or branch")
        } else if self.read >= length {
            Some("nothing before the ids that it reads")
        } else if self.read == 0 && self.replies().next().is_none() {
            Some(r#"no "branches", no "forks" and nothing to "read""#)
        } else {
            None
        }
    }
}

/// The size limit of a workload file. A larger one would take days to replay on any device.
const MAX_MIB: usize = 256;

impl Workload {
    /// Reads JSON lines, or one JSON array.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let text = crate::text::read(path, MAX_MIB).or_input(|| format!("cannot read {name}"))?;
        let tasks: serde_json::Result<Vec<Recording>> = if text.trim_start().starts_with('[') {
            serde_json::from_str(&text)
        } else {
            serde_json::Deserializer::from_str(&text).into_iter().collect()
        };
        let form = r#"{"prompt": [ids], "branches": [[ids], ...]}"#;
        let tasks = tasks.or_input(|| format!("each line of {name} must be {form}"))?;
        if tasks.is_empty() {
            return Err(Error::Input(format!("{name} is empty; each line must be {form}")));
        }
        match tasks.iter().zip(1..).find_map(|(task, number)| Some((task.problem()?, number))) {
            Some((problem, number)) => {
                Err(Error::Input(format!("task {number} of {name} has {problem}")))
            }
            None => Ok(Self(tasks)),
        }
    }
}

/// Replays the workload and returns its cost. A task that continues no conversation starts with an
/// empty cache, as a `fix` does. After each task, `done` is called with the number that have finished.
pub fn replay(
    model: Box<dyn Forward>,
    workload: &Workload,
    techniques: Techniques,
    cancel: &Cancel,
    mut done: impl FnMut(usize),
) -> Result<Cost> {
    let vocabulary = model.limits().vocabulary as u32;
    let stream =
        |task: usize, branch: usize| RandomStream::new(0, "replay", &[task as u32, branch as u32]);
    let mut recorded = HashMap::new();
    for (task, recording) in workload.0.iter().enumerate() {
        for (branch, (_, ids)) in recording.replies().enumerate() {
            let stream = stream(task, branch);
            recorded
                .extend(ids.iter().enumerate().map(|(at, id)| (stream.key(at), id % vocabulary)));
        }
    }
    let mut scheduler = BatchScheduler::new(Box::new(ReplayModel { model, recorded }), techniques);

    let start = Instant::now();
    for (task, recording) in workload.0.iter().enumerate() {
        if !recording.continues {
            scheduler.clear_cache();
        }
        let job = |branch, prompt: &[u32], length| DecodeJob {
            read: 0,
            prompt: prompt.iter().map(|id| id % vocabulary).collect(),
            stream: stream(task, branch),
            sampling: Sampling::default(),
            max_tokens: usize::MAX,
            stop: Box::new(move |ids| (ids.len() == length).then_some(Finish::End)),
            reject: None,
            constraint: None,
        };
        if recording.read > 0 {
            scheduler.submit(DecodeJob { read: recording.read, ..job(0, &recording.prompt, 0) })?;
            drain(&mut scheduler, cancel)?;
        }
        for (branch, (prompt, ids)) in recording.replies().enumerate() {
            let mut job = job(branch, &prompt, ids.len());
            // A search decodes its forks greedily.
            if branch >= recording.branches.len() {
                job.sampling.temperature = 0.0;
            }
            scheduler.submit(job)?;
        }
        if drain(&mut scheduler, cancel)?.iter().any(|reply| reply.finish != Finish::End) {
            return Err(Error::Input(format!(
                "task {} is longer than the {} tokens that the model and --kv-memory allow",
                task + 1,
                scheduler.context()
            )));
        }
        done(task + 1);
    }
    Ok(Cost { seconds: start.elapsed().as_secs_f64(), ..scheduler.cost() })
}

/// A model whose sampled tokens are replaced by recorded ones. Each draw's random key identifies
/// its recorded token.
struct ReplayModel {
    model: Box<dyn Forward>,
    recorded: HashMap<u64, u32>,
}

impl Forward for ReplayModel {
    fn limits(&self) -> ModelLimits {
        self.model.limits()
    }

    fn logprobs(&mut self, plan: &Plan) -> Result<Vec<Logprobs>> {
        self.model.logprobs(plan)
    }

    fn replays(&self) -> Option<Replays> {
        self.model.replays()
    }

    fn forward(&mut self, plan: &Plan) -> Result<Vec<u32>> {
        let sampled = self.model.forward(plan)?.into_iter().zip(&plan.draws);
        Ok(sampled.map(|(id, draw)| *self.recorded.get(&draw.key).unwrap_or(&id)).collect())
    }
}
