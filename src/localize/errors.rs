//! Raises the code that a failure itself points at: the frames of its tracebacks, the places of its
//! compiler errors, and the functions that its error messages name.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Localizer;
use super::suspects::{CodeUnit, Scores};
use crate::problem::{Outcome, Verdict};
use crate::source::extract::words;
use crate::text::regex;
use crate::workspace::source_file::SourceFile;

/// The scores for being the innermost frame of every failure, and for being another of its frames.
/// For comparison, coverage gives at most 1.
const INNERMOST: f64 = 0.8;
const OUTER: f64 = 0.15;
/// The scores for the place of a compiler error, and for a place in one of its notes.
const REJECTED: f64 = 8.0;
const NOTED: f64 = 1.5;
/// The score for being named in an error message. Functions with the same name share it.
const NAMED: f64 = 0.8;

impl Localizer {
    pub(super) fn add_frames(
        &self,
        scores: &mut Scores,
        failure: &Verdict,
        changed: &HashMap<usize, SourceFile>,
    ) {
        let stacks = &failure.trace.stacks;
        let count = stacks.len() as f64;
        for frames in stacks {
            let mut seen = HashSet::new();
            let suspects = frames.iter().filter(|frame| seen.insert(*frame)).filter_map(|frame| {
                let file = self.index.resolve(&frame.file)?;
                let now = changed.get(&file).unwrap_or(&self.index.0[file]);
                Some((self.unit(file, now, frame.line)?, frame.line))
            });
            for (depth, (suspect, line)) in suspects.enumerate() {
                let it = scores.entry(suspect).or_default();
                let mark = Some((line, 2.0));
                if failure.outcome.is_static() {
                    // Every error must be mended, so a place's score does not depend on how many
                    // errors there are, in it or elsewhere.
                    let (reason, score) = match (depth, failure.outcome == Outcome::LintError) {
                        (0, true) => ("the linter points at it", REJECTED),
                        (0, false) => ("the compiler points at it", REJECTED),
                        _ => ("an error mentions it", NOTED),
                    };
                    let weight = it.because(reason, mark);
                    *weight = weight.max(score);
                } else if depth == 0 {
                    *it.because("the traceback ends in it", mark) += INNERMOST / count;
                } else {
                    *it.because("the traceback goes through it", mark) += OUTER / count;
                }
            }
        }
    }

    /// A function that is called with the wrong arguments never starts, so it is in no traceback
    /// and has no coverage. The message is then the only evidence against it.
    pub(super) fn add_named_functions(&self, scores: &mut Scores, failure: &Verdict) {
        let messages = error_messages(&failure.message);
        let said: HashSet<_> = messages.iter().flat_map(|it| words(it)).collect();
        let names = BTreeSet::from_iter(messages.iter().flat_map(|it| code_names(it)));
        for name in names {
            let mut namesakes = self.calls.named(name).to_vec();
            let is_qualified = |node: &_| {
                self.index.function(*node).class.as_deref().is_some_and(|it| said.contains(it))
            };
            if namesakes.iter().any(is_qualified) {
                namesakes.retain(is_qualified);
            }
            for &(file, at) in &namesakes {
                if let Some(it) = scores.get_mut(&(file, CodeUnit::Function(at))) {
                    *it.because("the error names it", None) += NAMED / namesakes.len() as f64;
                }
            }
        }
    }
}

/// The message of each error in a failure's text. pytest's account of an assertion is left out,
/// since it only repeats the test's code and values.
fn error_messages(failure: &str) -> Vec<&str> {
    let error = regex!(
        r"(?:(?:Error|Exception|\berror(?:\[\w+\]| TS\d+)?|\bpanic|\.go:\d+(?::\d+)?): +|panicked at \S+\n)(.+)"
    );
    let messages = error.captures_iter(failure).filter_map(|it| Some(it.get(1)?.as_str()));
    messages.filter(|it| !it.starts_with("assert ")).collect()
}

/// The words of a message that are written as code is. A plain word in a sentence may be a
/// function's name by chance.
fn code_names(message: &str) -> impl Iterator<Item = &str> {
    let is_code = |word: &regex::Match<'_>| {
        let before = &message[..word.start()];
        let after = &message[word.end()..];
        after.starts_with(['(', '`'])
            || before.ends_with(['\'', '"']) && after.starts_with(['\'', '"'])
            || before.is_empty() && after.starts_with(':')
            || regex!(r"_|[a-z][A-Z]").is_match(word.as_str())
    };
    regex!(r"\w+").find_iter(message).filter(is_code).map(|it| it.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_an_error_writes_as_code_are_taken() {
        for (failure, wanted) in [
            ("    other(1)\nE   TypeError: Box.scale() takes 1 argument", "scale"),
            ("ValueError: parse: cannot read the text", "parse"),
            ("TypeError: shapes.toArea is not a function", "toArea"),
            ("error[E0061]: the function `area` takes 2 arguments", "area"),
            ("thread 'a' panicked at src/lib.rs:2:5:\nread_all found no line", "read_all"),
            ("    it_test.go:7: Area(3, 4) = 7, want 12", "Area"),
            ("E   AssertionError: assert 'area' == side(1)", ""),
            ("    raise ValueError(describe(x))", ""),
        ] {
            let names = Vec::from_iter(error_messages(failure).into_iter().flat_map(code_names));
            assert_eq!(names.join(" "), wanted, "{failure}");
        }
    }
}
