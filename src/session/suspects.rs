//! The result of fault localization alone: where a search would start, and why.

use std::collections::HashSet;
use std::path::Path;

use serde::Serialize;

use super::baseline::BaselineSummary;
use crate::problem::{Candidate, Problem, Site};
use crate::project::Project;
use crate::run::relative_path;

/// A line is listed if it has at least this share of the weight of its site's likeliest line.
const LEAST_LINE_WEIGHT: f64 = 0.45;

#[derive(Debug, Clone)]
pub struct SuspectReport {
    pub baseline: BaselineSummary,
    /// The likeliest is first. There are none if the tests pass.
    pub suspects: Vec<SuspectSite>,
}

/// A piece of code that may hold the bug. Serialising it gives a line of `fix --suspects --json`.
#[derive(Debug, Clone, Serialize)]
pub struct SuspectSite {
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
        let mut sites = project.sites(&Candidate::default(), project.failure());
        sites.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        let mut seen = HashSet::new();
        sites.retain(|site| seen.insert((site.path.clone(), site.range.clone())));
        let suspects = sites.into_iter().map(|site| SuspectSite::new(site, project.subfolder()));
        Self { baseline, suspects: suspects.collect() }
    }
}

impl SuspectSite {
    fn new(site: Site, test_folder: &Path) -> Self {
        Self {
            lines: most_suspect_lines(&site),
            name: site.name,
            file: relative_path(test_folder, &site.path).to_string_lossy().into_owned(),
            function: site.function,
            bytes: [site.range.start, site.range.end],
            weight: site.weight,
            reasons: site.reasons,
            first_line: site.first_line,
            line_weights: site.lines,
        }
    }
}

fn most_suspect_lines(site: &Site) -> Vec<usize> {
    let is_listed = |at: &usize| site.lines.get(*at).is_none_or(|&it| it >= LEAST_LINE_WEIGHT);
    (0..site.listing.code.lines().count().max(1))
        .filter(is_listed)
        .map(|at| site.first_line + at)
        .collect()
}
