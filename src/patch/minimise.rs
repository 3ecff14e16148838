//! Minimises a patch, by undoing the parts of it that the tests can do without.

use super::Patch;
use crate::error::Result;
use crate::source::{Hunks, Language, simplify};

/// The most hunks that minimising tries to remove, since each costs a run of the tests.
const MOST_HUNKS: usize = 24;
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
        let mut patch = self.clone();
        let mut tries = 0..MOST_HUNKS;
        for (path, change) in self.changes().rev() {
            let after = change.after();
            let Some(before) = &change.before else {
                // A new file is kept whole or not at all.
                let smaller = patch.retaining(|other| other != path);
                if !smaller.is_empty() && tries.next().is_some() && works(&smaller)? {
                    patch = smaller;
                }
                continue;
            };
            let hunks = Hunks::between(before, &after);
            let mut keep = vec![true; hunks.count()];
            for (hunk, _) in (0..hunks.count()).rev().zip(&mut tries) {
                keep[hunk] = false;
                let smaller = patch.with_file(path, Some(before), &hunks.apply(&keep));
                keep[hunk] = smaller.is_empty() || !works(&smaller)?;
                if !keep[hunk] {
                    patch = smaller;
                }
            }
        }
        Ok(patch)
    }
}
