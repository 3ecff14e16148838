//! The objects that the project's functions had while the failing tests ran, as the Python probe
//! reports them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Deserialize;

#[derive(Debug, Clone, Default)]
pub struct LiveObjects {
    /// The members of each kind of object.
    pub kinds: HashMap<String, Vec<String>>,
    pub frames: Vec<LiveFrame>,
}

/// One call of a function, as it was when it ended.
#[derive(Debug, Clone, Deserialize)]
pub struct LiveFrame {
    path: PathBuf,
    line: usize,
    /// The kind of object that each name had.
    names: BTreeMap<String, String>,
}

impl LiveObjects {
    /// Returns each name that held an object within some `lines` of a file, with that object's members.
    /// A name is repeated if it held several.
    pub fn members(
        &self,
        path: &Path,
        lines: Range<usize>,
    ) -> impl Iterator<Item = (&str, &[String])> {
        let frames =
            self.frames.iter().filter(move |it| it.path == path && lines.contains(&it.line));
        let names = frames.flat_map(|it| &it.names);
        names.filter_map(|(name, kind)| Some((name.as_str(), &self.kinds.get(kind)?[..])))
    }
}
