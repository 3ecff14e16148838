//! Reads the exceptions that failing tests ran into.

use super::failures::frames;
use super::missing_names::missing_name;
use super::suggestions::suggestions;
use crate::problem::{LineError, Outcome};
use crate::source::clip;
use crate::text::regex;

const FAILURES_READ: usize = 300;
const MESSAGE_CHARS: usize = 400;
const DETAIL_CHARS: usize = 500;

/// The last exception of each failure, unless it is a failed assertion or has no stack.
pub fn exceptions(failures: &[&str]) -> Vec<LineError> {
    failures.iter().take(FAILURES_READ).filter_map(|it| exception(it)).collect()
}

fn exception(failure: &str) -> Option<LineError> {
    let raised = regex!(
        r"(?m)^(?:E +|[ \t]*)((?:\w+\.)*\w*(?:Error|Exception|Warning)(?: \[\w+\])?: .*)((?:\nE +\S.*|\n[^\s_=-].*)*)"
    );
    let (_, [message, more]) = raised.captures_iter(failure).last()?.extract();
    if regex!(r"^[\w.]*(Assertion|Syntax|Indentation|Tab)").is_match(message) {
        return None;
    }
    let frames = frames(&[failure]).into_iter().next()?;
    let missing = missing_name(message);
    Some(LineError {
        kind: Outcome::Error,
        suggestions: suggestions(message, "", frames.first()?, missing.as_deref()),
        frames,
        column: None,
        message: clip(message, MESSAGE_CHARS),
        details: clip(regex!(r"\nE +").replace_all(more, "\n").trim(), DETAIL_CHARS),
        missing,
        place: None,
    })
}
