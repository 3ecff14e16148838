//! Saves and restores a training run. Its folder holds the adapter in PEFT's format, and the state
//! that is needed to resume.
//!
//! That state is in `training.safetensors`. In format 1, the file holds the adapter's tensors under
//! `adapter/`, Adam's moments under `mean/` and `square/`, and [`TrainProgress`] as JSON in its
//! metadata. Each file is replaced atomically, and this one is written first, so killing the
//! process loses only the current step.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use candle_core::Device;
use safetensors::SafeTensors;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::network::{LoraNetwork, SCALE};
use crate::error::{Blame, Error, Result};
use crate::learn::Tensors;
use crate::learn::adam::Adam;
use crate::model::weights::Adapter;
use crate::record::{Settings, difference};
use crate::task::sat::Level;

const FORMAT: u32 = 1;
const STATE: &str = "training.safetensors";
const KEY: &str = "restitch.training";
const GROUPS: [&str; 3] = ["adapter/", "mean/", "square/"];

#[derive(Default, Serialize, Deserialize)]
pub struct TrainProgress {
    format: u32,
    /// The settings that the run was started with. It can be resumed only with the same ones.
    pub settings: Settings,
    pub steps: Vec<Step>,
    /// How many tasks have been drawn, whether or not they could be used.
    pub drawn: usize,
    /// The ids of the tasks that could not be used, each with the reason.
    pub passed_over: BTreeMap<String, String>,
    /// The level of the next SAT task.
    pub level: Option<Level>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Step {
    /// This is `None` if all rewards in the group were equal, so that no update was made.
    pub loss: Option<f32>,
    /// The mean reward of the model's own replies. `passed` is the share of those replies that
    /// passed.
    pub reward: Option<f32>,
    pub passed: Option<f32>,
    pub level: Option<Level>,
    pub rows: usize,
    pub seconds: f64,
}

pub struct TrainCheckpoint {
    pub folder: PathBuf,
    pub progress: TrainProgress,
    pub adapter: Tensors,
    pub(super) adam: Adam,
    _lock: File,
}

impl TrainCheckpoint {
    /// Opens the run in `folder`, which must have been started with the same `settings`. If the
    /// folder holds no run, the checkpoint's adapter is empty.
    pub fn open(folder: &Path, settings: Settings) -> Result<Self> {
        let name = folder.display();
        let path = folder.join(STATE);
        let made = std::fs::create_dir_all(folder).and_then(|()| File::open(folder));
        let _lock = made.or_input(|| format!("cannot make --out {name}"))?;
        _lock.try_lock().or_input(|| format!("another training is writing {name}; wait for it"))?;
        let progress = TrainProgress { format: FORMAT, settings, ..TrainProgress::default() };
        let adapter = Tensors::new();
        let adam = Adam::default();
        let mut this = Self { folder: folder.into(), progress, adapter, adam, _lock };
        if !path.exists() {
            return match Adapter::files(folder).iter().any(|file| file.exists()) {
                true => Err(Error::Input(format!(
                    "{name} holds an adapter that would be lost; give another --out"
                ))),
                false => Ok(this),
            };
        }
        let damaged =
            || format!("{} is damaged, or of a newer restitch; give another --out", path.display());
        let bytes = std::fs::read(&path).or_input(damaged)?;
        let (_, header) = SafeTensors::read_metadata(&bytes).or_input(damaged)?;
        let text = header.metadata().as_ref().and_then(|it| it.get(KEY)).map_or("", |it| it);
        let progress: TrainProgress = serde_json::from_str(text).or_input(damaged)?;
        if progress.format != FORMAT {
            return Err(Error::Input(damaged()));
        } else if let Some(difference) =
            difference(&progress.settings, &this.progress.settings, &[])
        {
            return Err(Error::Input(format!(
                "{name} was started with other settings ({difference}); repeat those, or give another --out"
            )));
        }
        let tensors =
            candle_core::safetensors::load_buffer(&bytes, &Device::Cpu).or_input(damaged)?;
        let [adapter, mean, square] = GROUPS.map(|group| {
            tensors
                .iter()
                .filter_map(|(name, it)| Some((name.strip_prefix(group)?.into(), it.clone())))
                .collect()
        });
        this.progress = progress;
        this.adapter = adapter;
        this.adam.moments = [mean, square];
        Ok(this)
    }

    pub fn seconds(&self) -> f64 {
        self.progress.steps.iter().map(|step| step.seconds).sum()
    }

    /// Saves the training state and the adapter. `model` is recorded as the base model's name in
    /// PEFT's configuration.
    pub(super) fn save(&self, model: &str) -> Result<()> {
        let [mean, square] = &self.adam.moments;
        let groups = GROUPS.into_iter().zip([&self.adapter, mean, square]);
        let all = groups.flat_map(|(group, tensors)| {
            tensors.iter().map(move |(name, it)| (format!("{group}{name}"), it))
        });
        let noting = |key: &str, text: String| Some(HashMap::from([(key.to_owned(), text)]));
        let failed = || "cannot save the adapter";
        let state = safetensors::serialize(all, noting(KEY, json!(self.progress).to_string()));
        self.write(STATE, &state.or_environment(failed)?)?;
        let rank = self.adapter.values().next().map_or(0, |down| down.dims()[0]);
        let settings = json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": model,
            "r": rank,
            "lora_alpha": SCALE as usize * rank,
            "target_modules": LoraNetwork::modules(),
        });
        let [settings_file, tensors_file] = Adapter::files(Path::new(""));
        self.write(settings_file, format!("{settings:#}\n").as_bytes())?;
        let tensors = safetensors::serialize(&self.adapter, noting("format", "pt".into()));
        self.write(tensors_file, &tensors.or_environment(failed)?)
    }

    /// Replaces a file in the folder atomically.
    pub fn write(&self, name: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
        let path = self.folder.join(name);
        let draft = self.folder.join(".draft");
        let written = File::create(&draft)
            .and_then(|mut it| it.write_all(bytes).and_then(|()| it.sync_data()));
        written.and_then(|()| std::fs::rename(draft, &path)).or_environment(|| {
            format!("cannot write {}; make room, and the same command resumes", path.display())
        })
    }
}
