//! Source code as text: languages, outlines, code extraction, splicing and diffs. No I/O.

mod clip;
mod diff;
pub mod extract;
mod grammar;
mod hunks;
mod imports;
mod language;
mod outline;
mod splice;

pub use clip::clip;
pub use diff::diff;
pub use extract::extract;
pub use grammar::Grammar;
pub use hunks::Hunks;
pub use imports::with_imports;
pub use language::Language;
pub use outline::{Function, Outline};
pub use splice::Excerpt;
