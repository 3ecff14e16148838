//! The Tree-Transformer encoder (Wang et al., arXiv 2208.08643). In the bottom-up pass, siblings
//! attend to each other and then their parent attends to them. In the top-down pass, each node is
//! combined with its parent. All nodes of one depth are processed as one batch.

use candle_core::{Result, Tensor};

use crate::learn::attention::Links;
use crate::learn::ranker::example::{Example, bucket};
use crate::learn::ranker::net::{AttentionPattern, RankerNet, WIDTH, norm};
use crate::learn::rowwise::pool;

/// The syntax nodes at one depth, in an order that keeps siblings adjacent.
#[derive(Default)]
struct TreeLevel {
    features: Vec<Vec<usize>>,
    /// Indices into the level above.
    parents: Vec<usize>,
}

pub fn encode(net: &RankerNet, examples: &[Example]) -> Result<Tensor> {
    let mut levels = Vec::<TreeLevel>::new();
    let mut tokens = Vec::new();
    for example in examples {
        let mut features = example.features().into_iter();
        let mut numbers = Vec::new();
        for node in &example.ast {
            levels.resize_with(levels.len().max(node.depth + 1), TreeLevel::default);
            let level = &mut levels[node.depth];
            let own = node.is_token.then(|| features.next());
            numbers.push(level.features.len());
            tokens.extend(node.is_token.then_some((node.depth, level.features.len())));
            level.features.push(own.flatten().unwrap_or(vec![bucket(b'k', &node.kind)]));
            level.parents.extend(node.parent.map(|parent| numbers[parent]));
        }
    }
    let mut starts = vec![0];
    levels.iter().for_each(|it| starts.push(starts[starts.len() - 1] + it.features.len()));
    let embedded = net.embed(levels.iter().flat_map(|it| it.features.clone()).collect())?;

    let mut states = Vec::<Tensor>::new();
    for (depth, level) in levels.iter().enumerate().rev() {
        let mut x = embedded.narrow(0, starts[depth], level.features.len())?;
        if let Some(children) = states.last() {
            x = attend_to_children(net, &x, children, &levels[depth + 1].parents)?;
        }
        if depth > 0 {
            let families =
                AttentionPattern::runs(level.parents.chunk_by(PartialEq::eq).map(<[_]>::len));
            x = net.block("siblings", &x, None, &families)?;
        }
        states.push(x);
    }
    states.reverse();
    for depth in 1..levels.len() {
        let above = net.linear("down.parent", &norm(&states[depth - 1])?, WIDTH)?;
        let above = pool(&above, levels[depth].parents.iter().map(|&it| vec![it]).collect())?;
        states[depth] = net.feed("down", &(&states[depth] + above)?)?;
    }
    let rows = tokens.into_iter().map(|(depth, number)| vec![starts[depth] + number]);
    pool(&Tensor::cat(&states, 0)?, rows.collect())
}

/// Returns the `nodes` of a level, after those that have `children` have attended to them.
fn attend_to_children(
    net: &RankerNet,
    nodes: &Tensor,
    children: &Tensor,
    parents: &[usize],
) -> Result<Tensor> {
    let families = Vec::from_iter(parents.chunk_by(PartialEq::eq));
    let mut rows = 0..;
    let links = families
        .iter()
        .map(|it| Vec::from_iter(rows.by_ref().take(it.len()).zip(std::iter::repeat(0))));
    let pattern = AttentionPattern(Links::new(links), 1);
    let inner = pool(nodes, families.iter().map(|it| vec![it[0]]).collect())?;
    let gains = (net.block("parent", &inner, Some(children), &pattern)? - inner)?;
    let mut own = vec![Vec::new(); nodes.dim(0)?];
    families.iter().enumerate().for_each(|(family, it)| own[it[0]].push(family));
    nodes + pool(&gains, own)?
}
