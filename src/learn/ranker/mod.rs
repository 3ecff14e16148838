//! The ranker, a small network that locates a wrong operator, constant or variable in a function
//! and predicts the right one. It is trained on correct code in which random tokens have been
//! swapped.

mod accuracy;
mod corpus;
mod encoders;
mod example;
mod file;
mod head;
mod net;
mod training;

use std::sync::{Mutex, PoisonError};

use candle_core::Tensor;
use serde::{Deserialize, Serialize};

pub use self::accuracy::Accuracy;
pub use self::corpus::Corpus;
pub use self::encoders::Encoder;
use self::encoders::graph;
#[cfg(feature = "internals")]
pub use self::encoders::graph::draw as draw_graph;
pub use self::example::Example;
pub use self::net::RankerNet;
pub use self::training::{Schedule, TrainingStats};
use super::Tensors;
use crate::error::{Blame, Error, Result};
use crate::hub::Watcher;
use crate::model::{AttentionObserver, ModelOptions, Quant};
use crate::problem::{Guess, Listing, Rank};
use crate::source::{Edit, Language, Syntax};

/// The choices that determine a ranker's architecture.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RankerConfig {
    pub encoder: Encoder,
    pub fan: bool,
    /// The language model whose attention gives the graph encoder its edges.
    pub model: Option<String>,
}

pub struct Ranker {
    pub config: RankerConfig,
    weights: Tensors,
    observer: Option<Mutex<AttentionObserver>>,
}

impl std::fmt::Debug for Ranker {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.config.fmt(out)
    }
}

impl Ranker {
    /// Creates a ranker with random weights. `options` say how to run a graph encoder's language
    /// model, but the model itself is the one that `config` names.
    pub fn new(
        config: RankerConfig,
        seed: u64,
        options: &ModelOptions,
        watcher: &Watcher,
    ) -> Result<Self> {
        let observer = match (config.encoder, &config.model) {
            (Encoder::Graph, Some(model)) => {
                let model = model.clone();
                let quant = Quant::Auto;
                let options = ModelOptions { model, quant, adapter: None, ..options.clone() };
                Some(AttentionObserver::load(&options, graph::LAYERS, watcher)?.into())
            }
            (Encoder::Graph, None) => {
                return Err(Error::Input(
                    "a graph is drawn from a language model; give --model, such as smollm2-135m"
                        .into(),
                ));
            }
            _ => None,
        };
        let mut ranker = Self { config, weights: Tensors::new(), observer };
        // Weights are created on first use, so one forward pass creates all of them and the
        // encoders need no separate list of shapes.
        let code = "def f(a, b):\n    return a < b";
        let net = RankerNet::random(seed, ranker.config.fan);
        let example = Example::new(&Syntax::of(Some(Language::Python), code), code.into());
        ranker.logprobs(&net, &mut [example])?;
        ranker.weights = net.into_weights();
        Ok(ranker)
    }

    pub fn parameters(&self) -> usize {
        self.weights.values().map(Tensor::elem_count).sum()
    }

    /// Returns a row for each place in `examples`, with the log-probability of the existing token
    /// followed by those of its alternatives. At least one example must have a place.
    fn logprobs(&self, net: &RankerNet, examples: &mut [Example]) -> Result<Tensor> {
        if let Some(observer) = &self.observer {
            let observer = &mut observer.lock().unwrap_or_else(PoisonError::into_inner);
            examples.iter_mut().try_for_each(|example| graph::draw(example, observer))?;
        }
        let states = self.config.encoder.encode(net, examples);
        from_candle(states.and_then(|states| head::logprobs(net, &states, examples)))
    }

    /// Returns, for each alternative at each place, its probability divided by that of the existing
    /// token.
    fn likelihood_ratios(&self, example: &mut Example) -> Result<Vec<Vec<f64>>> {
        if example.places.is_empty() {
            return Ok(Vec::new());
        }
        let net = RankerNet::of(self.weights.clone(), self.config.fan);
        let rows =
            from_candle(self.logprobs(&net, std::slice::from_mut(example))?.to_vec2::<f32>())?;
        let likelihood_ratios = |(row, place): (&Vec<f32>, &example::SwapPlace)| {
            row[1..=place.others.len()].iter().map(|it| f64::from(it - row[0]).exp()).collect()
        };
        Ok(rows.iter().zip(&example.places).map(likelihood_ratios).collect())
    }
}

impl Rank for Ranker {
    fn guesses(&self, Listing { tag, code, .. }: &Listing) -> Result<Vec<Guess>> {
        let mut example = Example::new(&Syntax::of(Language::from_tag(tag), code), code.clone());
        let likelihood_ratios = self.likelihood_ratios(&mut example)?;
        let usual = training::SWAP_RATE / (1.0 - training::SWAP_RATE);
        let mut guesses = Vec::new();
        for (place, likelihood_ratios) in example.places.iter().zip(likelihood_ratios) {
            guesses.extend(place.others.iter().zip(likelihood_ratios).map(
                |(other, likelihood_ratios)| Guess {
                    edit: Edit {
                        span: example.span(place.token),
                        replacement: other.clone().into(),
                    },
                    evidence: likelihood_ratios / usual,
                },
            ));
        }
        Ok(guesses)
    }

    fn digest(&self) -> String {
        file::digest(self)
    }
}

fn from_candle<T>(result: candle_core::Result<T>) -> Result<T> {
    result.or_environment(|| "the ranker failed")
}
