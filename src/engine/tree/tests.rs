use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Cursor, KvTree};

fn path(tree: &KvTree, cursor: &Cursor) -> Vec<u32> {
    let mut tokens: Vec<_> = cursor
        .tip()
        .iter()
        .flat_map(|&tip| tree.ancestry(tip))
        .map(|slot| tree.token(slot))
        .collect();
    tokens.reverse();
    tokens
}

/// Walks `tokens` from the cursor, adding what is not there.
fn walk(tree: &mut KvTree, cursor: &mut Cursor, tokens: &[u32]) -> bool {
    tokens.iter().all(|&token| match tree.child(cursor.tip(), token) {
        Some(child) => {
            tree.seek(cursor, child);
            true
        }
        None => tree.push(cursor, token).is_some(),
    })
}

#[test]
fn the_least_recently_held_path_goes_first_and_from_its_end() {
    let mut tree = KvTree::new(6);
    let mut cursor = Cursor::default();
    for tokens in [[1, 2, 3], [4, 5, 6], [1, 2, 3]] {
        assert!(walk(&mut tree, &mut cursor, &tokens));
        tree.rewind(&mut cursor);
    }
    assert!(walk(&mut tree, &mut cursor, &[7, 8]));
    let cached: Vec<_> =
        (1..=8).filter(|&token| tree.occurrences(token).next().is_some()).collect();
    assert_eq!(cached, [1, 2, 3, 4, 7, 8]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_operations_keep_the_tree_sound_and_held_paths_whole(
        capacity in 1usize..24,
        operations in prop::collection::vec((0..10, 0usize..4, 0u32..24), 0..200),
    ) {
        let mut tree = KvTree::new(capacity);
        let mut cursors: [Cursor; 4] = Default::default();
        let mut expected: [Vec<u32>; 4] = Default::default();
        for (operation, i, value) in operations {
            match operation {
                0 => {
                    tree.rewind(&mut cursors[i]);
                    expected[i].clear();
                }
                1 => {
                    let other = value as usize % 4;
                    let fork = tree.fork(&cursors[other]);
                    tree.rewind(&mut std::mem::replace(&mut cursors[i], fork));
                    expected[i] = expected[other].clone();
                }
                2 if (value as usize) < tree.extent() => _ = tree.prune(value),
                3 if expected[i].len() > 1 => {
                    let parent = tree.ancestry(cursors[i].tip().unwrap()).nth(1).unwrap();
                    tree.seek(&mut cursors[i], parent);
                    expected[i].pop();
                }
                _ if walk(&mut tree, &mut cursors[i], &[value % 3]) => expected[i].push(value % 3),
                _ => prop_assert_eq!(tree.available(), 0),
            }
            tree.check_integrity(cursors.iter());
            for (cursor, expected) in cursors.iter().zip(&expected) {
                prop_assert_eq!(&path(&tree, cursor), expected);
            }
        }
    }
}
