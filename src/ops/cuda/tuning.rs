//! The backend's few free choices. None changes a result beyond rounding.

use serde::Deserialize;

use super::driver::{Driver, Kernel};
use crate::error::{Blame, Result};

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    /// The most rows in a step. Activations and logits take memory in proportion.
    pub max_rows: u16,
    /// Taller steps are launched kernel by kernel: the host stays far ahead of the card anyway.
    pub graph_rows: usize,
    /// The most launches in all graphs together. The usual number leaves 16 KiB of the reserve to each.
    pub graph_nodes: usize,
    /// Taller steps widen quantised weights into memory and use cuBLAS.
    pub fused_rows: usize,
    /// How many bytes of weights are widened at a time.
    pub widened_bytes: usize,
    /// The blocks of a quantised product, if not as many as the card runs at once.
    pub product_blocks: Option<u16>,
    /// The same, for attention.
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

/// The blocks to divide a kernel's work among.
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
