//! The closed forms against brute force.

use fastrand::Rng;
use restitch::internals::report::{Expectation, RepairTree, SeedProgram, pass_at_k};

/// Whether it passes, and its tokens.
type Draw = (bool, f64);

/// One sub-tree drawn with replacement, as the paper's script draws it.
fn draw(
    tree: &[(Draw, Vec<Draw>)],
    programs: usize,
    repairs: usize,
    random: &mut Rng,
) -> Expectation {
    let mut family = || {
        let (program, below) = &tree[random.usize(..tree.len())];
        let count = if program.0 { 0 } else { repairs };
        [vec![*program], (0..count).map(|_| below[random.usize(..below.len())]).collect()].concat()
    };
    let families: Vec<_> = (0..programs).map(|_| family()).collect();
    let (all, firsts) =
        (families.concat(), Vec::from_iter(families.iter().map(|family| family[0])));
    let tokens = |draws: &[Draw]| draws.iter().map(|draw| draw.1).sum();
    let first_pass = all.iter().position(|draw| draw.0);
    Expectation {
        pass: first_pass.is_some().into(),
        batched: tokens(if firsts.iter().any(|draw| draw.0) { &firsts } else { &all }),
        sequential: tokens(&all[..first_pass.map_or(all.len(), |at| at + 1)]),
    }
}

#[test]
fn the_closed_forms_agree_with_resampling_on_random_trees() {
    const DRAWS: usize = 20_000;
    let random = &mut Rng::with_seed(5);
    for luck in [0.0, 0.05, 0.1, 0.3, 0.6, 1.0] {
        let mut one = || (random.f64() < luck, 20.0 + 200.0 * random.f64());
        let tree: Vec<_> =
            (0..12).map(|_| (one(), (0..6).map(|_| one()).collect::<Vec<_>>())).collect();
        let seed = |((passed, tokens), below): &(Draw, Vec<Draw>)| SeedProgram {
            passed: *passed,
            tokens: *tokens,
            repair_rate: below.iter().filter(|draw| draw.0).count() as f64 / 6.0,
            repair_tokens: below.iter().map(|draw| draw.1).sum::<f64>() / 6.0,
        };
        for (programs, repairs) in [(1, 0), (5, 0), (1, 1), (2, 3), (5, 5)] {
            let expected = RepairTree(tree.iter().map(seed).collect()).expect(programs, repairs);
            let draws: Vec<_> =
                (0..DRAWS).map(|_| draw(&tree, programs, repairs, random)).collect();
            for part in [
                |it: &Expectation| it.pass,
                |it: &Expectation| it.batched,
                |it: &Expectation| it.sequential,
            ] {
                let mean = draws.iter().map(part).sum::<f64>() / DRAWS as f64;
                let variance =
                    draws.iter().map(|it| (part(it) - mean).powi(2)).sum::<f64>() / DRAWS as f64;
                let allowed = 4.5 * (variance / DRAWS as f64).sqrt() + 1e-3 * mean;
                assert!(
                    (part(&expected) - mean).abs() <= allowed,
                    "{programs}x{repairs} at {luck}: {expected:?} against {mean}"
                );
            }
        }
    }
}

#[test]
fn pass_at_k_is_the_share_of_all_subsets_that_hold_a_pass() {
    for (passes, k) in (0..=8).flat_map(|passes| (1..=8).map(move |k| (passes, k))) {
        let subsets: Vec<_> = (0..1_u32 << 8).filter(|subset| subset.count_ones() == k).collect();
        let share = subsets.iter().filter(|subset| subset.trailing_zeros() < passes).count() as f64
            / subsets.len() as f64;
        assert!((pass_at_k(8, passes as usize, k as usize).unwrap() - share).abs() < 1e-12);
    }
    assert_eq!(pass_at_k(3, 1, 4), None);
}
