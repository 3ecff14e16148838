//! The examples in a Python docstring, as tests. HumanEval gives them in no other form.

use std::sync::LazyLock;

use regex::Regex;

use super::TaskTests;
use crate::source::extract::words;
use crate::source::{Language, Outline};

/// Doctests, and lines such as `f(1) => 2`, whose arguments and result are plain values.
pub fn in_docstring(stub: &str, entry: &str) -> Option<TaskTests> {
    static EXAMPLE: LazyLock<Regex> = LazyLock::new(|| {
        let gives = r"[ \t]*(?:#[ \t]*)?(?:=+>|==?|->|➞|(?:should )?returns?)[ \t]*|[ \t]*\n[ \t]*";
        let example = format!(r"(?m)(?-u:(\w+))[ \t]*\((.*?)\)(?:{gives})([^\s>].*?)[ \t.]*$");
        Regex::new(&example).expect("the pattern is ours")
    });
    let asserts =
        EXAMPLE.captures_iter(stub).filter(|found| &found[1] == entry).filter_map(|found| {
            let value = found[3].split(" #").next().unwrap_or_default();
            let test = format!("assert {entry}({}) == {value}\n", &found[2]);
            let parses = || !Outline::of(Language::Python, test.as_bytes()).has_syntax_error;
            (is_plain(&found[2]) && is_plain(value) && parses()).then_some(test)
        });
    Some(TaskTests::Script(asserts.collect())).filter(|tests| !tests.is_empty())
}

fn is_plain(code: &str) -> bool {
    static STRING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""[^"]*"|'[^']*'"#).expect("the pattern is ours"));
    let is_value =
        |word: &str| word.parse::<f64>().is_ok() || ["True", "False", "None"].contains(&word);
    words(&STRING.replace_all(code, "")).all(is_value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doctests_and_arrows_become_asserts_and_prose_does_not() {
        let stub = "def f(a, b):\n    \"\"\"f(a, b) returns the sum\n    >>> f(1, (2, 3))\n    'x y'\n    \
                    f([], 2) ➞ [1.5]  # why\n    f(0, 0) == true\n    >>> f(3, 4)\n\n    \"\"\"\n";
        let asserts = "assert f(1, (2, 3)) == 'x y'\nassert f([], 2) == [1.5] \n";
        assert_eq!(in_docstring(stub, "f"), Some(TaskTests::Script(asserts.into())));
        assert_eq!(in_docstring("def g():\n    'Nothing.'\n", "g"), None);
    }
}
