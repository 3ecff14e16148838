//! The names that an edit of some code could use.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Scope {
    /// The names that can stand alone, such as the file's imports, constants, functions and classes.
    pub values: BTreeSet<String>,
    /// The names that can follow a dot, by the name before the dot.
    pub members: BTreeMap<String, BTreeSet<String>>,
    /// The keys of `members` that were read from live objects, and so have no other members.
    pub inspected: BTreeSet<String>,
    /// For each name in the file, the share of its occurrences that are followed by a parenthesis.
    pub called: BTreeMap<String, f64>,
    /// The names that are defined or imported, and that nothing uses. Each has the text to show for it.
    pub unused: BTreeMap<String, String>,
}
