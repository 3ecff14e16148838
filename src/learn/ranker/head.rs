//! The output head that all encoders share. At each place, one softmax chooses between keeping the
//! token and each of its alternatives. A single loss therefore covers both locating the bug and
//! choosing the repair.

use candle_core::{D, Result, Tensor};

use super::example::{Example, bucket, numbered};
use super::net::{RankerNet, WIDTH, norm};
use crate::learn::custom_backward::tensor;
use crate::learn::rowwise::pool;
use crate::source::Slip;

/// The score of the padding in a row, which is low enough to get no probability.
const PADDING_SCORE: f32 = -1e9;

/// Returns log-probabilities of shape `[place, choice]`, given a hidden state for each token.
/// Choice 0 keeps the existing token.
pub fn logprobs(net: &RankerNet, states: &Tensor, examples: &[Example]) -> Result<Tensor> {
    let mut places = vec![];
    let mut query_rows = vec![];
    let mut words = vec![];
    let mut bindings = vec![];
    for (first, example) in numbered(examples) {
        for place in &example.places {
            places.push(query_rows.len()..query_rows.len() + 1 + place.others.len());
            query_rows.resize(query_rows.len() + 1 + place.others.len(), vec![first + place.token]);
            words.push(vec![bucket(b'=', "")]);
            bindings.push(Vec::new());
            for other in &place.others {
                // A variable is represented by the hidden state of its first occurrence.
                let mut namesakes = (0..place.token).filter(|&it| example.word(it) == other);
                let binding = (place.slip == Slip::Variable).then(|| namesakes.next()).flatten();
                words.push(vec![bucket(b'w', other)]);
                bindings.push(Vec::from_iter(binding.map(|it| first + it)));
            }
        }
    }
    let states = norm(states)?;
    let queries = pool(&net.linear("head.queries", &states, WIDTH)?, query_rows)?;
    let keys = (pool(&(net.linear("head.keys", &states, WIDTH)? * 0.2)?, bindings)?
        + net.embed(words)?)?;
    let scores = Tensor::cat(&[(queries * keys)?.sum(1)?, tensor(vec![PADDING_SCORE], 1)?], 0)?;

    let most = places.iter().map(|it| it.len()).max().unwrap_or(1);
    let never = scores.dim(0)? - 1;
    let rows = places.into_iter().flat_map(|it| it.chain(std::iter::repeat(never)).take(most));
    let rows = Tensor::from_iter(rows.map(|it| it as u32), scores.device())?;
    let scores = scores.index_select(&rows, 0)?.reshape(((), most))?;
    // This is a log-softmax. Subtracting the maximum first keeps the exponentials finite.
    let shifted = scores.broadcast_sub(&scores.max_keepdim(D::Minus1)?)?;
    shifted.broadcast_sub(&shifted.exp()?.sum_keepdim(D::Minus1)?.log()?)
}

pub fn loss(logprobs: &Tensor, examples: &[Example]) -> Result<Tensor> {
    let places = examples.iter().flat_map(|it| &it.places);
    let right = places.map(|it| it.right.map_or(0, |other| 1 + other as u32));
    let right = Tensor::from_iter(right, logprobs.device())?.unsqueeze(1)?;
    logprobs.gather(&right, 1)?.mean_all()?.neg()
}
