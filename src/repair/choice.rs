//! Which program a method hands in. Only visible verdicts have a say.

use super::{Attempt, Method, Stage, Strategy};

/// The first visible pass in path order, among the programs that the method ends with. Chains vote,
/// and an edit search has confirmed the one that it prefers.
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
            // Of equal maxima the last is taken, so the first in path order must come last.
            ends.iter().rev().max_by_key(|end| votes(end)).map(|end| **end)
        }
        Strategy::Edit => programs.into_iter().find(|it| it.stage == Stage::Repair && it.passed()),
        Strategy::Forks => programs.into_iter().find(|attempt| attempt.is_confirmed),
        _ => programs.into_iter().find(|attempt| attempt.passed()),
    }
}
