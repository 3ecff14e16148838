//! Estimates the memory that a model needs. The same estimate chooses the default model, resolves
//! `--quant auto`, and prevents the download of a model that would not fit the GPU.

use bytesize::ByteSize;

use super::pools::LEAST_TOKENS;
use super::weights::Tensor;
use super::{CacheOptions, Config, Device, Gpu, ModelOptions, Pools, Quant};
use crate::error::Result;
use crate::ops::CacheType;
use crate::ops::cuda::{Format, RESERVE, Tuning};

/// The size of KV cache that `--quant auto` leaves space for, which is enough for a long prompt and
/// a round of repairs.
const ROOMY_TOKENS: usize = 8192;

/// The memory that is available for a model, and the user's options that affect how much it needs.
#[derive(Debug, Clone, Copy, Default)]
pub struct MemoryBudget {
    pub bytes: u64,
    pub is_gpu: bool,
    pub quant: Quant,
    pub cache: CacheOptions,
    pub tuning: Tuning,
}

impl MemoryBudget {
    /// Returns the budget on `device`, with every other option at its default.
    pub fn on(device: Device) -> Result<Self> {
        Self::for_options(&ModelOptions { device, ..ModelOptions::new("") })
    }

    pub fn for_options(options: &ModelOptions) -> Result<Self> {
        Self::of(options.device.gpu()?.map(Gpu::open).transpose()?.as_ref(), options)
    }

    /// Returns the budget on an open GPU, or in main memory if `gpu` is `None`.
    pub(super) fn of(gpu: Option<&Gpu>, options: &ModelOptions) -> Result<Self> {
        let (bytes, tuning) = match gpu {
            Some(gpu) => (gpu.driver.free_memory()?, gpu.tuning),
            None => (crate::ops::cpu::total_memory(), Tuning::default()),
        };
        let quant = options.quant;
        let cache = options.cache();
        Ok(Self { bytes, is_gpu: gpu.is_some(), quant, cache, tuning })
    }

    /// Returns the precision that the weights are converted to, which is never `Auto`. On a GPU,
    /// `Auto` resolves to the highest precision that leaves space for the KV cache, or to the
    /// lowest if none does.
    pub(super) fn quant_for(self, config: &Config) -> Quant {
        match self.quant {
            Quant::Auto if self.is_gpu => {
                let cache = self.cache_bytes(config, CacheType::Floats, ROOMY_TOKENS);
                let fits = |&quant: &Quant| {
                    self.footprint(config, quant).saturating_add(cache) <= self.bytes
                };
                [Quant::None, Quant::Q8_0, Quant::Q6K].into_iter().find(fits).unwrap_or(Quant::Q4K)
            }
            Quant::Auto if config.fits_k_blocks() => Quant::Q4K,
            Quant::Auto => Quant::Q8_0,
            asked => asked,
        }
    }

    /// Returns the memory that the model needs on this device, with the smallest KV cache that is
    /// enough for a repair.
    pub(super) fn needed(self, config: &Config) -> u64 {
        let cache = self.cache_bytes(config, CacheType::Bytes, LEAST_TOKENS.min(config.context));
        self.footprint(config, self.quant_for(config)).saturating_add(cache)
    }

    /// Returns an error if the model would not fit the GPU, even with no KV cache beyond what the
    /// user asked for. A CPU is never refused, because main memory can be swapped.
    pub(super) fn check_fit(self, config: &Config) -> Result<(), String> {
        let footprint = self.footprint(config, self.quant_for(config));
        let needed = footprint.saturating_add(self.cache.bytes.unwrap_or(0));
        if !self.is_gpu || needed <= self.bytes {
            return Ok(());
        }
        Err(format!(
            "it needs about {} of the GPU, where {} is free. A smaller --quant or --kv-memory may fit, and so may --device cpu",
            ByteSize(needed),
            ByteSize(self.bytes)
        ))
    }

    /// Returns the size that `--kv-memory` asks for, or else the size of a cache for `tokens`
    /// tokens.
    fn cache_bytes(self, config: &Config, usual: CacheType, tokens: usize) -> u64 {
        let unit = Pools::unit(config, self.cache.held_as.unwrap_or(usual), 2);
        self.cache.bytes.unwrap_or(unit.bytes_for(tokens))
    }

    /// Estimates all the memory that a model takes apart from its KV cache. It assumes a GPU's
    /// buffers, which are larger than a CPU's.
    pub(super) fn footprint(self, config: &Config, quant: Quant) -> u64 {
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
        (weights + row * usize::from(self.tuning.max_rows) + self.tuning.widened_bytes) as u64
            + RESERVE
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hub::catalogue::{self, CATALOGUE};

    fn card(bytes: u64) -> MemoryBudget {
        MemoryBudget { bytes, is_gpu: true, ..MemoryBudget::default() }
    }

    fn config(name: &str) -> Config {
        Config::from_json(&catalogue::entry(name).unwrap().shape).unwrap()
    }

    /// The KV cache that the loader would make in what the model leaves.
    fn cache(budget: MemoryBudget, config: &Config) -> (Pools, CacheType) {
        let taken = budget.footprint(config, budget.quant_for(config));
        budget.cache.divide(config, 2, budget.bytes - taken).unwrap()
    }

    #[test]
    fn auto_gives_13b_fewer_bits_on_smaller_cards_and_more_if_the_cache_is_small() {
        let config = config("codellama-13b-instruct");
        let fit = |gibibytes: u64, bytes| {
            let cache = CacheOptions { bytes, held_as: None };
            MemoryBudget { cache, ..card(gibibytes << 30) }.quant_for(&config)
        };
        let chosen = [47, 23, 19, 15].map(|free| fit(free, None));
        assert_eq!(chosen, [Quant::None, Quant::Q8_0, Quant::Q6K, Quant::Q4K]);
        assert_eq!(fit(19, Some(1 << 30)), Quant::Q8_0);
    }

    #[test]
    fn a_24_gb_card_holds_the_27b_with_24_forks_of_a_function_after_16_000_tokens() {
        // The driver and its context take up to 0.5 GiB of the GPU's 24 GiB.
        let budget = card(47 << 29);
        let config = config("qwen3.5-27b");
        assert_eq!(budget.quant_for(&config), Quant::Q4K);
        let (pools, held_as) = cache(budget, &config);
        let forks = 24 * 48;
        assert!(pools.slots >= 16_000 + forks && pools.traces >= 300 + forks, "{pools:?}");
        assert_eq!(held_as, CacheType::Floats);
    }

    #[test]
    fn a_card_that_is_said_to_hold_a_model_has_a_cache_for_a_repair_beside_it() {
        for entry in CATALOGUE.iter() {
            let config = config(&entry.name);
            let least = card(0).needed(&config);
            assert!(card(least).holds(entry) && !card(least - 1).holds(entry), "{}", entry.name);
            for budget in (0..32).map(|step| card(least + step * least / 8)) {
                assert!(budget.holds(entry) && budget.check_fit(&config).is_ok(), "{budget:?}");
                assert!(
                    cache(budget, &config).0.slots >= LEAST_TOKENS,
                    "{} {budget:?}",
                    entry.name
                );
            }
        }
    }

    #[test]
    fn only_a_gpu_refuses_a_model_that_it_cannot_hold() {
        let budget = card(12 << 30);
        let config = config("qwen3.5-27b");
        assert!(budget.check_fit(&config).unwrap_err().contains("where 12.0 GiB is free"));
        assert_eq!(MemoryBudget { is_gpu: false, ..budget }.check_fit(&config), Ok(()));
    }
}
