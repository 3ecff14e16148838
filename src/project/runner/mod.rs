//! Test runners: reading what they print, and asking them for less.

macro_rules! regex {
    ($pattern:literal) => {{
        static REGEX: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).expect("the pattern is ours"));
        &*REGEX
    }};
}

mod command;
mod excerpt;
mod failures;
mod tally;

pub use command::{Command, Runner};
pub use excerpt::excerpt;
pub use failures::{frames, is_syntax_error, only};
pub use tally::{Report, Tally, bare_name};

/// Output as text, without colours or `\r`.
pub fn plain(output: &[u8]) -> String {
    console::strip_ansi_codes(&String::from_utf8_lossy(output)).replace("\r\n", "\n")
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
