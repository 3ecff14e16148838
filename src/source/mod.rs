//! Analyses and edits source code, with no I/O. This module finds the functions in a file, extracts
//! code from a model's reply, splices a rewrite back into its file, and compares versions as edits
//! and diffs. It parses with tree-sitter, and uses simpler scanners where the code may be a
//! fragment.

mod ast;
mod carry;
mod clip;
mod diff;
mod edit;
mod elision;
mod extensions;
pub mod extract;
mod holes;
mod hunks;
mod imports;
mod language;
mod node_role;
mod outline;
mod passage;
mod pattern;
mod removals;
mod simplify;
mod splice;
mod strings;
mod swaps;
mod syntax;
mod traversal;

pub use ast::AstNode;
pub use carry::carry;
pub use clip::{clip, whole_sentences};
pub use diff::diff;
pub use edit::{Edit, changed_tokens, changed_words, likeness, origins, undoes};
pub use elision::has_elision;
pub use extensions::{ExtensionKind, extensions};
pub use extract::extract;
pub use holes::{HoleKind, holes};
pub use hunks::Hunks;
pub use imports::with_imports;
pub use language::Language;
pub use outline::{Definition, Function, Outline};
pub use passage::{Passage, indentation};
pub use pattern::EditPattern;
pub use removals::{Removal, removals, statement_ranges};
pub use simplify::simplify;
pub use splice::{Excerpt, newline};
pub use strings::{blanked, code_lines, without_prose, without_text};
pub use swaps::Slip;
pub use syntax::Syntax;
