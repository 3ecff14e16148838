//! The options of every command that uses a model.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::FalseyValueParser;

use super::output;
use crate::error::{Blame, Error, Result};
use crate::generation::Sampling;
use crate::hub::{self, catalogue::CatalogueEntry};
use crate::model::choice::MemoryBudget;
use crate::model::{Device, ModelOptions, Quant};
use crate::ops::CacheType;
use crate::text;

/// The id of the hidden flag through which a project's settings say that they chose the model.
pub const MODEL_CHOSEN_BY: &str = "model_chosen_by";

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// A name from `restitch model list`, a Hub id (owner/repo:Q4_K_M for GGUF), a folder or a GGUF file [default: the best on disk]
    #[arg(long, env = "RESTITCH_MODEL")]
    model: Option<String>,
    /// The project's settings file, if it named the model or changed which ones fit
    #[arg(id = MODEL_CHOSEN_BY, long = "model-chosen-by", hide = true)]
    model_chosen_by: Option<PathBuf>,
    /// A LoRA in PEFT's format, such as `restitch train adapter` writes: a folder, or an unpacked bundle's name
    #[arg(long, env = "RESTITCH_ADAPTER", value_name = "DIR")]
    pub adapter: Option<PathBuf>,
    /// auto, cpu, cuda or cuda:N
    #[arg(long, env = "RESTITCH_DEVICE", default_value = "auto")]
    device: Device,
    /// How to hold the weights; they are quantised once and cached on disk
    #[arg(long, env = "RESTITCH_QUANT", default_value = "auto", ignore_case = true)]
    quant: Quant,
    /// Never download (HF_HUB_OFFLINE does the same)
    #[arg(long, env = "RESTITCH_OFFLINE", value_parser = FalseyValueParser::new())]
    offline: bool,
    /// CPU threads for the model [default: all cores]
    #[arg(long, env = "RESTITCH_THREADS", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Size of the KV cache, such as 4GiB [default: a quarter of memory, or what the GPU has left]
    #[arg(long, env = "RESTITCH_KV_MEMORY", value_name = "SIZE")]
    kv_memory: Option<ByteSize>,
    /// Bits for each key and value; auto takes 8 only where a repair would not fit otherwise
    #[arg(long, env = "RESTITCH_KV_BITS", default_value = "auto", value_parser = ["auto", "16", "8"])]
    kv_bits: String,
    /// A Jinja file to prompt the model through, in place of its own template or for want of one
    #[arg(long, env = "RESTITCH_CHAT_TEMPLATE", value_name = "FILE")]
    chat_template: Option<PathBuf>,
    /// The CPU's vector instructions: portable, avx2, avx-vnni, avx512 or avx512-vnni [default: the fastest]
    #[arg(long, env = "RESTITCH_ISA")]
    isa: Option<String>,
    /// Fixes the random stream of every branch
    #[arg(long, env = "RESTITCH_SEED", default_value_t = 0)]
    pub seed: u64,
    /// 0 always takes the likeliest token [default: 0.8; for chains, 0]
    #[arg(long, env = "RESTITCH_TEMPERATURE")]
    temperature: Option<f32>,
    /// Sample from the likeliest tokens that hold this share of the probability
    #[arg(long, env = "RESTITCH_TOP_P", default_value_t = Sampling::default().top_p)]
    top_p: f32,
    /// The most tokens in one reply [default: 512; for fix, enough for the code being rewritten]
    #[arg(long, env = "RESTITCH_MAX_TOKENS")]
    pub max_tokens: Option<NonZeroUsize>,
}

impl ModelArgs {
    pub fn named(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// The options for the named model, or else for the best one. A project's settings can choose
    /// among the models on disk, and cannot start a download.
    pub fn options(&self) -> Result<ModelOptions> {
        let mut options = self.options_for(self.model.clone().unwrap_or_default());
        let default = self.model.is_none().then(|| choose(&options)).transpose()?;
        if let Some(entry) = default {
            options.model.clone_from(&entry.name);
        }
        if hub::on_disk(&options.model).is_some() {
            return Ok(options);
        }
        if let Some(file) = &self.model_chosen_by {
            return Err(Error::Input(format!(
                "with {} the model is {1}, which is not on disk, and a project may not start a download; \
                 run `restitch model pull {1}` if you want it, or pass --model",
                file.display(),
                options.model
            )));
        }
        if let Some(default) = default
            && !options.offline
            && can_ask()
        {
            ask_to_download(default)?;
        }
        Ok(options)
    }

    pub fn options_for(&self, model: String) -> ModelOptions {
        ModelOptions {
            model,
            device: self.device,
            quant: self.quant,
            offline: is_offline(self.offline),
            threads: self.threads.map(Into::into),
            kv_memory: self.kv_memory.map(|size| size.as_u64()),
            isa: self.isa.clone(),
            kv_type: match self.kv_bits.as_str() {
                "16" => Some(CacheType::Floats),
                "8" => Some(CacheType::Bytes),
                _ => None,
            },
            template: self.chat_template.clone(),
            adapter: self.adapter.clone().filter(|it| !it.as_os_str().is_empty()),
        }
    }

    pub fn sampling(&self, usual: Sampling) -> Result<Sampling> {
        let Self { seed, temperature, top_p, .. } = *self;
        let temperature = temperature.unwrap_or(usual.temperature);
        let sampling = Sampling { seed, temperature, top_p, ..usual };
        sampling.check().map(|()| sampling)
    }
}

pub fn is_offline(flag: bool) -> bool {
    flag || hub::is_switched_on("HF_HUB_OFFLINE")
}

fn can_ask() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Says which model is taken, and why.
fn choose(options: &ModelOptions) -> Result<&'static CatalogueEntry> {
    let is_here = |entry: &CatalogueEntry| hub::installed(&entry.name).is_some();
    let (entry, why) = MemoryBudget::for_options(options)?.choose(is_here, can_ask());
    let name = &entry.name;
    output::note(format!("no --model was given, so it is {name}: {why}"));
    // A project could hold a folder of that name, which nobody has asked to run.
    if !is_here(entry) && hub::on_disk(name).is_some() {
        return Err(Error::Input(format!(
            "this folder has a file or folder called {name}; pass --model ./{name} to run that, or --model {} to download the model",
            entry.repo
        )));
    }
    Ok(entry)
}

fn ask_to_download(entry: &CatalogueEntry) -> Result<()> {
    let size = ByteSize(entry.weight_bytes).display().si();
    if output::agrees(&format!("download it ({size}, {})?", entry.licence), false) {
        return Ok(());
    }
    Err(Error::Environment(
        "nothing was downloaded; choose a --model from `restitch model list`".into(),
    ))
}

/// An argument's own text, or for `@FILE` that file's.
pub fn text_or_file(argument: &str) -> Result<String> {
    let Some(path) = argument.strip_prefix('@') else { return Ok(argument.to_owned()) };
    text::read(path.as_ref(), text::WRITTEN_MIB).or_input(|| format!("cannot read {path}"))
}
