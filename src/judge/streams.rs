//! Judges programs that read stdin and print their answer. Lines are compared in order, ignoring
//! trailing whitespace. Floats must match within 1e-6, and integers of any length exactly.

use super::failure::Failure;
use crate::error::Result;
use crate::problem::{Outcome, Verdict};
use crate::sandbox::{End, Finished, Limits};
use crate::task::StreamCase;

const TOLERANCE: f64 = 1e-6;

/// The harness's own report of a crash, if there is one. It is more precise than stderr.
pub type Crash = Option<(Outcome, Failure)>;

/// Runs every case, and reports the first that fails. It stops early after a failure that is slow
/// to repeat, such as a timeout, or that every case would share, such as a syntax error.
pub fn check(
    cases: &[StreamCase],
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
            (End::Exited(0), _) if same_output(&case.output, &actual) => {
                tests.push('.');
                continue;
            }
            (End::Exited(0), _) => {
                let actual =
                    if actual.trim().is_empty() { "(nothing was printed)" } else { &actual };
                let expected = Some(case.output.clone());
                let actual = Some(actual.into());
                let error =
                    first_difference(&case.output, &String::from_utf8_lossy(&finished.stdout));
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

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim_end().lines().map(str::trim_end)
}

fn same_output(expected: &str, actual: &str) -> bool {
    lines(expected).count() == lines(actual).count()
        && lines(expected).zip(lines(actual)).all(same_line)
}

/// Describes the first line that differs, unless that is line 1. A failure message omits the middle
/// of long output, which may be exactly where the difference is.
fn first_difference(expected: &str, actual: &str) -> Option<String> {
    let (at, (expected, actual)) =
        lines(expected).zip(lines(actual)).enumerate().find(|(_, pair)| !same_line(*pair))?;
    (at > 0).then(|| {
        format!("Line {} is the first to differ: `{actual}` should be `{expected}`", at + 1)
    })
}

fn same_line((expected, actual): (&str, &str)) -> bool {
    let tokens = |line| str::split(line, ' ');
    expected == actual
        || tokens(expected).count() == tokens(actual).count()
            && tokens(expected).zip(tokens(actual)).all(same_token)
}

/// The tolerance applies only if the expected token is a float. If `3` is expected, `3.0` is wrong.
fn same_token((expected, actual): (&str, &str)) -> bool {
    let number = |token: &str| token.parse::<f64>().ok().filter(|number| number.is_finite());
    let is_float = expected.contains('.') || expected.contains("e-");
    let close = |(want, got): (f64, f64)| (want - got).abs() <= TOLERANCE * want.abs().max(1.0);
    expected == actual || is_float && number(expected).zip(number(actual)).is_some_and(close)
}

#[cfg(test)]
mod tests {
    use super::same_output;

    #[test]
    fn only_trailing_blanks_and_the_last_digits_of_floats_may_differ() {
        let same =
            [("1 2\n", "1 2 \r\n\n"), ("0.3333333", "0.33333333333"), ("2.000", "2"), ("", "\n")];
        for (expected, actual) in same {
            assert!(same_output(expected, actual), "{expected:?} {actual:?}");
        }
        let different = [
            ("1\n2", "2\n1"),
            ("1\n2", "1 2"),
            ("1", "1\n1"),
            (" *", "*"),
            ("3", "3.0"),
            ("0.5", "nan"),
            ("0.333333", "0.333"),
            ("100000000000000000001", "100000000000000000000"),
        ];
        for (expected, actual) in different {
            assert!(!same_output(expected, actual), "{expected:?} {actual:?}");
        }
    }
}
