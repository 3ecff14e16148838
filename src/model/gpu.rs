//! What loading on a GPU adds: choosing a precision that fits, and checking a card before it is
//! first trusted.

use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;

use super::weights::{Tensor, Weights};
use super::{CacheOptions, Config, Decoder, Model, Pools, Quant};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::hub::{Watcher, cache_home};
use crate::ops::check::Check;
use crate::ops::cuda::driver::Driver;
use crate::ops::cuda::{Cuda, Format, RESERVE, Tuning};
use crate::ops::{CacheType, Dtype};

/// The KV cache that `--quant auto` leaves room for: a long prompt and a round of repairs.
const ROOMY_TOKENS: usize = 8192;

/// An open card.
pub struct Gpu {
    pub driver: Arc<dyn Driver>,
    pub name: String,
    /// Changes whenever the checks must be run again.
    pub fingerprint: String,
    pub tuning: Tuning,
}

impl Gpu {
    pub fn open(number: usize) -> Result<Self> {
        let tuning = Tuning::parse(&std::env::var(Tuning::VARIABLE).unwrap_or_default())?;
        #[cfg(feature = "cuda")]
        {
            let card = crate::ops::cuda::Card::open(number)?;
            let (name, fingerprint) = (card.name().to_owned(), card.fingerprint()?);
            Ok(Self { driver: card, name, fingerprint, tuning })
        }
        #[cfg(not(feature = "cuda"))]
        {
            let _ = (number, tuning);
            Err(Self::not_built())
        }
    }

    pub(super) fn not_built() -> Error {
        Error::Environment(
            "this build has no CUDA; install one made with `--features cuda`, or pass --device cpu"
                .into(),
        )
    }

    pub fn check(&self) -> Result<Vec<Check>> {
        Cuda::check(&self.driver)
    }

    /// Runs the checks unless they have passed on this card before, and refuses if any fails.
    pub(super) fn trust(&self, watcher: &Watcher) -> Result<()> {
        let record = cache_home().join("restitch/checked").join(&self.fingerprint);
        vouch(&self.name, &record, watcher, || self.check())
    }

    /// Settles `--quant auto`, and says how.
    pub(super) fn choose(
        &self,
        config: &Config,
        cache: CacheOptions,
        watcher: &Watcher,
    ) -> Result<Quant> {
        let free = self.driver.free_memory()?;
        let quant = best_fit(config, self.tuning, free, cache);
        let name = if quant == Quant::None { "bf16".into() } else { quant.to_string() };
        let (needed, free) = (ByteSize(footprint(config, self.tuning, quant)), ByteSize(free));
        watcher.note(format!(
            "--quant auto chose {name}: it takes about {needed} of the {free} free on {}, and the \
             rest is for the KV cache",
            self.name
        ));
        Ok(quant)
    }

    pub fn load(
        &self,
        config: &Config,
        weights: &mut dyn Weights,
        cache: CacheOptions,
        cancel: &Cancel,
    ) -> Result<Box<dyn Model>> {
        let backend = Cuda::new(self.driver.clone(), self.tuning)?;
        Ok(Box::new(Decoder::load(backend, config, weights, cache, cancel)?))
    }
}

/// Says which of a checkpoint's types the GPU holds as another.
pub(super) fn note_conversions(dtypes: impl Iterator<Item = Dtype>, watcher: &Watcher) {
    let mut noted = Vec::new();
    for (dtype, held) in dtypes.map(|dtype| (dtype, Format::holding(dtype).dtype())) {
        if dtype != held && !noted.contains(&dtype) {
            watcher
                .note(format!("the GPU kernels do not read {dtype:?}; it is loaded as {held:?}"));
            noted.push(dtype);
        }
    }
}

fn vouch(
    card: &str,
    record: &Path,
    watcher: &Watcher,
    check: impl FnOnce() -> Result<Vec<Check>>,
) -> Result<()> {
    if record.exists() {
        return Ok(());
    }
    watcher.note(format!("checking the kernels on {card} against the CPU's, once"));
    if let Some(Check { name, error, tolerance }) = check()?.iter().find(|check| !check.passed()) {
        return Err(Error::Environment(format!(
            "{card} gets `{name}` wrong (by {error:.1e}, where {tolerance:.1e} is allowed), so it \
             will not be used; report what `restitch doctor --device cuda` prints, and pass \
             --device cpu meanwhile"
        )));
    }
    // If it cannot be written, the only cost is another check.
    _ = record.parent().map(std::fs::create_dir_all);
    _ = std::fs::write(record, card);
    Ok(())
}

/// The most precise weights that leave room for the KV cache, or else the smallest.
fn best_fit(config: &Config, tuning: Tuning, free: u64, cache: CacheOptions) -> Quant {
    let unit = Pools::unit(config, cache.held_as.unwrap_or(CacheType::Floats), 2);
    let room = free.saturating_sub(cache.bytes.unwrap_or(unit.bytes_for(ROOMY_TOKENS)));
    let fits = |&quant: &Quant| footprint(config, tuning, quant) <= room;
    [Quant::None, Quant::Q8_0, Quant::Q6K].into_iter().find(fits).unwrap_or(Quant::Q4K)
}

/// About all that a model takes on the card but its KV cache.
fn footprint(config: &Config, tuning: Tuning, quant: Quant) -> u64 {
    let bytes = |tensor: Tensor| {
        let (rows, columns) = tensor.shape(config);
        let format = quant.dtype(tensor, config).map_or(Format::Bf16, Format::holding);
        if tensor.count(config) > 1 {
            format.tiled_bytes(rows, columns)
        } else {
            format.bytes(rows, columns)
        }
    };
    let tied_head = config.tied.then_some(Tensor::Embedding);
    let weights: usize = Tensor::all(config).chain(tied_head).map(bytes).sum();
    let Config { hidden, feed_forward, vocabulary, .. } = *config;
    let calls = config.experts.map_or(0, |it| it.chosen * (3 * it.width + hidden));
    let recurrent = config
        .recurrences()
        .next()
        .map_or(0, |it| it.input_width() + it.output_width() + 2 * it.channels());
    let row = 4 * (hidden + vocabulary)
        + 2 * (4 * hidden + config.heads().qkv_width() + 3 * feed_forward + calls + recurrent);
    (weights + row * usize::from(tuning.max_rows) + tuning.widened_bytes) as u64 + RESERVE
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hub::catalogue;

    #[test]
    fn auto_gives_13b_fewer_bits_on_smaller_cards_and_more_if_the_cache_is_small() {
        let shape = &catalogue::entry("codellama-13b-instruct").unwrap().shape;
        let config = Config::from_json(shape).unwrap();
        let fit = |gibibytes: u64, bytes| {
            best_fit(
                &config,
                Tuning::default(),
                gibibytes << 30,
                CacheOptions { bytes, held_as: None },
            )
        };
        let chosen = [47, 23, 19, 15].map(|free| fit(free, None));
        assert_eq!(chosen, [Quant::None, Quant::Q8_0, Quant::Q6K, Quant::Q4K]);
        assert_eq!(fit(19, Some(1 << 30)), Quant::Q8_0);
    }

    #[test]
    fn a_24_gb_card_holds_the_27b_with_24_forks_of_a_function_after_16_000_tokens() {
        let config = Config::from_json(&serde_json::json!({
            "model_type": "qwen3_5", "vocab_size": 248_320, "hidden_size": 5120, "intermediate_size": 17_408,
            "num_hidden_layers": 64, "num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256,
            "linear_num_key_heads": 16, "linear_num_value_heads": 48, "linear_key_head_dim": 128,
            "linear_value_head_dim": 128, "max_position_embeddings": 262_144, "rms_norm_eps": 1e-6,
        }))
        .unwrap();
        // The driver and its context take up to half a gibibyte of the card's 24.
        let (free, tuning, cache) = (47 << 29, Tuning::default(), CacheOptions::default());
        assert_eq!(best_fit(&config, tuning, free, cache), Quant::Q4K);
        let taken = footprint(&config, tuning, Quant::Q4K);
        let (pools, held_as) = cache.divide(&config, 2, free - taken).unwrap();
        println!("{taken} bytes, then {pools:?} of {:?}", Pools::unit(&config, held_as, 2));
        let forks = 24 * 48;
        assert!(pools.slots >= 16_000 + forks && pools.traces >= 300 + forks, "{pools:?}");
        assert_eq!(held_as, CacheType::Floats);
    }

    #[test]
    fn a_card_is_refused_while_a_check_fails_and_not_checked_again_once_all_pass() {
        let folder = tempfile::tempdir().unwrap();
        let record = folder.path().join("checked/card");
        let first_use = |error| {
            let checks = vec![Check { name: "gate".into(), error, tolerance: 0.1 }];
            vouch("a card", &record, &Watcher::default(), || Ok(checks))
        };
        for _ in 0..2 {
            assert!(first_use(0.5).unwrap_err().to_string().contains("`gate` wrong"));
        }
        assert_eq!((first_use(0.0), first_use(0.5)), (Ok(()), Ok(())));
    }
}
