//! The baseline encoder: a Transformer over each function's tokens, with a relative position bias.

use candle_core::{Result, Tensor};

use crate::learn::ranker::example::Example;
use crate::learn::ranker::net::{AttentionPattern, RankerNet};

pub fn encode(net: &RankerNet, tokens: Tensor, examples: &[Example]) -> Result<Tensor> {
    net.stack(
        "sequence",
        3,
        tokens,
        &AttentionPattern::runs(examples.iter().map(|it| it.tokens.len())),
    )
}
