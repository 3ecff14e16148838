//! Loads a model. It finds the files, opens the device, chooses a precision, and builds the
//! decoder.

use std::path::{Path, PathBuf};

use std::sync::Arc;

use bytesize::ByteSize;

use super::budget::MemoryBudget;
use super::gguf::Gguf;
use super::preflight::PreflightCheck;
use super::weights::{Adapted, Adapter, Checkpoint, Quantised, Random, Tensor, Weights, packed};
use super::{Chat, Config, Decoder, Device, Gpu, Model, ModelOptions, Quant, gpu, read_chat};
use crate::error::{Error, Result};
use crate::hub::{self, Watcher, catalogue};
use crate::ops::check::{self, Check};
use crate::ops::cpu::{self, Cpu, Isa};
use crate::ops::{CacheType, Ceilings, cuda};

/// Compares each of a device's kernels with the portable reference implementation, even if an
/// earlier run has done so. Returns the device's name and the results.
pub fn check_device(device: Device) -> Result<(String, Vec<Check>)> {
    match device.gpu()?.map(Gpu::open).transpose()? {
        Some(gpu) => gpu.check().map(|checks| (gpu.name, checks)),
        None => Ok((format!("CPU ({})", Isa::best().name()), check::cpu(Isa::best())?)),
    }
}

/// Measures the device's peak bandwidth and arithmetic rate. Call this before loading a model,
/// because the measurement needs free memory.
pub fn measure_ceilings(options: &ModelOptions) -> Result<Ceilings> {
    match options.device.gpu()?.map(Gpu::open).transpose()? {
        Some(gpu) => cuda::ceilings::measure(&gpu.driver),
        None => options.threads()?.install(|| cpu::ceilings::measure(options.isa()?)),
    }
}

/// A model that has been found on disk and validated, but whose weights have not been read yet.
pub struct ModelSource {
    options: ModelOptions,
    path: PathBuf,
    gguf: Option<Gguf>,
    config: Config,
    checkpoint: Checkpoint,
    gpu: Option<Gpu>,
    /// The precision that the weights will be converted to. It is never `Auto`.
    quant: Quant,
    /// The adapter and the folder that it was read from.
    adapter: Option<(PathBuf, Adapter)>,
}

impl ModelSource {
    pub fn open(options: &ModelOptions, watcher: &Watcher) -> Result<Self> {
        // The device is opened first, so that a problem with it is reported before a long download.
        let gpu = options.device.open(watcher)?;
        let adapter = options.adapter.as_deref().map(Adapter::locate).transpose()?;
        let preflight = PreflightCheck::new(options, MemoryBudget::of(gpu.as_ref(), options)?)?;
        let path = hub::locate(&options.model, options.offline, Arc::new(preflight), watcher)?;
        let gguf = (!path.is_dir()).then(|| Gguf::open(&path)).transpose()?;
        let mut config = match &gguf {
            Some(gguf) => gguf.config()?,
            None => Config::of_model(&path, &hub::read_json(&path.join("config.json"))?)?,
        };
        let checkpoint = match &gguf {
            Some(gguf) => Checkpoint::gguf(gguf, &config)?,
            None => Checkpoint::safetensors(&path, &mut config)?,
        };
        let typical = Tensor::typical(&config);
        let quant = match (checkpoint.is_quantised(), options.quant) {
            (false, _) => choose(options, gpu.as_ref(), &config, watcher)?,
            (true, Quant::Auto | Quant::None) => Quant::None,
            (true, quant) if quant.dtype(typical, &config) == Some(checkpoint.dtype(typical)) => {
                Quant::None
            }
            (true, _) => {
                return Err(Error::Input(format!(
                    "{} is quantised already ({}), and converting it again would only lose \
                     precision; drop --quant",
                    options.model,
                    checkpoint.precision()
                )));
            }
        };
        let adapter = adapter
            .map(|folder| Adapter::read(&folder, &config).map(|it| (folder, it)))
            .transpose()?;
        Ok(Self { options: options.clone(), path, gguf, config, checkpoint, gpu, quant, adapter })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Returns the bytes that a tensor will take once it is loaded.
    pub fn held_bytes(&self, tensor: Tensor) -> u64 {
        let (rows, columns) = tensor.shape(&self.config);
        let converted = self.quant.dtype(tensor, &self.config);
        converted
            .map_or_else(|| self.checkpoint.bytes(tensor), |it| it.bytes(rows * columns) as u64)
    }

    pub fn chat(&self) -> Result<Chat> {
        let chat = self.gguf.as_ref().map_or_else(|| read_chat(&self.path), Gguf::chat)?;
        chat.with_template(self.options.template.as_deref())
    }

    /// The type that the weights will be held in.
    pub fn precision(&self) -> String {
        if self.quant == Quant::None { self.checkpoint.precision() } else { self.quant.to_string() }
    }

    /// Returns a name for display: the model as the user named it, without folders, followed by its
    /// precision and any adapter.
    pub fn name(&self) -> String {
        let last = |path: &Path| path.file_name().unwrap_or(path.as_os_str()).display().to_string();
        let adapter =
            self.options.adapter.iter().map(|it| format!(" with the adapter {}", last(it)));
        format!(
            "{} ({}){}",
            last(self.options.model.as_ref()),
            self.precision(),
            String::from_iter(adapter)
        )
    }

    pub fn device(&self) -> String {
        self.gpu
            .as_ref()
            .map_or_else(|| format!("CPU ({})", Isa::best().name()), |gpu| gpu.name.clone())
    }

    /// The folder, or the GGUF file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn weight_files(&self) -> &[PathBuf] {
        self.checkpoint.files()
    }

    /// Returns a digest of the contents of all files that affect the model's output. It does not
    /// depend on where the files are.
    pub fn digest(&self, watcher: &Watcher) -> Result<String> {
        let beside =
            hub::CONFIG_FILES.iter().map(|name| self.path.join(name)).filter(|path| path.is_file());
        let files =
            self.weight_files().iter().cloned().chain(beside).chain(self.options.template.clone());
        let files = files.chain(self.adapter.iter().flat_map(|(folder, _)| Adapter::files(folder)));
        let digests: Vec<_> =
            files.map(|file| hub::known_digest(&file, watcher)).collect::<Result<_>>()?;
        Ok(crate::digest::of_json(&digests))
    }

    /// Whether loading would change the weights' type.
    pub fn converts(&self) -> bool {
        self.quant != Quant::None
    }

    /// Writes the weights as loading would convert them.
    pub fn write_converted(self, out: &mut dyn std::io::Write, watcher: &Watcher) -> Result<()> {
        let mut weights = Quantised::new(self.checkpoint, self.quant, &self.config, watcher)?;
        packed::write(&self.config, self.quant, &mut weights, out)
    }

    /// Calls `work` with the weights, converted as loading would convert them, and with any adapter
    /// attached.
    pub fn with_weights<T>(
        self,
        watcher: &Watcher,
        work: impl FnOnce(&Config, &mut dyn Weights) -> Result<T>,
    ) -> Result<T> {
        let Self { config, mut checkpoint, quant, adapter, .. } = self;
        let adapter = adapter.map(|(_, it)| it).unwrap_or_default();
        if quant == Quant::None {
            return work(&config, &mut Adapted(&mut checkpoint, adapter));
        }
        work(
            &config,
            &mut Adapted(&mut Quantised::new(checkpoint, quant, &config, watcher)?, adapter),
        )
    }

    pub fn load(self, watcher: &Watcher) -> Result<Box<dyn Model>> {
        let config = self.config.clone();
        let options = self.options.clone();
        self.load_as(&config, &options, watcher)
    }

    /// Loads the model with the configuration `shape`, which may have fewer layers than the model
    /// itself.
    pub(super) fn load_as(
        mut self,
        shape: &Config,
        options: &ModelOptions,
        watcher: &Watcher,
    ) -> Result<Box<dyn Model>> {
        let gpu = self.gpu.take();
        let precision = &self.precision();
        if gpu.is_some() && !self.converts() {
            let matrices = Tensor::all(&self.config).filter(|it| it.shape(&self.config).0 > 1);
            gpu::note_conversions(matrices.map(|tensor| self.checkpoint.dtype(tensor)), watcher);
        }
        let quantised = self.converts() || self.checkpoint.is_quantised();
        self.with_weights(watcher, |_, weights| {
            start(options, gpu.as_ref(), shape, weights, precision, quantised, watcher)
        })
    }
}

/// Builds a model with random weights, in the shape of the model that `options` names. Nothing is
/// downloaded.
pub fn random_model(options: &ModelOptions, watcher: &Watcher) -> Result<Box<dyn Model>> {
    let path = Path::new(&options.model);
    let shape = match catalogue::entry(&options.model) {
        Some(entry) => entry.shape.clone(),
        None if path.is_dir() => hub::read_json(&path.join("config.json"))?,
        None => {
            return Err(Error::Input(format!(
                "random weights need a shape: give --model a folder with a config.json, or one of: {}",
                catalogue::names()
            )));
        }
    };
    let config = Config::of_model(path, &shape)?;
    let gpu = options.device.open(watcher)?;
    let quant = choose(options, gpu.as_ref(), &config, watcher)?;
    let adapter =
        options.adapter.as_deref().map(|it| Adapter::read(&Adapter::locate(it)?, &config));
    let mut random = Random { config: &config, quant };
    let mut weights = Adapted(&mut random, adapter.transpose()?.unwrap_or_default());
    let precision = if quant == Quant::None { "bf16".to_owned() } else { quant.to_string() };
    start(
        options,
        gpu.as_ref(),
        &config,
        &mut weights,
        &format!("random {precision}"),
        quant != Quant::None,
        watcher,
    )
}

/// Finds the files of a model that is on disk already.
pub fn locate(model: &str, watcher: &Watcher) -> Result<PathBuf> {
    hub::locate(model, true, Arc::new(PreflightCheck::default()), watcher)
}

/// Resolves `--quant auto` to a precision, and tells the user about any choice that they would not
/// expect.
fn choose(
    options: &ModelOptions,
    gpu: Option<&Gpu>,
    config: &Config,
    watcher: &Watcher,
) -> Result<Quant> {
    let budget = MemoryBudget::of(gpu, options)?;
    let quant = budget.quant_for(config);
    match (options.quant, gpu) {
        (Quant::Auto, Some(gpu)) => watcher.note(format!(
            "--quant auto chose {}: it takes about {} of the {} free on {}, and the rest is for the KV cache",
            if quant == Quant::None { "bf16".into() } else { quant.to_string() },
            ByteSize(budget.footprint(config, quant)),
            ByteSize(budget.bytes),
            gpu.name
        )),
        (Quant::Q4K | Quant::Q6K, _) if !config.fits_k_blocks() => watcher.note(format!(
            "{quant} needs widths that are multiples of 256; the other tensors get q8_0"
        )),
        _ => {}
    }
    Ok(quant)
}

fn start(
    options: &ModelOptions,
    gpu: Option<&Gpu>,
    config: &Config,
    weights: &mut dyn Weights,
    precision: &str,
    quantised: bool,
    watcher: &Watcher,
) -> Result<Box<dyn Model>> {
    let threads = Arc::new(options.threads()?);
    let cache = options.cache();
    let cancel = &watcher.cancel;
    let (model, device): (Box<dyn Model>, String) = threads.install(|| {
        if let Some(gpu) = gpu {
            return Ok((gpu.load(config, weights, cache, cancel)?, gpu.name.clone()));
        }
        let isa = options.isa()?;
        let cpu = Cpu::new(isa, threads.clone(), !quantised);
        let model = Decoder::load(cpu, config, weights, cache, cancel)?;
        let device = format!("{} CPU threads ({})", threads.current_num_threads(), isa.name());
        Ok((Box::new(model) as _, device))
    })?;
    let slots = model.limits().slots;
    let bits = if model.cache_type() == CacheType::Bytes { " at 8 bits" } else { "" };
    let adapter =
        String::from_iter(options.adapter.iter().map(|it| format!(" with {}", it.display())));
    watcher.note(format!(
        "{} at {precision}{adapter} on {device}, KV cache of {slots} tokens{bits}",
        options.model
    ));
    Ok(model)
}
