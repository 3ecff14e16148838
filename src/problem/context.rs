//! What a model may be shown about a failure.

use std::ops::Range;
use std::path::PathBuf;

#[derive(Debug, Clone, Default)]
pub struct RepairContext {
    /// An excerpt of each distinct error.
    pub errors: Vec<String>,
    /// The code to show, with the most relevant first. Spans may overlap.
    pub spans: Vec<CodeSpan>,
    /// The files that the user has asked for, and that do not exist yet.
    pub missing_files: Vec<PathBuf>,
    /// The user's latest changes to that code, as a diff. It may be empty.
    pub recent_changes: String,
}

/// Some whole lines of a file, which are shown together or not at all.
#[derive(Debug, Clone)]
pub struct CodeSpan {
    pub path: PathBuf,
    /// The lines, counted from 1. The range may run past the end of the file.
    pub lines: Range<usize>,
    /// How much the model needs it. The likeliest suspect has 1, and the failing test has more.
    pub relevance: f64,
}
