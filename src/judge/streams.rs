//! Judges programs that read stdin and print their answer.

use super::failure::Failure;
use super::outputs::OutputRule;
use crate::error::Result;
use crate::problem::{Outcome, Verdict};
use crate::sandbox::{End, Finished, Limits};
use crate::task::StreamCase;

/// The harness's own report of a crash, if there is one. It is more precise than stderr.
pub type Crash = Option<(Outcome, Failure)>;

/// Runs every case, and reports the first that fails. It stops early after a failure that is slow
/// to repeat, such as a timeout, or that every case would share, such as a syntax error.
pub fn check(
    cases: &[StreamCase],
    rule: OutputRule,
    limits: Limits,
    run: impl Fn(&str) -> Result<(Finished, Crash)>,
) -> Result<Verdict> {
    let mut tests = String::new();
    let mut first = None;
    for case in cases {
        let (finished, crash) = run(&case.input)?;
        let actual = String::from_utf8_lossy(&finished.stdout);
        let at = Failure { input: Some(case.input.clone()), ..Failure::default() };
        let verdict = match (finished.end, crash) {
            (End::Exited(0), _) if rule.accepts(&case.output, &actual) => {
                tests.push('.');
                continue;
            }
            (End::Exited(0), _) => {
                let actual =
                    if actual.trim().is_empty() { "(nothing was printed)" } else { &actual };
                let expected = Some(case.output.clone());
                let actual = Some(actual.into());
                let error =
                    rule.first_difference(&case.output, &String::from_utf8_lossy(&finished.stdout));
                Failure { expected, actual, error, ..at }.verdict(Outcome::WrongAnswer, 0.0)
            }
            (End::Exited(_), Some((outcome, Failure { error, .. }))) => {
                Failure { error, ..at }.verdict(outcome, 0.0)
            }
            _ => at.cut_short(&finished, limits, 0.0),
        };
        let goes_on = matches!(verdict.outcome, Outcome::WrongAnswer | Outcome::Error);
        tests.push('F');
        first.get_or_insert(verdict);
        if !goes_on {
            break;
        }
    }
    let share = tests.matches('.').count() as f64 / cases.len() as f64;
    Ok(Verdict {
        tests,
        ..first.map_or_else(Verdict::pass, |verdict| Verdict { share, ..verdict })
    })
}
