//! Which models fit a device, and which to take when the user names none.

use bytesize::ByteSize;

use super::pools::LEAST_TOKENS;
use super::weights::Tensor;
use super::{Config, Device, Gpu, Pools, Quant};
use crate::error::Result;
use crate::hub::catalogue::{self, CATALOGUE, Entry};
use crate::ops::CacheType;

const ON_A_GPU: &str = "codellama-13b-instruct";
const ON_A_CPU: &str = "qwen2.5-coder-1.5b-instruct";
/// Activations and the runtime.
const OVERHEAD: u64 = 1 << 30;

/// The memory that a model could have.
#[derive(Debug, Clone, Copy)]
pub struct Room {
    pub bytes: u64,
    pub is_gpu: bool,
}

impl Room {
    pub fn on(device: Device) -> Result<Self> {
        Ok(match device.gpu()?.map(Gpu::open).transpose()? {
            Some(gpu) => Self { bytes: gpu.driver.free_memory()?, is_gpu: true },
            None => Self { bytes: crate::ops::cpu::total_memory(), is_gpu: false },
        })
    }

    pub fn holds(self, entry: &Entry) -> bool {
        least_memory(entry) <= self.bytes
    }

    /// A model, and why. `is_here` says whether one is on disk.
    pub fn choose(self, is_here: impl Fn(&Entry) -> bool) -> (&'static Entry, String) {
        let room = format!(
            "{} of {} memory",
            ByteSize(self.bytes),
            if self.is_gpu { "free GPU" } else { "main" }
        );
        if let Some(entry) = CATALOGUE.iter().find(|entry| self.holds(entry) && is_here(entry)) {
            return (entry, format!("the best on disk that fits {room}"));
        }
        let [large, small] = [ON_A_GPU, ON_A_CPU]
            .map(|name| catalogue::entry(name).expect("it is in the catalogue"));
        (
            if self.is_gpu && self.holds(large) { large } else { small },
            format!("the default for {room}, since none on disk fits"),
        )
    }
}

/// At four bits a weight, with a small KV cache of 8 bits.
pub fn least_memory(entry: &Entry) -> u64 {
    let config = &Config::from_json(&entry.shape).expect("the catalogue is tested");
    let bytes = |tensor: Tensor| {
        let (rows, columns) = tensor.shape(config);
        Quant::Q4K.dtype(tensor, config).map_or(4 * rows * columns, |it| it.bytes(rows * columns))
    };
    let weights: usize =
        Tensor::all(config).chain(config.tied.then_some(Tensor::Embedding)).map(bytes).sum();
    weights as u64 + Pools::unit(config, CacheType::Bytes, 2).bytes_for(LEAST_TOKENS) + OVERHEAD
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_on_disk_that_fits_comes_before_the_devices_default() {
        let chosen = |gibibytes: u64, is_gpu, here: &[&str]| {
            Room { bytes: gibibytes << 30, is_gpu }
                .choose(|entry| here.contains(&entry.name.as_str()))
                .0
                .name
                .as_str()
        };
        assert_eq!(
            [chosen(15, true, &[]), chosen(8, true, &[]), chosen(64, false, &[])],
            [ON_A_GPU, ON_A_CPU, ON_A_CPU]
        );
        assert_eq!(
            [16, 8].map(|size| chosen(size, false, &["smollm2-360m", ON_A_GPU])),
            [ON_A_GPU, "smollm2-360m"]
        );
    }
}
