//! Minimises a patch, by undoing the parts of it that the tests can do without.

use std::collections::BTreeSet;

use super::Patch;
use crate::error::Result;
use crate::source::{EditPattern, Hunks, Language, simplify};

/// The most hunks that minimising tries to remove, since each costs a run of the tests.
const MOST_HUNKS: usize = 24;
/// The fewest lines in which an edit counts as repeated.
const REPEATED: usize = 3;
/// The most simpler versions that it tries after that.
const MOST_SIMPLIFICATIONS: usize = 12;

impl Patch {
    /// Minimises the patch. Each hunk, renaming, comment and line is undone in turn, and stays
    /// undone if the patch still `works`.
    pub fn minimise(&self, mut works: impl FnMut(&Self) -> Result<bool>) -> Result<Self> {
        let mut patch = self.without_idle_hunks(&mut works)?;
        let mut tried = Vec::new();
        while tried.len() < MOST_SIMPLIFICATIONS
            && let Some(simpler) = patch.simpler_versions().find(|it| !tried.contains(it))
        {
            if works(&simpler)? {
                patch = simpler.clone();
            }
            tried.push(simpler);
        }
        Ok(patch)
    }

    fn simpler_versions(&self) -> impl Iterator<Item = Self> + use<> {
        let mut versions = Vec::new();
        for (path, change) in self.changes() {
            let Some(before) = &change.before else { continue };
            let simpler = simplify(Language::of(path), before, &change.after());
            let changed = simpler.iter().filter(|after| after[..] != before[..]);
            versions.extend(changed.map(|after| self.with_file(path, Some(before), after)));
        }
        versions.into_iter()
    }

    fn without_idle_hunks(&self, mut works: impl FnMut(&Self) -> Result<bool>) -> Result<Self> {
        let texts =
            Vec::from_iter(self.changes().map(|(path, it)| (path, it.before.as_ref(), it.after())));
        let hunks = texts
            .iter()
            .map(|(_, before, after)| Hunks::between(before.map_or(&[], |it| it), after));
        let hunks = Vec::from_iter(hunks);
        let mut keep = Vec::from_iter(hunks.iter().map(|it| vec![true; it.count()]));
        let mut patch = self.clone();
        for unit in units(&hunks).into_iter().rev().take(MOST_HUNKS) {
            let mut fewer = keep.clone();
            unit.iter().for_each(|&(file, hunk)| fewer[file][hunk] = false);
            let files = BTreeSet::from_iter(unit.iter().map(|it| it.0));
            let smaller = files.into_iter().fold(patch.clone(), |patch, file| match texts[file] {
                // A new file is one hunk, so it is kept whole or not at all.
                (path, None, _) => patch.retaining(|other| other != path),
                (path, before, _) => {
                    patch.with_file(path, before, &hunks[file].apply(&fewer[file]))
                }
            });
            if !smaller.is_empty() && works(&smaller)? {
                (patch, keep) = (smaller, fewer);
            }
        }
        Ok(patch)
    }
}

/// Groups hunks, each given by the indices of its file and itself, into those that are undone
/// together. An edit that is repeated in many lines is one group. Otherwise it would be undone in
/// each line that no test runs, although it is as right there as in the others.
fn units(hunks: &[Hunks<'_>]) -> Vec<Vec<(usize, usize)>> {
    let mut groups = Vec::<(Option<EditPattern>, Vec<(usize, usize)>)>::new();
    for (file, of_file) in hunks.iter().enumerate() {
        for hunk in 0..of_file.count() {
            let pattern = of_file.pattern(hunk);
            let is_like = |other: &Option<EditPattern>| {
                other.as_ref().zip(pattern.as_ref()).is_some_and(|(a, b)| a.is_like(b))
            };
            match groups.iter_mut().find(|it| is_like(&it.0)) {
                Some((_, members)) => members.push((file, hunk)),
                None => groups.push((pattern, vec![(file, hunk)])),
            }
        }
    }
    let split = |(_, members): (_, Vec<_>)| match members.len() {
        REPEATED.. => vec![members],
        _ => members.into_iter().map(|it| vec![it]).collect(),
    };
    let mut units = Vec::from_iter(groups.into_iter().flat_map(split));
    units.sort();
    units
}
