//! The values of `--quant`, and the storage type that each of them gives each tensor.

use super::{LayerPart, Tensor};
use crate::model::Config;
use crate::ops::Dtype;

/// How to hold a model's weights.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Quant {
    /// Choose for the device, and say what was chosen
    #[default]
    Auto,
    /// As the files have them
    None,
    /// 8 bits a weight
    #[value(name = "q8_0")]
    Q8_0,
    /// 6 bits a weight
    #[value(name = "q6_k")]
    Q6K,
    /// 4 bits a weight, and 6 for the most sensitive tensors
    #[value(name = "q4_k", alias = "q4_k_m")]
    Q4K,
}

impl std::fmt::Display for Quant {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        clap::ValueEnum::to_possible_value(self)
            .map_or(Ok(()), |name| out.write_str(name.get_name()))
    }
}

impl Quant {
    /// Returns the type that a tensor is converted to, or `None` if it is left as it is. A tensor
    /// whose width does not divide into K-quant blocks gets 8 bits. `Q4K` gives 6 bits to the same
    /// tensors as llama.cpp's Q4_K_M does.
    pub(crate) fn dtype(self, tensor: Tensor, config: &Config) -> Option<Dtype> {
        let (rows, columns) = tensor.shape(config);
        let sensitive = match tensor {
            Tensor::Head => true,
            Tensor::Embedding => config.tied,
            Tensor::Layer(
                layer,
                LayerPart::Value | LayerPart::Down | LayerPart::ExpertDowns | LayerPart::SharedDown,
            ) => {
                let first = config.layers.len() / 8;
                let last = 7 * config.layers.len() / 8;
                !(first..last).contains(&layer) || (layer - first) % 3 == 2
            }
            _ => false,
        };
        // These tensors are small, and an error in them would select the wrong expert or accumulate
        // over many tokens.
        let stays_unquantised = matches!(
            tensor,
            Tensor::Layer(_, LayerPart::Router | LayerPart::Betas | LayerPart::Decays)
        );
        let wanted = match self {
            _ if rows == 1 || stays_unquantised => return None,
            Self::Auto | Self::None => return None,
            Self::Q8_0 => Dtype::Q8_0,
            Self::Q4K if !sensitive => Dtype::Q4K,
            Self::Q4K | Self::Q6K => Dtype::Q6K,
        };
        [wanted, Dtype::Q8_0].into_iter().find(|dtype| columns.is_multiple_of(dtype.block_size()))
    }
}
