//! Estimates which functions each test reaches.
//!
//! The call graph matches calls to functions by name alone, so each edge has a likelihood instead
//! of being certain.

use std::collections::HashMap;

use rayon::prelude::*;

use super::index::SourceIndex;
use crate::source::Function;

/// The factor by which a likelihood shrinks with each call.
const HOP: f64 = 0.8;
/// A name that is only mentioned may be a callback, or an unrelated variable.
const MENTIONED: f64 = 0.4;
/// Naming a class runs some of its constructors and operators.
const IMPLICIT: f64 = 0.6;
const NEGLIGIBLE: f64 = 0.03;
/// A name with more definitions than this is too ambiguous to follow.
const MOST_NAMESAKES: usize = 64;
/// If there are more tests than this, only a sample of them is followed through the graph.
const MOST_TESTS: usize = 3000;
/// The tests that one thread follows at a time. The number is fixed, so that sums are added in the same
/// order on any machine.
const TESTS_PER_TASK: usize = 64;
/// The names of constructors, in the languages that do not name one after its class.
const CONSTRUCTORS: [&str; 4] = ["__init__", "__new__", "__post_init__", "constructor"];

/// A function, as its file's position in the index and its own position in that file's outline.
pub type Node = (usize, usize);
pub type Reach = HashMap<Node, f64>;

pub struct CallGraph {
    edges: HashMap<Node, Vec<(Node, f64)>>,
    /// The functions other than tests, by their names.
    by_name: HashMap<String, Vec<Node>>,
    /// The constructors of each class, by its name.
    constructors: HashMap<String, Vec<Node>>,
}

impl SourceIndex {
    pub fn function(&self, (file, function): Node) -> &Function {
        &self.0[file].outline.functions[function]
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        self.0.iter().enumerate().flat_map(|(file, it)| {
            (0..it.outline.functions.len()).map(move |function| (file, function))
        })
    }
}

impl CallGraph {
    pub fn new(index: &SourceIndex) -> Self {
        let mut by_name = HashMap::<String, Vec<Node>>::new();
        let mut constructors = HashMap::<String, Vec<Node>>::new();
        let mut by_class = HashMap::<&str, Vec<Node>>::new();
        for (node, function) in
            index.nodes().map(|node| (node, index.function(node))).filter(|(_, it)| !it.is_test)
        {
            by_name.entry(function.name.clone()).or_default().push(node);
            if function.is_implicit
                && let Some(class) = function.class.as_deref()
            {
                by_class.entry(class).or_default().push(node);
                if CONSTRUCTORS.contains(&function.name.as_str()) {
                    constructors.entry(class.into()).or_default().push(node);
                }
            }
            // A component's markup calls its functions.
            if let Some(component) = index.0[node.0].component_name() {
                by_class.entry(component).or_default().push(node);
            }
        }
        // A module's default export goes by whatever name its importer likes.
        let unnamed: Vec<_> =
            ["exports", "default"].iter().filter_map(|&name| by_name.get(name)).flatten().collect();
        let edges = |node: Node| {
            let caller = index.function(node);
            let mut edges = Vec::new();
            let is_near = |callee: &Node| match &index.function(*callee).class {
                Some(class) => {
                    caller.class.as_ref() == Some(class) || caller.uses.contains_key(class)
                }
                None => callee.0 == node.0,
            };
            for (name, &is_called) in &caller.uses {
                let namesakes = by_name
                    .get(name.as_str())
                    .map_or(&[][..], |all| if all.len() > MOST_NAMESAKES { &[] } else { all });
                let far = if namesakes.iter().any(is_near) { 0.3 } else { 1.0 }
                    / (namesakes.len() as f64).sqrt();
                let likelihood = |callee: &Node| if is_called { 1.0 } else { MENTIONED } * if is_near(callee) { 1.0 } else { far };
                edges.extend(namesakes.iter().map(|callee| (*callee, likelihood(callee))));
                edges.extend(
                    by_class
                        .get(name.as_str())
                        .into_iter()
                        .flatten()
                        .map(|callee| (*callee, IMPLICIT)),
                );
            }
            edges.extend(
                unnamed
                    .iter()
                    .filter(|callee| caller.is_test && index.function(***callee).class.is_none())
                    .map(|callee| (**callee, 1.0 / unnamed.len() as f64)),
            );
            (node, edges)
        };
        let edges = index.nodes().map(edges).collect();
        Self { edges, by_name, constructors }
    }

    /// The functions that have a name, other than tests.
    pub fn named(&self, name: &str) -> &[Node] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// The functions and constructors that a call of `name` may run.
    pub fn called_by_name(&self, name: &str) -> Vec<Node> {
        let constructors = self.constructors.get(name).into_iter().flatten();
        self.named(name).iter().chain(constructors).copied().collect()
    }

    /// The functions that `caller` may call, each with the likelihood that it does.
    pub fn callees(&self, caller: Node) -> &[(Node, f64)] {
        &self.edges[&caller]
    }

    /// The likelihood of the best path to each function from any of `starts`.
    pub fn reach(&self, starts: impl IntoIterator<Item = Node>) -> Reach {
        let mut reach: Reach = starts.into_iter().map(|node| (node, 1.0)).collect();
        let mut front: std::collections::VecDeque<_> = reach.keys().copied().collect();
        while let Some(caller) = front.pop_front() {
            let so_far = reach[&caller];
            for &(callee, likelihood) in self.callees(caller) {
                let through = so_far * likelihood * HOP;
                if through > NEGLIGIBLE && reach.get(&callee).is_none_or(|&known| through > known) {
                    reach.insert(callee, through);
                    front.push_back(callee);
                }
            }
        }
        reach
    }

    /// For each function, the likelihood that a test reaches it, summed over all tests.
    pub fn exposure(&self, index: &SourceIndex) -> Reach {
        let tests = Vec::from_iter(index.nodes().filter(|&node| index.function(node).is_test));
        let stride = tests.len().div_ceil(MOST_TESTS).max(1);
        let sample = Vec::from_iter(tests.into_iter().step_by(stride));
        let parts = sample.par_chunks(TESTS_PER_TASK);
        let parts = parts.map(|tests| summed(tests.iter().flat_map(|&test| self.reach([test]))));
        let parts = parts.collect::<Vec<_>>().into_iter().flatten();
        summed(parts.map(|(node, likelihood)| (node, likelihood * stride as f64)))
    }
}

fn summed(likelihoods: impl Iterator<Item = (Node, f64)>) -> Reach {
    let mut sums = Reach::new();
    likelihoods.for_each(|(node, likelihood)| *sums.entry(node).or_default() += likelihood);
    sums
}
