//! Compares what a program printed with what it should have. Lines are compared in order.

use bigdecimal::BigDecimal;

use crate::task::Dialect;

const TOLERANCE: f64 = 1e-6;

#[derive(Clone, Copy)]
pub enum OutputRule {
    /// Trailing whitespace is ignored. Floats must match within 1e-6, and integers exactly.
    CloseFloats,
    /// LiveCodeBench's rule. Whitespace around each line is ignored. A line that holds only numbers
    /// may write and space them in any way, but each must have exactly the expected value.
    EqualDecimals,
}

impl OutputRule {
    pub fn of(dialect: Dialect) -> Self {
        if dialect == Dialect::LiveCodeBench { Self::EqualDecimals } else { Self::CloseFloats }
    }

    pub fn accepts(self, expected: &str, actual: &str) -> bool {
        self.lines(expected).count() == self.lines(actual).count()
            && self.lines(expected).zip(self.lines(actual)).all(|pair| self.same_line(pair))
    }

    /// Describes the first line that differs, unless that is line 1. A failure message omits the
    /// middle of long output, which may be exactly where the difference is.
    pub fn first_difference(self, expected: &str, actual: &str) -> Option<String> {
        let mut pairs = self.lines(expected).zip(self.lines(actual)).enumerate();
        let (at, (expected, actual)) = pairs.find(|(_, pair)| !self.same_line(*pair))?;
        (at > 0).then(|| {
            format!("Line {} is the first to differ: `{actual}` should be `{expected}`", at + 1)
        })
    }

    fn lines(self, text: &str) -> impl Iterator<Item = &str> {
        let trim = match self {
            Self::CloseFloats => str::trim_end,
            Self::EqualDecimals => str::trim,
        };
        trim(text).lines().map(trim)
    }

    fn same_line(self, (expected, actual): (&str, &str)) -> bool {
        let tokens = |line| str::split(line, ' ');
        match self {
            _ if expected == actual => true,
            Self::CloseFloats => {
                tokens(expected).count() == tokens(actual).count()
                    && tokens(expected).zip(tokens(actual)).all(same_token)
            }
            Self::EqualDecimals => {
                decimals(expected).is_some_and(|it| Some(it) == decimals(actual))
            }
        }
    }
}

fn decimals(line: &str) -> Option<Vec<BigDecimal>> {
    line.split_whitespace().map(|word| word.parse().ok()).collect()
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
    use super::OutputRule::{CloseFloats, EqualDecimals};

    #[test]
    fn each_rule_accepts_what_its_benchmark_does() {
        // Each row says whether `CloseFloats` and `EqualDecimals` accept the pair.
        let rows = [
            ("1 2\n", "1 2 \r\n\n", [true, true]),
            ("2.000", "2", [true, true]),
            ("", "\n", [true, true]),
            ("0.3333333", "0.33333333333", [true, false]),
            ("3", "3.0", [false, true]),
            ("1 20", "1  2e1", [false, true]),
            (" *", "*", [false, true]),
            ("1", "\n1", [false, true]),
            ("a 1", "a  1", [false, false]),
            ("a 1", "a 1.0", [false, false]),
            ("1\n2", "2\n1", [false, false]),
            ("1\n2", "1 2", [false, false]),
            ("1", "1\n1", [false, false]),
            ("0.5", "nan", [false, false]),
            ("0.333333", "0.333", [false, false]),
            ("1", "1e999999999", [false, false]),
            ("100000000000000000001", "100000000000000000000", [false, false]),
        ];
        for (expected, actual, accepted) in rows {
            let found = [CloseFloats, EqualDecimals].map(|it| it.accepts(expected, actual));
            assert_eq!(found, accepted, "{expected:?} {actual:?}");
        }
    }
}
