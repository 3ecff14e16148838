//! Reading the text that a failing run prints, whichever runner printed it: the frames of its
//! tracebacks, and the lines that are worth showing to a model.

mod excerpt;
mod failures;

use crate::text::regex;

pub use excerpt::{distinct_errors, excerpt, informative_lines};
pub use failures::{failures, frames, is_syntax_error};

/// Output without colours, `\r`, or the JVM's remark on a variable that we set.
pub fn plain(output: &str) -> String {
    let text = console::strip_ansi_codes(output).replace("\r\n", "\n");
    regex!(r"(?m)^Picked up JAVA_TOOL_OPTIONS: .*\n").replace_all(&text, "").into()
}

/// Python's message when `-m` names a module that is not installed.
pub fn missing_module(output: &str) -> Option<&str> {
    Some(
        regex!(r"^\S*python[\d.]*: No module named (\S+)")
            .captures(output.trim())?
            .get(1)?
            .as_str(),
    )
}
