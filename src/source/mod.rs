//! Source code as text: languages, outlines, code extraction, splicing and diffs. No I/O.

mod clip;
mod language;

pub use clip::clip;
pub use language::Language;
