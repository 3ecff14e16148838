//! The cache bookkeeping for models with recurrent layers.
//!
//! A recurrent layer summarises the past in a *state*, which is too large to store for every token.
//! Each token instead leaves a smaller *trace* of its update. To compute a row, the model needs a
//! state at some ancestor in the KV tree and the *trail*, which is the traces of all nodes since
//! that ancestor. *Folding* applies a trail to a state to make a new state.
//!
//! States and traces are both far larger than a KV slot, so only recent nodes have traces and only
//! a few have states. A branch whose traces have been evicted goes back to a node that it can
//! resume from, and computes the rest again.
//!
//! Branches reserve space from the oldest to the youngest, and may evict only what no older branch
//! has reserved in the same step. The oldest branch therefore always gets its row.

use std::collections::HashMap;

use super::tree::{KvTree, Slot};
use crate::ops::{NOTHING, Plan, Recall, WINDOW};

/// States are made only at multiples of this many positions, so that nearby forks share the same
/// state. A fold also stays this far behind its row, which is further than a rejected draft can
/// rewind.
const SPACING: usize = 32;
/// A trail that is longer than this costs a row more than a state does, so it is folded if a state
/// is available.
const LONG_TRAIL: usize = 96;

pub struct RecurrentCache {
    /// The trace and the state of each node, indexed by slot.
    nodes: Vec<NodeEntry>,
    traces: Vec<Trace>,
    free: Vec<u32>,
    /// The position of the circular scan for a trace to evict. The scan reaches the oldest traces
    /// first.
    clock_hand: usize,
    states: Vec<Option<State>>,
    /// The longest trail that can be folded. The limit leaves one trace free for the row itself.
    farthest: usize,
    steps: u64,
    rows: u64,
    /// The recalls of the current step. Their `row` fields hold slots until `complete` replaces
    /// those with row numbers.
    recalls: Vec<Recall>,
    trails: Vec<u32>,
    windows: HashMap<Slot, [u32; WINDOW]>,
}

#[derive(Default, Clone, Copy)]
struct NodeEntry {
    trace: Option<u32>,
    state: Option<u32>,
}

#[derive(Default, Clone)]
struct Trace {
    node: Option<Slot>,
    /// The last step that read or wrote it.
    step: u64,
    /// The number of states that keep this trace from eviction, because the convolution of the row
    /// after the state reads it.
    pins: u32,
}

struct State {
    node: Slot,
    depth: u32,
    /// The nearest state among this one's ancestors.
    above: Option<u32>,
    pinned: [u32; WINDOW - 1],
    /// The last step that used this state. `branch` is the first branch that used it in that step,
    /// and `rows` is the cache's row counter at its last use.
    step: u64,
    branch: usize,
    rows: u64,
    /// The step that made it.
    made: u64,
}

/// The resources that have been reserved for one more row.
pub struct Reservation {
    recall: Recall,
    window: [u32; WINDOW],
    is_new_node: bool,
}

impl RecurrentCache {
    /// Creates a cache of the given size. Returns `None` for a model with no recurrent layers,
    /// which has no traces.
    pub fn new(traces: usize, states: usize) -> Option<Self> {
        (traces > 0).then(|| {
            let farthest = traces - states * (WINDOW - 1) - 1;
            assert!(states > 0 && farthest > Recall::LONGEST_TRAIL);
            Self {
                nodes: Vec::new(),
                traces: vec![Trace::default(); traces],
                free: (0..traces as u32).rev().collect(),
                clock_hand: 0,
                states: (0..states).map(|_| None).collect(),
                farthest,
                steps: 2,
                rows: 0,
                recalls: Vec::new(),
                trails: Vec::new(),
                windows: HashMap::new(),
            }
        })
    }

    /// Returns the deepest node on the path to `tip` after which a row can be computed from the
    /// cached states and traces.
    pub fn last_resumable(&self, tree: &KvTree, tip: Option<Slot>) -> Option<Slot> {
        let mut last = tip;
        let mut trail = 0;
        for slot in tree.ancestry(tip?) {
            match self.entry(slot) {
                NodeEntry { state: Some(_), .. } => break,
                NodeEntry { trace: None, .. } => (last, trail) = (tree.parent(slot), 0),
                _ if trail == self.farthest => last = last.and_then(|last| tree.parent(last)),
                _ => trail += 1,
            }
        }
        last
    }

    /// Reserves what `branch` needs to compute a row after `parent`. `cached` is the row's node if
    /// that already exists. Returns `None` if the row cannot be computed in this step.
    pub fn make_room(
        &mut self,
        tree: &KvTree,
        parent: Option<Slot>,
        cached: Option<Slot>,
        branch: usize,
    ) -> Option<Reservation> {
        let ancestry = || parent.into_iter().flat_map(|parent| tree.ancestry(parent));
        let since = ancestry().take_while(|&slot| self.entry(slot).state.is_none());
        let mut trail: Vec<_> = since
            .take(self.farthest + 1)
            .map(|slot| self.entry(slot).trace)
            .collect::<Option<_>>()?;
        if trail.len() > self.farthest {
            return None;
        }
        trail.reverse();
        let mut state = ancestry().nth(trail.len()).and_then(|slot| self.entry(slot).state);
        let mut window = [NOTHING; WINDOW];
        for (place, slot) in window[..WINDOW - 1].iter_mut().rev().zip(ancestry()) {
            *place = self.entry(slot).trace.expect("it is in the trail, or its state pins it");
        }
        for &trace in trail.iter().chain(&window).filter(|&&trace| trace != NOTHING) {
            self.traces[trace as usize].step = self.steps;
        }
        state.inspect(|&state| self.use_state(state, branch));

        let must_fold = trail.len() > Recall::LONGEST_TRAIL;
        match (trail.len() > LONG_TRAIL).then(|| self.cheapest_state(branch, must_fold)).flatten() {
            Some(into) => {
                let folded = trail.len() / SPACING * SPACING - SPACING;
                self.fold(tree, state, trail.drain(..folded).as_slice(), into, branch);
                state = Some(into);
            }
            None if must_fold => return None,
            None => {}
        }
        let own = cached.and_then(|slot| self.entry(slot).trace).or_else(|| self.take_trace())?;
        window[WINDOW - 1] = own;
        self.traces[own as usize].step = self.steps;
        Some(Reservation {
            recall: self.recall(state, &trail, NOTHING),
            window,
            is_new_node: cached.is_none(),
        })
    }

    pub fn add_row(
        &mut self,
        Reservation { recall, window, is_new_node }: Reservation,
        slot: Slot,
    ) {
        if is_new_node {
            self.forget(slot);
        }
        self.nodes.resize(self.nodes.len().max(slot as usize + 1), NodeEntry::default());
        let own = window[WINDOW - 1];
        self.nodes[slot as usize].trace = Some(own);
        self.traces[own as usize].node = Some(slot);
        self.recalls.push(Recall { row: slot, ..recall });
        self.windows.insert(slot, window);
        self.rows += 1;
    }

    /// Frees the trace and the state of a node that has been removed from the tree.
    pub fn forget(&mut self, slot: Slot) {
        let NodeEntry { trace, state } = self.entry(slot);
        state.inspect(|&state| self.evict_state(state));
        if let Some(trace) = trace {
            self.nodes[slot as usize].trace = None;
            self.traces[trace as usize].node = None;
            self.free.push(trace);
        }
    }

    /// Finishes the current step by adding its recalls, trails and convolution windows to the plan.
    pub fn complete(&mut self, plan: &mut Plan) {
        let rows: HashMap<Slot, u32> = plan.slots.iter().copied().zip(0..).collect();
        plan.windows = plan.slots.iter().map(|slot| self.windows[slot]).collect();
        plan.recalls = std::mem::take(&mut self.recalls);
        plan.trails = std::mem::take(&mut self.trails);
        plan.recalls
            .iter_mut()
            .filter(|it| it.row != NOTHING)
            .for_each(|it| it.row = rows[&it.row]);
        self.windows.clear();
        self.steps += 1;
    }

    fn entry(&self, slot: Slot) -> NodeEntry {
        self.nodes.get(slot as usize).copied().unwrap_or_default()
    }

    fn recall(&mut self, state: Option<u32>, trail: &[u32], into: u32) -> Recall {
        let first_trace = self.trails.len() as u32;
        let trace_count = trail.len() as u32;
        self.trails.extend(trail);
        Recall { state: state.unwrap_or(NOTHING), first_trace, trace_count, row: NOTHING, into }
    }

    /// Takes a free trace, or evicts one. Traces that the previous step used are evicted last,
    /// because younger branches that have not reserved yet probably need them.
    fn take_trace(&mut self) -> Option<u32> {
        self.free.pop().or_else(|| {
            let count = self.traces.len();
            let older_than = |step| {
                let mut ring = (self.clock_hand..count).chain(0..self.clock_hand);
                ring.find(|&index| self.traces[index].pins == 0 && self.traces[index].step < step)
            };
            let index = older_than(self.steps - 1).or_else(|| older_than(self.steps))?;
            self.clock_hand = (index + 1) % count;
            self.traces[index].node.take().inspect(|&node| self.nodes[node as usize].trace = None);
            Some(index as u32)
        })
    }

    fn use_state(&mut self, index: u32, branch: usize) {
        let state = self.states[index as usize].as_mut().expect("a node names only a live state");
        if state.step < self.steps {
            state.step = self.steps;
            state.branch = branch;
        }
        state.rows = self.rows;
    }

    /// Schedules a fold of `trail` onto the state `from`, and stores the result as the state
    /// `into`.
    fn fold(&mut self, tree: &KvTree, from: Option<u32>, trail: &[u32], into: u32, branch: usize) {
        let replaced = self.states[into as usize].as_ref();
        let above = if from == Some(into) { replaced.and_then(|state| state.above) } else { from };
        self.evict_state(into);

        let pinned = *trail.last_chunk().expect("a fold is of many traces");
        let node =
            self.traces[trail[trail.len() - 1] as usize].node.expect("a trail's traces have nodes");
        let depth = tree.position(node) + 1;
        let step = self.steps;
        let rows = self.rows;
        let state = self.states[into as usize].insert(State {
            node,
            depth,
            above,
            pinned,
            step,
            branch,
            rows,
            made: step,
        });
        state.pinned.iter().for_each(|&trace| self.traces[trace as usize].pins += 1);
        self.nodes[node as usize].state = Some(into);
        let recall = self.recall(from, trail, into);
        self.recalls.push(recall);
    }

    /// Chooses the state to replace. A state's value is the number of rows that it saves, divided
    /// by the number of rows since it was last used. This thins out the states of a long prompt
    /// evenly, whereas evicting the oldest would leave none near its start. A state that a younger
    /// branch may be using is chosen last, and only if `is_required`.
    fn cheapest_state(&self, branch: usize, is_required: bool) -> Option<u32> {
        let worth = |state: &Option<State>| {
            let Some(state) = state else { return Some((false, 0)) };
            let above = state.above.and_then(|above| self.states[above as usize].as_ref());
            let saved = u64::from(state.depth - above.map_or(0, |above| above.depth));
            let is_in_use = state.step + 1 >= self.steps && state.made < self.steps;
            let is_used_by_older_branch = state.step == self.steps && state.branch != branch;
            (!is_used_by_older_branch && (is_required || !is_in_use))
                .then(|| (is_in_use, 1 + (saved << 24) / (1 + self.rows - state.rows)))
        };
        let candidates =
            self.states.iter().zip(0..).filter_map(|(state, index)| Some((worth(state)?, index)));
        candidates.min().map(|(_, index)| index)
    }

    fn evict_state(&mut self, index: u32) {
        let Some(state) = self.states[index as usize].take() else { return };
        self.nodes[state.node as usize].state = None;
        state.pinned.iter().for_each(|&trace| self.traces[trace as usize].pins -= 1);
        let below = self.states.iter_mut().flatten().filter(|other| other.above == Some(index));
        below.for_each(|other| other.above = state.above);
    }
}
