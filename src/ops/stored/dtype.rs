//! The types that weights are stored in: floats, and GGML's blocks.

use candle_core::quantized::GgmlDType;

/// How a run of weights is stored. candle knows all but the last three.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dtype {
    F32,
    F16,
    BF16,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q2K,
    Q3K,
    Q4K,
    Q5K,
    Q6K,
    IQ3S,
    IQ4NL,
    IQ4XS,
}

struct Facts {
    dtype: Dtype,
    /// What a GGUF file calls it.
    number: u32,
    name: &'static str,
    block_size: usize,
    type_size: usize,
    candle: Option<GgmlDType>,
}

const fn facts(
    dtype: Dtype,
    number: u32,
    name: &'static str,
    (block_size, type_size): (usize, usize),
    candle: Option<GgmlDType>,
) -> Facts {
    Facts { dtype, number, name, block_size, type_size, candle }
}

/// In the order of the variants.
const FACTS: [Facts; 16] = [
    facts(Dtype::F32, 0, "f32", (1, 4), Some(GgmlDType::F32)),
    facts(Dtype::F16, 1, "f16", (1, 2), Some(GgmlDType::F16)),
    facts(Dtype::BF16, 30, "bf16", (1, 2), Some(GgmlDType::BF16)),
    facts(Dtype::Q4_0, 2, "q4_0", (32, 18), Some(GgmlDType::Q4_0)),
    facts(Dtype::Q4_1, 3, "q4_1", (32, 20), Some(GgmlDType::Q4_1)),
    facts(Dtype::Q5_0, 6, "q5_0", (32, 22), Some(GgmlDType::Q5_0)),
    facts(Dtype::Q5_1, 7, "q5_1", (32, 24), Some(GgmlDType::Q5_1)),
    facts(Dtype::Q8_0, 8, "q8_0", (32, 34), Some(GgmlDType::Q8_0)),
    facts(Dtype::Q2K, 10, "q2_k", (256, 84), Some(GgmlDType::Q2K)),
    facts(Dtype::Q3K, 11, "q3_k", (256, 110), Some(GgmlDType::Q3K)),
    facts(Dtype::Q4K, 12, "q4_k", (256, 144), Some(GgmlDType::Q4K)),
    facts(Dtype::Q5K, 13, "q5_k", (256, 176), Some(GgmlDType::Q5K)),
    facts(Dtype::Q6K, 14, "q6_k", (256, 210), Some(GgmlDType::Q6K)),
    facts(Dtype::IQ3S, 21, "iq3_s", (256, 110), None),
    facts(Dtype::IQ4NL, 20, "iq4_nl", (32, 18), None),
    facts(Dtype::IQ4XS, 23, "iq4_xs", (256, 136), None),
];

impl Dtype {
    /// The type that a GGUF file means by `number`.
    pub fn numbered(number: u32) -> Option<Self> {
        FACTS.iter().find(|facts| facts.number == number).map(|facts| facts.dtype)
    }

    /// As `--quant` spells it.
    pub fn name(self) -> &'static str {
        FACTS[self as usize].name
    }

    /// The weights in a block.
    pub fn block_size(self) -> usize {
        FACTS[self as usize].block_size
    }

    /// The bytes of a block.
    pub fn type_size(self) -> usize {
        FACTS[self as usize].type_size
    }

    /// The bytes of `count` weights, which are whole blocks.
    pub fn bytes(self, count: usize) -> usize {
        count / self.block_size() * self.type_size()
    }

    pub fn candle(self) -> Option<GgmlDType> {
        FACTS[self as usize].candle
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_in_order_and_agrees_with_candle() {
        for Facts { dtype, number, block_size, type_size, candle, .. } in FACTS {
            assert_eq!(Dtype::numbered(number), Some(dtype));
            assert_eq!((dtype.block_size(), dtype.candle()), (block_size, candle));
            assert!(
                candle
                    .is_none_or(|it| (it.block_size(), it.type_size()) == (block_size, type_size))
            );
        }
    }
}
