//! Writes an entry in the debug log for each run of a sandboxed command. An entry never contains the
//! job's environment, input or output.

use std::ffi::OsString;
use std::sync::LazyLock;

use regex::Regex;

use super::Finished;
use crate::error::Result;

/// A longer argument, such as a script, is cut to this many characters.
const MAX_ARGUMENT_CHARS: usize = 200;

/// Logs how a command ended and how long it took, and returns `result` unchanged.
pub fn log_run(argv: &[OsString], result: Result<Finished>) -> Result<Finished> {
    match &result {
        Ok(finished) => tracing::debug!(
            target: "restitch::sandbox",
            command = ?Vec::from_iter(argv.iter().map(redact)),
            end = ?finished.end,
            elapsed = ?finished.elapsed,
            "command ended"
        ),
        Err(_) => tracing::debug!(
            target: "restitch::sandbox",
            command = ?Vec::from_iter(argv.iter().map(redact)),
            "command was interrupted or could not be run"
        ),
    }
    result
}

/// Cuts an argument after its first `NAME=` or `://`, because a variable's value or a URL's
/// credentials may follow. Flags such as `--tb=short` are kept.
fn redact(argument: &OsString) -> String {
    static BEFORE_SECRET: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:^|[^\w-])[A-Za-z_]\w*=|://").expect("the pattern is valid")
    });
    let text = argument.to_string_lossy();
    let end = BEFORE_SECRET.find(&text).map_or(text.len(), |found| found.end());
    let mut shown: String = text[..end].chars().take(MAX_ARGUMENT_CHARS).collect();
    if shown.len() < text.len() {
        shown.push_str("...");
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_of_variables_and_urls_are_left_out() {
        for (argument, expected) in [
            ("--tb=short", "--tb=short"),
            ("TOKEN=secret", "TOKEN=..."),
            ("cd tests && KEY='a b' pytest", "cd tests && KEY=..."),
            ("https://user:secret@example.com", "https://..."),
        ] {
            assert_eq!(redact(&argument.into()), expected);
        }
    }
}
