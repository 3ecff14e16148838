//! A graph network whose edges are a language model's attention (Zhang et al., arXiv 2207.08466).

use std::collections::BTreeMap;

use candle_core::Tensor;

use crate::error::Result;
use crate::learn::attention::Links;
use crate::learn::custom_backward::values;
use crate::learn::ranker::example::{Example, numbered};
use crate::learn::ranker::from_candle;
use crate::learn::ranker::net::{AttentionPattern, RankerNet};
use crate::model::AttentionObserver;

/// The number of the language model's layers that are run. It is small because every training
/// example needs a pass through them.
pub const LAYERS: usize = 3;
/// The share of a head's attention that makes an edge. Weights below `MIN_ATTENTION` do not count
/// towards it.
const EDGE_THRESHOLD: f32 = 0.25;
const MIN_ATTENTION: f32 = 0.02;
/// An edge's kind encodes its head and its direction. Heads beyond this number reuse the kinds of
/// earlier heads.
const HEADS: usize = 128;

/// Builds the edges of `example` from the model's attention. A syntax token may span several of the
/// model's tokens, so a head's score is summed over the model tokens of the key and averaged over
/// those of the query.
pub fn draw(example: &mut Example, observer: &mut AttentionObserver) -> Result<()> {
    let tokenizer = &observer.chat.tokenizer;
    // Heads with nothing to attend to put their weight on the first token, which is known as an
    // attention sink. A newline goes first so that this weight does not land on the code.
    let sink = tokenizer.encode("\n", true)?;
    let (ids, spans) = tokenizer.encode_with_spans(&example.code)?;
    let span_of = |node: &usize| &example.ast[*node].span;
    let covered = Vec::from_iter(spans.iter().map(|span| {
        let first = example.tokens.partition_point(|it| span_of(it).end <= span.start);
        first..example.tokens.partition_point(|it| span_of(it).start < span.end).max(first)
    }));
    let mut pieces = vec![0.0; example.tokens.len()];
    covered.iter().cloned().flatten().for_each(|token| pieces[token] += 1.0);

    let mut scores = BTreeMap::<_, f32>::new();
    let most = observer.context().saturating_sub(sink.len()).max(1);
    for (ids, covered) in ids.chunks(most).zip(covered.chunks(most)) {
        let rows = Vec::from_iter((0..ids.len()).filter(|&it| !covered[it].is_empty()));
        if rows.is_empty() {
            continue;
        }
        let chosen = Vec::from_iter(rows.iter().map(|it| (sink.len() + it) as u32));
        let layers = observer.attention(&[&sink, ids].concat(), &chosen)?;
        let weights = from_candle(Tensor::cat(&layers, 0).and_then(|it| values(&it)))?;
        for (index, weights) in weights.chunks(sink.len() + ids.len()).enumerate() {
            let head = index / rows.len();
            let queries = &covered[rows[index % rows.len()]];
            let seen =
                weights[sink.len()..].iter().zip(covered).filter(|it| *it.0 >= MIN_ATTENTION);
            for (weight, keys) in seen {
                for (query, key) in
                    queries.clone().flat_map(|it| keys.clone().map(move |key| (it, key)))
                {
                    *scores.entry((query, key, head)).or_default() += weight / pieces[query];
                }
            }
        }
    }
    example.edges = (0..example.tokens.len()).map(|token| vec![(token, 0)]).collect();
    for ((query, key, head), score) in scores {
        if score >= EDGE_THRESHOLD && query != key {
            example.edges[query].push((key, 1 + 2 * (head % HEADS)));
            example.edges[key].push((query, 2 + 2 * (head % HEADS)));
        }
    }
    Ok(())
}

pub fn encode(
    net: &RankerNet,
    tokens: Tensor,
    examples: &[Example],
) -> candle_core::Result<Tensor> {
    let links = numbered(examples).flat_map(|(first, example)| {
        example
            .edges
            .iter()
            .map(move |edges| edges.iter().map(move |(to, kind)| (first + to, *kind)))
    });
    net.stack("graph", 3, tokens, &AttentionPattern(Links::new(links), 1 + 2 * HEADS))
}
