//! Checks whether an assignment satisfies a SAT formula. No code is run.

use crate::problem::{Outcome, Verdict};
use crate::task::sat::{Formula, OPENING};

pub fn check(formula: &Formula, code: &str) -> Verdict {
    let given = code.rsplit_once(OPENING).and_then(|(_, rest)| rest.split_once('"'));
    let value = |digit| ['0', '1'].contains(&digit).then_some(digit == '1');
    let values =
        given.and_then(|(digits, _)| digits.chars().map(value).collect::<Option<Vec<_>>>());
    let Some(values) = values.filter(|it| it.len() == formula.variables) else {
        let count = formula.variables;
        return Verdict::fail(
            Outcome::NoCode,
            format!("`answer` must be a string of {count} digits, each 0 or 1."),
        );
    };
    match formula.objection(&values) {
        Some(clause) => {
            Verdict::fail(Outcome::WrongAnswer, format!("This line is false: {clause}"))
        }
        None => Verdict::pass(),
    }
}
