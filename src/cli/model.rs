//! `restitch model`.

use std::path::PathBuf;
use std::process::ExitCode;

use bytesize::ByteSize;
use serde_json::json;

use super::model_args::is_offline;
use super::output;
use super::progress::ProgressDisplay;
use crate::bundle;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::hub::{self, catalogue::CATALOGUE};
use crate::model::choice::least_memory;
use crate::model::{Device, ModelOptions, ModelSource, Quant, locate};

/// List, download and check models, and carry them across an air gap
#[derive(clap::Args)]
#[command(after_help = "Example:\n  restitch model pack smollm2-1.7b smollm2.tar --quant q4_k")]
pub struct ModelCommandArgs {
    #[command(subcommand)]
    action: Action,
    /// Never download (HF_HUB_OFFLINE does the same)
    #[arg(long, global = true, env = "RESTITCH_OFFLINE", value_parser = clap::builder::FalseyValueParser::new())]
    offline: bool,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// The catalogue, best first, and any other unpacked models
    #[command(after_help = "Example:\n  restitch model list")]
    List,
    /// Download a model, and print its folder
    #[command(after_help = "Example:\n  restitch model pull smollm2-360m")]
    Pull {
        model: String,
        /// A Jinja file that will be used in place of the model's own template, which then need not work
        #[arg(long, env = "RESTITCH_CHAT_TEMPLATE", value_name = "FILE")]
        chat_template: Option<PathBuf>,
    },
    /// Write a model as one tar, with digests and its licence
    #[command(after_help = "Example:\n  restitch model pack smollm2-1.7b smollm2.tar --quant q4_k")]
    Pack {
        model: String,
        file: PathBuf,
        /// Carry only the weights at this precision
        #[arg(long, default_value = "none", ignore_case = true)]
        quant: Quant,
    },
    /// Check a bundle and install its model
    #[command(after_help = "Example:\n  restitch model unpack smollm2.tar")]
    Unpack { file: PathBuf },
    /// Check a model on disk, or a bundle, against its digests
    #[command(after_help = "Example:\n  restitch model verify smollm2-1.7b")]
    Verify { model: String },
}

pub fn run(args: &ModelCommandArgs, cancel: &Cancel) -> Result<ExitCode> {
    let progress = ProgressDisplay::default();
    let offline = is_offline(args.offline);
    let watcher = &progress.watcher(cancel);
    let options = |model: &str, quant| ModelOptions {
        device: Device::Cpu,
        quant,
        offline,
        ..ModelOptions::new(model)
    };
    let (text, object, is_sound) = match &args.action {
        Action::List => return list(args.json).map(|()| ExitCode::SUCCESS),
        Action::Pull { model, chat_template } => {
            let options =
                ModelOptions { template: chat_template.clone(), ..options(model, Quant::None) };
            let path = ModelSource::open(&options, watcher)?.path().display().to_string();
            (path.clone(), json!({ "path": path }), true)
        }
        Action::Pack { model, file, quant } => {
            let manifest = bundle::pack(&options(model, *quant), file, watcher)?;
            (
                format!("{} holds {} ({})", file.display(), manifest.name, manifest.precision),
                json!(manifest),
                true,
            )
        }
        Action::Unpack { file } => {
            let (manifest, folder) = bundle::unpack(file, watcher)?;
            (
                format!(
                    "unpacked to {}; use it with {} {}",
                    folder.display(),
                    manifest.flag(),
                    manifest.name
                ),
                json!(manifest),
                true,
            )
        }
        Action::Verify { model } => {
            locate(model, watcher)?;
            let (text, is_sound) = match bundle::verify(&options(model, Quant::None), watcher) {
                Ok(text) => (text, true),
                Err(Error::Interrupted) => return Err(Error::Interrupted),
                Err(fault) => (fault.to_string(), false),
            };
            (text.clone(), json!({ "ok": is_sound, "message": text }), is_sound)
        }
    };
    progress.clear();
    if args.json {
        output::json(&object)
    } else {
        output::result(output::printable(&text) + "\n")
    }?;
    Ok(ExitCode::from(u8::from(!is_sound)))
}

fn list(as_json: bool) -> Result<()> {
    let unpacked = hub::unpacked_home()
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned());
    let others = std::collections::BTreeSet::from_iter(
        unpacked.filter(|name| !name.starts_with('.') && hub::catalogue::entry(name).is_none()),
    );
    let line = |[name, size, memory, here, licence]: [&str; 5]| {
        output::result(output::printable(&format!(
            "{name:30}{size:>9}{memory:>11}   {here:9}{licence}\n"
        )))
    };
    if !as_json {
        line(["name", "download", "memory", "on disk", "licence"])?;
    }
    for (name, entry) in CATALOGUE
        .iter()
        .map(|entry| (&entry.name, Some(entry)))
        .chain(others.iter().map(|name| (name, None)))
    {
        let path = hub::on_disk(name);
        let licence = entry.map(|it| it.licence.as_str());
        let sizes = [entry.map(|it| it.weight_bytes), entry.map(least_memory)];
        if as_json {
            let path = path.map(|path| path.display().to_string());
            output::json(
                &json!({ "name": name, "repo": entry.map(|it| &it.repo), "licence": licence, "download_bytes": sizes[0], "memory_bytes": sizes[1], "path": path }),
            )?;
        } else {
            let [size, memory] = sizes.map(|bytes| {
                bytes.map_or("-".into(), |bytes| ByteSize(bytes).display().si().to_string())
            });
            line([
                name,
                &size,
                &memory,
                if path.is_some() { "yes" } else { "" },
                licence.unwrap_or("-"),
            ])?;
        }
    }
    Ok(())
}
