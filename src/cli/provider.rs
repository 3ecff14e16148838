//! Chooses and opens a command's model. That is a model loaded in this process, a resident model
//! that `restitch serve` holds, or the user's own server.

use std::time::Duration;

use super::model_args::ModelArgs;
use super::sandbox_args::duration;
use super::serve;
#[cfg(feature = "hub")]
use crate::endpoint::Endpoint;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::generation::Generator;
use crate::hub::{self, Watcher};
use crate::model::{Device, ModelOptions, ModelSource, Quant};
use crate::record::Settings;
use crate::resident::{Client, ModelSpec, SocketDir};

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ProviderArgs {
    /// Leave the model loaded for this long after its last use, as in `30m`
    #[arg(long, env = "RESTITCH_KEEP", value_name = "DURATION", value_parser = duration)]
    keep: Option<Duration>,
    /// Use an OpenAI-style server, such as llama-server, Ollama or vLLM; --model then names its model, and RESTITCH_API_KEY holds its key
    #[arg(long, env = "RESTITCH_SERVER", value_name = "URL", hide_env_values = true)]
    server: Option<String>,
    #[command(flatten)]
    pub model: ModelArgs,
}

/// The model to use. The user has agreed to any download, but nothing is downloaded or loaded yet.
pub enum ModelChoice {
    Model { options: ModelOptions, keep: Option<Duration> },
    Server { url: String, model: Option<String> },
}

pub enum Provider {
    Own(Box<ModelSource>),
    Resident(Box<Client>, ModelOptions),
    #[cfg(feature = "hub")]
    Server(Endpoint),
}

impl ProviderArgs {
    /// If no model is named and one is resident, that one is chosen.
    pub fn choose(&self) -> Result<ModelChoice> {
        if let Some(url) = self.server.clone().filter(|url| !url.is_empty()) {
            if self.model.options_for(String::new()).adapter.is_some() {
                return Err(Error::Input(
                    "--adapter cannot be sent to a server; load it there, and name it with --model"
                        .into(),
                ));
            }
            return Ok(ModelChoice::Server { url, model: self.model.named().map(Into::into) });
        }
        let resident =
            || Some(Client::connect(&SocketDir::usual()).ok()??.greeting.loaded_model.spec.path);
        let resident =
            self.model.named().is_none().then(resident).flatten().filter(|path| path.exists());
        let options = match resident {
            Some(path) => self.model.options_for(path.to_string_lossy().into()),
            None => self.model.options()?,
        };
        Ok(ModelChoice::Model { options, keep: self.keep })
    }
}

impl ModelChoice {
    pub fn open(&self, watcher: &Watcher) -> Result<Provider> {
        match self {
            Self::Model { options, keep } => Ok(match resident(options, *keep, watcher)? {
                Some(client) => Provider::Resident(client.into(), options.clone()),
                None => Provider::Own(ModelSource::open(options, watcher)?.into()),
            }),
            #[cfg(feature = "hub")]
            Self::Server { url, model } => {
                Endpoint::connect(url, model.as_deref(), watcher).map(Provider::Server)
            }
            #[cfg(not(feature = "hub"))]
            Self::Server { url, model } => {
                _ = (url, model);
                Err(Error::Environment(
                    "this build has no network code, so it cannot use a server; drop --server"
                        .into(),
                ))
            }
        }
    }
}

/// Connects to the resident model, if it is the one that `options` ask for. With `keep`, that model
/// is made resident first, unless another one is in use.
fn resident(
    options: &ModelOptions,
    keep: Option<Duration>,
    watcher: &Watcher,
) -> Result<Option<Client>> {
    let home = SocketDir::usual();
    let serves = |client: &Client| {
        let spec = hub::on_disk(&options.model).map(|path| ModelSpec::new(options, &path));
        client.is_of_this_build()
            && spec.is_some_and(|spec| client.greeting.loaded_model.satisfies(&spec))
    };
    let mut client = Client::connect(&home)?;
    if let Some(keep) = keep
        && !client.as_ref().is_some_and(serves)
    {
        client
            .take_if(|it| it.greeting.clients == 0)
            .into_iter()
            .for_each(|it| serve::dismiss(it, &home));
        if client.is_none() {
            client = Some(serve::start_in_background(options, keep, &home, watcher)?);
        }
    }
    let Some(client) = client else { return Ok(None) };
    let name = &client.greeting.loaded_model.name;
    if !serves(&client) {
        let why = if client.is_of_this_build() {
            "is not what was asked for"
        } else {
            "is held by another build of restitch"
        };
        watcher.note(format!("the resident model, {name}, {why}, so one is loaded here; `restitch serve --stop` frees its memory"));
        return Ok(None);
    }
    // The server may have been shutting down when we connected.
    let Ok(()) = client.enter(keep) else { return Ok(None) };
    watcher.note(format!("{name} is resident, on {}", client.greeting.loaded_model.device));
    Ok(Some(client))
}

impl Provider {
    /// Returns the names of the model and of its device.
    pub fn names(&self) -> (String, String) {
        match self {
            Self::Own(source) => (source.name(), source.device()),
            Self::Resident(client, _) => (
                client.greeting.loaded_model.name.clone(),
                client.greeting.loaded_model.device.clone(),
            ),
            #[cfg(feature = "hub")]
            Self::Server(endpoint) => (endpoint.model().into(), endpoint.address().into()),
        }
    }

    pub fn is_resident(&self) -> bool {
        matches!(self, Self::Resident(..))
    }

    /// The settings that decide a model's replies, wherever its files lie and whatever it is called.
    pub fn identity(&self, flag: &str, watcher: &Watcher) -> Result<Settings> {
        let (model, precision) = match self {
            Self::Own(source) => (source.digest(watcher)?, source.precision()),
            Self::Resident(client, options) => {
                let files =
                    ModelOptions { device: Device::Cpu, quant: Quant::None, ..options.clone() };
                (
                    ModelSource::open(&files, watcher)?.digest(watcher)?,
                    client.greeting.loaded_model.precision.clone(),
                )
            }
            #[cfg(feature = "hub")]
            Self::Server(endpoint) => (endpoint.model().into(), "the server's".into()),
        };
        Ok([(flag.into(), model.into()), (flag.replace("model", "quant"), precision.into())].into())
    }

    pub fn start(self, watcher: &Watcher) -> Result<Box<dyn Generator + Send>> {
        Ok(match self {
            Self::Own(source) => Box::new(Engine::start(*source, watcher)?),
            Self::Resident(client, _) => client,
            #[cfg(feature = "hub")]
            Self::Server(endpoint) => Box::new(endpoint),
        })
    }
}
