//! The result of fault localization alone: where a search would start, and why.

use std::collections::HashSet;
use std::path::Path;

use serde::Serialize;

use super::baseline::BaselineSummary;
use crate::patch::Patch;
use crate::problem::{Location, Problem};
use crate::project::Project;
use crate::run::relative_path;

/// A line is listed if it has at least this share of the weight of its location's likeliest line.
const LEAST_LINE_WEIGHT: f64 = 0.45;

#[derive(Debug, Clone)]
pub struct SuspectReport {
    pub baseline: BaselineSummary,
    /// The likeliest is first. There are none if the tests pass.
    pub suspects: Vec<SuspectLocation>,
}

/// A piece of code that may hold the bug. Serialising it gives a line of `fix --suspects --json`.
#[derive(Debug, Clone, Serialize)]
pub struct SuspectLocation {
    /// What to call it in a sentence, such as "the function `mean`".
    #[serde(skip)]
    pub name: String,
    /// Its file, relative to the folder in which the tests run.
    pub file: String,
    pub function: Option<String>,
    /// The offsets in the file at which it starts and ends.
    pub bytes: [usize; 2],
    /// How strongly it is suspected, up to 1.
    pub weight: f64,
    /// The numbers of its most suspect lines.
    pub lines: Vec<usize>,
    pub reasons: Vec<String>,
    pub first_line: usize,
    /// The weight of each line from `first_line` on. If it is empty, all lines weigh the same.
    pub line_weights: Vec<f64>,
}

impl SuspectReport {
    pub(super) fn new(project: &Project) -> Self {
        let baseline = BaselineSummary::new(project);
        if baseline.verdict.passed() {
            return Self { baseline, suspects: Vec::new() };
        }
        let mut locations = project.locations(&Patch::default(), project.failure());
        locations.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        let mut seen = HashSet::new();
        locations.retain(|location| seen.insert((location.path.clone(), location.range.clone())));
        let suspects = locations
            .into_iter()
            .map(|location| SuspectLocation::new(location, project.subfolder()));
        Self { baseline, suspects: suspects.collect() }
    }
}

impl SuspectLocation {
    fn new(location: Location, test_folder: &Path) -> Self {
        Self {
            lines: most_suspect_lines(&location),
            name: location.name,
            file: relative_path(test_folder, &location.path).to_string_lossy().into_owned(),
            function: location.function,
            bytes: [location.range.start, location.range.end],
            weight: location.weight,
            reasons: location.reasons,
            first_line: location.first_line,
            line_weights: location.lines,
        }
    }
}

fn most_suspect_lines(location: &Location) -> Vec<usize> {
    let is_listed = |at: &usize| location.lines.get(*at).is_none_or(|&it| it >= LEAST_LINE_WEIGHT);
    (0..location.listing.code.lines().count().max(1))
        .filter(is_listed)
        .map(|at| location.first_line + at)
        .collect()
}
