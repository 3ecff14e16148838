//! The types that weights are stored in: floats, and GGML's blocks.

use candle_core::quantized::GgmlDType;

/// The storage type of weights. candle supports all but the last three.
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

struct DtypeInfo {
    dtype: Dtype,
    /// The number that identifies the type in a GGUF file.
    number: u32,
    name: &'static str,
    block_size: usize,
    type_size: usize,
    candle: Option<GgmlDType>,
}

const fn info(
    dtype: Dtype,
    number: u32,
    name: &'static str,
    (block_size, type_size): (usize, usize),
    candle: Option<GgmlDType>,
) -> DtypeInfo {
    DtypeInfo { dtype, number, name, block_size, type_size, candle }
}

/// The entries are in the order of the variants of [`Dtype`], which index this table.
const DTYPES: [DtypeInfo; 16] = [
    info(Dtype::F32, 0, "f32", (1, 4), Some(GgmlDType::F32)),
    info(Dtype::F16, 1, "f16", (1, 2), Some(GgmlDType::F16)),
    info(Dtype::BF16, 30, "bf16", (1, 2), Some(GgmlDType::BF16)),
    info(Dtype::Q4_0, 2, "q4_0", (32, 18), Some(GgmlDType::Q4_0)),
    info(Dtype::Q4_1, 3, "q4_1", (32, 20), Some(GgmlDType::Q4_1)),
    info(Dtype::Q5_0, 6, "q5_0", (32, 22), Some(GgmlDType::Q5_0)),
    info(Dtype::Q5_1, 7, "q5_1", (32, 24), Some(GgmlDType::Q5_1)),
    info(Dtype::Q8_0, 8, "q8_0", (32, 34), Some(GgmlDType::Q8_0)),
    info(Dtype::Q2K, 10, "q2_k", (256, 84), Some(GgmlDType::Q2K)),
    info(Dtype::Q3K, 11, "q3_k", (256, 110), Some(GgmlDType::Q3K)),
    info(Dtype::Q4K, 12, "q4_k", (256, 144), Some(GgmlDType::Q4K)),
    info(Dtype::Q5K, 13, "q5_k", (256, 176), Some(GgmlDType::Q5K)),
    info(Dtype::Q6K, 14, "q6_k", (256, 210), Some(GgmlDType::Q6K)),
    info(Dtype::IQ3S, 21, "iq3_s", (256, 110), None),
    info(Dtype::IQ4NL, 20, "iq4_nl", (32, 18), None),
    info(Dtype::IQ4XS, 23, "iq4_xs", (256, 136), None),
];

impl Dtype {
    /// The type that a GGUF file means by `number`.
    pub fn numbered(number: u32) -> Option<Self> {
        DTYPES.iter().find(|info| info.number == number).map(|info| info.dtype)
    }

    /// The type's name, as `--quant` spells it.
    pub fn name(self) -> &'static str {
        DTYPES[self as usize].name
    }

    /// The number of weights in a block.
    pub fn block_size(self) -> usize {
        DTYPES[self as usize].block_size
    }

    /// The bytes of a block.
    pub fn type_size(self) -> usize {
        DTYPES[self as usize].type_size
    }

    /// The size in bytes of `count` weights, which must fill whole blocks.
    pub fn bytes(self, count: usize) -> usize {
        count / self.block_size() * self.type_size()
    }

    pub fn candle(self) -> Option<GgmlDType> {
        DTYPES[self as usize].candle
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_in_order_and_agrees_with_candle() {
        for DtypeInfo { dtype, number, block_size, type_size, candle, .. } in DTYPES {
            assert_eq!(Dtype::numbered(number), Some(dtype));
            assert_eq!((dtype.block_size(), dtype.candle()), (block_size, candle));
            assert!(
                candle
                    .is_none_or(|it| (it.block_size(), it.type_size()) == (block_size, type_size))
            );
        }
    }
}
