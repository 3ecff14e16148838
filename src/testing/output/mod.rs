//! Reading the text that a failing run prints, whichever runner printed it: the frames of its
//! tracebacks, its diagnostics and exceptions, and the lines that are worth showing to a model.

mod diagnostics;
mod exceptions;
mod excerpt;
mod failures;
mod missing_names;
mod suggestions;

use crate::text::regex;

pub use diagnostics::diagnostics;
pub use exceptions::exceptions;
pub use excerpt::{distinct_errors, excerpt, informative_lines};
pub use failures::{failures, frames, has_compile_error};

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
