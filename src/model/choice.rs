//! Decides which models of the catalogue fit a device, and chooses a default when the user names
//! none.

use bytesize::ByteSize;

pub use super::budget::MemoryBudget;
use super::weights::Tensor;
use super::{Config, Quant};
use crate::hub::catalogue::{CATALOGUE, CatalogueEntry};

/// The most active parameters per token in a model that is chosen for a CPU.
const CPU_WEIGHTS: usize = 4_000_000_000;
/// The largest download that is started when there is no terminal on which to ask the user.
const UNASKED_BYTES: u64 = 30_000_000_000;

impl MemoryBudget {
    pub fn holds(self, entry: &CatalogueEntry) -> bool {
        self.needed(&config(entry)) <= self.bytes
    }

    /// Chooses the default model, and returns it with the reason for the choice. `is_here` says
    /// whether a model is on disk, and `can_ask` whether the user will be asked before a download.
    pub fn choose(
        self,
        is_here: impl Fn(&CatalogueEntry) -> bool,
        can_ask: bool,
    ) -> (&'static CatalogueEntry, String) {
        let budget = format!(
            "{} of {} memory",
            ByteSize(self.bytes),
            if self.is_gpu { "free GPU" } else { "main" }
        );
        if let Some(entry) = CATALOGUE.iter().find(|entry| self.holds(entry) && is_here(entry)) {
            return (entry, format!("the best on disk that fits {budget}"));
        }
        // On a CPU the model gets only half of main memory, because the tests and the user's other
        // programs need the rest.
        let suits = |entry: &&CatalogueEntry| match self.is_gpu {
            true => self.holds(entry),
            false => {
                Self { bytes: self.bytes / 2, ..self }.holds(entry)
                    && active_weights(entry) <= CPU_WEIGHTS
            }
        };
        let mut suitable = CATALOGUE.iter().filter(suits).peekable();
        let best = suitable.peek().copied();
        let Some(entry) = suitable.find(|it| can_ask || it.weight_bytes <= UNASKED_BYTES) else {
            let least = CATALOGUE.iter().min_by_key(|entry| least_memory(entry));
            return (least.expect("there are some"), format!("the smallest, for only {budget}"));
        };
        let why = match self.is_gpu {
            true => format!("the best that fits {budget}"),
            false => format!("the best that is quick on a CPU and leaves half of {budget}"),
        };
        match best.filter(|best| best.name != entry.name) {
            Some(CatalogueEntry { name, .. }) => {
                (entry, format!("{why}, bar {name}, which is too large to download unasked"))
            }
            None => (entry, why),
        }
    }
}

fn config(entry: &CatalogueEntry) -> Config {
    Config::from_json(&entry.shape).expect("the catalogue is tested")
}

/// Returns the number of weights that one token is multiplied by, which excludes the experts that
/// it does not use.
fn active_weights(entry: &CatalogueEntry) -> usize {
    let config = &config(entry);
    let count = |tensor: Tensor| {
        let (rows, columns) = tensor.shape(config);
        match (tensor, config.experts) {
            (Tensor::Embedding, _) if !config.tied => 0,
            (Tensor::Layer(_, part), Some(experts)) if part.is_of_experts() => {
                rows * columns / experts.count * experts.chosen
            }
            _ => rows * columns,
        }
    };
    Tensor::all(config).map(count).sum()
}

/// Returns the memory that a model needs at the lowest precision, with a small 8-bit KV cache.
pub fn least_memory(entry: &CatalogueEntry) -> u64 {
    MemoryBudget { quant: Quant::Q4K, ..MemoryBudget::default() }.needed(&config(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_on_disk_comes_first_and_then_the_best_that_suits_the_machine() {
        let choose = |gibibytes: u64, is_gpu, here: &[&str], can_ask| {
            let budget = MemoryBudget { bytes: gibibytes << 30, is_gpu, ..MemoryBudget::default() };
            budget.choose(|entry| here.contains(&entry.name.as_str()), can_ask)
        };
        let here = ["smollm2-360m", "codellama-13b-instruct"];
        for (gibibytes, is_gpu, here, expected) in [
            (23, true, &[][..], "qwen3.5-27b"),
            (18, true, &[], "qwen2.5-coder-7b-instruct"),
            (11, true, &[], "qwen2.5-coder-7b-instruct"),
            (64, false, &[], "qwen3.5-35b-a3b"),
            (32, false, &[], "smollm3-3b"),
            (1, false, &[], "smollm2-135m"),
            (16, false, &here, here[1]),
            (8, false, &here, here[0]),
        ] {
            assert_eq!(choose(gibibytes, is_gpu, here, true).0.name, expected);
        }
        let (entry, why) = choose(64, false, &[], false);
        assert!(entry.name == "smollm3-3b" && why.contains("bar qwen3.5-35b-a3b"), "{why}");
    }

    #[test]
    fn the_choice_allows_for_the_precision_and_the_cache_that_were_asked_for() {
        let card = MemoryBudget { bytes: 23 << 30, is_gpu: true, ..MemoryBudget::default() };
        let cache = crate::model::CacheOptions { bytes: Some(10 << 30), held_as: None };
        for budget in [MemoryBudget { quant: Quant::Q8_0, ..card }, MemoryBudget { cache, ..card }]
        {
            assert_eq!(budget.choose(|_| false, true).0.name, "qwen2.5-coder-7b-instruct");
        }
    }

    #[test]
    fn no_download_is_said_to_be_smaller_than_its_shape() {
        for entry in CATALOGUE.iter() {
            let config = &config(entry);
            let sizes = Tensor::all(config).map(|it| it.shape(config)).map(|(a, b)| 2 * a * b);
            let share = entry.weight_bytes as f64 / sizes.sum::<usize>() as f64;
            assert!((0.999..1.1).contains(&share), "{}: {share}", entry.name);
        }
    }
}
