//! `restitch serve`, and starting one in the background for `--keep`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;

use super::model_args::ModelArgs;
use super::output;
use super::progress::ProgressDisplay;
use super::sandbox_args::duration;
use crate::cancel::Cancel;
use crate::engine::Engine;
use crate::error::{Blame, Error, Result};
use crate::hub::Watcher;
use crate::model::{Device, ModelOptions, ModelSource};
use crate::ops::CacheType;
use crate::resident::{self, Client, LoadedModel, ModelSpec, SocketDir};

const POLL: Duration = Duration::from_millis(20);

/// Keep a model and its KV cache loaded, for `fix`, `generate` and `eval` to share
#[derive(clap::Args)]
#[command(after_help = "Example:\n  restitch serve --model smollm3-3b --keep 2h")]
pub struct ServeArgs {
    /// Leave after this long with no client
    #[arg(long, env = "RESTITCH_KEEP", value_name = "DURATION", value_parser = duration, default_value = "30m")]
    keep: Duration,
    /// Say what is resident; exit 1 if nothing is
    #[arg(long)]
    status: bool,
    /// End the resident model, and with it any command that is using it
    #[arg(long, conflicts_with = "status")]
    stop: bool,
    /// Print the status as JSON
    #[arg(long, requires = "status")]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: &ServeArgs, cancel: &Cancel) -> Result<ExitCode> {
    let home = SocketDir::usual();
    if args.status {
        return status(&home, args.json);
    }
    if args.stop {
        let Some(client) = Client::connect(&home)? else {
            output::note(absence(&home)?);
            return Ok(ExitCode::SUCCESS);
        };
        let name = client.greeting.loaded_model.name.clone();
        dismiss(client, &home);
        output::note(format!("stopped {name}"));
        return Ok(ExitCode::SUCCESS);
    }
    let listener = home.claim()?.ok_or_else(|| {
        Error::Environment("a model is resident already, or loading; see `restitch serve --status`, or end it with --stop".into())
    })?;
    let progress = ProgressDisplay::default();
    let options = args.model.options()?;
    let watcher = progress.watcher(cancel);
    let source = ModelSource::open(&options, &watcher)?;
    let loaded_model = LoadedModel {
        name: source.name(),
        precision: source.precision(),
        device: source.device(),
        spec: ModelSpec::new(&options, source.path()),
        ..LoadedModel::default()
    };
    let engine = Engine::start(source, &watcher)?;
    progress.clear();
    // The folder that it was started in can then be removed or unmounted.
    _ = std::env::set_current_dir("/");
    output::note(format!(
        "the model stays loaded until it has been idle for {}",
        humantime::format_duration(args.keep)
    ));
    resident::serve(engine, loaded_model, &listener, args.keep, cancel).map(|()| ExitCode::SUCCESS)
}

fn absence(home: &SocketDir) -> Result<&'static str> {
    Ok(if home.claim()?.is_some() { "no model is resident" } else { "a model is still loading" })
}

fn status(home: &SocketDir, as_json: bool) -> Result<ExitCode> {
    let Some(client) = Client::connect(home)? else {
        if as_json {
            output::json(&json!({ "resident": false }))
        } else {
            output::result(format!("{}\n", absence(home)?))
        }?;
        return Ok(ExitCode::FAILURE);
    };
    let greeting = &client.greeting;
    let LoadedModel { name, device, cache_tokens, .. } = &greeting.loaded_model;
    if as_json {
        output::json(
            &json!({ "resident": true, "model": name, "device": device, "cache_tokens": cache_tokens, "clients": greeting.clients, "keep_seconds": greeting.keep_seconds, "pid": greeting.pid, "this_build": client.is_of_this_build() }),
        )?;
    } else {
        let keep = humantime::format_duration(Duration::from_secs(greeting.keep_seconds));
        let clients = output::counted(greeting.clients, "client");
        let build = if client.is_of_this_build() {
            ""
        } else {
            "; another build of restitch holds it, so this one cannot use it"
        };
        output::result(output::printable(&format!(
            "{name} on {device}, with a KV cache of {cache_tokens} tokens\nprocess {} has {clients}, and leaves after {keep} with none{build}\n",
            greeting.pid
        )))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Stops a server, and gives it a moment to free its memory.
pub fn dismiss(client: Client, home: &SocketDir) {
    client.stop();
    let is_gone = || !matches!(home.claim(), Ok(None));
    (0..500).take_while(|_| !is_gone()).for_each(|_| std::thread::sleep(POLL));
}

/// Starts a server and waits until its model has loaded, passing its messages on to `watcher`. If the
/// wait is cancelled, the server goes on loading.
pub fn start_in_background(
    options: &ModelOptions,
    keep: Duration,
    home: &SocketDir,
    watcher: &Watcher,
) -> Result<Client> {
    let what = || "cannot start a resident model";
    let mut server = None;
    let mut log = None;
    let mut said = String::new();
    loop {
        let client = Client::connect(home)?;
        // Until one is started here, another command's may be loading.
        if client.is_none() && server.is_none() && home.claim()?.is_some() {
            let file = File::create(home.log()).or_environment(what)?;
            log = File::open(home.log()).ok().map(BufReader::new);
            server =
                Some(crate::sandbox::detach(&arguments(options, keep), file).or_environment(what)?);
        }
        let end = server.as_mut().and_then(|it| it.try_wait().ok()?);
        while log.as_mut().is_some_and(|log| log.read_line(&mut said).is_ok())
            && said.ends_with('\n')
        {
            let line = std::mem::take(&mut said);
            match line.trim_end().strip_prefix("restitch: ") {
                Some(why) if why.contains("resident already") => server = None,
                Some(why) => return Err(Error::Environment(why.into())),
                None => watcher.note(line.trim_end().into()),
            }
        }
        if let Some(client) = client {
            return Ok(client);
        }
        if server.is_some()
            && let Some(end) = end
        {
            return Err(Error::Environment(format!(
                "the resident model ended while loading ({end}); is there memory for it?"
            )));
        }
        watcher.cancel.sleep(POLL)?;
    }
}

fn arguments(options: &ModelOptions, keep: Duration) -> Vec<OsString> {
    let device = match options.device {
        Device::Auto => "auto".into(),
        Device::Cpu => "cpu".into(),
        Device::Cuda(number) => format!("cuda:{number}"),
    };
    let bits = options.kv_type.map(|it| if it == CacheType::Bytes { "8" } else { "16" });
    let flags = [
        ("keep", Some(humantime::format_duration(keep).to_string())),
        ("model", Some(options.model.clone())),
        ("device", Some(device)),
        ("quant", Some(options.quant.to_string())),
        ("threads", options.threads.map(|it| it.to_string())),
        ("kv-memory", options.kv_memory.map(|it| it.to_string())),
        ("kv-bits", bits.map(Into::into)),
        ("isa", options.isa.clone()),
    ];
    let flags =
        flags.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?).into()));
    let files = [("--chat-template", &options.template), ("--adapter", &options.adapter)];
    let files =
        files.into_iter().filter_map(|(flag, path)| Some([flag.into(), path.as_ref()?.into()]));
    ["serve".into()]
        .into_iter()
        .chain(flags)
        .chain(files.flatten())
        .chain(options.offline.then(|| "--offline".into()))
        .collect()
}
