//! Settings that affect the backend's speed and memory use. They change results only through
//! rounding.

use serde::Deserialize;

use super::driver::{Driver, Kernel};
use crate::error::{Blame, Result};

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    /// The most rows in a step. Activations and logits take memory in proportion.
    pub max_rows: u16,
    /// A step with more rows is launched kernel by kernel. Its kernels run for so long that a graph
    /// would save nothing.
    pub graph_rows: usize,
    /// The most kernel launches in all graphs together. The default allows each launch 16 KiB of
    /// the reserved memory.
    pub graph_nodes: usize,
    /// A step with more rows dequantises the weights into memory and uses cuBLAS.
    pub fused_rows: usize,
    /// How many bytes of dequantised weights are held at a time.
    pub widened_bytes: usize,
    /// The number of thread blocks for a quantised product. The default is as many as the GPU runs
    /// at once.
    pub product_blocks: Option<u16>,
    /// The number of thread blocks for attention, with the same default.
    pub attention_blocks: Option<u16>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            max_rows: 1280,
            graph_rows: 512,
            graph_nodes: 24_000,
            fused_rows: 384,
            widened_bytes: 64 << 20,
            product_blocks: None,
            attention_blocks: None,
        }
    }
}

impl Tuning {
    pub const VARIABLE: &str = "RESTITCH_CUDA_TUNING";

    /// Reads `name=value,name=value`.
    pub fn parse(text: &str) -> Result<Self> {
        toml::from_str(&text.replace(',', "\n")).or_input(|| format!("correct {}", Self::VARIABLE))
    }
}

/// Returns the number of thread blocks among which to divide a kernel's work.
pub fn blocks(driver: &dyn Driver, kernel: &Kernel, chosen: Option<u16>) -> Result<usize> {
    chosen.map_or_else(|| driver.resident_blocks(kernel), |count| Ok(usize::from(count).max(1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn named_choices_replace_the_defaults_and_unknown_ones_are_refused() {
        let expected = Tuning { graph_rows: 0, product_blocks: Some(7), ..Tuning::default() };
        assert_eq!(Tuning::parse("graph_rows=0,product_blocks=7"), Ok(expected));
        assert_eq!(Tuning::parse(""), Ok(Tuning::default()));
        assert!(Tuning::parse("graphs=0").unwrap_err().to_string().contains("graph_rows"));
    }
}
