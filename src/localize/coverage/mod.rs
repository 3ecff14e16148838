//! Spectrum-based fault localization.
//!
//! Coverage says which lines the failing tests ran, and how many passing tests ran them too. A line
//! is suspicious if failing tests run it and passing tests do not.

mod toolchains;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

pub use self::toolchains::count_lines;
use crate::source::Language;
use crate::testing::line_counts::Counts;
use crate::testing::objects::LiveObjects;
use crate::testing::results::{CoveredLines, Results, TestOutcome};

pub struct Coverage {
    /// The lines that each failing test ran, with its id. The id is `None` where the failing tests
    /// were measured together.
    failing: Vec<(Option<String>, CoveredLines)>,
    passing: HashMap<PathBuf, HashMap<usize, f64>>,
    /// Whether any passing tests were measured.
    pub has_passing_tests: bool,
    pub objects: LiveObjects,
}

/// Which tests ran one line, or one function.
#[derive(Debug, Clone, Copy, Default)]
pub struct LineCoverage {
    /// The share of the failing tests that ran it.
    pub failing: f64,
    pub passing: f64,
    /// The Ochiai suspiciousness score, from 0 to 1.
    pub score: f64,
}

impl LineCoverage {
    /// The score, lowered if only some of the failing tests ran the code. One bug is likelier than
    /// two, and every failing test runs that one. Ochiai alone would put a helper that all the tests
    /// run behind each caller that a single failing test runs.
    pub fn suspicion(&self) -> f64 {
        self.score * self.failing.powi(2)
    }

    /// Which tests ran the code, in words for the user.
    pub fn reason(&self) -> String {
        let share = if self.failing > 0.99 { "every failing test" } else { "a failing test" };
        format!("run by {share} and {:.0} passing", self.passing)
    }
}

/// For each file, the lines that a failing test ran. Lines are counted from 1.
pub type Spectrum = BTreeMap<PathBuf, BTreeMap<usize, LineCoverage>>;

impl Coverage {
    /// Builds coverage from the probe's report. Returns `None` if no failing test was traced.
    pub fn of_tests(results: &Results) -> Option<Self> {
        let mut failing = Vec::new();
        let mut passing = HashMap::<_, HashMap<_, _>>::new();
        for test in &results.tests {
            match test.outcome {
                TestOutcome::Failed if test.is_test => {
                    failing.push((Some(test.id.clone()), test.lines.clone()))
                }
                TestOutcome::Passed => {
                    for (path, lines) in &test.lines {
                        let counts = passing.entry(path.clone()).or_default();
                        lines.iter().for_each(|&line| *counts.entry(line).or_default() += 1.0);
                    }
                }
                _ => {}
            }
        }
        let is_traced = failing.iter().any(|(_, lines)| !lines.is_empty());
        is_traced.then(|| Self {
            failing,
            passing,
            has_passing_tests: true,
            objects: results.objects.clone(),
        })
    }

    /// Builds coverage from how often each line ran in the failing tests and in all tests. If the
    /// failing tests account for a tenth of a line's runs, nine passing tests are assumed to run
    /// it.
    fn of_counts(failing: &Counts, all: Option<&Counts>) -> Option<Self> {
        let mut lines = CoveredLines::new();
        let mut passing = HashMap::<_, HashMap<_, _>>::new();
        for ((path, line), &count) in failing.iter().filter(|(_, count)| **count > 0) {
            let total = all
                .and_then(|it| it.get(&(path.clone(), *line)))
                .map_or(count, |&all| all.max(count));
            lines.entry(path.clone()).or_default().push(*line);
            passing
                .entry(path.clone())
                .or_default()
                .insert(*line, total as f64 / count as f64 - 1.0);
        }
        (!lines.is_empty()).then(|| Self {
            failing: vec![(None, lines)],
            passing,
            has_passing_tests: all.is_some(),
            objects: LiveObjects::default(),
        })
    }

    /// Whether the probe saw a test run this line. Only Python is traced line by line. Counters
    /// are too coarse to say, since they count all of a block that an exception leaves halfway.
    pub fn has_traced(&self, path: &Path, line: usize) -> bool {
        let mut failing = self.failing.iter().flat_map(|(_, lines)| lines.get(path));
        Language::of(path) == Some(Language::Python)
            && (failing.any(|lines| lines.contains(&line))
                || self.passing.get(path).is_some_and(|lines| lines.contains_key(&line)))
    }

    /// Whether each test was measured by itself.
    pub fn is_per_test(&self) -> bool {
        self.failing.iter().all(|(id, _)| id.is_some())
    }

    /// The most passing tests that ran any one of a file's `lines`.
    pub fn most_passing(&self, path: &Path, lines: &[usize]) -> f64 {
        let Some(counts) = self.passing.get(path) else { return 0.0 };
        lines.iter().filter_map(|line| counts.get(line)).copied().fold(0.0, f64::max)
    }

    /// Scores the lines that the `failed` tests ran. Returns `None` if none of those tests was
    /// measured.
    pub fn spectrum(&self, failed: &BTreeSet<String>) -> Option<Spectrum> {
        let counts = |(id, _): &&(Option<String>, CoveredLines)| {
            id.as_ref().is_none_or(|id| failed.contains(id))
        };
        let tests: Vec<_> = self.failing.iter().filter(counts).collect();
        let mut spectrum = Spectrum::new();
        let all = tests.len() as f64;
        for (path, lines) in tests.iter().flat_map(|(_, lines)| lines) {
            let file = spectrum.entry(path.clone()).or_default();
            for line in lines {
                let ran = file.entry(*line).or_default();
                ran.failing += 1.0 / all;
                ran.passing =
                    self.passing.get(path).and_then(|it| it.get(line)).map_or(0.0, |it| *it);
                ran.score = ran.failing * all / (all * (ran.failing * all + ran.passing)).sqrt();
            }
        }
        (!spectrum.is_empty()).then_some(spectrum)
    }
}
