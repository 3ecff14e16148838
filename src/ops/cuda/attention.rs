//! Divides a plan's attention into tasks of similar size for kernels/attention.cuh.
//!
//! Rows are listed depth first, so the rows that may read a key are always consecutive. That holds
//! for both the causal mask and the separation of branches. The tree can therefore be flattened
//! into one list of keys, each with a range of rows that read it, and the list is cut into full
//! tiles regardless of where segments end.
//!
//! A *band* is as many consecutive rows as one thread block takes. It visits only the tiles that
//! one of its rows reads, and loads each of them once for all its rows.

use std::cmp::Reverse;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::ops::Plan;

/// The number of queries that one thread block takes.
pub const QUERY_TILE: usize = 64;
pub const KEY_TILE: usize = 64;

/// A range of rows. It is empty unless `first < end`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    first: u16,
    end: u16,
}

impl Span {
    fn new(rows: Range<usize>) -> Self {
        Self { first: rows.start as u16, end: rows.end as u16 }
    }

    fn rows(self) -> Range<usize> {
        self.first.into()..self.end.into()
    }

    fn common(self, other: Self) -> Self {
        Self { first: self.first.max(other.first), end: self.end.min(other.end) }
    }

    fn hull(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), end: self.end.max(other.end) }
    }
}

/// The empty span. Its hull with any other span is that other span.
const NO_ROWS: Span = Span { first: u16::MAX, end: 0 };

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    slot: u32,
    readers: Span,
}

/// A tile of keys that a task reads.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Visit {
    first_key: u32,
    /// A span that includes every row that reads any key of the tile.
    any: Span,
    /// The rows that read every key of the tile, and so need no mask.
    all: Span,
}

/// The work of one thread block, which is repeated for each KV head. It writes a partial result for
/// each of its rows.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BlockTask {
    rows: Span,
    first_visit: u32,
    visit_count: u32,
    first_partial: u32,
}

#[derive(Debug, Default)]
pub struct Work {
    /// The keys, padded to whole tiles.
    pub keys: Vec<Key>,
    pub visits: Vec<Visit>,
    /// The tasks, longest first. The GPU starts them in order, so the short ones fill the gaps at
    /// the end.
    pub tasks: Vec<BlockTask>,
    /// Row `r` has the partials `merges[merge_starts[r]..merge_starts[r + 1]]`.
    pub merge_starts: Vec<u32>,
    pub merges: Vec<u32>,
}

/// How attention is divided among thread blocks. It limits the number of tasks and partial results
/// for a tree of any depth, so their buffers can be allocated in advance.
#[derive(Debug, Clone, Copy)]
pub struct Division {
    /// The number of rows whose queries for one KV head fill a thread block.
    pub band: usize,
    /// The number of tasks that keeps the whole GPU busy. Bands are split along their keys until
    /// there are about this many.
    pub wanted: usize,
}

impl Division {
    pub fn max_tasks(self, rows: usize) -> usize {
        rows.div_ceil(self.band) + self.wanted
    }

    pub fn max_partials(self, rows: usize) -> usize {
        self.max_tasks(rows) * self.band
    }

    /// Divides the plan into tasks. `padded_rows` must be at least the plan's row count.
    pub fn work(self, plan: &Plan, padded_rows: usize) -> Work {
        let mut work = Work { keys: flatten(plan), ..Work::default() };
        let tiles: Vec<_> = work.keys.chunks(KEY_TILE).enumerate().map(tile).collect();
        let mut bands = Vec::new();
        for first in (0..plan.rows()).step_by(self.band) {
            let band = Span::new(first..plan.rows().min(first + self.band));
            let start = work.visits.len();
            work.visits
                .extend(tiles.iter().filter(|tile| !tile.any.common(band).rows().is_empty()));
            bands.push((band, start..work.visits.len()));
        }

        let mut partials = 0;
        for (band, visits) in bands {
            let count = visits.len();
            let parts = (count * self.wanted / work.visits.len().max(1)).max(1).min(count);
            for part in 0..parts {
                let [start, end] = [part, part + 1].map(|part| visits.start + count * part / parts);
                let readers = work.visits[start..end].iter().map(|visit| visit.any);
                let rows = readers.fold(NO_ROWS, Span::hull).common(band);
                let first_visit = start as u32;
                let visit_count = (end - start) as u32;
                work.tasks.push(BlockTask {
                    rows,
                    first_visit,
                    visit_count,
                    first_partial: partials,
                });
                partials += rows.rows().len() as u32;
            }
        }
        work.tasks.sort_by_key(|task| Reverse(task.visit_count));

        let mut owned: Vec<(usize, u32)> =
            work.tasks.iter().flat_map(|task| task.rows.rows().zip(task.first_partial..)).collect();
        owned.sort();
        let start = |row| owned.partition_point(|&(owner, _)| owner < row) as u32;
        work.merge_starts = (0..=padded_rows).map(start).collect();
        work.merges = owned.iter().map(|&(_, partial)| partial).collect();
        work
    }
}

fn flatten(plan: &Plan) -> Vec<Key> {
    let mut keys = Vec::with_capacity(plan.keys.len() + KEY_TILE);
    for segment in &plan.segments {
        // The segment's own rows are listed first, in order of position, and its descendants all
        // come after its last key. So the readers of each key are a suffix of the segment's rows.
        let mut readers = segment.rows();
        for (&slot, position) in plan.keys[segment.keys()].iter().zip(segment.position..) {
            while !readers.is_empty() && plan.positions[readers.start] < position {
                readers.start += 1;
            }
            keys.push(Key { slot, readers: Span::new(readers.clone()) });
        }
    }
    // The kernel loads padding and multiplies it by zero. An unwritten slot could hold NaN, so
    // padding repeats a slot that has been written.
    if let Some(&last) = keys.last() {
        keys.resize(keys.len().next_multiple_of(KEY_TILE), Key { readers: NO_ROWS, ..last });
    }
    keys
}

fn tile((index, keys): (usize, &[Key])) -> Visit {
    let readers = || keys.iter().map(|key| key.readers);
    Visit {
        first_key: (index * KEY_TILE) as u32,
        any: readers().fold(NO_ROWS, Span::hull),
        all: readers().fold(keys[0].readers, Span::common),
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::ops::Segment;
    use crate::ops::check::Tree;

    /// Returns the slots that the kernel would attend to for a row, by following the row's partial
    /// results.
    fn seen(work: &Work, row: usize) -> Vec<u32> {
        let merges = work.merge_starts[row] as usize..work.merge_starts[row + 1] as usize;
        let mut slots = Vec::new();
        for &partial in &work.merges[merges] {
            let writes = |task: &&BlockTask| {
                task.rows.rows().zip(task.first_partial..).any(|pair| pair == (row, partial))
            };
            let task = work.tasks.iter().find(writes).unwrap();
            for visit in &work.visits[task.first_visit as usize..][..task.visit_count as usize] {
                let reads = |span: Span| span.rows().contains(&row);
                let keys = work.keys[visit.first_key as usize..][..KEY_TILE].iter();
                let keys =
                    keys.filter(|key| reads(visit.any) && reads(key.readers) || reads(visit.all));
                slots.extend(keys.map(|key| key.slot));
            }
        }
        slots.sort();
        slots
    }

    #[test]
    fn each_row_meets_the_keys_of_its_path_once_and_no_others_within_the_stated_bounds() {
        for seed in 0..100 {
            let random = &mut Rng::with_seed(seed);
            let size = random.usize(1..900);
            let rows = random.usize(1..200);
            let tree = Tree::random(random, size);
            let plan = tree.plan(&tree.pick(random, rows));
            let division = Division { band: 64 / random.usize(1..9), wanted: random.usize(1..40) };
            let work = division.work(&plan, plan.rows() + 1);
            assert!(work.tasks.len() <= division.max_tasks(plan.rows()));
            assert!(work.merges.len() <= division.max_partials(plan.rows()));
            assert!(work.tasks.iter().all(|task| task.rows.rows().len() <= division.band));
            assert!(seen(&work, plan.rows()).is_empty());
            for row in 0..plan.rows() {
                let path = plan.segments.iter().filter(|segment| segment.rows().contains(&row));
                let mut expected: Vec<_> = path
                    .flat_map(|segment| plan.keys[segment.keys()].iter().zip(segment.position..))
                    .filter_map(|(&slot, at)| (at <= plan.positions[row]).then_some(slot))
                    .collect();
                expected.sort();
                assert_eq!(seen(&work, row), expected, "seed {seed}, row {row}");
            }
        }
    }

    #[test]
    fn sixty_four_branches_read_their_prefix_once_in_even_shares() {
        let trunk =
            Segment { first_key: 0, key_count: 1024, position: 0, first_row: 0, row_count: 64 };
        let leaves = (0..64).map(|first_row| {
            let first_key = 1024 + 10 * first_row;
            Segment { first_key, key_count: 10, position: 1024, first_row, row_count: 1 }
        });
        let plan = Plan {
            tokens: vec![0; 64],
            positions: vec![1033; 64],
            segments: [trunk].into_iter().chain(leaves).collect(),
            keys: (0..1024 + 640).collect(),
            ..Plan::default()
        };
        let work = Division { band: 64, wanted: 9 }.work(&plan, 64);
        assert_eq!(work.visits.len() * KEY_TILE, plan.keys.len());
        let shares: Vec<_> = work.tasks.iter().map(|task| task.visit_count).collect();
        assert_eq!(shares, [3, 3, 3, 3, 3, 3, 3, 3, 2]);
    }
}
