//! Which parts of a project a failure points at.
//!
//! A failed assertion's traceback shows only the test. So the main evidence is a spectrum, as in
//! coverage-based fault localisation, with the call graph in place of coverage: a function is
//! suspect if the failing tests reach it and the passing ones do not. Frames, compiler errors, the
//! tests' names and uncommitted changes add to that.

use std::collections::{BTreeMap, HashMap, HashSet};

use bstr::ByteSlice;

use super::calls::{Calls, Node, Reach};
use super::index::{File, Index};
use super::runner::{self, bare_name};
use super::suite::Run;
use crate::source::extract::words;

/// What the innermost frame of every failure adds, beside a spectrum's score of at most 1.
const INNERMOST: f64 = 0.8;
const OUTER: f64 = 0.15;
/// What any editable function starts with.
const UNREACHED: f64 = 0.005;
/// How many times likelier a function is for an uncommitted change in it.
const CHANGED: f64 = 3.0;
const MOST_SUSPECTS: usize = 8;
/// Passing tests beyond this many are sampled.
const MOST_TESTS: usize = 3000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spot {
    /// By its number in the outline of the file as given.
    Function(usize),
    /// From 1.
    Line(usize),
}

#[derive(Debug, Clone, Copy)]
pub struct Suspect {
    pub file: usize,
    pub spot: Spot,
    /// The likeliest has 1.
    pub weight: f64,
}

/// What stays the same from one failure of a project to the next.
pub struct Detective {
    pub index: Index,
    calls: Calls,
    /// For each function, its reach summed over all tests.
    exposure: Reach,
    /// The file and first line of each uncommitted change.
    changes: Vec<(usize, usize)>,
}

/// The file and first new line of each hunk of `git diff`.
pub fn changed_lines(diff: &str) -> Vec<(&str, usize)> {
    let (mut file, mut lines) = ("", Vec::new());
    for line in diff.lines() {
        file = line.strip_prefix("+++ ").map_or(file, str::trim_end);
        let start = line
            .strip_prefix("@@ ")
            .and_then(|hunk| hunk.split('+').nth(1)?.split([',', ' ']).next()?.parse().ok());
        lines.extend(start.map(|start| (file, start)));
    }
    lines
}

impl Detective {
    pub fn new(index: Index, changes: &[(&str, usize)]) -> Self {
        let (calls, mut exposure) = (Calls::new(&index), Reach::new());
        let tests: Vec<_> = index.nodes().filter(|&node| index.function(node).is_test).collect();
        let stride = tests.len().div_ceil(MOST_TESTS).max(1);
        for (node, likelihood) in
            tests.into_iter().step_by(stride).flat_map(|test| calls.reach([test]))
        {
            *exposure.entry(node).or_default() += likelihood * stride as f64;
        }
        let changes = changes
            .iter()
            .filter_map(|&(file, line)| Some((index.position(file.as_ref())?, line)))
            .collect();
        Self { index, calls, exposure, changes }
    }

    /// The tests that the runner names, and those that its tracebacks go through.
    pub fn failing_tests(&self, run: &Run) -> Vec<Node> {
        let index = &self.index;
        let in_frame = |frame: &runner::Frame<'_>| {
            let file = index.resolve(frame.file)?;
            Some((file, index.0[file].outline.around(index.0[file].offset(frame.line))?))
                .filter(|&node| index.function(node).is_test)
        };
        let mut tests: Vec<_> = runner::frames(&run.output)
            .iter()
            .filter_map(|frames| frames.iter().find_map(in_frame))
            .collect();
        for name in run.report.failed.iter().take(200) {
            let namesakes: Vec<_> = index
                .nodes()
                .filter(|&node| index.function(node).name == bare_name(name))
                .collect();
            let fit = |node: &Node| {
                let (function, stem) =
                    (index.function(*node), index.0[node.0].path.file_stem().unwrap_or_default());
                let is_in_class = function.class.as_ref().is_some_and(|class| name.contains(class));
                (
                    function.is_test,
                    is_in_class,
                    tests.contains(node),
                    name.contains(&*stem.to_string_lossy()),
                )
            };
            let best = namesakes.iter().map(fit).max();
            tests.extend(Vec::from_iter(namesakes.iter().filter(|node| Some(fit(node)) == best)));
        }
        let mut known = HashSet::new();
        tests.retain(|test| known.insert(*test));
        tests
    }

    /// Likeliest first. `changed` holds the files that differ from the index's.
    pub fn suspects(&self, run: &Run, changed: &HashMap<usize, File>) -> Vec<Suspect> {
        let mut scores = self.spectrum(run);
        let spot = |file: usize, line: usize| {
            let (given, now) =
                (&self.index.0[file], changed.get(&file).unwrap_or(&self.index.0[file]));
            let function = now
                .outline
                .around(now.offset(line))
                .filter(|&at| now.outline.is_tested_code(&now.outline.functions[at]));
            let is_in_test = now
                .outline
                .tests
                .iter()
                .any(|test| test.contains(&now.offset(line + 1).saturating_sub(2)));
            let spot = function
                .and_then(|at| counterpart(now, at, given))
                .map_or(Spot::Line(line), Spot::Function);
            (given.is_editable && !is_in_test).then_some((file, spot))
        };
        let (failures, strength) = (
            runner::frames(&run.output),
            if runner::is_syntax_error(&run.output) { 10.0 } else { 1.0 },
        );
        for frames in &failures {
            let mut seen = HashSet::new();
            let spots = frames
                .iter()
                .filter(|frame| seen.insert((frame.file, frame.line)))
                .filter_map(|frame| spot(self.index.resolve(frame.file)?, frame.line));
            for (depth, spot) in spots.enumerate() {
                *scores.entry(spot).or_default() +=
                    strength * if depth == 0 { INNERMOST } else { OUTER } / failures.len() as f64;
            }
        }
        for spot in std::collections::BTreeSet::from_iter(
            self.changes.iter().filter_map(|&(file, line)| spot(file, line)),
        ) {
            let score = scores.entry(spot).or_default();
            *score = CHANGED * (*score + 2.0 * UNREACHED);
        }
        // A file with no functions is suspect where it has most in common with the failure.
        let said: HashSet<_> = words(&run.output).collect();
        for (file, it) in self
            .index
            .0
            .iter()
            .enumerate()
            .filter(|(_, it)| it.is_editable && it.outline.functions.is_empty())
        {
            let shared = |line: &[u8]| {
                words(&line.to_str_lossy())
                    .filter(|word| said.contains(word))
                    .map(str::len)
                    .sum::<usize>()
            };
            let closest = (1..)
                .zip(it.text().lines())
                .min_by_key(|(_, line)| std::cmp::Reverse(shared(line)));
            let is_code = crate::source::Grammar::of(&it.path).is_some();
            scores
                .entry((file, Spot::Line(closest.map_or(1, |(line, _)| line))))
                .or_insert(if is_code { UNREACHED / 2.0 } else { OUTER });
        }

        let mut suspects: Vec<_> = scores
            .into_iter()
            .map(|((file, spot), weight)| Suspect { file, spot, weight })
            .collect();
        suspects.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        suspects.truncate(MOST_SUSPECTS);
        let top = suspects.first().map_or(1.0, |suspect| suspect.weight);
        // Squared, because scores rank far better than they predict.
        suspects
            .into_iter()
            .map(|suspect| Suspect { weight: (suspect.weight / top).powi(2), ..suspect })
            .collect()
    }

    /// Ochiai's score for each editable function, times what its length and name make likely.
    fn spectrum(&self, run: &Run) -> BTreeMap<(usize, Spot), f64> {
        let (index, tests) = (&self.index, self.failing_tests(run));
        let mut reaches: Vec<_> = tests.iter().map(|&test| self.calls.reach([test])).collect();
        if reaches.is_empty() {
            let excerpt = runner::excerpt(&run.output);
            let said: HashSet<_> = words(&excerpt).collect();
            reaches.push(self.calls.reach(
                index.nodes().filter(|&node| said.contains(index.function(node).name.as_str())),
            ));
        }
        let titles: Vec<_> = tests
            .iter()
            .map(|&test| index.function(test))
            .map(|it| letters(&format!("{} {}", it.class.as_deref().unwrap_or(""), it.name)))
            .collect();
        let score = |node: Node| {
            let (file, function) = (&index.0[node.0], index.function(node));
            let (failing, count): (f64, _) =
                (reaches.iter().filter_map(|reach| reach.get(&node)).sum(), reaches.len() as f64);
            let all = self.exposure.get(&node).map_or(0.0, |all| *all).max(failing);
            let ochiai = if failing > 0.0 { failing / (count * all).sqrt() } else { 0.0 };
            let name = letters(&function.name);
            let named =
                titles.iter().filter(|title| name.len() > 2 && title.contains(&name)).count()
                    as f64
                    / count;
            let lines = file.text()[function.head_end.min(function.range.end)..function.range.end]
                .lines()
                .count();
            (UNREACHED + ochiai + 0.05 * named)
                * (1.0 + named)
                * (lines.clamp(1, 30) as f64 / 30.0).powf(0.25)
        };
        let editable = index.nodes().filter(|&node| {
            index.0[node.0].is_editable
                && index.0[node.0].outline.is_tested_code(index.function(node))
        });
        editable.map(|node| ((node.0, Spot::Function(node.1)), score(node))).collect()
    }
}

/// The function of `to` that is number `at` in `from`, another version of the same file.
pub fn counterpart(from: &File, at: usize, to: &File) -> Option<usize> {
    let wanted = &from.outline.functions[at];
    let namesakes = |file: &File| {
        Vec::from_iter(
            (0..)
                .zip(&file.outline.functions)
                .filter(|(_, it)| (&it.name, &it.class) == (&wanted.name, &wanted.class))
                .map(|(at, _)| at),
        )
    };
    namesakes(to).get(namesakes(from).iter().position(|&it| it == at)?).copied()
}

/// A name as it would stand in a test's, whatever the case style of either.
fn letters(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
