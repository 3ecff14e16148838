//! HiT's hierarchy embedding (Zhang et al., arXiv 2303.07826): a small Transformer over the kinds
//! of node on each token's path from the root.

use std::collections::HashMap;

use candle_core::{Result, Tensor};

use crate::learn::ranker::example::{Example, bucket};
use crate::learn::ranker::net::{AttentionPattern, RankerNet, WIDTH, norm};
use crate::learn::rowwise::pool;

const PATH_WIDTH: usize = 64;
/// A path is truncated to this many nodes, keeping those nearest to the token.
const LONGEST: usize = 16;

/// Returns the path embedding to add to each token's embedding. Adding them is equivalent to
/// concatenating the two and projecting the result.
pub fn paths(net: &RankerNet, examples: &[Example]) -> Result<Tensor> {
    // Many tokens have the same path, which is encoded once.
    let mut numbers = HashMap::new();
    let mut paths = Vec::new();
    let mut parts = [vec![], vec![]];
    for Example { ast, tokens, .. } in examples {
        for &token in tokens {
            let upward = std::iter::successors(ast[token].parent, |&it| ast[it].parent);
            let kinds = Vec::from_iter(upward.map(|it| ast[it].kind.as_str()));
            let statement = kinds.iter().position(|it| is_statement(it)).unwrap_or(0);
            let (local, global) = kinds.split_at(kinds.len().min(statement + 1));
            for (part, kinds) in parts.iter_mut().zip([local, global]) {
                let path = Vec::from_iter(kinds.iter().take(LONGEST).map(|it| bucket(b'k', it)));
                let number = numbers.entry(path).or_insert_with_key(|path| {
                    paths.push(path.clone());
                    paths.len() - 1
                });
                part.push(vec![*number]);
            }
        }
    }
    let nodes = net.embed(paths.iter().flatten().map(|&kind| vec![kind]).collect())?;
    let nodes = net.linear("path.input", &nodes, PATH_WIDTH)?;
    let nodes = net.stack("path", 2, nodes, &AttentionPattern::runs(paths.iter().map(Vec::len)))?;
    let mut rows = 0..;
    let each = paths.iter().map(|path| rows.by_ref().take(path.len()).collect());
    // The nodes of a path are summed, which after normalisation is the same as taking their mean.
    let means = (norm(&pool(&nodes, each.collect())?)? * 0.3)?;
    let [local, global] = parts;
    pool(&net.linear("path.local", &means, WIDTH)?, local)?
        + pool(&net.linear("path.global", &means, WIDTH)?, global)?
}

fn is_statement(kind: &str) -> bool {
    ["statement", "declaration", "definition", "item"].iter().any(|end| kind.ends_with(end))
}
