//! The one rule by which patches are ranked.
//!
//! A patch that does better on the tests ranks higher. Among patches that do equally well, one that
//! is likelier and changes less ranks higher. The scheduler uses this rule to choose the patch to
//! build on and the patch to confirm, and the report uses it to choose the lead. An edit that was set
//! aside for its low confidence is scored by that confidence instead.

use super::Attempt;

/// The amount taken off a patch's score for each word that it removes or adds.
const WORD_PENALTY: f64 = 0.15;

/// Returns the value for [`Attempt::score`]. `logprob` is the logarithm of the chance that the
/// patch is right, as its proposer or the model estimates it.
pub fn score(logprob: f64, changed_words: usize) -> f64 {
    logprob - WORD_PENALTY * changed_words as f64
}

/// Returns the tested attempt that ranks highest, or the first of those that tie.
pub fn best_attempt<'a>(attempts: impl IntoIterator<Item = &'a Attempt>) -> Option<&'a Attempt> {
    let tested = attempts.into_iter().filter_map(|it| Some((it, it.verdict.as_ref()?)));
    let best = tested.reduce(|best, next| {
        let is_tie = !best.1.improves_on(next.1);
        let wins = next.1.improves_on(best.1) || is_tie && next.0.score > best.0.score;
        if wins { next } else { best }
    });
    best.map(|(attempt, _)| attempt)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::problem::{Outcome, Verdict};
    use crate::search::{Author, Stage};

    #[test]
    fn tests_decide_first_and_then_likelihood_and_size() {
        let attempt = |id, share, logprob, words| Attempt {
            verdict: Some(Verdict { share, ..Verdict::fail(Outcome::Error, "") }),
            score: score(logprob, words),
            ..Attempt::new(vec![id], Stage::Repair, Author::Model)
        };
        let best = |attempts: &[Attempt]| best_attempt(attempts).unwrap().path[0];
        assert_eq!(best(&[attempt(0, 0.2, -1.0, 1), attempt(1, 0.5, -9.0, 40)]), 1);
        assert_eq!(best(&[attempt(0, 0.5, -2.0, 1), attempt(1, 0.5, -1.0, 1)]), 1);
        assert_eq!(best(&[attempt(0, 0.5, -1.0, 9), attempt(1, 0.5, -1.0, 2)]), 1);
        assert_eq!(best(&[attempt(0, 0.5, -1.0, 2), attempt(1, 0.5, -1.0, 2)]), 0);
    }
}
