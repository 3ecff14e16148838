//! The KV tree, a prefix tree that records which token each slot of the KV cache holds and which
//! token precedes it.
//!
//! A node is a single token, and is identified by its slot. A sequence can therefore fork at any
//! token without splitting a block, and can be evicted one token at a time. Each path from the root
//! is a cached sequence, which is looked up by its token ids.
//!
//! A [`Cursor`] keeps its path in the cache. Other nodes stay until their slots are needed, and are
//! then evicted leaf first, in the order in which they were released.

use std::collections::{BTreeSet, HashMap};
use std::iter::successors;

/// The index of a slot in the KV cache, which also identifies the node in that slot.
pub type Slot = u32;

/// A reference to a path from the root, which keeps that path from being evicted. A cursor cannot
/// be copied, so [`KvTree::rewind`] releases each reference at most once.
#[derive(Debug, Default)]
pub struct Cursor(Option<Slot>);

impl Cursor {
    /// Returns the last node of the path, or `None` if the cursor is at the root.
    pub fn tip(&self) -> Option<Slot> {
        self.0
    }
}

#[derive(Debug)]
struct KvNode {
    token: u32,
    position: u32,
    parent: Option<Slot>,
    first_child: Option<Slot>,
    next_sibling: Option<Slot>,
    /// The links of a doubly linked list of all nodes that have this token.
    newer: Option<Slot>,
    older: Option<Slot>,
    /// A reference count: the cursors at this node, plus the children whose own counts are not
    /// zero.
    holds: u32,
    /// The tree's clock at the moment when `holds` last fell to zero.
    released: u64,
}

#[derive(Debug, Default)]
pub struct KvTree {
    capacity: usize,
    /// The nodes by slot. The vector grows with use, so a large cache costs nothing here until it
    /// fills.
    nodes: Vec<KvNode>,
    free: Vec<Slot>,
    first_root: Option<Slot>,
    /// The newest node with each token.
    newest: HashMap<u32, Slot>,
    /// The leaves that no cursor holds, ordered by when they were released.
    evictable: BTreeSet<(u64, Slot)>,
    held: usize,
    clock: u64,
}

impl KvTree {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// Returns the number of slots that are free or could be freed by eviction.
    pub fn available(&self) -> usize {
        self.capacity - self.held
    }

    /// One more than the highest slot ever used.
    pub fn extent(&self) -> usize {
        self.nodes.len()
    }

    pub fn token(&self, slot: Slot) -> u32 {
        self.node(slot).token
    }

    pub fn position(&self, slot: Slot) -> u32 {
        self.node(slot).position
    }

    /// The length of a cursor's path.
    pub fn depth(&self, cursor: &Cursor) -> usize {
        cursor.0.map_or(0, |tip| self.position(tip) as usize + 1)
    }

    pub fn parent(&self, slot: Slot) -> Option<Slot> {
        self.node(slot).parent
    }

    /// Iterates over a node and then its ancestors, up to the root.
    pub fn ancestry(&self, slot: Slot) -> impl Iterator<Item = Slot> {
        successors(Some(slot), |&slot| self.node(slot).parent)
    }

    /// Iterates over the children of `parent`, newest first. `None` stands for the root.
    pub fn children(&self, parent: Option<Slot>) -> impl Iterator<Item = Slot> {
        let first = parent.map_or(self.first_root, |parent| self.node(parent).first_child);
        successors(first, |&slot| self.node(slot).next_sibling)
    }

    pub fn child(&self, parent: Option<Slot>, token: u32) -> Option<Slot> {
        self.children(parent).find(|&child| self.token(child) == token)
    }

    /// The nodes that hold `token`, newest first.
    pub fn occurrences(&self, token: u32) -> impl Iterator<Item = Slot> {
        successors(self.newest.get(&token).copied(), |&slot| self.node(slot).older)
    }

    /// Returns a second cursor that holds the same path.
    pub fn fork(&mut self, cursor: &Cursor) -> Cursor {
        self.hold(cursor.0);
        Cursor(cursor.0)
    }

    /// Moves a cursor to any node.
    pub fn seek(&mut self, cursor: &mut Cursor, slot: Slot) {
        self.hold(Some(slot));
        self.release(cursor.0.replace(slot));
    }

    /// Moves a cursor back to the root. Its path stays cached for now.
    pub fn rewind(&mut self, cursor: &mut Cursor) {
        self.release(cursor.0.take());
    }

    /// Adds a node after the cursor and moves the cursor to it, evicting a leaf if the cache is
    /// full. Returns `None` if every slot is held.
    pub fn push(&mut self, cursor: &mut Cursor, token: u32) -> Option<Slot> {
        if self.free.is_empty() && self.nodes.len() == self.capacity {
            let &(_, oldest) = self.evictable.first()?;
            self.prune(oldest);
        }
        let slot = self.free.pop().unwrap_or(self.nodes.len() as Slot);
        let node = KvNode {
            token,
            position: self.depth(cursor) as u32,
            parent: cursor.0,
            first_child: None,
            next_sibling: self.first_child_mut(cursor.0).replace(slot),
            newer: None,
            older: self.newest.insert(token, slot),
            // The cursor's reference to the parent is transferred to the new node, so the parent's
            // count does not change.
            holds: 1,
            released: 0,
        };
        if let Some(older) = node.older {
            self.node_mut(older).newer = Some(slot);
        }
        match self.nodes.get_mut(slot as usize) {
            Some(place) => *place = node,
            None => self.nodes.push(node),
        }
        self.held += 1;
        cursor.0 = Some(slot);
        Some(slot)
    }

    /// Frees a node if it is a leaf that no cursor holds. Returns whether it was freed.
    pub fn prune(&mut self, slot: Slot) -> bool {
        let KvNode { token, parent, next_sibling, newer, older, released, .. } = *self.node(slot);
        if !self.evictable.remove(&(released, slot)) {
            return false;
        }
        let before = self.children(parent).take_while(|&child| child != slot).last();
        match before {
            Some(before) => self.node_mut(before).next_sibling = next_sibling,
            None => *self.first_child_mut(parent) = next_sibling,
        }
        match (newer, older) {
            (Some(newer), _) => self.node_mut(newer).older = older,
            (None, Some(older)) => _ = self.newest.insert(token, older),
            (None, None) => _ = self.newest.remove(&token),
        }
        if let Some(older) = older {
            self.node_mut(older).newer = newer;
        }
        self.free.push(slot);
        if let Some(parent) = parent {
            self.mark_if_evictable(parent);
        }
        true
    }

    /// Increments a node's reference count. It continues to the parent only if the node was not
    /// held before, so advancing a cursor by one token takes constant time.
    fn hold(&mut self, mut next: Option<Slot>) {
        while let Some(slot) = next {
            let node = &mut self.nodes[slot as usize];
            node.holds += 1;
            if node.holds > 1 {
                return;
            }
            self.held += 1;
            self.evictable.remove(&(node.released, slot));
            next = node.parent;
        }
    }

    fn release(&mut self, mut next: Option<Slot>) {
        self.clock += 1;
        while let Some(slot) = next {
            let node = &mut self.nodes[slot as usize];
            node.holds -= 1;
            if node.holds > 0 {
                return;
            }
            self.held -= 1;
            node.released = self.clock;
            next = node.parent;
            self.mark_if_evictable(slot);
        }
    }

    fn mark_if_evictable(&mut self, slot: Slot) {
        if let KvNode { holds: 0, first_child: None, released, .. } = *self.node(slot) {
            self.evictable.insert((released, slot));
        }
    }

    fn node(&self, slot: Slot) -> &KvNode {
        &self.nodes[slot as usize]
    }

    fn node_mut(&mut self, slot: Slot) -> &mut KvNode {
        &mut self.nodes[slot as usize]
    }

    fn first_child_mut(&mut self, parent: Option<Slot>) -> &mut Option<Slot> {
        match parent {
            Some(parent) => &mut self.node_mut(parent).first_child,
            None => &mut self.first_root,
        }
    }

    /// Panics unless the indexes agree with the links between nodes, and the reference counts agree
    /// with `cursors`.
    #[cfg(any(test, feature = "internals"))]
    pub fn check_integrity<'a>(&self, cursors: impl Iterator<Item = &'a Cursor>) {
        let tips: Vec<Slot> = cursors.filter_map(Cursor::tip).collect();
        let mut live = Vec::new();
        let mut unvisited = vec![None];
        while let Some(parent) = unvisited.pop() {
            for slot in self.children(parent) {
                assert_eq!(self.node(slot).parent, parent);
                assert_eq!(
                    self.position(slot),
                    parent.map_or(0, |parent| self.position(parent) + 1)
                );
                live.push(slot);
                unvisited.push(Some(slot));
            }
        }
        let mut all = [&live[..], &self.free].concat();
        all.sort_unstable();
        assert!(all.into_iter().eq(0..self.nodes.len() as Slot), "each slot is live or free, once");
        assert!(self.nodes.len() <= self.capacity);

        let is_held = |slot: &Slot| self.node(*slot).holds > 0;
        for &slot in &live {
            let node = self.node(slot);
            let here = tips.iter().filter(|&&tip| tip == slot).count();
            assert_eq!(
                node.holds as usize,
                here + self.children(Some(slot)).filter(is_held).count()
            );
            let evictable = node.holds == 0 && node.first_child.is_none();
            assert_eq!(self.evictable.contains(&(node.released, slot)), evictable);
            assert!(self.occurrences(node.token).any(|found| found == slot));
        }
        assert!(tips.iter().all(|tip| live.contains(tip)));
        assert!(self.evictable.iter().all(|(_, slot)| live.contains(slot)));
        assert_eq!(self.held, live.iter().copied().filter(is_held).count());
        assert_eq!(
            self.newest.keys().flat_map(|&token| self.occurrences(token)).count(),
            live.len()
        );
    }
}

#[cfg(test)]
mod tests;
