//! Where the budget goes next: pure functions of what has been tried and what is left.
//!
//! The search runs in rounds. A round is some *leads*, each one feedback and the repairs that
//! branch from it. A lead is given its tokens before it starts, so the budget is never overrun and
//! no reply is started that is unlikely to finish.

/// Leads in a round, and repairs in a lead.
const LEADS: usize = 4;
const REPAIRS: usize = 3;
/// Feedback is a sentence or two.
pub const FEEDBACK_TOKENS: usize = 64;

/// A site of one failing program: something that a lead can be spent on.
#[derive(Debug, Clone, Copy)]
pub struct Arm {
    /// How strongly the site is suspected, times the program's [`promise`].
    pub weight: f64,
    /// The tokens that a rewrite is likely to need, with some to spare.
    pub repair_tokens: usize,
    /// The leads spent on it so far.
    pub pulls: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lead {
    pub arm: usize,
    /// For the feedback and its repairs together.
    pub tokens: usize,
}

/// How a failing repair compares with the given program as a place to go on from, by the shares of
/// the tests that they pass. Models tend to repeat their own mistake, so only progress is preferred.
pub fn promise(share: f64, given: f64) -> f64 {
    match share - given {
        gain if gain > 0.0 => 3.0 + 6.0 * gain,
        0.0 => 0.2,
        _ => 0.05,
    }
}

/// Spreads a round over the arms in proportion to their weights. Empty when nothing is affordable.
pub fn next_round(mut arms: Vec<Arm>, budget: usize) -> Vec<Lead> {
    let mut leads = Vec::new();
    let mut left = budget;
    while leads.len() < LEADS {
        let due = |arm: &Arm| arm.weight / (arm.pulls + 1) as f64;
        let affordable = arms
            .iter_mut()
            .enumerate()
            .filter(|(_, arm)| FEEDBACK_TOKENS + arm.repair_tokens <= left);
        let Some((index, arm)) = affordable.min_by(|a, b| due(b.1).total_cmp(&due(a.1))) else {
            break;
        };
        let tokens = left.min(FEEDBACK_TOKENS + REPAIRS * arm.repair_tokens);
        arm.pulls += 1;
        left -= tokens;
        leads.push(Lead { arm: index, tokens });
    }
    // What is spare lets replies run long. Whatever they do not use comes back next round.
    let spare = left / leads.len().max(1);
    leads.iter_mut().for_each(|lead| lead.tokens += spare);
    leads
}

/// How many repairs the `left` tokens of a lead pay for, and the most that each may take.
pub fn repairs(arm: &Arm, left: usize) -> (usize, usize) {
    let count = (left / arm.repair_tokens).clamp(1, REPAIRS);
    (count, left / count)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arm(weight: f64, repair_tokens: usize) -> Arm {
        Arm { weight, repair_tokens, pulls: 0 }
    }

    #[test]
    fn leads_follow_the_weights() {
        let round = next_round(vec![arm(1.0, 50), arm(0.4, 50), arm(0.05, 50)], 4000);
        assert_eq!(round.iter().map(|lead| lead.arm).collect::<Vec<_>>(), [0, 0, 1, 0]);
    }

    #[test]
    fn no_budget_is_overrun_and_every_repair_started_has_room_to_finish() {
        let arms = vec![arm(1.0, 300), arm(0.5, 40)];
        for budget in 0..3000 {
            let round = next_round(arms.clone(), budget);
            assert_eq!(round.is_empty(), budget < FEEDBACK_TOKENS + 40);
            assert!(round.iter().map(|lead| lead.tokens).sum::<usize>() <= budget);
            for Lead { arm, tokens } in round {
                let (count, each) = repairs(&arms[arm], tokens - FEEDBACK_TOKENS);
                assert!(
                    each >= arms[arm].repair_tokens && FEEDBACK_TOKENS + count * each <= tokens
                );
            }
        }
    }
}
