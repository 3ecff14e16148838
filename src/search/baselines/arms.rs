//! Divides a round's token budget, as a multi-armed bandit would. These are pure functions.
//!
//! A round consists of *rollouts*. A rollout is an optional feedback followed by the rewrites that
//! use it. Each rollout is drawn from an *arm*, which is one way to get a new program, and
//! strategies differ in the arms that they create. A rollout's tokens are reserved before it
//! starts, so the budget is never exceeded and no reply starts without room to finish.

use crate::search::Method;

/// A source of rollouts: either writing a new program, or one way to repair one location of a program.
#[derive(Debug, Clone, Copy)]
pub struct Arm {
    /// The arms of a group share one quota of rollouts.
    pub group: usize,
    /// How likely a rollout is to pass, relative to the other arms.
    pub weight: f64,
    /// The most tokens that feedback and review may take before the rewrites.
    pub overhead: usize,
    /// The expected tokens of one rewrite, plus a margin.
    pub rewrite: usize,
    /// The number of rewrites in a rollout.
    pub branches: usize,
    /// The number of rollouts drawn from this arm so far.
    pub pulls: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rollout {
    pub arm: usize,
    pub branches: usize,
    /// The tokens reserved for all the rollout's replies together.
    pub tokens: usize,
}

/// Returns the number of rewrites in a round. It grows with each round, up to a limit.
pub fn width(method: &Method, round: usize) -> usize {
    match method.stop_at_pass {
        Some(_) => method.width.max(8.min(method.width + round)),
        None => usize::MAX,
    }
}

/// Distributes up to `width` rewrites over the arms, in proportion to their chance of a pass per
/// token. The result is empty if no arm both has quota left and fits the budget.
pub fn next_round(
    arms: &mut [Arm],
    quotas: &mut [usize],
    width: usize,
    budget: usize,
) -> Vec<Rollout> {
    let mut rollouts = Vec::new();
    let mut left = budget;
    let mut room = width;
    while room > 0 {
        let due = |arm: &Arm| {
            let writing = arm.branches * arm.rewrite;
            arm.weight / (arm.pulls + 1) as f64 * writing as f64 / (arm.overhead + writing) as f64
        };
        let open = |arm: &Arm| quotas[arm.group] > 0 && arm.overhead + arm.rewrite <= left;
        let open = arms.iter_mut().enumerate().filter(|(_, arm)| open(arm));
        let Some((index, arm)) = open.min_by(|a, b| due(b.1).total_cmp(&due(a.1))) else { break };
        let branches = arm.branches.min((left - arm.overhead) / arm.rewrite);
        let tokens = arm.overhead + branches * arm.rewrite;
        arm.pulls += 1;
        left -= tokens;
        room = room.saturating_sub(branches);
        quotas[arm.group] -= 1;
        rollouts.push(Rollout { arm: index, branches, tokens });
    }
    // The rest of the budget is shared out so that replies may run long. Unused tokens are
    // available again in the next round.
    let spare = left / rollouts.len().max(1);
    rollouts.iter_mut().for_each(|rollout| rollout.tokens += spare);
    rollouts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arm(weight: f64, rewrite: usize) -> Arm {
        Arm { group: 0, weight, overhead: 64, rewrite, branches: 3, pulls: 0 }
    }

    fn round(mut arms: Vec<Arm>, quota: usize, budget: usize) -> Vec<Rollout> {
        next_round(&mut arms, &mut [quota], 12, budget)
    }

    #[test]
    fn rollouts_follow_the_weights_until_the_quota_is_used() {
        let arms = vec![arm(1.0, 50), arm(0.4, 50), arm(0.05, 50)];
        let pulled =
            |quota| Vec::from_iter(round(arms.clone(), quota, 4000).iter().map(|it| it.arm));
        assert_eq!(pulled(9), [0, 0, 1, 0]);
        assert_eq!(pulled(2), [0, 0]);
    }

    #[test]
    fn an_explanation_is_bought_first_only_for_a_rewrite_long_enough_to_carry_it() {
        let first = |rewrite| {
            let direct = Arm { overhead: 0, ..arm(1.0, rewrite) };
            round(vec![direct, arm(1.2, rewrite)], 9, 4000)[0].arm
        };
        assert_eq!((first(30), first(300)), (0, 1));
    }

    #[test]
    fn no_budget_is_overrun_and_every_rewrite_started_has_room_to_finish() {
        let arms = vec![arm(1.0, 300), arm(0.5, 40)];
        for budget in 0..3000 {
            let round = round(arms.clone(), usize::MAX, budget);
            assert_eq!(round.is_empty(), budget < 64 + 40);
            assert!(round.iter().map(|rollout| rollout.tokens).sum::<usize>() <= budget);
            for Rollout { arm, branches, tokens } in round {
                assert!(branches > 0 && (tokens - 64) / branches >= arms[arm].rewrite);
            }
        }
    }
}
