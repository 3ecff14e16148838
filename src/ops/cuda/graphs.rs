//! The recorded steps. A graph takes device memory for each of its nodes, and a large model has
//! more shapes than that memory would hold, so those that were replayed longest ago make way.

use super::driver::{Command, Driver, Graph};
use super::step::Shape;

pub struct Graphs {
    /// The most recently used is last.
    kept: Vec<Kept>,
    most_nodes: usize,
}

struct Kept {
    shape: Shape,
    nodes: usize,
    graph: Box<dyn Graph>,
}

impl Graphs {
    pub fn new(most_nodes: usize) -> Self {
        Self { kept: Vec::new(), most_nodes }
    }

    pub fn get(&mut self, shape: Shape) -> Option<&dyn Graph> {
        let at = self.kept.iter().position(|kept| kept.shape == shape)?;
        self.kept[at..].rotate_left(1);
        self.kept.last().map(|kept| &*kept.graph)
    }

    /// They hold addresses, so this is due whenever a buffer moves.
    pub fn clear(&mut self) {
        self.kept.clear();
    }

    /// A step needs no graph to be right. So a failure, which is most likely a want of memory, only
    /// halves the room for graphs. A card that has really failed says so at the next download.
    ///
    /// # Safety
    /// As for [`Driver::record`], until the next [`clear`](Self::clear).
    pub unsafe fn record(&mut self, driver: &dyn Driver, shape: Shape, commands: &[Command]) {
        let nodes = commands.len();
        if !(1..=self.most_nodes).contains(&nodes) {
            return;
        }
        self.shrink_to(self.most_nodes - nodes);
        // SAFETY: the caller vouches for the commands.
        match unsafe { driver.record(commands) } {
            Ok(graph) => self.kept.push(Kept { shape, nodes, graph }),
            Err(_) => {
                self.most_nodes = (self.nodes() + nodes) / 2;
                self.shrink_to(self.most_nodes);
            }
        }
    }

    fn nodes(&self) -> usize {
        self.kept.iter().map(|kept| kept.nodes).sum()
    }

    fn shrink_to(&mut self, nodes: usize) {
        while self.nodes() > nodes {
            self.kept.remove(0);
        }
    }
}
