//! A cache of CUDA graphs, with one for each shape of step. Each node of a graph takes device
//! memory, and the graphs of a large model would not all fit, so the least recently used are
//! evicted.

use super::driver::{Driver, GpuCommand, Graph};
use super::step::Shape;

pub struct Graphs {
    /// The most recently used is last.
    cached: Vec<CachedGraph>,
    max_nodes: usize,
}

struct CachedGraph {
    shape: Shape,
    nodes: usize,
    graph: Box<dyn Graph>,
}

impl Graphs {
    pub fn new(max_nodes: usize) -> Self {
        Self { cached: Vec::new(), max_nodes }
    }

    pub fn get(&mut self, shape: Shape) -> Option<&dyn Graph> {
        let at = self.cached.iter().position(|cached| cached.shape == shape)?;
        self.cached[at..].rotate_left(1);
        self.cached.last().map(|cached| &*cached.graph)
    }

    /// Drops all graphs. They contain buffer addresses, so this must be called whenever a buffer is
    /// reallocated.
    pub fn clear(&mut self) {
        self.cached.clear();
    }

    /// Records a graph for `shape`. A step gives the same result without a graph, so a failure is
    /// not an error. Its most likely cause is a lack of memory, so it halves the cache's capacity.
    /// If the GPU has really failed, the next download reports that.
    ///
    /// # Safety
    /// As for [`Driver::record`], until the next [`clear`](Self::clear).
    pub unsafe fn record(&mut self, driver: &dyn Driver, shape: Shape, commands: &[GpuCommand]) {
        let nodes = commands.len();
        if !(1..=self.max_nodes).contains(&nodes) {
            return;
        }
        self.shrink_to(self.max_nodes - nodes);
        // SAFETY: the caller guarantees the validity of the commands.
        match unsafe { driver.record(commands) } {
            Ok(graph) => self.cached.push(CachedGraph { shape, nodes, graph }),
            Err(_) => {
                self.max_nodes = (self.nodes() + nodes) / 2;
                self.shrink_to(self.max_nodes);
            }
        }
    }

    fn nodes(&self) -> usize {
        self.cached.iter().map(|cached| cached.nodes).sum()
    }

    fn shrink_to(&mut self, nodes: usize) {
        while self.nodes() > nodes {
            self.cached.remove(0);
        }
    }
}
