//! Errors that point at a line of code, and the rule for when mending some of them is progress.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::PathBuf;

use super::Outcome;
use crate::text::regex;

/// A diagnostic of a compiler, a type checker or a linter, or an exception that a test ran into.
#[derive(Debug, Clone, PartialEq)]
pub struct LineError {
    /// The outcome of a run that has this error. It is [`Outcome::Error`] for an exception.
    pub kind: Outcome,
    /// The line that a diagnostic names, or an exception's stack with the innermost frame first.
    pub frames: Vec<Frame>,
    /// The character within the line, counted from 1.
    pub column: Option<usize>,
    /// The message's first line.
    pub message: String,
    /// What else the tool said of it, without the code that the tool quoted.
    pub details: String,
    /// The name that does not exist, if that is what the message says.
    pub missing: Option<String>,
    /// The edits that the tool or the project's history suggests, likeliest first.
    pub suggestions: Vec<Suggestion>,
    /// Where it is in the project's own code. Fault localization fills this in.
    pub place: Option<ErrorPlace>,
}

/// A line that a traceback or a compiler names.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The path as it was printed, which may be only the end of the full path.
    pub file: String,
    pub line: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ErrorPlace {
    pub path: PathBuf,
    /// The line in the code that was run, and the line of the code as given that it comes from.
    /// Both count from 1.
    pub line: usize,
    pub given_line: usize,
    pub is_editable: bool,
    /// Whether the patch seems to have caused the error.
    pub is_from_patch: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Suggestion {
    /// Replace this text of the error's line with that text.
    Text { old: String, new: String },
    /// Replace each range of the file's lines, counted from 1, with other lines.
    Lines(Vec<(Range<usize>, Vec<String>)>),
}

/// What identifies an error from one run to the next: its file, its line in the code as given, and
/// its cause.
pub type ErrorKey = ((PathBuf, usize), String);

impl LineError {
    pub fn is_diagnostic(&self) -> bool {
        self.kind != Outcome::Error
    }

    /// Whether the message shows that this very line is wrong. Any other exception may be due to a
    /// value that was computed far away.
    pub fn is_certain(&self) -> bool {
        self.is_diagnostic() || self.missing.is_some()
    }

    /// The message without its numbers. Errors with the same cause usually need the same edit.
    pub fn cause(&self) -> String {
        regex!(r"\b(0x[0-9a-f]+|\d+)\b").replace_all(&self.message, "").into()
    }

    /// The cause without the names that it quotes.
    pub fn rule(&self) -> String {
        regex!(r#"`[^`]*`|'[^']*'|"[^"]*"|‘[^’]*’"#).replace_all(&self.cause(), "").into()
    }

    /// Whether the tool says that the code at the error is not needed.
    pub fn allows_deletion(&self) -> bool {
        let needless = regex!(
            r"(?i)\bun(used|reachable|necessary|needed)\b|\b(never|not) (used|read|constructed)\b|\b(redundant|useless|dead code|duplicated?)\b|no effect|multiple times|assigned a value but"
        );
        self.is_diagnostic() && needless.is_match(&self.message)
    }

    /// Its file, and its line in the code as given.
    pub fn line(&self) -> (PathBuf, usize) {
        match (&self.place, self.frames.first()) {
            (Some(place), _) => (place.path.clone(), place.given_line),
            (None, Some(frame)) => (frame.file.clone().into(), frame.line),
            (None, None) => Default::default(),
        }
    }

    pub fn key(&self) -> ErrorKey {
        (self.line(), self.cause())
    }

    pub fn is_from_patch(&self) -> bool {
        self.place.as_ref().is_some_and(|it| it.is_from_patch)
    }
}

/// The errors of one run, and the lines in which the code that ran differs from the code as given.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LineErrors {
    pub errors: Vec<LineError>,
    pub changed_lines: BTreeSet<(PathBuf, usize)>,
}

impl LineErrors {
    /// The errors that `other` does not have. A line may have the same error several times.
    pub fn without<'a>(&'a self, other: &Self) -> Vec<&'a LineError> {
        let mut counts = HashMap::<_, usize>::new();
        other.errors.iter().for_each(|it| *counts.entry(it.key()).or_default() += 1);
        let is_unmatched = |error: &&LineError| match counts.get_mut(&error.key()) {
            Some(count @ 1..) => {
                *count -= 1;
                false
            }
            _ => true,
        };
        self.errors.iter().filter(is_unmatched).collect()
    }

    pub fn is_changed(&self, error: &LineError) -> bool {
        self.changed_lines.contains(&error.line())
    }

    /// Whether an error of `before` has been mended, and the patch has caused none. One error often
    /// hides the next, so this may be progress even if there are now more errors.
    pub fn improves_on(&self, before: &Self) -> bool {
        let gone = before.without(self);
        let new = self.without(before);
        if gone.is_empty() && new.is_empty() && self.errors.iter().any(LineError::is_diagnostic) {
            // Leaving out edits that mended nothing is progress too.
            return self.changed_lines != before.changed_lines
                && self.changed_lines.is_subset(&before.changed_lines);
        }
        let new_lines =
            BTreeSet::from_iter(new.iter().filter(|it| it.missing.is_none()).map(|it| it.line()));
        let causes = BTreeSet::from_iter(gone.iter().map(|it| it.cause()));
        let is_mended = |error: &&LineError| match error.is_diagnostic() {
            _ if new_lines.contains(&error.line()) => false,
            true => true,
            // An exception also goes away if its line is no longer reached.
            false if error.is_certain() => self.is_changed(error) || !new.is_empty(),
            false => self.is_changed(error) && new.iter().any(|it| it.cause() == error.cause()),
        };
        if !gone.iter().any(is_mended) || new.iter().any(|it| it.is_from_patch()) {
            return false;
        }
        // A type checker or a linter reports all that it finds, so one of its errors seldom hides
        // another. It may only stop at a limit, and then the next errors have the same cause.
        let is_side_effect = |error: &&&LineError| {
            matches!(error.kind, Outcome::TypeError | Outcome::LintError)
                && gone.iter().any(|it| it.kind == error.kind)
                && !causes.contains(&error.cause())
        };
        if new.iter().filter(is_side_effect).count() >= gone.len() {
            return false;
        }
        // If there are new errors, they must not be old ones that are back because an edit of
        // `before` is missing.
        let changes_more = !self.changed_lines.is_subset(&before.changed_lines);
        let changes_as_much = self.changed_lines.is_superset(&before.changed_lines);
        match (changes_more, changes_as_much) {
            _ if new.is_empty() => true,
            (true, true) => true,
            (true, false) => new.len() < gone.len(),
            (false, true) => gone.iter().any(|it| self.is_changed(it)),
            (false, false) => false,
        }
    }

    /// The number of different causes among the errors that show a line to be wrong.
    pub fn causes(&self) -> usize {
        let certain = self.errors.iter().filter(|it| it.is_certain());
        BTreeSet::from_iter(certain.map(LineError::cause)).len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `errors` has a digit for the line of each error, followed by `!` if the patch caused it.
    fn run(errors: &str, changed: &[usize]) -> LineErrors {
        let error = |word: &str| {
            let line = word.trim_end_matches('!').parse().unwrap();
            let is_from_patch = word.ends_with('!');
            LineError {
                kind: Outcome::TypeError,
                frames: Vec::new(),
                column: None,
                message: format!("caused by the patch: {is_from_patch}"),
                details: String::new(),
                missing: None,
                suggestions: Vec::new(),
                place: Some(ErrorPlace {
                    path: "a".into(),
                    line,
                    given_line: line,
                    is_editable: true,
                    is_from_patch,
                }),
            }
        };
        LineErrors {
            errors: errors.split_whitespace().map(error).collect(),
            changed_lines: changed.iter().map(|&line| ("a".into(), line)).collect(),
        }
    }

    #[test]
    fn progress_goes_only_one_way() {
        for (before, after) in [
            (run("1 2", &[]), run("2", &[1])),
            (run("1 1", &[]), run("1", &[1])),
            (run("2", &[1, 2]), run("2", &[1])),
            (run("1", &[]), run("2 3 4", &[1])),
            (run("2", &[1]), run("3", &[1, 2])),
            (run("2 3", &[1]), run("1", &[2, 3])),
        ] {
            assert!(after.improves_on(&before), "{after:?}");
            assert!(!before.improves_on(&after), "{before:?}");
        }
    }

    #[test]
    fn trading_one_error_for_another_is_not_progress() {
        assert!(!run("1!", &[1, 2]).improves_on(&run("1 2", &[])));
        assert!(!run("1", &[2]).improves_on(&run("2", &[1])));
    }
}
