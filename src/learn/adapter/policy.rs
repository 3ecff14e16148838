//! The policy, which is the model that is being trained. It can be loaded as an engine for
//! sampling, or as a network for computing gradients.

use std::path::Path;

use super::network::LoraNetwork;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::hub::Watcher;
use crate::model::weights::Tensor;
use crate::model::{Config, ModelOptions, ModelSource};
use crate::ops::cpu::total_memory;
use crate::record::Settings;

pub struct Policy {
    pub(super) options: ModelOptions,
    pub(super) config: Config,
    /// The digest and the precision of the base model, which a resumed run must match.
    pub identity: Settings,
    watcher: Watcher,
    /// The main memory that is left over after training's minimum needs.
    spare: u64,
}

impl Policy {
    /// Opens the model. Fails if its architecture cannot be trained, or if a pass over `rows`
    /// tokens would not fit in main memory.
    pub fn open(options: ModelOptions, rows: usize, watcher: &Watcher) -> Result<Self> {
        let source = ModelSource::open(&options, watcher)?;
        let config = source.config().clone();
        LoraNetwork::check(&config)?;
        // The weights count twice, because the engine holds its own copy while it samples.
        let weights = 2 * Tensor::all(&config).map(|it| source.held_bytes(it)).sum::<u64>();
        let needed = weights + LoraNetwork::working_bytes(&config, rows);
        let activation_bytes = total_memory();
        if needed > activation_bytes {
            let [needed, activation_bytes] = [needed, activation_bytes].map(bytesize::ByteSize);
            return Err(Error::Environment(format!(
                "training this model on {rows} tokens at once takes about {needed}, and there is {activation_bytes}; \
                 lower --max-length or --quant, or choose a smaller --model"
            )));
        }
        let identity = [
            ("model".into(), source.digest(watcher)?.into()),
            ("quant".into(), source.precision().into()),
        ];
        // An engine is loaded for every step, so its loading messages are silenced.
        let watcher = Watcher { cancel: watcher.cancel.clone(), ..Watcher::default() };
        Ok(Self {
            options,
            config,
            identity: identity.into(),
            watcher,
            spare: activation_bytes - needed,
        })
    }

    pub(super) fn network(&self, watcher: &Watcher) -> Result<LoraNetwork> {
        let source = ModelSource::open(&self.options, watcher)?;
        let mut network = source.with_weights(watcher, |config, weights| {
            LoraNetwork::load(config, weights, &watcher.cancel)
        })?;
        // The rest of the spare memory is left for the KV cache, the tests, and other programs.
        network.activation_bytes = self.spare / 4;
        Ok(network)
    }

    pub(super) fn engine(&self, adapter: Option<&Path>) -> Result<Engine> {
        Engine::load(
            &ModelOptions { adapter: adapter.map(Into::into), ..self.options.clone() },
            &self.watcher,
        )
    }
}
