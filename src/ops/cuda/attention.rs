//! Turns a plan's tree into even shares of attention for kernels/attention.cuh.
//!
//! Rows are listed depth first, so the rows that read any one key are consecutive, whether it is
//! causality or branching that shuts the others out. The tree is thus a flat list of keys with a
//! span of readers each, and is cut into full tiles with no regard for where its segments end. A
//! band of rows visits only the tiles that it has a reader of, and reads each once for all its rows.

use std::cmp::Reverse;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::ops::Plan;

/// The queries that a block takes.
pub const QUERY_TILE: usize = 64;
pub const KEY_TILE: usize = 64;

/// Some consecutive rows. There are none unless `first < end`.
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

/// No rows, and nothing to a hull.
const NOBODY: Span = Span { first: u16::MAX, end: 0 };

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    slot: u32,
    readers: Span,
}

/// A tile of keys.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Visit {
    first_key: u32,
    /// Holds every row that reads any of them.
    any: Span,
    /// The rows that read them all, and so need no mask.
    all: Span,
}

/// One block's work, for each KV head. It leaves a partial result for each of its rows.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Task {
    rows: Span,
    first_visit: u32,
    visit_count: u32,
    first_partial: u32,
}

#[derive(Debug, Default)]
pub struct Work {
    /// Whole tiles.
    pub keys: Vec<Key>,
    pub visits: Vec<Visit>,
    /// Longest first, as the card starts them in order.
    pub tasks: Vec<Task>,
    /// Row `r` has the partials `merges[merge_starts[r]..merge_starts[r + 1]]`.
    pub merge_starts: Vec<u32>,
    pub merges: Vec<u32>,
}

/// How work is divided, which bounds the tasks and partials of any tree however deep.
#[derive(Debug, Clone, Copy)]
pub struct Division {
    /// The rows whose queries for one KV head fill a block.
    pub band: usize,
    /// The tasks that fill the card. Bands are split along their keys until there are about so many.
    pub wanted: usize,
}

impl Division {
    pub fn most_tasks(self, rows: usize) -> usize {
        rows.div_ceil(self.band) + self.wanted
    }

    pub fn most_partials(self, rows: usize) -> usize {
        self.most_tasks(rows) * self.band
    }

    /// `padded_rows` is at least the plan's.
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
                let rows = readers.fold(NOBODY, Span::hull).common(band);
                let (first_visit, visit_count) = (start as u32, (end - start) as u32);
                work.tasks.push(Task { rows, first_visit, visit_count, first_partial: partials });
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
        // A segment's own rows come first, in order, and all rows below it are after its last key.
        let mut readers = segment.rows();
        for (&slot, position) in plan.keys[segment.keys()].iter().zip(segment.position..) {
            while !readers.is_empty() && plan.positions[readers.start] < position {
                readers.start += 1;
            }
            keys.push(Key { slot, readers: Span::new(readers.clone()) });
        }
    }
    // Padding is fetched and multiplied by zero, so it must be a slot that has been written.
    if let Some(&last) = keys.last() {
        keys.resize(keys.len().next_multiple_of(KEY_TILE), Key { readers: NOBODY, ..last });
    }
    keys
}

fn tile((index, keys): (usize, &[Key])) -> Visit {
    let readers = || keys.iter().map(|key| key.readers);
    Visit {
        first_key: (index * KEY_TILE) as u32,
        any: readers().fold(NOBODY, Span::hull),
        all: readers().fold(keys[0].readers, Span::common),
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::ops::Segment;
    use crate::ops::check::Tree;

    /// The slots that the kernel would weigh for a row, found by way of its partials.
    fn seen(work: &Work, row: usize) -> Vec<u32> {
        let merges = work.merge_starts[row] as usize..work.merge_starts[row + 1] as usize;
        let mut slots = Vec::new();
        for &partial in &work.merges[merges] {
            let writes = |task: &&Task| {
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
            let (size, rows) = (random.usize(1..900), random.usize(1..200));
            let tree = Tree::random(random, size);
            let plan = tree.plan(&tree.pick(random, rows));
            let division = Division { band: 64 / random.usize(1..9), wanted: random.usize(1..40) };
            let work = division.work(&plan, plan.rows() + 1);
            assert!(work.tasks.len() <= division.most_tasks(plan.rows()));
            assert!(work.merges.len() <= division.most_partials(plan.rows()));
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
