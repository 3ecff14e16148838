//! Reads the arguments that say where the bug is. Each is a file, a folder, `FILE:LINE` or
//! `FILE::NAME`.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::error::{Blame, Error, Result};
use crate::workspace::source_file::SourceFile;

#[derive(Default)]
pub struct EditTargets {
    /// The files that may be edited.
    pub files: Vec<SourceFile>,
    /// Any source file in these folders may be edited too, unless it is a test.
    pub folders: Vec<PathBuf>,
    pub points: Vec<TargetLine>,
}

/// A line that the user gave, or the first line of an item that they named.
pub struct TargetLine {
    pub path: PathBuf,
    pub line: usize,
    pub is_exact: bool,
}

impl EditTargets {
    /// Reads each of the `places`. A file that does not exist is an error unless `may_be_new` is
    /// set.
    pub fn read(root: &Path, places: &[PathBuf], may_be_new: bool) -> Result<Self> {
        let mut all = Self::default();
        for place in places {
            // A file may have a colon in its own name.
            let text =
                if root.join(place).exists() { "" } else { place.to_str().unwrap_or_default() };
            // Compilers and editors add a column to the line.
            let numbered = text
                .split_once(':')
                .and_then(|(file, rest)| Some((file, rest.split(':').next()?.parse().ok()?)));
            let file = if let Some((file, name)) = text.split_once("::") {
                let file = SourceFile::given(root, file.as_ref(), false)?;
                all.points.extend(named(&file, name)?);
                file
            } else if let Some((file, line)) = numbered {
                let file = SourceFile::given(root, file.as_ref(), false)?;
                let count = file.text().lines().count();
                if !(1..=count).contains(&line) {
                    return Err(Error::Input(format!(
                        "{text}: that file has {count} lines; give one from 1 to {count}"
                    )));
                }
                all.points.push(TargetLine { path: file.path.clone(), line, is_exact: true });
                file
            } else if root.join(place).is_dir() {
                let folder = root
                    .join(place)
                    .canonicalize()
                    .or_input(|| format!("cannot read {}", place.display()))?;
                let outside = || {
                    format!(
                        "cannot edit {}: it is outside the project; give -C a folder that holds it",
                        place.display()
                    )
                };
                all.folders
                    .push(folder.strip_prefix(root).or(Err(Error::Input(outside())))?.into());
                continue;
            } else {
                SourceFile::given(root, place, may_be_new)?
            };
            all.files.push(file);
        }
        all.files.sort_by(|a, b| a.path.cmp(&b.path));
        all.files.dedup_by(|a, b| a.path == b.path);
        Ok(all)
    }
}

/// The functions and definitions that `name`, `Class.name`, `Class::name` or `Class` means.
fn named(file: &SourceFile, name: &str) -> Result<Vec<TargetLine>> {
    let outline = &file.outline;
    let wanted = name.replace("::", ".");
    let functions = outline.functions.iter().filter(|it| outline.is_tested_code(it));
    let items: Vec<_> = functions
        .map(|it| (&it.name, &it.class, it.range.start))
        .chain(outline.definitions.iter().map(|it| (&it.name, &it.class, it.range.start)))
        .collect();
    let is_meant = |(name, class, _): &&(&String, &Option<String>, usize)| {
        **name == wanted
            || class
                .as_ref()
                .is_some_and(|class| *class == wanted || format!("{class}.{name}") == wanted)
    };
    let point = |(_, _, start): &(_, _, usize)| TargetLine {
        path: file.path.clone(),
        line: file.line_at(*start),
        is_exact: false,
    };
    let points: Vec<_> = items.iter().filter(is_meant).map(point).collect();
    if points.is_empty() {
        let known = Vec::from_iter(items.iter().map(|(name, ..)| name.as_str())).join(", ");
        return Err(Error::Input(format!(
            "{} defines no `{name}`; give FILE:LINE, or one of: {}",
            file.path.display(),
            crate::source::clip(&known, 400)
        )));
    }
    Ok(points)
}
