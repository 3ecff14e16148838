//! Scores the parts of a project by how likely they are to have caused a failure.
//!
//! A failed assertion's traceback shows only the test, so the main evidence is which code the
//! failing tests run and the passing ones do not. Coverage supplies that, or the call graph where
//! there is no coverage. The tests' names, recent changes and the user's hints raise the
//! score, and so does the evidence that `errors` and `computed_once` gather.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use bstr::ByteSlice;

use super::Localizer;
use super::calls::Node;
use super::coverage::{LineCoverage, Spectrum};
use super::targets::TargetLine;
use crate::problem::{FailureTrace, Frame, Verdict};
use crate::source::Language;
use crate::source::extract::words;
use crate::testing::results::bare_name;
use crate::workspace::source_file::SourceFile;

/// The score that every editable function starts with.
const UNREACHED: f64 = 0.005;
/// How many times likelier code is for an uncommitted change in it, or for its name in the hint.
const CHANGED: f64 = 3.0;
const HINTED: f64 = 3.0;
/// How much likelier code is for a change in a recent commit, and the share of that which is left
/// with each further commit. A commit with more hunks than `FOCUSED_COMMIT` counts for less.
const COMMITTED: f64 = 2.0;
const FADING: f64 = 0.9;
const FOCUSED_COMMIT: f64 = 3.0;
/// Code that the user points at scores this many times the best of the rest.
const POINTED: f64 = 4.0;
/// A function that no failing test was seen to run gets at most this share of the best score from
/// coverage. The call graph still counts, because coverage misses what runs in another process.
const UNSEEN: f64 = 0.06;
/// The score for a function that every failing test is named after, which also counts double.
const NAMED: f64 = 0.05;
/// The score of a file that the failure names and that is in no known language.
const DATA_FILE: f64 = 0.15;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CodeUnit {
    /// A function, by its position in the outline of the file as given.
    Function(usize),
    Definition(usize),
    /// A line, counted from 1.
    Line(usize),
}

#[derive(Debug, Clone, Default)]
pub struct Suspicion {
    /// The most suspicious suspect has a weight of 1.
    pub weight: f64,
    pub reasons: Vec<String>,
    /// Lines that some evidence points at, each with the factor by which that raises its weight.
    pub marks: Vec<(usize, f64)>,
}

/// A file of the index, and a part of it.
pub type Suspect = (usize, CodeUnit);
pub(super) type Scores = BTreeMap<Suspect, Suspicion>;

impl Suspicion {
    pub(super) fn because(&mut self, reason: &str, mark: Option<(usize, f64)>) -> &mut f64 {
        self.reasons.extend(self.reasons.iter().all(|it| it != reason).then(|| reason.into()));
        self.marks.extend(mark.filter(|mark| !self.marks.contains(mark)));
        &mut self.weight
    }

    /// Sets the weight and gives the reason, unless the weight is as high already.
    pub(super) fn raise(&mut self, weight: f64, reason: &str) {
        if weight > self.weight {
            *self.because(reason, None) = weight;
        }
    }
}

impl Localizer {
    /// The tests that the runner names, and those that its tracebacks go through.
    pub fn failing_tests(&self, trace: &FailureTrace) -> Vec<Node> {
        let index = &self.index;
        let in_frame = |frame: &Frame| {
            let file = index.resolve(&frame.file)?;
            Some((file, index.0[file].outline.around(index.0[file].offset(frame.line))?))
                .filter(|&node| index.function(node).is_test)
        };
        let mut tests: Vec<_> =
            trace.stacks.iter().filter_map(|frames| frames.iter().find_map(in_frame)).collect();
        for name in trace.failed.iter().take(200) {
            let namesakes: Vec<_> = index
                .nodes()
                .filter(|&node| index.function(node).name == bare_name(name))
                .collect();
            let fit = |node: &Node| {
                let function = index.function(*node);
                let stem = index.0[node.0].path.file_stem().unwrap_or_default();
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

    /// At most `most` suspects, with the most suspicious first. `changed` holds the files that
    /// differ from those in the index.
    pub fn suspects(
        &self,
        failure: &Verdict,
        spectrum: Option<&Spectrum>,
        changed: &HashMap<usize, SourceFile>,
        most: usize,
    ) -> Vec<(Suspect, Suspicion)> {
        let tests = self.failing_tests(&failure.trace);
        let mut scores = self.functions(failure, &tests, spectrum);
        if let Some(spectrum) = spectrum {
            self.add_components(&mut scores, spectrum);
        }
        self.add_frames(&mut scores, failure, changed);
        self.add_named_functions(&mut scores, failure);
        self.add_computed_once(&mut scores, &tests, spectrum);
        self.add_plain_files(&mut scores, failure);
        self.add_recent_changes(&mut scores);
        self.add_user_hints(&mut scores);

        let mut suspects = Vec::from_iter(scores);
        suspects.sort_by(|a, b| b.1.weight.total_cmp(&a.1.weight));
        suspects.truncate(most);
        let top = suspects.first().map_or(1.0, |(_, it)| it.weight);
        // Squaring sharpens the weights, because the scores order the suspects well but understate
        // the differences between them.
        suspects.iter_mut().for_each(|(_, it)| it.weight = (it.weight / top).powi(2));
        suspects
    }

    /// The function, definition or line that holds `line` of `now`, which is a version of a file in
    /// the index. Returns `None` if it may not be edited.
    pub(super) fn unit(&self, file: usize, now: &SourceFile, line: usize) -> Option<Suspect> {
        let given = &self.index.0[file];
        let outline = &now.outline;
        let start = now.offset(line);
        let function =
            outline.around(start).filter(|&at| outline.is_tested_code(&outline.functions[at]));
        let function = function.and_then(|at| counterpart(now, at, given)).map(CodeUnit::Function);
        let definition = || {
            let name = &outline.definitions.iter().find(|it| it.range.contains(&start))?.name;
            given
                .outline
                .definitions
                .iter()
                .position(|it| it.name == *name)
                .map(CodeUnit::Definition)
        };
        let definition = if outline.has_syntax_error { None } else { definition() };
        (given.is_editable && !now.is_in_test(line))
            .then(|| (file, function.or(definition).unwrap_or(CodeUnit::Line(line))))
    }

    /// Scores each editable function by its most suspicious line and by its length. Without
    /// coverage, the call graph estimates which of the failing `tests` run it.
    fn functions(&self, failure: &Verdict, tests: &[Node], spectrum: Option<&Spectrum>) -> Scores {
        let index = &self.index;
        let mut reaches: Vec<_> = tests.iter().map(|&test| self.calls.reach([test])).collect();
        if reaches.is_empty() {
            let said: HashSet<_> = words(&failure.message).collect();
            let named =
                index.nodes().filter(|&node| said.contains(index.function(node).name.as_str()));
            reaches.push(self.calls.reach(named));
        }
        let count = reaches.len() as f64;
        let titles: Vec<_> = tests
            .iter()
            .map(|&test| index.function(test))
            .map(|it| letters(&format!("{} {}", it.class.as_deref().unwrap_or(""), it.name)))
            .collect();
        let is_editable = |node: &Node| {
            let file = &index.0[node.0];
            file.is_editable && file.outline.is_tested_code(index.function(*node))
        };
        let covered = |node: Node| Some((node, coverage_of(spectrum?, &index.0[node.0], node.1)?));
        let covered: HashMap<_, _> =
            index.nodes().filter(is_editable).filter_map(covered).collect();
        let best = covered.values().map(LineCoverage::suspicion).reduce(f64::max);
        let call_graph_weight = best.map_or(1.0, |best| UNSEEN * best);
        // A test's name is a guess at what it runs, so it counts only where that is unknown.
        let is_per_test =
            best.is_some() && self.coverage.as_ref().is_some_and(|it| it.is_per_test());
        // The call graph also estimates how many passing tests run a function, if none was measured.
        let has_passing_tests = self.coverage.as_ref().is_some_and(|it| it.has_passing_tests);
        let suspect = |node: Node| {
            let file = &index.0[node.0];
            let function = index.function(node);
            let mut it = Suspicion::default();
            let failing: f64 = reaches.iter().filter_map(|reach| reach.get(&node)).sum();
            let exposure = self.exposure.get(&node).map_or(0.0, |all| *all);
            let score = match covered.get(&node) {
                Some(ran) if !has_passing_tests => {
                    it.because("run by the failing tests", None);
                    ran.suspicion() / (exposure / count).max(1.0).sqrt()
                }
                Some(ran) => {
                    tracing::trace!(
                        ochiai = ran.score,
                        line = file.line_at(function.range.start),
                        file = %file.path.display(),
                    );
                    it.because(&ran.reason(), None);
                    ran.suspicion()
                }
                None if failing > 0.0 => {
                    it.because("a failing test may call it", None);
                    let all = exposure.max(failing);
                    call_graph_weight * failing / (count * all).sqrt()
                }
                None => 0.0,
            };
            let name = letters(&function.name);
            let is_named = |title: &&String| name.len() > 2 && title.contains(&name);
            let named = if is_per_test { 0 } else { titles.iter().filter(is_named).count() };
            if named > 0 {
                it.because("a failing test is named after it", None);
            }
            let named = named as f64 / count;
            let body = &file.text()[function.head_end.min(function.range.end)..function.range.end];
            it.weight = (UNREACHED + score + NAMED * named)
                * (1.0 + named)
                * length_factor(body.lines().count());
            ((node.0, CodeUnit::Function(node.1)), it)
        };
        index.nodes().filter(is_editable).map(suspect).collect()
    }

    /// What is outside a component's functions runs each time that the component is made, so
    /// coverage scores it too. Of the lines in no definition, only the most suspicious is listed.
    fn add_components(&self, scores: &mut Scores, spectrum: &Spectrum) {
        for (number, file) in self.index.0.iter().enumerate() {
            let Some(lines) = file.component_name().and(spectrum.get(&file.path)) else { continue };
            let mut lines = Vec::from_iter(lines);
            lines.sort_by(|a, b| b.1.suspicion().total_cmp(&a.1.suspicion()));
            let mut has_line = false;
            for (&line, ran) in lines {
                let Some(suspect) = self.unit(number, file, line) else { continue };
                let is_listed = match suspect.1 {
                    CodeUnit::Function(_) => false,
                    CodeUnit::Definition(_) => true,
                    CodeUnit::Line(_) => !std::mem::replace(&mut has_line, true),
                };
                if is_listed {
                    let weight = ran.suspicion() * length_factor(1);
                    scores.entry(suspect).or_default().raise(weight, &ran.reason());
                }
            }
        }
    }

    /// A file with no functions is suspect where it has most in common with the failure.
    fn add_plain_files(&self, scores: &mut Scores, failure: &Verdict) {
        let said: HashSet<_> = words(&failure.message).collect();
        let shared = |line: &[u8]| {
            words(&line.to_str_lossy())
                .filter(|word| said.contains(word))
                .map(str::len)
                .sum::<usize>()
        };
        let files = self.index.0.iter().enumerate();
        for (file, it) in files.filter(|(_, it)| it.is_editable && it.outline.functions.is_empty())
        {
            let closest = (1..)
                .zip(it.text().lines())
                .min_by_key(|(_, line)| std::cmp::Reverse(shared(line)));
            let weight = if Language::of(&it.path).is_some() { UNREACHED / 2.0 } else { DATA_FILE };
            let unit = CodeUnit::Line(closest.map_or(1, |(line, _)| line));
            scores.entry((file, unit)).or_insert(Suspicion { weight, ..Suspicion::default() });
        }
    }

    /// Raises the scores of code that has changed lately.
    fn add_recent_changes(&self, scores: &mut Scores) {
        let index = &self.index;
        let mut raised = BTreeSet::new();
        for same_age in self.history.0.chunk_by(|a, b| a.age == b.age) {
            let suspects = Vec::from_iter(same_age.iter().filter_map(|change| {
                let file = index.position(&change.path)?;
                Some((self.unit(file, &index.0[file], change.line)?, change.line))
            }));
            // A commit that touches everything says little about any one place.
            let breadth = (suspects.len() as f64 / FOCUSED_COMMIT).max(1.0).sqrt();
            let (reason, factor, boost) = match same_age[0].age {
                0 => ("it has uncommitted changes", CHANGED, 2.0 * UNREACHED),
                age => (
                    "a recent commit changed it",
                    1.0 + COMMITTED * FADING.powi(age as i32) / breadth,
                    0.0,
                ),
            };
            for (suspect, line) in suspects {
                if boost == 0.0 && !scores.contains_key(&suspect) {
                    continue;
                }
                let weight =
                    scores.entry(suspect).or_default().because(reason, Some((line, factor)));
                if raised.insert(suspect) {
                    *weight = factor * (*weight + boost);
                }
            }
        }
    }

    /// Raises the scores of code that the hint names, or that the user pointed at.
    fn add_user_hints(&self, scores: &mut Scores) {
        let index = &self.index;
        let top = |scores: &Scores| scores.values().map(|it| it.weight).fold(UNREACHED, f64::max);
        let hinted: HashSet<_> = words(&self.hint).collect();
        let best = top(scores);
        for (&(file, unit), it) in scores.iter_mut() {
            let name = match unit {
                CodeUnit::Function(at) => &index.function((file, at)).name,
                CodeUnit::Definition(at) => &index.0[file].outline.definitions[at].name,
                CodeUnit::Line(_) => continue,
            };
            if hinted.contains(name.as_str()) {
                // A plain word in a sentence may be a function's name by chance.
                let is_code = !name.chars().all(char::is_lowercase)
                    || [format!("`{name}"), format!("{name}(")]
                        .iter()
                        .any(|it| self.hint.contains(it));
                let weight = it.because("the hint names it", None);
                *weight = HINTED * (*weight + best * if is_code { 0.5 } else { 0.1 });
            }
        }
        let best = top(scores);
        for TargetLine { path, line, is_exact } in &self.points {
            let suspect =
                index.position(path).and_then(|file| self.unit(file, &index.0[file], *line));
            let Some(suspect) = suspect else { continue };
            let it = scores.entry(suspect).or_default();
            *it.because("you pointed at it", is_exact.then_some((*line, 30.0))) += POINTED * best;
        }
    }
}

/// The lines of a function that run when it is called, without those of the functions listed in it.
pub fn own_lines(file: &SourceFile, at: usize) -> impl Iterator<Item = usize> {
    let function = &file.outline.functions[at];
    let all = &file.outline.functions[at + 1..];
    let inner = all.iter().take_while(|it| it.range.start < function.range.end);
    let inner: Vec<Range<usize>> = inner.map(|it| file.lines_of(&it.range)).collect();
    let Range { start, end } = file.lines_of(&function.range);
    (start..end).filter(move |line| !inner.iter().any(|it| it.contains(line)))
}

/// A function's own lines without the first, which also runs when the function is defined. The first
/// line is kept if there is no other.
pub(super) fn body_lines(file: &SourceFile, at: usize) -> Vec<usize> {
    let own: Vec<_> = own_lines(file, at).collect();
    own[usize::from(own.len() > 1)..].to_vec()
}

/// Which tests ran a function, and the score of its best line. Returns `None` if no failing test
/// ran it.
pub(super) fn coverage_of(
    spectrum: &Spectrum,
    file: &SourceFile,
    at: usize,
) -> Option<LineCoverage> {
    let lines = spectrum.get(&file.path)?;
    let ran = Vec::from_iter(body_lines(file, at).iter().filter_map(|line| lines.get(line)));
    let widest = ran
        .iter()
        .max_by(|a, b| a.failing.total_cmp(&b.failing).then(a.score.total_cmp(&b.score)))?;
    Some(LineCoverage { score: ran.iter().map(|it| it.score).fold(0.0, f64::max), ..**widest })
}

/// Longer code has more places for a bug, so it scores somewhat higher.
fn length_factor(lines: usize) -> f64 {
    (lines.clamp(1, 30) as f64 / 30.0).powf(0.25)
}

/// The function of `to` that is number `at` in `from`, another version of the same file.
pub fn counterpart(from: &SourceFile, at: usize, to: &SourceFile) -> Option<usize> {
    let wanted = &from.outline.functions[at];
    let namesakes = |file: &SourceFile| {
        Vec::from_iter(
            (0..)
                .zip(&file.outline.functions)
                .filter(|(_, it)| (&it.name, &it.class) == (&wanted.name, &wanted.class))
                .map(|(at, _)| at),
        )
    };
    namesakes(to).get(namesakes(from).iter().position(|&it| it == at)?).copied()
}

/// The letters and digits of a name in lower case, so that names in different case styles can be
/// compared.
fn letters(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
