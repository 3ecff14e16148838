//! The options that say which model to load, on which device, and at what precision.

use std::path::PathBuf;
use std::str::FromStr;

use super::{CacheOptions, Gpu, Quant};
use crate::error::{Blame, Error, Result};
use crate::hub::Watcher;
use crate::ops::CacheType;
use crate::ops::cpu::Isa;

/// Which model to load, and how.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ModelOptions {
    /// A catalogue name, a Hugging Face id (`owner/repo:Q4_K_M` for GGUF), a folder or a `.gguf` file.
    pub model: String,
    /// Where it runs.
    pub device: Device,
    /// How its weights are held.
    pub quant: Quant,
    /// Never download.
    pub offline: bool,
    /// CPU threads; all cores if `None`.
    pub threads: Option<usize>,
    /// Bytes for the KV cache. If `None`, a quarter of main memory, or what a GPU has left.
    pub kv_memory: Option<u64>,
    /// The CPU's instruction set by name; the fastest if `None`.
    pub(crate) isa: Option<String>,
    /// The type of the cached keys and values. If it is `None`, floats are used wherever they fit.
    pub(crate) kv_type: Option<CacheType>,
    /// A file with a chat template, to use in place of the model's own.
    pub(crate) template: Option<PathBuf>,
    /// A folder with a LoRA in PEFT's format, or the name of an unpacked bundle of one.
    pub adapter: Option<PathBuf>,
}

impl ModelOptions {
    /// Returns options that load `model` on the best device, at a precision that suits the device.
    pub fn new(model: impl Into<String>) -> Self {
        Self {
            model: model.into(),
            device: Device::default(),
            quant: Quant::default(),
            offline: false,
            threads: None,
            kv_memory: None,
            isa: None,
            kv_type: None,
            template: None,
            adapter: None,
        }
    }

    pub(super) fn cache(&self) -> CacheOptions {
        CacheOptions { bytes: self.kv_memory, held_as: self.kv_type }
    }

    pub(super) fn threads(&self) -> Result<rayon::ThreadPool> {
        let threads = rayon::ThreadPoolBuilder::new().num_threads(self.threads.unwrap_or(0));
        threads.build().or_environment(|| "cannot start threads; lower --threads")
    }

    pub(super) fn isa(&self) -> Result<Isa> {
        let Some(name) = &self.isa else { return Ok(Isa::best()) };
        let available = Isa::available();
        available.iter().copied().find(|isa| isa.name() == name).ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
            Error::Input(format!(
                "--isa {name} is not one of this processor's: {}",
                names.join(", ")
            ))
        })
    }
}

/// Where a model runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The first GPU in a build with CUDA, otherwise the CPU. A GPU that fails is an error, never
    /// a reason to use the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// The CUDA device with this number.
    Cuda(usize),
}

impl Device {
    /// Returns the number of the selected GPU, or `None` for the CPU.
    pub(crate) fn gpu(self) -> Result<Option<usize>> {
        match self {
            Self::Auto => Ok(cfg!(feature = "cuda").then_some(0)),
            Self::Cpu => Ok(None),
            Self::Cuda(number) if cfg!(feature = "cuda") => Ok(Some(number)),
            Self::Cuda(_) => Err(Gpu::not_built()),
        }
    }

    /// Opens the selected GPU, and checks its kernels if this is its first use. Returns `None` for
    /// the CPU.
    pub(super) fn open(self, watcher: &Watcher) -> Result<Option<Gpu>> {
        let gpu = self.gpu()?.map(Gpu::open).transpose()?;
        gpu.iter().try_for_each(|gpu| gpu.ensure_checked(watcher)).map(|()| gpu)
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = text.strip_prefix("cuda:").and_then(|number| number.parse().ok());
        match (text, number) {
            ("auto", _) => Ok(Self::Auto),
            ("cpu", _) => Ok(Self::Cpu),
            ("cuda", _) => Ok(Self::Cuda(0)),
            (_, Some(number)) => Ok(Self::Cuda(number)),
            _ => Err(Error::Input("expected auto, cpu, cuda or cuda:N".into())),
        }
    }
}
