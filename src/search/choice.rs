//! Selects the program that a finished search returns. The choice depends only on the visible
//! tests, so hidden tests cannot influence it.

use super::{Attempt, Method, Stage, Strategy};

/// Returns the selected attempt, which is usually the first to pass in order of branch id. The
/// chain strategy takes a majority vote among the chains' last passing programs, and the edit
/// search returns the patch that it confirmed.
pub fn choose<'a>(method: &Method, attempts: &'a [Attempt]) -> Option<&'a Attempt> {
    let mut programs: Vec<_> = attempts.iter().filter(|it| it.candidate.is_some()).collect();
    programs.sort_by_key(|attempt| &attempt.path);
    match method.strategy {
        Strategy::Chain => {
            let chains = programs.chunk_by(|a, b| a.path[0] == b.path[0]);
            let ends: Vec<_> =
                chains.filter_map(|chain| chain.iter().rfind(|it| it.passed())).collect();
            let result = |attempt: &'a Attempt| attempt.verdict.as_ref().map(|it| &it.result);
            let votes =
                |end: &'a Attempt| ends.iter().filter(|it| result(it) == result(end)).count();
            // `max_by_key` returns the last of equal maxima, so the order is reversed to prefer the
            // first.
            ends.iter().rev().max_by_key(|end| votes(end)).map(|end| **end)
        }
        Strategy::Edit => programs.into_iter().find(|it| it.stage == Stage::Repair && it.passed()),
        Strategy::Forks => programs.into_iter().find(|attempt| attempt.is_confirmed),
        _ => programs.into_iter().find(|attempt| attempt.passed()),
    }
}
