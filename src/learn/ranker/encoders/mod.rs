//! The four encoder architectures. Each maps a batch of functions to a hidden state for each token.

pub mod graph;
mod hit;
mod sequence;
mod tree;

use candle_core::{Result, Tensor};
use serde::{Deserialize, Serialize};

use super::example::Example;
use super::net::RankerNet;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Encoder {
    /// A Transformer over the tokens
    Sequence,
    /// The same, with each token's path in the syntax tree
    Hit,
    /// Tree-Transformer: up the syntax tree and down again
    Tree,
    /// A graph network over what a language model attends to; it needs --model
    Graph,
}

impl Encoder {
    pub fn encode(self, net: &RankerNet, examples: &[Example]) -> Result<Tensor> {
        let tokens = || net.embed(examples.iter().flat_map(Example::features).collect());
        match self {
            Self::Sequence => sequence::encode(net, tokens()?, examples),
            Self::Hit => sequence::encode(net, (tokens()? + hit::paths(net, examples)?)?, examples),
            Self::Tree => tree::encode(net, examples),
            Self::Graph => graph::encode(net, tokens()?, examples),
        }
    }
}
